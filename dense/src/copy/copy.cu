// Element `i` of `source` goes to the offset that `places` gives for it, from `start` on.
template <int N>
KERNEL write_rows(auto* out, i64 start, auto places, auto source, i64 len, i64 packs) {
    for_own_pack<N>(len, packs, [&](auto count, i64 position) {
        auto pack = pack_of<decltype(count)::value>(source, position);
        *reinterpret_cast<decltype(pack)*>(out + start + places.offset(position)) = pack;
    });
}

// Matrices whose columns are contiguous in `source` and whose rows are in `out`. A block turns one
// square of a warp's side in shared memory, so that both are touched in whole lines.
template <class T>
KERNEL write_transposed(T* out, auto out_batch, i64 pitch, const T* source, auto source_batch,
                        i64 stride, i64 height, i64 width) {
    // The spare column spreads a column over all banks.
    __shared__ T square[WARP][WARP + 1];
    u32 across = ceil_div(width, WARP), down = ceil_div(height, WARP);
    u32 matrix = blockIdx.x / across / down, lane = threadIdx.x % WARP;
    i64 top = (i64)(blockIdx.x / across % down) * WARP, left = (i64)(blockIdx.x % across) * WARP;
    source += source_batch.offset(matrix) + left * stride + top;
    out += out_batch.offset(matrix) + top * pitch + left;
#pragma unroll
    for (int step = 0; step < WARP; step += BLOCK / WARP) {
        int column = step + threadIdx.x / WARP;
        if (left + column < width && top + lane < height) {
            square[column][lane] = source[column * stride + lane];
        }
    }
    __syncthreads();
#pragma unroll
    for (int step = 0; step < WARP; step += BLOCK / WARP) {
        int row = step + threadIdx.x / WARP;
        if (top + row < height && left + lane < width) out[row * pitch + lane] = square[lane][row];
    }
}
