template <bool LOG, class T> KERNEL line_softmax(T* out, const T* x, Lines lines) {
    using W = Wide<T>;
    Part part = lines.part();
    Powers<W> all{lowest<W>(), 0};
    if (!lines.fold(part, all, [&](i64 at, i64) { return Powers<W>::of(widen(x[at])); })) return;
    W scale = LOG ? log(all.sum) : 1 / all.sum;
    part.for_each([&](i64 at, i64) {
        W shifted = widen(x[at]) - all.peak;
        store(out[at], LOG ? shifted - scale : exp(shifted) * scale);
    });
}

template <bool LOG, class T>
KERNEL line_softmax_gradient(T* out, const T* y, const auto* grad, Lines lines) {
    using W = Wide<T>;
    Part part = lines.part();
    W sum = 0;
    auto term = [&](i64 at, i64) { return cast<W>(grad[at]) * (LOG ? 1 : widen(y[at])); };
    if (!lines.fold(part, sum, term)) return;
    part.for_each([&](i64 at, i64) {
        W slope = cast<W>(grad[at]), output = widen(y[at]);
        store(out[at], LOG ? slope - exp(output) * sum : output * (slope - sum));
    });
}
