// The same numbers as the CPU draws: see `mod.rs` and `dropout.rs`.

DEVICE f64 unit_interval(u64 word, int digits) {
    return (f64)(word >> (64 - digits)) / (f64)(1ull << digits);
}

// A thread draws two neighbours; `draw` gets both words and the number of the one to make.
DEVICE void sample_pair(auto* out, i64 len, Stream stream, auto draw) {
    i64 pair = thread_index();
    if (2 * pair >= len) return;
    Pack<u32, 4> bits = stream.block(pair);
    u64 first = bits.at[0] | (u64)bits.at[1] << 32, second = bits.at[2] | (u64)bits.at[3] << 32;
    store(out[2 * pair], draw(first, second, 0));
    if (2 * pair + 1 < len) store(out[2 * pair + 1], draw(first, second, 1));
}

KERNEL sample_uniform(auto* out, i64 len, Stream stream, i64 digits) {
    sample_pair(out, len, stream, [&](u64 u, u64 v, int i) { return unit_interval(i ? v : u, digits); });
}

KERNEL sample_normal(auto* out, i64 len, Stream stream) {
    sample_pair(out, len, stream, [](u64 u, u64 v, int i) {
        f64 radius = sqrt(-2 * log(1 - unit_interval(u, 53))), turns = unit_interval(v, 53);
        return radius * (i ? sinpi(2 * turns) : cospi(2 * turns));
    });
}

KERNEL sample_integers(auto* out, i64 len, Stream stream, u64 low, u64 count) {
    sample_pair(out, len, stream, [&](u64 u, u64 v, int i) {
        return (i64)(low + __umul64hi(i ? v : u, count));
    });
}

// A thread draws one block, for 8 elements that lie `BLOCKS` apart.
template <int BLOCKS, class T>
KERNEL dropout(T* out, const T* x, i64 len, Stream stream, i64 threshold, f64 scale) {
    i64 counter = thread_index(), first = counter / BLOCKS * 8 * BLOCKS + counter % BLOCKS;
    if (first >= len) return;
    Pack<u32, 4> bits = stream.block(counter);
#pragma unroll
    for (int half = 0; half < 8; half++) {
        u32 draw = bits.at[half / 2] >> (half % 2 * 16) & 0xffff;
        if (i64 i = first + half * BLOCKS; i < len) {
            store(out[i], widen(x[i]) * (draw >= threshold ? Wide<T>(scale) : 0));
        }
    }
}
