// An optimizer's step for many parameters. `cuda.rs` writes the table.

constexpr int TILE = 4 * BLOCK;

enum Direction : i64 { GRADIENT, MOMENTUM, ADAM, ADAGRAD };

template <class T> struct Parameter {
    using W = Wide<T>;

    i64 first_block, len;
    T* x;
    const T* grad;
    // The moments, or null. Only AMSGrad has a peak.
    W *first, *second, *peak;
    // Null, unless the gradient has only these rows.
    const void* rows;
    i64 has_wide_rows, width;
    f64 rate, decay, shrink;
    Direction direction;
    // The momentum, the intake and whether it is Nesterov's; or both betas and epsilon.
    f64 settings[3];

    // Where element `i` of the gradient belongs.
    DEVICE i64 place_of(i64 i) const {
        if (!rows) return i;
        i64 nth = i / width, row = has_wide_rows ? ((const i64*)rows)[nth] : ((const i32*)rows)[nth];
        return row * width + (i - nth * width);
    }

    // Turns a gradient into the way to move, and updates the moments of element `at`.
    DEVICE W way(W grad, i64 at) const {
        if (direction == MOMENTUM) {
            W momentum = settings[0], v = first[at] = momentum * first[at] + (W)settings[1] * grad;
            return settings[2] != 0 ? grad + momentum * v : v;
        }
        if (direction == ADAM) {
            f64 beta1 = settings[0], beta2 = settings[1];
            W m = first[at] = (W)beta1 * first[at] + (W)(1 - beta1) * grad;
            W v = second[at] = (W)beta2 * second[at] + (W)(1 - beta2) * grad * grad;
            if (peak) v = peak[at] = v < peak[at] ? peak[at] : v;
            return m / (sqrt(v) + (W)settings[2]);
        }
        if (direction == ADAGRAD) return grad / (sqrt(first[at] += grad * grad) + (W)settings[2]);
        return grad;
    }
};

template <class T> KERNEL descend(const u64* table, i64 count) {
    using W = Wide<T>;
    auto all = reinterpret_cast<const Parameter<T>*>(table);
    auto is_later = [&](i64 nth) { return all[nth].first_block > blockIdx.x; };
    const Parameter<T> own = all[partition_point(1, count, is_later) - 1];
    i64 start = (blockIdx.x - own.first_block) * TILE;
    for (i64 i = start + threadIdx.x; i < min(start + TILE, own.len); i += BLOCK) {
        i64 at = own.place_of(i);
        W old = widen(own.x[at]), slope = widen(own.grad[i]);
        // An infinite element, such as a mask, must not turn into 0 * inf.
        W way = own.way(own.decay == 0 ? slope : slope + (W)own.decay * old, at);
        store(own.x[at], (W)own.shrink * old - (W)own.rate * way);
    }
}
