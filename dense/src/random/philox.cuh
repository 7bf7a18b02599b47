// The same bits as the CPU draws: see `philox.rs`.
struct Stream {
    i64 seed, number;

    DEVICE Pack<u32, 4> block(u64 counter) const {
        u32 a = counter, b = counter >> 32, c = number, d = (u64)number >> 32;
        u32 low_key = seed, high_key = (u64)seed >> 32;
        for (int round = 0; round < 10; round++) {
            u64 first = 0xD2511F53ull * a, second = 0xCD9E8D57ull * c;
            a = second >> 32 ^ b ^ low_key;
            b = second;
            c = first >> 32 ^ d ^ high_key;
            d = first;
            low_key += 0x9E3779B9;
            high_key += 0xBB67AE85;
        }
        return {a, b, c, d};
    }
};
