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
