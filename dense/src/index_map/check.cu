// As `readback/fault.rs` reads it. The thread that sets `op` writes the rest.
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
