// Each thread loads `N` elements before it stores one, to keep that many loads in flight.
template <class T, bool READS_OUT, int N>
KERNEL pointwise(auto formula, auto* out, i64 len, auto... operands) {
    i64 first = (i64)blockIdx.x * BLOCK * N + threadIdx.x;
    T results[N];
#pragma unroll
    for (int n = 0; n < N; n++) {
        i64 i = first + n * BLOCK;
        if (i >= len) break;
        if constexpr (READS_OUT) {
            results[n] = formula(cast<T>(out[i]), cast<T>(element_of(operands, i))...);
        } else {
            results[n] = formula(cast<T>(element_of(operands, i))...);
        }
    }
#pragma unroll
    for (int n = 0; n < N; n++) {
        if (i64 i = first + n * BLOCK; i < len) store(out[i], results[n]);
    }
}
