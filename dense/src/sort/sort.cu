// As in `cuda.rs`. A thread looks after the digit of its own number.
constexpr int DIGITS = BLOCK;

// The keys that a thread holds at once.
constexpr int ITEMS = 8;

DEVICE int digit_of(auto key, i64 shift, int mask = DIGITS - 1) { return key >> shift & mask; }

// Counts `digit(i)` over `begin..end`, unless it is negative. The whole block calls it.
DEVICE void count_span(i32* counts, i64 begin, i64 end, auto digit) {
    counts[threadIdx.x] = 0;
    __syncthreads();
    for (i64 i = begin + threadIdx.x; i < end; i += BLOCK) {
        if (int found = digit(i); found >= 0) atomicAdd(&counts[found], 1);
    }
    __syncthreads();
}

// Replaces each digit's count by the sum of those before it. The whole block calls it.
DEVICE void counts_to_starts(i32* counts) {
    lists::scan_span(0, DIGITS, 0, [&](i64 digit) { return counts[digit]; },
                     [&](i64 digit, i32 count, i32 sum) { counts[digit] = sum - count; });
    __syncthreads();
}

// Writes how often each digit occurs in each block's span, to `[digit, block]`.
KERNEL count_digits(i32* out, const auto* keys, i64 len, i64 span, i64 shift, i64 mask) {
    __shared__ i32 counts[DIGITS];
    i64 begin = blockIdx.x * span;
    auto digit = [&](i64 i) { return digit_of(keys[i], shift, mask); };
    count_span(counts, begin, min(begin + span, len), digit);
    out[threadIdx.x * gridDim.x + blockIdx.x] = counts[threadIdx.x];
}

// One pass of a stable radix sort. `counts` is null for a single block, and may be summed already.
// A tile is first sorted in shared memory, so that keys leave in runs.
template <class Key>
KERNEL move_by_digit(Key* new_keys, i32* new_order, const Key* keys, const i32* order,
                     const i32* counts, bool are_summed, i64 len, i64 span, i64 shift, i64 mask) {
    __shared__ i32 next_place[DIGITS], in_tile[DIGITS], in_warp[lists::WARPS][DIGITS];
    __shared__ Key tile_keys[ITEMS * BLOCK];
    __shared__ i32 tile_order[ITEMS * BLOCK];
    int own = threadIdx.x, lane = own % WARP, warp = own / WARP;
    i64 begin = blockIdx.x * span, end = min(begin + span, len);
    if (are_summed) {
        next_place[own] = counts[own * gridDim.x + blockIdx.x];
    } else if (counts) {
        i32 total = 0, before = 0;
        for (u32 block = 0; block < gridDim.x; block++) {
            if (block == blockIdx.x) before = total;
            total += counts[own * gridDim.x + block];
        }
        next_place[own] = total;
        __syncthreads();
        counts_to_starts(next_place);
        next_place[own] += before;
    } else {
        count_span(next_place, begin, end, [&](i64 i) { return digit_of(keys[i], shift, mask); });
        counts_to_starts(next_place);
    }
    for (i64 tile = begin; tile < end; tile += ITEMS * BLOCK) {
        for (auto& of_digits : in_warp) of_digits[own] = 0;
        __syncthreads();
        // Each key's rank among those of its warp that have its digit.
        i64 first = tile + warp * ITEMS * WARP + lane;
        Key held[ITEMS];
        i32 ranks[ITEMS];
#pragma unroll
        for (int n = 0; n < ITEMS; n++) {
            if (first - lane + n * WARP >= end) break;
            bool exists = first + n * WARP < end;
            held[n] = exists ? keys[first + n * WARP] : 0;
            int digit = exists ? digit_of(held[n], shift, mask) : DIGITS;
            u32 peers = __match_any_sync(ALL_LANES, digit);
            int before = __popc(peers & ((1u << lane) - 1));
            if (exists) ranks[n] = in_warp[warp][digit] + before;
            __syncwarp();
            if (exists && before == 0) in_warp[warp][digit] += __popc(peers);
            __syncwarp();
        }
        __syncthreads();
        i32 count = 0;
        for (auto& of_digits : in_warp) {
            i32 of_warp = of_digits[own];
            of_digits[own] = count;
            count += of_warp;
        }
        in_tile[own] = count;
        __syncthreads();
        counts_to_starts(in_tile);
#pragma unroll
        for (int n = 0; n < ITEMS; n++) {
            if (i64 i = first + n * WARP; i < end) {
                int digit = digit_of(held[n], shift, mask);
                i32 place = in_tile[digit] + in_warp[warp][digit] + ranks[n];
                tile_keys[place] = held[n];
                tile_order[place] = order ? order[i] : i;
            }
        }
        __syncthreads();
        for (int i = own; i < ITEMS * BLOCK && tile + i < end; i += BLOCK) {
            int digit = digit_of(tile_keys[i], shift, mask);
            i32 place = next_place[digit] + i - in_tile[digit];
            new_keys[place] = tile_keys[i];
            new_order[place] = tile_order[i];
        }
        __syncthreads();
        next_place[own] += count;
    }
}

// An unsigned number that sorts as the element does: NaN is last, and the two zeros tie.
template <class T> DEVICE u64 rank_key(T element, bool descending) {
    auto x = widen(element);
    u64 key, sign = 1ull << (8 * sizeof(x) - 1), all = 2 * sign - 1;
    if constexpr (is_same<decltype(x), i64>) {
        key = x ^ sign;
    } else {
        u64 bits = sizeof(x) == 4 ? __float_as_uint(x) : __double_as_longlong(x);
        key = x != x ? all : x < 0 ? bits ^ all : bits | sign;
    }
    return descending ? key ^ all : key;
}

KERNEL rank_keys(auto* keys, const auto* x, i64 len, bool descending) {
    if (i64 i = thread_index(); i < len) keys[i] = rank_key(x[i], descending);
}

// Each element counts those of its row that come before it.
KERNEL rank_by_counting(i64* out, const auto* x, i64 total, i64 len, i64 k, bool descending) {
    i64 i = thread_index();
    if (i >= total) return;
    i64 row = i / len, own = i % len, rank = 0;
    u64 key = rank_key(x[i], descending);
    for (i64 other = 0; other < len; other++) {
        u64 other_key = rank_key(x[row * len + other], descending);
        rank += other_key < key || (other_key == key && other < own);
    }
    if (rank < k) out[row * k + rank] = own;
}

// A block lists the `k` lowest keys of its part of a row, in the order in which they lie. It finds
// the highest of them digit by digit.
template <class T> KERNEL keep_lowest(i32* out, const T* x, i64 len, i64 parts, i64 k, bool descending) {
    __shared__ i32 counts[DIGITS], found[2];
    i64 row = blockIdx.x / parts, part = blockIdx.x % parts;
    i64 begin = row * len + len * part / parts, end = row * len + len * (part + 1) / parts;
    u64 highest = 0, known = 0;
    // How many to take of the keys that agree with `highest` in the `known` bits.
    i64 ties = k;
    for (int shift = 8 * sizeof(Wide<T>) - 8; shift >= 0; shift -= 8) {
        count_span(counts, begin, end, [&](i64 i) {
            u64 key = rank_key(x[i], descending);
            return (key & known) == highest ? digit_of(key, shift) : -1;
        });
        auto note = [&](i64 digit, i32 count, i32 sum) {
            if (sum - count < ties && ties <= sum) found[0] = digit, found[1] = sum - count;
        };
        lists::scan_span(0, DIGITS, 0, [&](i64 digit) { return counts[digit]; }, note);
        __syncthreads();
        highest |= (u64)found[0] << shift;
        known |= (u64)(DIGITS - 1) << shift;
        ties -= found[1];
    }
    // Lower keys are counted in the high half of a word, and equal ones in the low half.
    auto tally = [&](i64 i) -> i64 {
        u64 key = rank_key(x[i], descending);
        return key < highest ? 1ll << 32 : key == highest;
    };
    lists::scan_span(begin, end, 0ll, tally, [&](i64 i, i64 own, i64 sum) {
        i64 lower = sum >> 32, equal = (u32)sum;
        if (own > 1 || (own == 1 && equal <= ties)) out[blockIdx.x * k + lower + min(equal, ties) - 1] = i;
    });
}
