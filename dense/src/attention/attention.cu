// A block takes one band of queries through its keys, or one column of keys through its queries.
// `N` and `M` are the widths of keys and values, in 16s.

template <class T> constexpr bool is_absent = is_same<T, decltype(nullptr)>;

struct Dropout {
    Stream stream;
    i64 threshold;
    f64 scale;
};

// The tiles of a sparse mask as sorted `[matrix, line, place along the line, number of its bits]`.
template <class Batch> struct Blocks {
    const i64 *tiles, *bits;
    i64 count;
    Batch batch;
};
template <class Batch> Blocks(const i64*, const i64*, i64, Batch) -> Blocks<Batch>;

// A list of bool masks, which ends in `nullptr`.
template <class First, class Rest> struct Allowed {
    First first;
    Rest rest;
};
template <class First, class Rest> Allowed(First, Rest) -> Allowed<First, Rest>;

struct Tile {
    i64 matrix, band, column;
};

// Visits this thread's pairs as `(i, j, query, key)`, within their tile.
DEVICE void for_each_pair(auto visit) {
#pragma unroll
    for (int i = 0; i < 16; i++) visit(i / 4, i % 4, down() + SIDE * (i / 4), 4 * across() + i % 4);
}

DEVICE u32 restrict_pairs(u32 pairs, Tile, decltype(nullptr)) { return pairs; }
template <class First, class Rest> DEVICE u32 restrict_pairs(u32 pairs, Tile tile, const Allowed<First, Rest>& masks) {
    auto mask = masks.first.rows(tile.matrix, tile.band);
    mask.start += tile.column * TILE * mask.step;
    for_each_pair([&](int i, int j, int query, int key) {
        if (pairs >> (4 * i + j) & 1 && !mask.at(query, key)) pairs ^= 1 << (4 * i + j);
    });
    return restrict_pairs(pairs, tile, masks.rest);
}

template <class T, class Q, class K, class V, class Offsets, class Masks, class Sparse, class Dropped> struct Attention {
    Matrices<const T, Q> query;
    Matrices<const T, K> key;
    Matrices<const T, V> value;
    f64 scale;
    i64 is_causal;
    Offsets offsets;
    Masks allowed;
    Sparse blocks;
    Dropped dropout;

    DEVICE i64 bands() const { return ceil_div(query.height, TILE); }
    DEVICE i64 columns() const { return ceil_div(key.height, TILE); }

    // Visits each tile of a band, or `BY_KEY` of a column, that has a pair, with this thread's masked scores.
    template <bool BY_KEY> DEVICE void for_each_tile(Tiles<T>& tiles, i64 matrix, i64 line, auto visit) const {
        auto take = [&](i64 place, const i64* bits) {
            Tile tile{matrix, BY_KEY ? place : line, BY_KEY ? line : place};
            Rows<const T> queries = query.rows(matrix, tile.band), keys = key.rows(matrix, tile.column);
            u32 pairs = 0;
            for_each_pair([&](int i, int j, int row, int column) {
                bool is_early = !is_causal || tile.column < tile.band || tile.column == tile.band && column <= row;
                bool counts = row < queries.count && column < keys.count && is_early && (!bits || bits[column] >> row & 1);
                pairs |= counts << (4 * i + j);
            });
            pairs = restrict_pairs(pairs, tile, allowed);
            if (!__syncthreads_or(pairs)) return;
            T scores[4][4];
            tiles.dots(scores, queries, (T)scale, keys);
            for_each_pair([&](int i, int j, int, int) {
                if (!(pairs >> (4 * i + j) & 1)) scores[i][j] = lowest<T>();
            });
            if constexpr (!is_absent<Offsets>) {
                auto added = offsets.rows(matrix, tile.band);
                added.start += tile.column * TILE * added.step;
                for_each_pair([&](int i, int j, int row, int column) {
                    if (pairs >> (4 * i + j) & 1) scores[i][j] += added.at(row, column);
                });
            }
            visit(tile, scores);
        };
        if constexpr (is_absent<Sparse>) {
            i64 end = BY_KEY ? bands() : is_causal ? min(columns(), line + 1) : columns();
            for (i64 place = BY_KEY && is_causal ? line : 0; place < end; place++) take(place, nullptr);
        } else {
            const i64 *list = blocks.tiles, own = blocks.batch.offset(matrix);
            auto is_past = [&](i64 at) { return list[4 * at] > own || list[4 * at] == own && list[4 * at + 1] >= line; };
            for (i64 at = partition_point(0, blocks.count, is_past); at < blocks.count; at++) {
                if (list[4 * at] != own || list[4 * at + 1] != line) break;
                take(list[4 * at + 2], blocks.bits + list[4 * at + 3] * TILE);
            }
        }
    }

    // What dropout multiplies this thread's weights by. `draw_position` in `mod.rs` has the order.
    DEVICE void kept(T (&factors)[4][4], Tile tile) const {
        for_each_pair([&](int i, int j, int, int) { factors[i][j] = 1; });
        if constexpr (!is_absent<Dropped>) {
            i64 group = (tile.matrix * bands() + tile.band) * ceil_div(key.height, 2) + tile.column * TILE / 2 + 2 * across();
            Pack<u32, 4> bits[2] = {dropout.stream.block(group * SIDE + down()), dropout.stream.block((group + 1) * SIDE + down())};
            for_each_pair([&](int i, int j, int, int) {
                u32 draw = bits[j / 2].at[j % 2 * 2 + i / 2] >> (i % 2 * 16) & 0xffff;
                factors[i][j] = draw >= dropout.threshold ? (T)dropout.scale : 0;
            });
        }
    }

    // Turns `scores` into the weights after dropout, and writes the scores' gradients to `slopes`.
    DEVICE void pull_back(Tiles<T>& tiles, Tile tile, Rows<const T> gradient, const T* norms, auto mean_of, T (&scores)[4][4], T (&slopes)[4][4]) const {
        tiles.dots(slopes, gradient, 1, value.rows(tile.matrix, tile.column));
        T factors[4][4];
        kept(factors, tile);
        i64 first = tile.matrix * query.height + tile.band * TILE;
#pragma unroll
        for (int i = 0; i < 4; i++) {
            i64 row = first + min(down() + SIDE * i, gradient.count - 1);
            T shift = norms[2 * row], factor = norms[2 * row + 1], mean = mean_of(i, row);
#pragma unroll
            for (int j = 0; j < 4; j++) {
                T weight = exp(scores[i][j] - shift) * factor;
                slopes[i][j] = weight * (slopes[i][j] * factors[i][j] - mean);
                scores[i][j] = weight * factors[i][j];
            }
        }
    }
};
template <class T, class Q, class K, class V, class Offsets, class Masks, class Sparse, class Dropped>
Attention(Matrices<const T, Q>, Matrices<const T, K>, Matrices<const T, V>, f64, i64, Offsets, Masks, Sparse, Dropped)
    -> Attention<T, Q, K, V, Offsets, Masks, Sparse, Dropped>;

// What scores are taken relative to, which must be finite while all are masked.
template <class T> DEVICE T shift_for(T peak) { return peak == lowest<T>() ? 0 : peak; }

template <int M, class T> KERNEL attend(auto attention, T* norms, auto out) {
    __shared__ Tiles<T> tiles;
    // Late bands have the most keys under a causal mask, so they start first.
    i64 matrix = blockIdx.x / attention.bands(), band = attention.bands() - 1 - blockIdx.x % attention.bands();
    T sums[4][M] = {}, totals[4] = {}, peaks[4] = {lowest<T>(), lowest<T>(), lowest<T>(), lowest<T>()};
    attention.template for_each_tile<false>(tiles, matrix, band, [&](Tile tile, T (&scores)[4][4]) {
        T factors[4][4];
        attention.kept(factors, tile);
#pragma unroll
        for (int i = 0; i < 4; i++) {
            // A NaN that this maximum misses still reaches the result through the sum.
            T peak = fmax(fmax(fmax(scores[i][0], scores[i][1]), fmax(scores[i][2], scores[i][3])), peaks[i]);
            peak = fold_across(peak, [](T a, T b) { return fmax(a, b); });
            T shift = shift_for(peak), fade = exp(peaks[i] - shift);
            peaks[i] = peak, totals[i] *= fade;
#pragma unroll
            for (int n = 0; n < M; n++) sums[i][n] *= fade;
#pragma unroll
            for (int j = 0; j < 4; j++) {
                T weight = exp(scores[i][j] - shift);
                totals[i] += weight, scores[i][j] = weight * factors[i][j];
            }
        }
        tiles.template mix<false>(sums, scores, attention.value.rows(matrix, tile.column));
    });
#pragma unroll
    for (int i = 0; i < 4; i++) {
        T total = fold_across(totals[i], [](T a, T b) { return a + b; });
        totals[i] = total == 0 ? 0 : 1 / total;
        if (i64 row = band * TILE + down() + SIDE * i; across() == 0 && row < out.height) {
            T* norm = norms + 2 * (matrix * out.height + row);
            norm[0] = shift_for(peaks[i]), norm[1] = totals[i];
        }
    }
    write_sums<false>(out.rows(matrix, band), sums, [&](int i) { return totals[i]; });
}

// Also writes `means`: for each query, the weighted mean of its weights' gradients.
template <int N, class T>
KERNEL attend_back_to_queries(auto attention, const T* norms, auto gradient, auto result, T* means, auto out, auto of_scores) {
    __shared__ Tiles<T> tiles;
    i64 matrix = blockIdx.x / attention.bands(), band = attention.bands() - 1 - blockIdx.x % attention.bands();
    Rows<const T> slope = gradient.rows(matrix, band), mixed = result.rows(matrix, band);
    T sums[4][N] = {}, own_means[4] = {};
#pragma unroll
    for (int i = 0; i < 4; i++) {
        int row = down() + SIDE * i;
        for (int column = across(); slope.has(row, column); column += SIDE) own_means[i] += slope.at(row, column) * mixed.at(row, column);
        own_means[i] = fold_across(own_means[i], [](T a, T b) { return a + b; });
        if (across() == 0 && row < slope.count) means[matrix * out.height + band * TILE + row] = own_means[i];
    }
    attention.template for_each_tile<false>(tiles, matrix, band, [&](Tile tile, T (&scores)[4][4]) {
        T slopes[4][4];
        Rows<const T> keys = attention.key.rows(matrix, tile.column);
        attention.pull_back(tiles, tile, slope, norms, [&](int i, i64) { return own_means[i]; }, scores, slopes);
        tiles.template mix<false>(sums, slopes, keys);
        if constexpr (!is_absent<decltype(of_scores)>) {
            for_each_pair([&](int i, int j, int row, int column) {
                i64 line = matrix * out.height + band * TILE + row;
                if (row < slope.count && column < keys.count) of_scores[line * attention.key.height + tile.column * TILE + column] = slopes[i][j];
            });
        }
    });
    write_sums<false>(out.rows(matrix, band), sums, [&](int) { return (T)attention.scale; });
}

template <int N, int M, class T>
KERNEL attend_back_to_keys(auto attention, const T* norms, auto gradient, const T* means, auto of_keys, auto of_values) {
    __shared__ Tiles<T> tiles;
    i64 matrix = blockIdx.x / attention.columns(), column = blockIdx.x % attention.columns();
    T key_sums[4][N] = {}, value_sums[4][M] = {};
    attention.template for_each_tile<true>(tiles, matrix, column, [&](Tile tile, T (&scores)[4][4]) {
        T slopes[4][4];
        Rows<const T> slope = gradient.rows(matrix, tile.band);
        attention.pull_back(tiles, tile, slope, norms, [&](int, i64 row) { return means[row]; }, scores, slopes);
        tiles.template mix<true>(value_sums, scores, slope);
        tiles.template mix<true>(key_sums, slopes, attention.query.rows(matrix, tile.band));
    });
    write_sums<true>(of_keys.rows(matrix, column), key_sums, [&](int) { return (T)attention.scale; });
    write_sums<true>(of_values.rows(matrix, column), value_sums, [](int) { return T(1); });
}
