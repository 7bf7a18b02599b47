// Thread `i` looks for `values[i]` in its row of `sorted`. NaN counts as the largest value.
template <class T>
KERNEL search_sorted(i64* out, const T* sorted, const T* values, i64 len, i64 per_row, i64 count,
                     bool right) {
    i64 i = thread_index();
    if (i >= count) return;
    const T* row = sorted + i / per_row * len;
    auto value = widen(values[i]);
    auto is_below = [](auto a, auto b) { return a < b || (b != b && a == a); };
    out[i] = partition_point(0, len, [&](i64 at) {
        return right ? is_below(value, widen(row[at])) : !is_below(widen(row[at]), value);
    });
}
