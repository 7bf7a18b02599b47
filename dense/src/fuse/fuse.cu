// An array as evenly spaced rows. With a list, row `i` is its row `list[i]`, or zeros for -1.
template <class T, class List, class Columns> struct Rows {
    const T* elements;
    List list;
    i64 row_stride;
    Columns columns;
};
template <class T, class List, class Columns>
Rows(const T*, List, i64, Columns) -> Rows<T, List, Columns>;

template <int N> DEVICE auto pack_at(auto leaf, i64 position, i64, i64) {
    return pack_of<N>(leaf, position);
}

template <int N, class T, class List, class Columns>
DEVICE Pack<T, N> pack_at(Rows<T, List, Columns> rows, i64, i64 row, i64 column) {
    if constexpr (!is_same<List, decltype(nullptr)>) {
        row = rows.list[row];
        if (row < 0) return {};
    }
    return pack_of<N>(Strided{rows.elements + row * rows.row_stride, rows.columns}, column);
}

// The function that gives a pack of `formula` of the `leaves`, among rows of `width`.
DEVICE auto expression(auto formula, auto width, auto... leaves) {
    return [=](auto count, i64 position) {
        constexpr int N = decltype(count)::value;
        auto row = width.divide(position);
        decltype(row) column = position - row * width.size();
        return map_packs(formula, pack_at<N>(leaves, position, row, column)...);
    };
}

template <int N> KERNEL store_fused(auto* out, i64 len, i64 packs, auto pack) {
    for_own_pack<N>(len, packs, [&](auto count, i64 position) {
        store_pack(out + position, 0, pack(count, position));
    });
}

// The leaves are read in packs of `READ`, which is `N` or 1.
template <int FOLD, int N, bool WITHIN, int READ, class T>
KERNEL fold_fused(T* out, auto members, auto pack, Split split) {
    fold_packs<FOLD, N, WITHIN>(out, members, split, [&](i64 index) {
        Pack<T, N> wide;
#pragma unroll
        for (int first = 0; first < N; first += READ) {
            auto read = pack(Count<READ>(), index * N + first);
            for (int i = 0; i < READ; i++) wide.at[first + i] = widen(read.at[i]);
        }
        return wide;
    });
}
