// The powers of a line, the classes' weight, and the weighted sum of their distances from the peak.
template <class W> struct Smoothed {
    Powers<W> powers;
    W weight, distance;

    DEVICE static Smoothed merge(Smoothed a, Smoothed b) {
        Powers<W> all = Powers<W>::merge(a.powers, b.powers);
        auto distance = [&](Smoothed part) {
            bool moves = part.weight != 0 && part.powers.peak != all.peak;
            return moves ? part.distance + part.weight * (all.peak - part.powers.peak) : part.distance;
        };
        return {all, a.weight + b.weight, distance(a) + distance(b)};
    }
};

template <bool SMOOTHS, class W>
KERNEL cross_entropy(W* losses, W* label_weights, W* peaks, W* sums, const auto* x,
                     const auto* labels, auto weights, f64 smoothing, Lines lines) {
    Part part = lines.part();
    Smoothed<W> all{{lowest<W>(), 0}, 0, 0};
    auto power = [&](i64 at, i64) { return Powers<W>::of(widen(x[at])); };
    if constexpr (SMOOTHS) {
        auto term = [&](i64 at, i64 place) {
            return Smoothed<W>{power(at, place), element_or(weights, place, W(1)), 0};
        };
        if (!lines.fold(part, all, term)) return;
    } else if (!lines.fold(part, all.powers, power)) {
        return;
    }
    if (!part.leads()) return;

    auto [peak, sum] = all.powers;
    W loss = 0, weight = 0;
    if (i64 label = labels[part.line]; label >= 0) {
        weight = element_or(weights, label, W(1));
        loss = (log(sum) - (widen(x[part.element(label)]) - peak)) * weight;
        W spread = all.distance + all.weight * log(sum);
        if (SMOOTHS) loss = loss * W(1 - smoothing) + spread * W(smoothing / lines.len);
    }
    losses[part.line] = loss, label_weights[part.line] = weight;
    peaks[part.line] = peak, sums[part.line] = sum;
}

// The sums of the losses and the weights, and that of the losses in a unit in which it can't overflow.
template <class W> struct Totals {
    W loss, weight, shrunk;

    DEVICE static Totals merge(Totals a, Totals b) {
        return {a.loss + b.loss, a.weight + b.weight, a.shrunk + b.shrunk};
    }
};

template <class W>
KERNEL total_loss(W* sum, W* weight, W* mean, const W* losses, const W* weights, f64 unit,
                  Lines lines) {
    Part part = lines.part();
    Totals<W> all{};
    W shrink = W(1 / unit);
    auto term = [&](i64 at, i64) { return Totals<W>{losses[at], weights[at], losses[at] * shrink}; };
    if (lines.fold(part, all, term) && part.leads()) {
        bool fits = all.loss > lowest<W>() && -all.loss > lowest<W>();
        *sum = all.loss, *weight = all.weight;
        *mean = fits ? all.loss / all.weight : all.shrunk / all.weight * W(unit);
    }
}

template <bool SMOOTHS, class T, class W>
KERNEL cross_entropy_gradient(T* out, auto grad, auto divisor, const W* peaks, const W* sums,
                              const T* x, const auto* labels, auto weights, f64 smoothing,
                              Lines lines) {
    Part part = lines.part();
    auto weight = [&](i64, i64 place) { return element_or(weights, place, W(1)); };
    W all_weight = 0;
    if (SMOOTHS ? !lines.fold(part, all_weight, weight) : !lines.is_last || !part.exists) return;

    i64 label = labels[part.line];
    W slope = label < 0 ? 0 : cast<W>(grad[part.line]) / element_or(divisor, 0, W(1));
    W own = label < 0 ? 0 : slope * W(1 - smoothing) * weight(0, label);
    W spread = SMOOTHS ? slope * W(smoothing / lines.len) : 0;
    W peak = peaks[part.line], gain = (own + spread * all_weight) / sums[part.line];
    part.for_each([&](i64 at, i64 place) {
        W share = exp(widen(x[at]) - peak) * gain;
        if (SMOOTHS) share -= spread * weight(at, place);
        store(out[at], place == label ? share - own : share);
    });
}
