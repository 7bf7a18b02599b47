// Element `i` of `source` goes to the offset that `places` gives for it, from `start` on.
KERNEL write_rows(auto* out, i64 start, auto places, auto source, i64 len) {
    if (i64 i = thread_index(); i < len) out[start + places.offset(i)] = source[i];
}
