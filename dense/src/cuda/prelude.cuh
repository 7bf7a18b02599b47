// What every kernel may use. It includes no header, so NVRTC needs no toolkit beside it.

#define DEVICE __device__ __forceinline__
// A function that a `Launch` calls, once in each thread.
#define KERNEL DEVICE void

using u8 = unsigned char;
using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;
struct f16 { unsigned short bits; };
struct bf16 { unsigned short bits; };

constexpr int BLOCK = 256;
constexpr int WARP = 32;
constexpr u32 ALL_LANES = 0xffffffff;

template <class A, class B> constexpr bool is_same = false;
template <class A> constexpr bool is_same<A, A> = true;
template <class T> constexpr bool is_real = is_same<T, f32> || is_same<T, f64>;

DEVICE i64 thread_index() { return (i64)blockIdx.x * BLOCK + threadIdx.x; }
DEVICE i64 ceil_div(i64 a, i64 b) { return (a + b - 1) / b; }

// An element in the type that kernels compute in: f32, f64 or i64.
DEVICE i64 widen(bool x) { return x; }
DEVICE i64 widen(u8 x) { return x; }
DEVICE i64 widen(i32 x) { return x; }
DEVICE i64 widen(i64 x) { return x; }
DEVICE f32 widen(f32 x) { return x; }
DEVICE f64 widen(f64 x) { return x; }
DEVICE f32 widen(bf16 x) { return __uint_as_float((u32)x.bits << 16); }
DEVICE f32 widen(f16 x) {
    f32 wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
    return wide;
}
template <class T> using Wide = decltype(widen(T()));

// Converts as the CPU does: floats round to the nearest even, integers wrap, and NaN is integer 0.
template <class T> DEVICE T cast(auto element) {
    auto x = widen(element);
    if constexpr (is_same<T, f16>) {
        f16 half;
        asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half.bits) : "f"((f32)x));
        return half;
    } else if constexpr (is_same<T, bf16>) {
        u32 bits = __float_as_uint((f32)x);
        return {(unsigned short)(x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
    } else if constexpr (is_real<T> || is_same<T, bool>) {
        return (T)x;
    } else {
        return (T)(x != x ? 0 : (i64)x);
    }
}

template <class T> DEVICE void store(T& place, auto value) { place = cast<T>(value); }

// The larger or the smaller one, or NaN if either is.
template <class T> DEVICE T larger(T a, T b) { return a > b || a != a ? a : b; }
template <class T> DEVICE T smaller(T a, T b) { return a < b || a != a ? a : b; }

// Integers wrap, which C++ leaves undefined for signed ones.
template <class T> DEVICE T plus(T a, T b) { return a + b; }
template <class T> DEVICE T times(T a, T b) { return a * b; }
DEVICE i64 plus(i64 a, i64 b) { return (u64)a + (u64)b; }
DEVICE i64 times(i64 a, i64 b) { return (u64)a * (u64)b; }

// The values that no other is above or below.
template <class T> DEVICE T highest() {
    if constexpr (is_real<T>) return __uint_as_float(0x7f800000);
    else return 0x7fffffffffffffff;
}
template <class T> DEVICE T lowest() { return -highest<T>() - 1; }

// A parameter that holds a table.
template <int N> struct Words { u64 at[N]; };

// Neighbouring elements that one instruction loads or stores.
template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
    T at[N];
};

// Pack number `index` of `elements`, widened.
template <int N, class T> DEVICE Pack<Wide<T>, N> load_pack(const T* elements, i64 index) {
    Pack<T, N> stored = reinterpret_cast<const Pack<T, N>*>(elements)[index];
    Pack<Wide<T>, N> wide;
    for (int i = 0; i < N; i++) wide.at[i] = widen(stored.at[i]);
    return wide;
}

template <class T, class W, int N> DEVICE void store_pack(T* elements, i64 index, Pack<W, N> wide) {
    Pack<T, N> stored;
    for (int i = 0; i < N; i++) store(stored.at[i], wide.at[i]);
    reinterpret_cast<Pack<T, N>*>(elements)[index] = stored;
}

// The `value` of the lane whose number differs from this one's in `bits`. The whole warp calls it.
template <class T> DEVICE T exchange(T value, int bits) {
    u32 words[sizeof(T) / 4];
    memcpy(words, &value, sizeof(T));
    for (u32& word : words) word = __shfl_xor_sync(ALL_LANES, word, bits);
    memcpy(&value, words, sizeof(T));
    return value;
}

// The `value` of lane `source` among the `lanes` neighbours that `peers` marks. They all call it.
template <class T> DEVICE T from_lane(T value, int source, u32 peers, int lanes) {
    u32 words[sizeof(T) / 4];
    memcpy(words, &value, sizeof(T));
    for (u32& word : words) word = __shfl_sync(peers, word, source, lanes);
    memcpy(&value, words, sizeof(T));
    return value;
}

// The first of `begin..end` at which `is_past` holds, or `end`. It must hold from there on.
DEVICE i64 partition_point(i64 begin, i64 end, auto is_past) {
    while (begin < end) {
        i64 middle = begin + (end - begin) / 2;
        if (is_past(middle)) end = middle;
        else begin = middle + 1;
    }
    return begin;
}

// A size to divide by, among positions of the type `I`. See `Launch::divisor`.
template <class I> struct Divisor {
    I zero;
    i64 bits;

    DEVICE I size() const { return bits; }

    DEVICE I divide(I position) const {
        if constexpr (is_same<I, i64>) return position / bits;
        else return (__umulhi(position, (u64)bits >> 32) + position) >> (32 - __clz(size() - 1));
    }
};
template <class I> Divisor(I, i64) -> Divisor<I>;

// The size, as the bits of a `Divisor`, and the stride of each dimension in turn, outermost first.
template <class I, int N> struct Runs {
    I zero;
    i64 numbers[N];

    DEVICE I offset(I position) const {
        I offset = 0;
        for (int i = N - 2; i > 0; i -= 2) {
            Divisor<I> run{0, numbers[i]};
            I outer = run.divide(position);
            offset += (position - outer * run.size()) * (I)numbers[i + 1];
            position = outer;
        }
        return offset + position * (I)numbers[1];
    }
};
template <class I, class... Numbers> Runs(I, Numbers...) -> Runs<I, sizeof...(Numbers)>;

// An array of any strides, read by row-major position.
template <class T, class I, int N> struct Strided {
    const T* elements;
    Runs<I, N> runs;

    DEVICE T operator[](i64 position) const { return elements[runs.offset(position)]; }
};
template <class T, class I, int N> Strided(const T*, Runs<I, N>) -> Strided<T, I, N>;

template <int N, class T> DEVICE Pack<T, N> splat(T value) {
    Pack<T, N> pack;
    for (int i = 0; i < N; i++) pack.at[i] = value;
    return pack;
}

// The `N` elements of an operand from `position` on. More than one need `reads_packs`.
template <int N> DEVICE auto pack_of(i64 scalar, i64) { return splat<N>(scalar); }
template <int N> DEVICE auto pack_of(f64 scalar, i64) { return splat<N>(scalar); }

template <int N, class T> DEVICE Pack<T, N> pack_of(const T* elements, i64 position) {
    return *reinterpret_cast<const Pack<T, N>*>(elements + position);
}

template <int N, class T, class I, int M>
DEVICE Pack<T, N> pack_of(Strided<T, I, M> array, i64 position) {
    I offset = array.runs.offset(position);
    if (N > 1 && array.runs.numbers[M - 1] == 0) return splat<N>(array.elements[offset]);
    return pack_of<N>(array.elements, offset);
}

// `formula` of each place in the `packs`.
template <int N, class... T> DEVICE auto map_packs(auto formula, Pack<T, N>... packs) {
    Pack<decltype(formula(packs.at[0]...)), N> results;
#pragma unroll
    for (int i = 0; i < N; i++) results.at[i] = formula(packs.at[i]...);
    return results;
}

template <int N> struct Count { static constexpr int value = N; };

// Calls `body(Count<n>(), position)` for this thread's `n` positions. See `Packs`.
template <int N> DEVICE void for_own_pack(i64 len, i64 packs, auto body) {
    i64 thread = thread_index();
    if (thread < packs) body(Count<N>(), thread * N);
    else if (i64 position = thread + packs * (N - 1); position < len) body(Count<1>(), position);
}
