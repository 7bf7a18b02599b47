// As `answer.rs` writes it.
struct Parts {
    const void* elements;
    i64 len, is_wide, fold;
};

KERNEL collect_answers(i64* out, const u64* table) {
    Parts parts = reinterpret_cast<const Parts*>(table)[blockIdx.x];
    u64 answer = fold_numbers(parts.fold, 0, parts.len, [&](i64 i) -> u64 {
        return parts.is_wide ? ((const i64*)parts.elements)[i] : ((const i32*)parts.elements)[i];
    });
    if (threadIdx.x == 0) out[blockIdx.x] = answer;
}
