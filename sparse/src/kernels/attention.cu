// What is known of a target in one head: its part of the scores, the largest score of its edges, one
// over the sum of their powers, and in the backward pass its result times the gradient.
enum Norm { SCORE, PEAK, SCALE, DOT };

template <class T> DEVICE T slope_at(T sum, f64 slope) { return sum > 0 ? T(1) : T(slope); }

// A column of the split is a head.
template <class T>
KERNEL attention_norms(T* norms, const T* of_targets, const T* of_sources, const i32* sources,
                       f64 slope, Split split) {
    Share share = split.share();
    i64 place = share.segment * split.columns + share.column;
    T own = share.exists ? of_targets[place] : 0;
    split.reduce(
        share, Powers<T>{lowest<T>(), 0},
        [&](i64 edge) {
            T sum = own + of_sources[sources[edge] * split.columns + share.column];
            return Powers<T>::of(sum * slope_at(sum, slope));
        },
        [](Powers<T> a, Powers<T> b) { return Powers<T>::merge(a, b); },
        [&](Powers<T> all) { store_pack(norms, place, Pack<T, 4>{own, all.peak, 1 / all.sum, 0}); });
}

template <class T, int N> struct Sums {
    Pack<T, N> plain, sloped;
    T weights;
};

// The three sums of `attention.rs` over the edges of each target or source. A column of the split is
// a pack of `N` features of `x`, which has a row for each of the other `ends`.
template <bool BY_SOURCE, int N, class T>
KERNEL attention_sums(T* plain, T* sloped, T* weights, const i32* ends, const i32* order,
                      const decltype(T())* kept, const T* norms, const T* of_sources, const T* x,
                      i64 heads, f64 slope, Split split) {
    Share share = split.share();
    i64 head_packs = (u32)split.columns / (u32)heads, head = (u32)share.column / (u32)head_packs;
    i64 own = share.segment * heads + head;
    Pack<T, 4> own_norm = !BY_SOURCE && share.exists ? load_pack<4>(norms, own) : splat<4>(T(0));
    T own_score = BY_SOURCE && share.exists ? of_sources[own] : 0;
    auto add = [](T a, T b) { return a + b; };
    auto multiply = [](T a, T b) { return a * b; };
    split.reduce(
        share, Sums<T, N>{},
        [&](i64 place) {
            i64 other = ends[place];
            Pack<T, 4> norm = BY_SOURCE ? load_pack<4>(norms, other * heads + head) : own_norm;
            T sum = norm.at[SCORE] + (BY_SOURCE ? own_score : of_sources[other * heads + head]);
            T factor = slope_at(sum, slope), weight = exp(sum * factor - norm.at[PEAK]) * norm.at[SCALE];
            T used = kept ? weight * kept[(order ? order[place] : place) * heads + head] : weight;
            auto term = zip_packs(load_pack<N>(x, other * split.columns + share.column), splat<N>(used), multiply);
            return Sums<T, N>{term, zip_packs(term, splat<N>(factor), multiply),
                              weight * factor * (BY_SOURCE ? norm.at[DOT] : 1)};
        },
        [&](Sums<T, N> a, Sums<T, N> b) {
            return Sums<T, N>{zip_packs(a.plain, b.plain, add), zip_packs(a.sloped, b.sloped, add),
                              a.weights + b.weights};
        },
        [&](Sums<T, N> sums) {
            store_pack(plain, share.segment * split.columns + share.column, sums.plain);
            store_pack(sloped, share.segment * split.columns + share.column, sums.sloped);
            if (share.column == head * head_packs) weights[own] = sums.weights;
        });
}

// The gradient of each node's part of the scores, with `lanes` threads for each head. For targets,
// `x` is the gradient of the result `plain`, and `new_norms` gets the `norms` with their product.
template <int N, class T>
KERNEL attention_gradient(T* out, decltype(T())* new_norms, const decltype(T())* norms,
                          const decltype(T())* plain, const T* x, const T* sloped, const T* weights,
                          i64 len, i64 head_packs, i64 lane_bits) {
    i64 place = thread_index() >> lane_bits, lane = threadIdx.x & ((1 << lane_bits) - 1);
    auto dot_with = [&](const T* other) {
        T sum = 0;
        for (i64 pack = lane; place < len && pack < head_packs; pack += 1 << lane_bits) {
            auto a = load_pack<N>(x, place * head_packs + pack), b = load_pack<N>(other, place * head_packs + pack);
            for (int i = 0; i < N; i++) sum += a.at[i] * b.at[i];
        }
        for (int bit = 0; bit < lane_bits; bit++) sum += exchange(sum, 1 << bit);
        return sum;
    };
    T of_sloped = dot_with(sloped), dot = plain ? dot_with(plain) : 1;
    if (place >= len || lane > 0) return;
    out[place] = of_sloped - dot * weights[place];
    if (!plain) return;
    Pack<T, 4> norm = load_pack<4>(norms, place);
    norm.at[DOT] = dot;
    store_pack(new_norms, place, norm);
}
