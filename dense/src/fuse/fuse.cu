// An array as evenly spaced rows. With a list, row `i` is its row `list[i]`, or zeros for -1.
template <class T, class List, int N> struct Rows {
    const T* elements;
    List list;
    i64 row_stride;
    Runs<N> runs;
};
template <class T, class List, int N> Rows(const T*, List, i64, Runs<N>) -> Rows<T, List, N>;

DEVICE auto element_at(auto leaf, i64 position, i64, i64) { return element_of(leaf, position); }

template <class T, class List, int N>
DEVICE T element_at(Rows<T, List, N> rows, i64, i64 row, i64 column) {
    if constexpr (!is_same<List, decltype(nullptr)>) row = rows.list[row];
    return row < 0 ? T{} : rows.elements[row * rows.row_stride + rows.runs.offset(column)];
}

// The function that gives `formula` of the `leaves` at a position, among rows of `width`.
DEVICE auto expression(auto formula, i64 width, auto... leaves) {
    return [=](i64 position) {
        i64 row = position / width;
        return formula(element_at(leaves, position, row, position - row * width)...);
    };
}

KERNEL store_fused(auto* out, i64 len, auto element) {
    if (i64 i = thread_index(); i < len) store(out[i], element(i));
}

template <int FOLD, int N, class T>
KERNEL fold_fused(T* out, const i32* members, auto element, Split split) {
    fold_packs<FOLD, N>(out, members, split, [&](i64 index) {
        Pack<T, N> pack;
        for (int i = 0; i < N; i++) pack.at[i] = widen(element(index * N + i));
        return pack;
    });
}
