// As in `clip.rs`.
constexpr int CHUNK = 16 * BLOCK;
constexpr f64 LARGE_UNIT = 0x1p600;

template <class T> struct Span {
    T* elements;
    i64 len;
};
template <class T> Span(T*, i64) -> Span<T>;

// This block's chunk, where the blocks go through the arrays in turn.
template <class T> DEVICE Span<T> own_chunk(Span<T> first, auto... others) {
    Span<T> own = first;
    i64 skipped = (i64)blockIdx.x * CHUNK;
    auto pass = [&](Span<T> next) {
        if (skipped >= own.len) skipped -= ceil_div(own.len, CHUNK) * CHUNK, own = next;
    };
    (pass(others), ...);
    return {own.elements + skipped, min(own.len - skipped, (i64)CHUNK)};
}

// There are three sums of squares: as they are, and in units for huge and for tiny numbers.
// This leaves those over the block's threads with its first thread.
DEVICE void add_up(f64 (&sums)[3]) {
    __shared__ f64 of_warps[3][BLOCK / WARP];
    for (int nth = 0; nth < 3; nth++) {
        for (int bit = 1; bit < WARP; bit *= 2) sums[nth] += exchange(sums[nth], bit);
        if (threadIdx.x % WARP == 0) of_warps[nth][threadIdx.x / WARP] = sums[nth];
    }
    __syncthreads();
    for (int nth = 0; nth < 3 && threadIdx.x == 0; nth++) {
        for (int warp = 1; warp < BLOCK / WARP; warp++) sums[nth] += of_warps[nth][warp];
    }
}

KERNEL sum_squares(f64* partial, i64 first, auto... arrays) {
    auto [x, len] = own_chunk(arrays...);
    f64 sums[3] = {};
    for (int i = threadIdx.x; i < len; i += BLOCK) {
        f64 value = widen(x[i]), huge = value / LARGE_UNIT, tiny = value * LARGE_UNIT;
        sums[0] += value * value;
        if (sizeof(*x) == sizeof(f64)) sums[1] += huge * huge, sums[2] += tiny * tiny;
    }
    // Of narrower numbers, only an infinite one matters in the other units.
    if (sizeof(*x) < sizeof(f64)) sums[1] = sums[0] / LARGE_UNIT / LARGE_UNIT;
    add_up(sums);
    for (int nth = 0; nth < 3 && threadIdx.x == 0; nth++) {
        partial[3 * (first + blockIdx.x) + nth] = sums[nth];
    }
}

KERNEL root_of_sums(f64* norm, const f64* partial, i64 rows) {
    f64 sums[3] = {};
    for (i64 row = threadIdx.x; row < rows; row += BLOCK) {
        for (int nth = 0; nth < 3; nth++) sums[nth] += partial[3 * row + nth];
    }
    add_up(sums);
    if (threadIdx.x > 0) return;
    *norm = sums[0] == highest<f64>() ? sqrt(sums[1]) * LARGE_UNIT
            : sums[0] < 1e-200        ? sqrt(sums[2]) / LARGE_UNIT
                                      : sqrt(sums[0]);
}

KERNEL clip(const f64* norm, f64 max_norm, f64 eps, auto... arrays) {
    auto [x, len] = own_chunk(arrays...);
    f64 factor = max_norm / (*norm + eps);
    if (factor >= 1) return;
    for (int i = threadIdx.x; i < len; i += BLOCK) {
        auto value = widen(x[i]);
        store(x[i], value * (decltype(value))factor);
    }
}
