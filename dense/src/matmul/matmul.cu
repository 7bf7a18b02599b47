// cuBLAS has no integers of these widths. A thread sums one element of `[batches, m, n]`.
template <class T>
KERNEL integer_matmul(T* out, const T* a, const T* b, i64 total, i64 m, i64 n, i64 k, bool adds) {
    i64 i = thread_index();
    if (i >= total) return;
    i64 row = i / n, batch = row / m, sum = adds ? widen(out[i]) : 0;
    for (i64 j = 0; j < k; j++) {
        sum = plus(sum, times(widen(a[row * k + j]), widen(b[(batch * k + j) * n + i % n])));
    }
    store(out[i], sum);
}

// A block makes one tile of `a * columns.t() + bias`.
template <class T> KERNEL biased_matmul(T* out, const T* bias, auto a, auto columns) {
    __shared__ Tiles<T> tiles;
    u32 wide = ceil_div(columns.height, TILE), high = ceil_div(a.height, TILE);
    i64 strip = blockIdx.x % wide, band = blockIdx.x / wide % high, matrix = blockIdx.x / wide / high;
    Rows<const T> left = a.rows(matrix, band), right = columns.rows(matrix, strip);
    T sums[4][4];
    tiles.dots(sums, left, 1, right);
    out += (matrix * a.height + band * TILE) * columns.height + strip * TILE;
    bias += strip * TILE;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        int row = down() + SIDE * i, first = 4 * across();
        Pack<T, 4> line;
#pragma unroll
        for (int j = 0; j < 4; j++) line.at[j] = sums[i][j] + bias[min(first + j, right.count - 1)];
        if (row >= left.count || first >= right.count) break;
        if (columns.height % 4 == 0) {
            reinterpret_cast<Pack<T, 4>*>(out + row * columns.height)[across()] = line;
            continue;
        }
#pragma unroll
        for (int j = 0; j < 4; j++) {
            if (first + j < right.count) out[row * columns.height + first + j] = line.at[j];
        }
    }
}
