// A block takes the `span` of the `len` positions that has its number.
DEVICE i64 span_begin(i64 span) { return blockIdx.x * span; }
DEVICE i64 span_end(i64 span, i64 len) { return min(span_begin(span) + span, len); }

// A result that is not below `bound` becomes `stray`, so the list is in range whatever the rule does.
KERNEL map_rule(auto* out, i64 len, u64 bound, i64 stray, auto rule) {
    if (i64 i = thread_index(); i < len) {
        u64 element = rule(i);
        out[i] = element < bound ? element : stray;
    }
}

// The first position of this thread at which the rule holds, or `len`. A warp stops at its first.
DEVICE u64 find_in_span(i64 len, i64 span, auto rule) {
    i64 end = span_end(span, len), lane = threadIdx.x % WARP;
    for (i64 i = span_begin(span) + threadIdx.x; i - lane < end; i += BLOCK) {
        bool holds = i < end && rule(i);
        if (__ballot_sync(ALL_LANES, holds)) return holds ? i : len;
    }
    return len;
}

// With `FINDS`, a block gives the first position at which the rule holds, or else `len`.
template <int FOLD, bool FINDS> KERNEL fold_rule(i64* parts, i64 len, i64 span, auto rule) {
    u64 part;
    if constexpr (FINDS) {
        u64 found = find_in_span(len, span, rule);
        part = fold_numbers(FOLD, 0, BLOCK, [&](i64) { return found; });
    } else {
        part = fold_numbers(FOLD, span_begin(span), span_end(span, len), rule);
    }
    if (threadIdx.x == 0) parts[blockIdx.x] = part;
}

// `parts` has each block's sum, or is null for a single block.
DEVICE i64 scan_rule(const i64* parts, i64 len, i64 span, auto rule, auto emit) {
    i64 carried = parts ? lists::sum_span<i64>(0, blockIdx.x, [&](i64 i) { return parts[i]; }) : 0;
    return lists::scan_span(span_begin(span), span_end(span, len), carried, rule, emit);
}

KERNEL bounds_of_lengths(i32* bounds, const i64* parts, i64 len, i64 span, auto rule) {
    if (thread_index() == 0) bounds[0] = 0;
    scan_rule(parts, len, span, rule, [&](i64 i, i64, i64 sum) { bounds[i + 1] = sum; });
}

// Lists the first `count` positions at which the rule gives 1, and the last position for any more.
KERNEL compact_rule(auto* out, i64 count, const i64* parts, i64 len, i64 span, auto rule) {
    i64 found = scan_rule(parts, len, span, rule, [&](i64 i, i64 holds, i64 sum) {
        if (holds && sum <= count) out[sum - 1] = i;
    });
    if (blockIdx.x + 1 < gridDim.x) return;
    for (i64 i = found + threadIdx.x; i < count; i += BLOCK) out[i] = len - 1;
}
