// A block has a square of results, as in `mod.rs`, and a thread `EACH` rows and columns of those.
constexpr int SIDE = 64, EACH = 4, ACROSS = SIDE / EACH;

// The terms that a block stages at a time.
constexpr int DEPTH = 16;

// The distance of `a` from a column, in units of their largest difference.
template <class T> DEVICE T careful_distance(const T* a, const T* column, i64 len, i64 width) {
    T peak = 0, sum = 0;
    for (i64 at = 0; at < len; at++) peak = larger(peak, abs(a[at] - column[at * width]));
    if (!(peak > 0 && peak < highest<T>())) return peak;
    for (i64 at = 0; at < len; at++) {
        T share = (a[at] - column[at * width]) / peak;
        sum += share * share;
    }
    return sqrt(sum) * peak;
}

template <bool EUCLIDEAN, class T>
KERNEL pair_sums(T* out, const T* left, const T* right, auto own, i64 batch, i64 height, i64 len,
                 i64 width, i64 piece) {
    constexpr bool IS_GRADIENT = !is_same<decltype(own), decltype(nullptr)>;
    __shared__ T lefts[SIDE][DEPTH + 1], rights[DEPTH][SIDE];
    i64 across = ceil_div(width, SIDE), down = ceil_div(height, SIDE);
    i64 item = blockIdx.x / across / down, matrix = item % batch, begin = item / batch * piece;
    i64 top = blockIdx.x / across % down * SIDE, edge = blockIdx.x % across * SIDE;
    left += matrix * height * len, right += matrix * len * width, out += item * height * width;
    int y = threadIdx.x / ACROSS, x = threadIdx.x % ACROSS;
    auto for_each_result = [&](auto visit) {
#pragma unroll
        for (int nth = 0; nth < EACH * EACH; nth++) {
            int row = y + nth / EACH * ACROSS, column = x + nth % EACH * ACROSS;
            visit(nth, row, column, top + row < height && edge + column < width);
        }
    };

    T owns[EACH * EACH] = {}, totals[EACH * EACH] = {};
    if constexpr (IS_GRADIENT) {
        for_each_result([&](int nth, int row, int column, bool exists) {
            if (exists) owns[nth] = own[(matrix * height + top + row) * width + edge + column];
        });
    }
    for (i64 start = begin, end = min(begin + piece, len); start < end; start += DEPTH) {
        int depth = min(end - start, (i64)DEPTH);
        for (int i = threadIdx.x; i < SIDE * DEPTH; i += BLOCK) {
            i64 row = top + i / DEPTH, column = edge + i % SIDE;
            lefts[i / DEPTH][i % DEPTH] =
                row < height && i % DEPTH < depth ? left[row * len + start + i % DEPTH] : 0;
            rights[i / SIDE][i % SIDE] =
                column < width && i / SIDE < depth ? right[(start + i / SIDE) * width + column] : 0;
        }
        __syncthreads();
        T sums[EACH * EACH] = {};
        for (int at = 0; at < depth && top + y < height && edge + x < width; at++) {
            for_each_result([&](int nth, int row, int column, bool) {
                T factor = lefts[row][at], gap = (IS_GRADIENT ? owns[nth] : factor) - rights[at][column];
                if constexpr (EUCLIDEAN) sums[nth] += (IS_GRADIENT ? factor : gap) * gap;
                else sums[nth] += !IS_GRADIENT ? abs(gap) : gap > 0 ? factor : gap < 0 ? -factor : 0;
            });
        }
        for_each_result([&](int nth, int, int, bool) { totals[nth] += sums[nth]; });
        __syncthreads();
    }
    for_each_result([&](int nth, int row, int column, bool exists) {
        if (!exists) return;
        T result = totals[nth];
        if constexpr (EUCLIDEAN && !IS_GRADIENT) {
            result = sqrt(result);
            if (!(result >= T(is_same<T, f32> ? 1e-15 : 1e-140) && result < highest<T>())) {
                result = careful_distance(left + (top + row) * len, right + edge + column, len, width);
            }
        }
        out[(top + row) * width + edge + column] = result;
    });
}
