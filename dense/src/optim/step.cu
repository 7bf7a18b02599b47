// An optimizer's step. Each direction turns a gradient into the way to move, and updates the
// moments of element `at`.

struct Gradient {
    template <class W> DEVICE W operator()(W grad, i64 at) const { return grad; }
};

template <class W> struct Momentum {
    W* velocity;
    f64 momentum, intake;
    i64 nesterov;

    DEVICE W operator()(W grad, i64 at) const {
        W v = velocity[at] = (W)momentum * velocity[at] + (W)intake * grad;
        return nesterov ? grad + (W)momentum * v : v;
    }
};
template <class W> Momentum(W*, f64, f64, i64) -> Momentum<W>;

// The mean square `v` itself, or with AMSGrad the largest so far.
template <class W> DEVICE W divisor_of(W v, decltype(nullptr), i64 at) { return v; }
template <class W> DEVICE W divisor_of(W v, W* peak, i64 at) {
    return peak[at] = v < peak[at] ? peak[at] : v;
}

template <class W, class P> struct Adam {
    W *mean, *square;
    f64 beta1, beta2, eps;
    P peak;

    DEVICE W operator()(W grad, i64 at) const {
        W m = mean[at] = (W)beta1 * mean[at] + (W)(1 - beta1) * grad;
        W v = square[at] = (W)beta2 * square[at] + (W)(1 - beta2) * grad * grad;
        return m / (sqrt(divisor_of(v, peak, at)) + (W)eps);
    }
};
template <class W, class P> Adam(W*, W*, f64, f64, f64, P) -> Adam<W, P>;

template <class W> struct Adagrad {
    W* sum;
    f64 eps;

    DEVICE W operator()(W grad, i64 at) const {
        W s = sum[at] += grad * grad;
        return grad / (sqrt(s) + (W)eps);
    }
};
template <class W> Adagrad(W*, f64) -> Adagrad<W>;

// Where element `i` of the gradient belongs: it has all rows, or the listed ones.
DEVICE i64 place_of(i64 i, decltype(nullptr), i64 width) { return i; }
template <class I> DEVICE i64 place_of(i64 i, const I* rows, i64 width) {
    return rows[i / width] * width + i % width;
}

template <class T>
KERNEL descend(T* x, const T* grad, i64 len, auto rows, i64 width, f64 rate, f64 decay, f64 shrink,
               auto direction) {
    i64 i = thread_index();
    if (i >= len) return;
    i64 at = place_of(i, rows, width);
    auto old = widen(x[at]), slope = widen(grad[i]);
    using W = decltype(old);
    // An infinite element, such as a mask, must not turn into 0 * inf.
    W way = direction(decay == 0 ? slope : slope + (W)decay * old, at);
    store(x[at], (W)shrink * old - (W)rate * way);
}
