// Products of tiles in shared memory, by a block of 16 x 16 threads.
//
// Of a tile of scores, a thread holds the queries `down() + 16 * i` and the keys `4 * across() + j`.
// Those are the pairs that two blocks of random bits serve in dropout.

constexpr int TILE = 64, SIDE = 16, PITCH = TILE + 4;

DEVICE int down() { return threadIdx.x / SIDE; }
DEVICE int across() { return threadIdx.x % SIDE; }

// Up to a tile's rows of a matrix.
template <class T> struct Rows {
    T* start;
    i64 pitch, step;
    int count, width;

    DEVICE T& at(int row, int column) const { return start[row * pitch + column * step]; }
    DEVICE bool has(int row, int column) const { return row < count && column < width; }
};

// The matrices in the last two dimensions of an array.
template <class T, class Batch> struct Matrices {
    T* elements;
    Batch batch;
    i64 height, width, pitch, step;

    DEVICE Rows<T> rows(i64 matrix, i64 tile) const {
        T* start = elements + batch.offset(matrix) + tile * TILE * pitch;
        return {start, pitch, step, (int)min(height - tile * TILE, (i64)TILE), (int)width};
    }
};
template <class T, class Batch> Matrices(T*, Batch, i64, i64, i64, i64) -> Matrices<T, Batch>;

// Folds a number over the threads that share their queries.
template <class T> DEVICE T fold_across(T value, auto combine) {
    for (int bits = SIDE / 2; bits > 0; bits /= 2) value = combine(value, exchange(value, bits));
    return value;
}

// A block's shared memory. All its threads call each method.
template <class T> struct alignas(16) Tiles {
    static constexpr int DEPTH = 64 / sizeof(T), STAGED = 2 * DEPTH * PITCH;
    T weights[TILE * PITCH], staged[STAGED];

    DEVICE static Pack<T, 4> four(const T* line, int nth) { return reinterpret_cast<const Pack<T, 4>*>(line)[nth]; }

    // The dot products of this thread's queries, times `scale`, with its keys.
    DEVICE void dots(T (&sums)[4][4], Rows<const T> queries, T scale, Rows<const T> keys) {
        T *left = staged, *right = staged + DEPTH * PITCH;
#pragma unroll
        for (int i = 0; i < 16; i++) sums[i / 4][i % 4] = 0;
        for (int first = 0; first < keys.width; first += DEPTH) {
            __syncthreads();
#pragma unroll
            for (int turn = 0; turn < TILE * DEPTH / BLOCK; turn++) {
                int row = (turn * BLOCK + threadIdx.x) / DEPTH, line = threadIdx.x % DEPTH, column = first + line;
                left[line * PITCH + row % SIDE * 4 + row / SIDE] = queries.has(row, column) ? queries.at(row, column) * scale : 0;
                right[line * PITCH + row] = keys.has(row, column) ? keys.at(row, column) : 0;
            }
            __syncthreads();
#pragma unroll 4
            for (int line = 0; line < min(DEPTH, keys.width - first); line++) {
                Pack<T, 4> a = four(left + line * PITCH, down()), b = four(right + line * PITCH, across());
#pragma unroll
                for (int i = 0; i < 16; i++) sums[i / 4][i % 4] += a.at[i / 4] * b.at[i % 4];
            }
        }
    }

    // Adds to `sums` the `rows` times each thread's `own` weights. The sums are for the columns
    // `across() + 16 * n` of this thread's queries, or `BY_KEY` of the keys `4 * down() + i`.
    template <bool BY_KEY, int N> DEVICE void mix(T (&sums)[4][N], const T (&own)[4][4], Rows<const T> rows) {
        constexpr int WIDTH = N * SIDE, HEIGHT = STAGED / WIDTH;
        __syncthreads();
#pragma unroll
        for (int line = 0; line < 4; line++) {
            Pack<T, 4> pack;
#pragma unroll
            for (int i = 0; i < 4; i++) pack.at[i] = BY_KEY ? own[line][i] : own[i][line];
            int row = BY_KEY ? down() + SIDE * line : 4 * across() + line;
            reinterpret_cast<Pack<T, 4>*>(weights + row * PITCH)[BY_KEY ? across() : down()] = pack;
        }
        for (int first = 0; first < rows.count; first += HEIGHT) {
            int height = min(HEIGHT, rows.count - first);
            if (first > 0) __syncthreads();
            for (int i = threadIdx.x; i < height * WIDTH; i += BLOCK) {
                staged[i] = i % WIDTH < rows.width ? rows.at(first + i / WIDTH, i % WIDTH) : 0;
            }
            __syncthreads();
#pragma unroll 4
            for (int row = 0; row < height; row++) {
                Pack<T, 4> factors = four(weights + (first + row) * PITCH, down());
#pragma unroll
                for (int n = 0; n < N; n++) {
                    T x = staged[row * WIDTH + across() + SIDE * n];
#pragma unroll
                    for (int i = 0; i < 4; i++) sums[i][n] += factors.at[i] * x;
                }
            }
        }
    }
};

// Writes what `mix` has summed, each row times its `factor`.
template <bool BY_KEY, class T, int N> DEVICE void write_sums(Rows<T> out, const T (&sums)[4][N], auto factor) {
#pragma unroll
    for (int i = 0; i < 4 * N; i++) {
        int row = BY_KEY ? 4 * down() + i / N : down() + SIDE * (i / N), column = across() + SIDE * (i % N);
        if (out.has(row, column)) out.at(row, column) = sums[i / N][i % N] * factor(i / N);
    }
}
