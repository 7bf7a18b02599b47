// As in `sort_cuda.rs`.
constexpr int DIGITS = 256;
constexpr int TILE = 1024;

// One pass of a stable radix sort. A warp walks through its tile of the keys in order. It either
// writes how often each digit occurs, to `[digit, tile]`, or moves the keys and their positions to
// the places that the running sums of those counts give.
template <class Key>
DEVICE void walk_tile(const Key* keys, i64 len, i64 shift, auto start, auto visit, auto finish) {
    __shared__ i32 counters[BLOCK / WARP][DIGITS];
    i32* counts = counters[threadIdx.x / WARP];
    i64 tile = thread_index() / WARP, tiles = ceil_div(len, TILE);
    int lane = threadIdx.x % WARP;
    if (tile >= tiles) return;

    for (int digit = lane; digit < DIGITS; digit += WARP) counts[digit] = start(digit * tiles + tile);
    __syncwarp();
    for (i64 first = tile * TILE; first < min((tile + 1) * TILE, len); first += WARP) {
        i64 i = first + lane;
        Key key = i < len ? keys[i] : 0;
        int digit = i < len ? key >> shift & (DIGITS - 1) : DIGITS;
        u32 peers = __match_any_sync(ALL_LANES, digit);
        int before = __popc(peers & ((1u << lane) - 1));
        if (i < len) visit(i, key, counts[digit] + before);
        __syncwarp();
        if (i < len && before == 0) counts[digit] += __popc(peers);
        __syncwarp();
    }
    for (int digit = lane; digit < DIGITS; digit += WARP) finish(digit * tiles + tile, counts[digit]);
}

KERNEL count_digits(i32* counts, const auto* keys, i64 len, i64 shift) {
    walk_tile(
        keys, len, shift, [](i64) { return 0; }, [](i64, auto, i32) {},
        [&](i64 place, i32 count) { counts[place] = count; });
}

template <class Key>
KERNEL move_by_digit(Key* new_keys, i32* new_order, const Key* keys, const i32* order,
                     const i64* ends, i64 len, i64 shift) {
    walk_tile(
        keys, len, shift, [&](i64 place) { return place == 0 ? 0 : ends[place - 1]; },
        [&](i64 i, Key key, i32 place) {
            new_keys[place] = key;
            new_order[place] = order ? order[i] : i;
        },
        [](i64, i32) {});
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

KERNEL rows_of_positions(i32* rows, const i32* positions, i64 total, i64 len) {
    if (i64 i = thread_index(); i < total) rows[i] = positions[i] / len;
}
