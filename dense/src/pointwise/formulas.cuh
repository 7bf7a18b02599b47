// What the formulas in `formulas.rs` call.

template <class T> DEVICE T sigmoid(T x) { return 1 / (1 + exp(-x)); }

// Turns the remainder of a division that rounds toward zero into that of one that rounds down.
template <class T> DEVICE T with_sign_of(T remainder, T divisor) {
    return remainder != 0 && (remainder < 0) != (divisor < 0) ? remainder + divisor : remainder;
}

template <class T> DEVICE T floor_divide(T a, T b) {
    T remainder = fmod(a, b);
    if (b == 0) return a / b;
    return rint((a - remainder) / b) - (remainder != 0 && (remainder < 0) != (b < 0));
}

template <class T> DEVICE T minus(T a, T b) { return a - b; }

// The integer forms of C's functions on floats.
DEVICE i64 minus(i64 a, i64 b) { return (u64)a - (u64)b; }
DEVICE i64 floor(i64 x) { return x; }
DEVICE i64 ceil(i64 x) { return x; }
DEVICE i64 rint(i64 x) { return x; }
DEVICE i64 trunc(i64 x) { return x; }
DEVICE i64 fmod(i64 a, i64 b) { return b == 0 || b == -1 ? 0 : a % b; }
DEVICE i64 floor_divide(i64 a, i64 b) {
    if (b == 0 || b == -1) return b == 0 ? 0 : minus(b + 1, a);
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}
DEVICE i64 pow(i64 base, i64 exponent) {
    if (base == 1 || base == -1) return exponent % 2 == 0 ? 1 : base;
    i64 power = exponent >= 0;
    for (; exponent > 0; exponent /= 2, base = times(base, base)) {
        if (exponent % 2) power = times(power, base);
    }
    return power;
}
