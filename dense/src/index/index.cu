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

// As `cuda/fault.rs` reads it. The thread that sets `op` writes the rest.
struct Fault {
    u64 op;
    i64 value, position, size;
};

// Source `i` lies `index[i]` times `step` past the offset that `starts` gives. An index outside
// `0..size` is recorded, and replaced by 0. If `ignores`, the index `ignored` has no source.
KERNEL check_index(auto* sources, auto index, auto starts, i64 step, i64 size, i64 len,
                   bool ignores, i64 ignored, i64* record, i64 op) {
    i64 i = thread_index();
    if (i >= len) return;
    i64 value = index[i];
    if (ignores && value == ignored) {
        sources[i] = -1;
        return;
    }
    if ((u64)value >= (u64)size) {
        Fault* fault = reinterpret_cast<Fault*>(record);
        if (atomicCAS(&fault->op, 0, op) == 0) {
            fault->value = value;
            fault->position = i;
            fault->size = size;
        }
        value = 0;
    }
    sources[i] = starts.offset(i) + value * step;
}
