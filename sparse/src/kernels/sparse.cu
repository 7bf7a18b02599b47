// The rows of a matrix, with their values.
template <class T> struct Rows {
    const i32 *bounds, *columns;
    const T* values;

    // The first place in this part of a row that is not before `column`. A row's columns rise.
    DEVICE i64 find(i64 begin, i64 end, i32 column) const {
        return partition_point(begin, end, [&](i64 place) { return columns[place] >= column; });
    }
};
template <class T> Rows(const i32*, const i32*, const T*) -> Rows<T>;

// The sum of `value` over each `lanes` neighbouring lanes. The whole warp calls it.
template <class T> DEVICE T sum_of_lanes(T value, int lanes) {
    for (int bit = 1; bit < lanes; bit *= 2) value = plus(value, exchange(value, bit));
    return value;
}

template <class W> struct Term {
    i32 column;
    W weight;
};

// A column of the split is a pack of `N` features, and a head has `head_packs` of those. Without
// `HEADS`, all lanes have the same weight, which is staged with the index.
template <int N, bool HEADS, class T>
KERNEL spmm(T* out, const i32* columns, const T* values, i64 value_step, const T* x, i64 head_packs,
            const decltype(T())* bias, i64 is_bias_by_row, Split split) {
    using W = Wide<T>;
    Share share = split.share();
    u32 head = HEADS ? (u32)min(share.column, split.columns - 1) / (u32)head_packs : 0;
    auto weight = [&](u32 entry) { return widen(values[entry * value_step + head]); };
    auto add = [](auto a, auto b) { return zip_packs(a, b, [](W a, W b) { return plus(a, b); }); };
    split.reduce_staged(
        share, splat<N>(W(0)),
        [&](u32 entry) { return Term<W>{columns[entry], HEADS ? 0 : weight(entry)}; },
        [&](u32 entry, Term<W> term, i64 column) {
            auto features = load_pack<N>(x, term.column * split.columns + column);
            auto weights = splat<N>(HEADS ? weight(entry) : term.weight);
            return zip_packs(weights, features, [](W a, W b) { return times(a, b); });
        },
        add,
        [&](auto sum) {
            if (bias && is_bias_by_row) sum = add(sum, splat<N>(widen(bias[share.segment])));
            else if (bias) sum = add(sum, load_pack<N>(bias, share.column));
            store_pack(out, share.segment * split.columns + share.column, sum);
        });
}

// `LANES` threads share each entry and head, so that long rows cost no more than short ones.
template <int N, int LANES, class T>
KERNEL sddmm(T* out, const auto* rows, const auto* columns, const T* a, const T* b, i64 len,
             i64 heads, i64 head_packs) {
    i64 place = thread_index() / LANES, lane = threadIdx.x % LANES;
    Wide<T> sum = 0;
    if (place < len) {
        i64 entry = heads == 1 ? place : place / heads, head = place - entry * heads;
        i64 left = (rows[entry] * heads + head) * head_packs;
        i64 right = (columns[entry] * heads + head) * head_packs;
#pragma unroll 2
        for (i64 pack = lane; pack < head_packs; pack += LANES) {
            auto x = load_pack<N>(a, left + pack), y = load_pack<N>(b, right + pack);
            for (int i = 0; i < N; i++) sum = plus(sum, times(x.at[i], y.at[i]));
        }
    }
    sum = sum_of_lanes(sum, LANES);
    if (place < len && lane == 0) store(out[place], sum);
}

// Writes which element of the values and which of `x` make each winning term, or -1.
template <class T>
KERNEL extreme_terms(auto* of_values, auto* of_x, const i32* columns, const i32* order,
                     const T* values, const T* x, i64 heads, bool largest, Split split) {
    using Best = Candidate<Wide<T>>;
    Share share = split.share();
    i64 head = share.column / (split.columns / heads);
    auto feature = [&](i64 place) { return columns[place] * split.columns + share.column; };
    split.reduce(
        share, Best{0, -1},
        [&](i64 place) {
            return Best{times(widen(values[place * heads + head]), widen(x[feature(place)])), place};
        },
        [&](Best a, Best b) { return better(a, b, largest); },
        [&](Best best) {
            i64 element = share.segment * split.columns + share.column, place = best.entry;
            of_values[element] = place < 0 ? -1 : (order ? order[place] : place) * heads + head;
            of_x[element] = place < 0 ? -1 : feature(place);
        });
}

// `sums += a * b`. A warp takes some entries of one row, and adds one row of `b` at a time, which
// keeps the order. A long row is cut at multiples of `piece_len`, into about `max_pieces` at most.
// The first `height` warps start a row each, and each further one has such a multiple.
template <class T>
KERNEL accumulate_products(Wide<T>* sums, const i32* bounds, const i32* columns, Rows<T> a,
                           Rows<T> b, i64 height, i64 piece_len, i64 max_pieces) {
    i64 warp = thread_index() / WARP, lane = threadIdx.x % WARP;
    i64 row = warp, begin = (warp - height) * piece_len;
    if (warp < height) begin = bounds[row];
    else row = partition_point(0, height, [&](i64 row) { return bounds[row + 1] > begin; });
    if (row >= height) return;
    i64 len = bounds[row + 1] - bounds[row], end = bounds[row + 1];
    bool is_cut = len > piece_len;
    i64 span = is_cut ? ceil_div(len, piece_len * max_pieces) * piece_len : 1;
    if (len == 0 || warp >= height && (!is_cut || begin == bounds[row] || begin % span)) return;
    if (is_cut) end = min(end, (begin / span + 1) * span);

    Rows<T> out{bounds, columns, nullptr};
    for (i64 left = a.bounds[row] + lane; left - lane < a.bounds[row + 1]; left += WARP) {
        // Each lane finds the part of one row of `b` that falls on these entries.
        struct Part { i32 begin, end; Wide<T> weight; } own{};
        if (left < a.bounds[row + 1]) {
            i32 k = a.columns[left];
            own = {b.bounds[k], b.bounds[k + 1], widen(a.values[left])};
            if (is_cut) own.end = b.find(own.begin, own.end, columns[end - 1] + 1);
            if (is_cut) own.begin = b.find(own.begin, own.end, columns[begin]);
        }
        for (u32 todo = __ballot_sync(ALL_LANES, own.begin < own.end); todo; todo &= todo - 1) {
            Part part = from_lane(own, __ffs(todo) - 1, ALL_LANES, WARP);
            for (i64 right = part.begin + lane; right < part.end; right += WARP) {
                Wide<T>& sum = sums[out.find(begin, end, b.columns[right])];
                sum = plus(sum, times(part.weight, widen(b.values[right])));
            }
            __syncwarp();
        }
    }
}

// `out = a * transpose(b)`, with `LANES` threads for each entry. If its row of `b` is longer than
// `long_row`, the whole block takes it afterwards.
template <int LANES, class T>
KERNEL dot_products(T* out, const auto* rows, const auto* columns, Rows<T> a, Rows<T> b, i64 len,
                    i64 long_row) {
    auto is_long = [&](i64 entry) {
        return entry < len && b.bounds[columns[entry] + 1] - b.bounds[columns[entry]] > long_row;
    };
    auto dot = [&](i64 entry, int thread, int threads) {
        i64 row = rows[entry], k = columns[entry];
        Wide<T> sum = 0;
        for (i64 right = b.bounds[k] + thread; right < b.bounds[k + 1]; right += threads) {
            T left = a.values[a.find(a.bounds[row], a.bounds[row + 1], b.columns[right])];
            sum = plus(sum, times(widen(left), widen(b.values[right])));
        }
        return sum;
    };
    i64 own = thread_index() / LANES, lane = threadIdx.x % LANES;
    bool waits = is_long(own), is_short = own < len && !waits;
    Wide<T> sum = sum_of_lanes(is_short ? dot(own, lane, LANES) : 0, LANES);
    if (is_short && lane == 0) store(out[own], sum);
    if (!__syncthreads_or(waits)) return;

    __shared__ Wide<T> of_warps[BLOCK / WARP];
    for (int nth = 0; nth < BLOCK / LANES; nth++) {
        i64 entry = own - threadIdx.x / LANES + nth;
        if (!is_long(entry)) continue;
        sum = sum_of_lanes(dot(entry, threadIdx.x, BLOCK), WARP);
        if (threadIdx.x % WARP == 0) of_warps[threadIdx.x / WARP] = sum;
        __syncthreads();
        if (threadIdx.x == 0) {
            for (int warp = 1; warp < BLOCK / WARP; warp++) sum = plus(sum, of_warps[warp]);
            store(out[entry], sum);
        }
        __syncthreads();
    }
}
