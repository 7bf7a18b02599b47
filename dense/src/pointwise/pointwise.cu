template <class T, bool READS_OUT, int N>
KERNEL pointwise(auto formula, auto* out, i64 len, i64 packs, auto... operands) {
    auto widened = [=](auto... elements) { return (T)formula(cast<T>(elements)...); };
    for_own_pack<N>(len, packs, [&](auto count, i64 position) {
        constexpr int M = decltype(count)::value;
        auto finish = [&](auto... old) {
            store_pack(out + position, 0, map_packs(widened, old..., pack_of<M>(operands, position)...));
        };
        if constexpr (READS_OUT) finish(pack_of<M>(out, position));
        else finish();
    });
}

// In `f64` or `i64`, whichever `start` and `step` are.
KERNEL progression(auto* out, i64 len, auto start, auto step) {
    if (i64 i = thread_index(); i < len) store(out[i], plus(start, times((decltype(step))i, step)));
}
