// Both copy one pack of `N` elements per thread. A row has `columns` packs, and -1 names no row.
template <int N, class T>
KERNEL gather_rows(T* out, const T* x, const auto* list, i64 len, i64 rows, i64 columns, i64 packs) {
    i64 i = thread_index();
    if (i >= packs) return;
    i64 slice = columns == 1 ? i : i / columns, matrix = slice < len ? 0 : slice / len;
    i64 row = list[slice - matrix * len];
    i64 source = (matrix * rows + row) * columns + (i - slice * columns);
    reinterpret_cast<Pack<T, N>*>(out)[i] =
        row < 0 ? Pack<T, N>{} : reinterpret_cast<const Pack<T, N>*>(x)[source];
}

template <int N, class T>
KERNEL scatter_rows(T* out, const T* x, const auto* list, i64 columns, i64 packs) {
    i64 i = thread_index();
    if (i >= packs) return;
    i64 slice = columns == 1 ? i : i / columns, row = list[slice];
    if (row < 0) return;
    reinterpret_cast<Pack<T, N>*>(out)[row * columns + (i - slice * columns)] =
        reinterpret_cast<const Pack<T, N>*>(x)[i];
}
