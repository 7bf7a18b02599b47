// As in `norm.rs`.
enum Centre { OWN, ZERO, GIVEN };

// The mean of `count` numbers and the sum of their squared distances from it (Chan et al., 1979).
// `small` is that sum in units in which it can't overflow.
template <class W> struct Moments {
    W count, mean, squares, small;

    static constexpr W UNIT = is_same<W, f32> ? 0x1p-85 : 0x1p-540;

    DEVICE static Moments merge(Moments a, Moments b) {
        if (a.count == 0 || b.count == 0) return a.count == 0 ? b : a;
        W count = a.count + b.count, share = b.count / count, gap = b.mean - a.mean;
        W weight = a.count * share, small_gap = gap * UNIT;
        return {count, a.mean + gap * share, a.squares + b.squares + gap * gap * weight,
                a.small + b.small + small_gap * small_gap * weight};
    }
};

template <int CENTRE, bool PER_LINE, class T, class W>
KERNEL normalize(T* out, W* means, W* variances, W* scales, const T* x, auto weight, auto bias,
                 auto given_means, auto given_variances, f64 eps, Lines lines) {
    Part part = lines.part();
    Moments<W> all{};
    W mean, variance;
    if constexpr (CENTRE == GIVEN) {
        if (!lines.is_last || !part.exists) return;
        mean = given_means[part.line], variance = given_variances[part.line];
    } else {
        auto term = [&](i64 at, i64) {
            W value = widen(x[at]), small = value * all.UNIT;
            return CENTRE == OWN ? Moments<W>{1, value, 0, 0}
                                 : Moments<W>{1, 0, value * value, small * small};
        };
        if (!lines.fold(part, all, term)) return;
        mean = all.mean, variance = all.squares / all.count;
    }
    W scale = 1 / sqrt(variance + (W)eps);
    if (CENTRE != GIVEN && variance == highest<W>()) {
        variance = all.small / all.count / all.UNIT / all.UNIT;
        scale = all.UNIT / sqrt(all.small / all.count);
    }
    if (part.leads()) means[part.line] = mean, variances[part.line] = variance, scales[part.line] = scale;
    part.for_each([&](i64 at, i64 place) {
        i64 own = PER_LINE ? part.line : place;
        W scaled = (widen(x[at]) - mean) * scale * element_or(weight, own, W(1));
        store(out[at], scaled + element_or(bias, own, W(-0.)));
    });
}

// The blocks of `places` give the gradients of parameters that have a number for each place.
template <int CENTRE, bool PER_LINE, class W>
KERNEL normalize_gradient(auto out, W* of_weight, W* of_bias, auto grad, const auto* x,
                          const W* means, const W* scales, auto weight, Lines lines, Lines places) {
    auto standard = [&](i64 at, i64 line) { return (widen(x[at]) - means[line]) * scales[line]; };
    Sums<W> sums{};
    if (places.has_block()) {
        Part part = places.part();
        auto term = [&](i64 at, i64 line) {
            W slope = cast<W>(grad[at]);
            return Sums<W>{slope * standard(at, line), slope};
        };
        if (places.fold(part, sums, term) && part.leads()) {
            of_weight[part.line] = sums.first, of_bias[part.line] = sums.second;
        }
        return;
    }
    constexpr bool NEEDS_INPUT = !is_same<decltype(out), decltype(nullptr)>;
    if (!NEEDS_INPUT && !PER_LINE) return;
    Part part = lines.part();
    auto slope_at = [&](i64 at, i64 place) {
        return cast<W>(grad[at]) * (PER_LINE ? 1 : element_or(weight, place, W(1)));
    };
    auto term = [&](i64 at, i64 place) {
        W slope = slope_at(at, place);
        return Sums<W>{slope * standard(at, part.line), slope};
    };
    if (!lines.fold(part, sums, term)) return;
    if (PER_LINE && part.leads()) of_weight[part.line] = sums.first, of_bias[part.line] = sums.second;
    if constexpr (NEEDS_INPUT) {
        W size = lines.len * lines.run, along = sums.first / size;
        W shift = CENTRE == OWN ? sums.second / size : 0;
        W gain = scales[part.line] * (PER_LINE ? element_or(weight, part.line, W(1)) : 1);
        part.for_each([&](i64 at, i64 place) {
            W slope = slope_at(at, place);
            if (CENTRE != GIVEN) slope = slope - shift - standard(at, part.line) * along;
            store(out[at], slope * gain);
        });
    }
}
