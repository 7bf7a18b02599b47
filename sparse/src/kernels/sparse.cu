// The rows of a matrix, with their values.
template <class T> struct Rows {
    const i32 *bounds, *columns;
    const T* values;

    // The place of `column` in `row`, which stores it, and whose columns rise.
    DEVICE i64 find(i64 row, i32 column) const {
        auto is_past = [&](i64 place) { return columns[place] >= column; };
        return partition_point(bounds[row], bounds[row + 1], is_past);
    }
};
template <class T> Rows(const i32*, const i32*, const T*) -> Rows<T>;

// The sum of `value` over each `lanes` neighbouring lanes. The whole warp calls it.
template <class T> DEVICE T sum_of_lanes(T value, int lanes) {
    for (int bit = 1; bit < lanes; bit *= 2) value = plus(value, exchange(value, bit));
    return value;
}

// A column of the split is a pack of `N` features, and a head has `head_packs` of those.
template <int N, class T>
KERNEL spmm(T* out, const i32* columns, const T* values, i64 value_step, const T* x, i64 head_packs,
            const decltype(T())* bias, i64 is_bias_by_row, Split split) {
    using W = Wide<T>;
    Share share = split.share();
    i64 head = (u32)share.column / (u32)head_packs;
    auto add = [](auto a, auto b) { return zip_packs(a, b, [](W a, W b) { return plus(a, b); }); };
    split.reduce(
        share, splat<N>(W(0)),
        [&](i64 entry) {
            auto weight = splat<N>(widen(values[entry * value_step + head]));
            auto features = load_pack<N>(x, columns[entry] * split.columns + share.column);
            return zip_packs(weight, features, [](W a, W b) { return times(a, b); });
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

// `sums += a * b`. A warp takes one row, and adds one row of `b` at a time, which keeps the order.
template <class T>
KERNEL accumulate_products(Wide<T>* sums, const i32* bounds, const i32* columns, Rows<T> a,
                           Rows<T> b, i64 height) {
    i64 row = thread_index() / WARP, lane = threadIdx.x % WARP;
    if (row >= height) return;
    Rows<T> out{bounds, columns, nullptr};
    for (i64 left = a.bounds[row]; left < a.bounds[row + 1]; left++) {
        i32 k = a.columns[left];
        for (i64 right = b.bounds[k] + lane; right < b.bounds[k + 1]; right += WARP) {
            Wide<T>& sum = sums[out.find(row, b.columns[right])];
            sum = plus(sum, times(widen(a.values[left]), widen(b.values[right])));
        }
        __syncwarp();
    }
}

// `out = a * transpose(b)`, with `LANES` threads for each entry.
template <int LANES, class T>
KERNEL dot_products(T* out, const auto* rows, const auto* columns, Rows<T> a, Rows<T> b, i64 len) {
    i64 entry = thread_index() / LANES, lane = threadIdx.x % LANES;
    Wide<T> sum = 0;
    if (entry < len) {
        i64 row = rows[entry], k = columns[entry];
        for (i64 right = b.bounds[k] + lane; right < b.bounds[k + 1]; right += LANES) {
            T left = a.values[a.find(row, b.columns[right])];
            sum = plus(sum, times(widen(left), widen(b.values[right])));
        }
    }
    sum = sum_of_lanes(sum, LANES);
    if (entry < len && lane == 0) store(out[entry], sum);
}
