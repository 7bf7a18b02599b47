template <int FOLD, int N, bool WITHIN, class T>
KERNEL fold(T* out, const auto* x, auto members, Split split) {
    auto pack_at = [&](i64 index) { return load_pack<N>(x, index); };
    fold_packs<FOLD, N, WITHIN>(out, members, split, pack_at);
}

template <class T> KERNEL find_extremes(i64* out, const T* x, bool largest, Split split) {
    using Best = Candidate<Wide<T>>;
    Share share = split.share();
    split.reduce(
        share, Best{0, -1},
        [&](i64 entry) { return Best{widen(x[entry * split.columns + share.column]), entry}; },
        [&](Best a, Best b) { return better(a, b, largest); },
        [&](Best best) {
            out[share.segment * split.columns + share.column] =
                best.entry < 0 ? -1 : best.entry - share.begin;
        });
}

template <bool LOG, class T> KERNEL softmax(T* out, const T* x, Split split) {
    using W = Wide<T>;
    Share share = split.share();
    auto place = [&](i64 entry) { return entry * split.columns + share.column; };
    split.spread(
        share, Powers<W>{lowest<W>(), 0},
        [&](i64 entry) { return Powers<W>::of(widen(x[place(entry)])); },
        [](Powers<W> a, Powers<W> b) { return Powers<W>::merge(a, b); },
        [&](i64 entry, Powers<W> all) {
            W shifted = widen(x[place(entry)]) - all.peak;
            store(out[place(entry)], LOG ? shifted - log(all.sum) : exp(shifted) / all.sum);
        });
}

template <bool LOG, class T>
KERNEL softmax_gradient(T* out, const T* grad, const T* y, Split split) {
    using W = Wide<T>;
    Share share = split.share();
    auto place = [&](i64 entry) { return entry * split.columns + share.column; };
    auto term = [&](i64 entry) {
        return widen(grad[place(entry)]) * (LOG ? 1 : widen(y[place(entry)]));
    };
    split.spread(
        share, W(0), term, [](W a, W b) { return a + b; },
        [&](i64 entry, W sum) {
            W output = widen(y[place(entry)]);
            store(out[place(entry)], term(entry) - (LOG ? exp(output) : output) * sum);
        });
}

// A thread sums `chunk_len` rows of one column of `[outer, len, width]`. With `ALL` it stores each
// running sum, continuing from those of the chunks' totals in `carried`; else just the last.
template <bool ALL, class Total>
KERNEL scan(auto* out, const auto* x, const Total* carried, i64 outer, i64 len, i64 width,
            i64 chunk_len, bool reverse) {
    i64 thread = thread_index(), chunks = ceil_div(len, chunk_len);
    if (thread >= outer * chunks * width) return;
    i64 column = thread % width, chunk = thread / width % chunks, matrix = thread / width / chunks;
    Total total = carried && chunk > 0 ? carried[thread - width] : 0;
    for (i64 step = chunk * chunk_len; step < min((chunk + 1) * chunk_len, len); step++) {
        i64 place = (matrix * len + (reverse ? len - 1 - step : step)) * width + column;
        total = plus(total, cast<Total>(x[place]));
        if (ALL) store(out[place], total);
    }
    if (!ALL) store(out[thread], total);
}

// The same for long rows of single elements: a block takes a span of one row. `parts` has the sum of
// each span, unless a row has only one.
template <bool ALL, class Total>
KERNEL scan_spans(auto* out, const auto* x, const Total* parts, i64 len, i64 span, bool reverse) {
    i64 spans = ceil_div(len, span), row = blockIdx.x / spans, begin = blockIdx.x % spans * span;
    i64 end = min(begin + span, len);
    auto place = [&](i64 step) { return row * len + (reverse ? len - 1 - step : step); };
    auto term = [&](i64 step) { return cast<Total>(x[place(step)]); };
    if constexpr (ALL) {
        auto part = [&](i64 block) { return parts[block]; };
        Total carried = parts ? lists::sum_span<Total>(row * spans, blockIdx.x, part) : 0;
        lists::scan_span(begin, end, carried, term,
                         [&](i64 step, Total, Total sum) { store(out[place(step)], sum); });
    } else if (Total sum = lists::sum_span<Total>(begin, end, term); threadIdx.x == 0) {
        out[blockIdx.x] = sum;
    }
}
