// What the rules of `rule.rs` may use, and folds and scans by a whole block.

namespace lists {

constexpr u64 NONE = ~0ull;

DEVICE u64 min(u64 a, u64 b) { return a < b ? a : b; }

// As `Ints` on the host, but a position beyond the end reads as 0.
template <class T> struct List {
    const T* elements;
    i64 len;

    DEVICE u64 at(u64 i) const { return i < (u64)len ? (i64)elements[i] : 0; }

    DEVICE u64 search(u64 begin, u64 end, u64 value) const {
        return partition_point(begin, end, [&](i64 i) { return at(i) >= value; });
    }

    DEVICE u64 segment_of(u64 entry) const { return search(1, len - 1, entry + 1) - 1; }

    DEVICE u64 find(u64 begin, u64 end, u64 value) const {
        u64 i = search(begin, end, value);
        return i < end && at(i) == value ? i : NONE;
    }
};
template <class T> List(const T*, i64) -> List<T>;

// A list of either width.
struct Key {
    const void* elements;
    i64 len;
    bool is_wide;

    template <class T>
    DEVICE Key(List<T> list) : elements(list.elements), len(list.len), is_wide(sizeof(T) == 8) {}

    DEVICE u64 at(u64 i) const {
        return is_wide ? List{(const i64*)elements, len}.at(i) : List{(const i32*)elements, len}.at(i);
    }
};

template <int N> struct Keys {
    Key lists[N];

    DEVICE int compare(u64 entry, const Keys* other, u64 its) const {
#pragma unroll
        for (int i = 0; i < N; i++) {
            u64 a = lists[i].at(entry), b = other->lists[i].at(its);
            if (a != b) return a < b ? -1 : 1;
        }
        return 0;
    }

    DEVICE bool rises(u64 entry) const { return entry == 0 || compare(entry - 1, this, entry) < 0; }

    DEVICE u64 find(u64 len, const Keys* wanted, u64 query) const {
        u64 i = partition_point(0, len, [&](i64 i) { return compare(i, wanted, query) >= 0; });
        return i < len && compare(i, wanted, query) == 0 ? i : NONE;
    }
};
template <class... Lists> Keys(Lists...) -> Keys<sizeof...(Lists)>;

DEVICE auto bind(auto rule, auto... operands) {
    return [=](u64 position) { return rule(position, operands...); };
}

constexpr int WARPS = BLOCK / WARP;

// The merge of `term(i)` over `begin..end`, for each thread of the block. All of them call it.
template <class T> DEVICE T fold_span(i64 begin, i64 end, T start, auto term, auto merge) {
    __shared__ T of_warps[WARPS];
    T total = start;
    for (i64 i = begin + threadIdx.x; i < end; i += BLOCK) total = merge(total, term(i));
    for (int bit = 1; bit < WARP; bit *= 2) total = merge(total, exchange(total, bit));
    if (threadIdx.x % WARP == 0) of_warps[threadIdx.x / WARP] = total;
    __syncthreads();
    for (T part : of_warps) start = merge(start, part);
    return start;
}

template <class T> DEVICE T sum_span(i64 begin, i64 end, auto term) {
    return fold_span(begin, end, T(0), term, [](T a, T b) { return plus(a, b); });
}

// Calls `emit(i, term(i), sum)` over `begin..end`, where `sum` is `carried` plus the terms up to and
// with `i`, and returns the last sum. All threads of the block call it.
template <class T> DEVICE T scan_span(i64 begin, i64 end, T carried, auto term, auto emit) {
    constexpr int ITEMS = 4;
    __shared__ T of_warps[WARPS];
    int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    for (i64 tile = begin; tile < end; tile += ITEMS * BLOCK) {
        i64 first = tile + warp * ITEMS * WARP + lane;
        T terms[ITEMS], sums[ITEMS], total = 0, before = 0;
#pragma unroll
        for (int n = 0; n < ITEMS; n++) {
            if (first - lane + n * WARP >= end) break;
            T sum = terms[n] = first + n * WARP < end ? (T)term(first + n * WARP) : T(0);
            for (int step = 1; step < WARP; step *= 2) {
                T lower = __shfl_up_sync(ALL_LANES, sum, step);
                if (lane >= step) sum = plus(lower, sum);
            }
            sums[n] = plus(total, sum);
            total = __shfl_sync(ALL_LANES, sums[n], WARP - 1);
        }
        if (lane == 0) of_warps[warp] = total;
        __syncthreads();
        for (int other = 0; other < WARPS; other++) {
            if (other == warp) before = carried;
            carried = plus(carried, of_warps[other]);
        }
        __syncthreads();
#pragma unroll
        for (int n = 0; n < ITEMS; n++) {
            if (i64 i = first + n * WARP; i < end) emit(i, terms[n], plus(before, sums[n]));
        }
    }
    return carried;
}

}  // namespace lists

DEVICE u64 fold_numbers(i64 fold, i64 begin, i64 end, auto term) {
    return lists::fold_span(begin, end, fold == MIN ? lists::NONE : 0, term, [=](u64 a, u64 b) {
        return fold == SUM ? (a + b < a ? lists::NONE : a + b) : (fold == MIN) == (a < b) ? a : b;
    });
}
