// Shares out work over segments of any lengths. `split.rs` describes the scheme.

enum Pass { PIECES, SEGMENTS, SPREAD };

// The most bytes of what a thread accumulates, as in `split.rs`.
constexpr int STATE_BYTES = 48;

// What one thread works on: every `slots`-th entry of `begin..end`, in one column.
struct Share {
    i64 segment, column, slot, slots, begin, end;
    // The pieces of the segment, and the one that this share is part of.
    i64 first_piece, end_piece, piece;
    bool exists;
};

struct Split {
    // Null for segments of `len` entries each.
    const i32* bounds;
    i64 count, len, columns, tiles, lane_bits, slot_bits, piece_len, pass;
    // A state for each piece and column.
    u8* scratch;

    DEVICE i64 bound(i64 segment) const { return bounds ? bounds[segment] : segment * len; }

    DEVICE Share share() const {
        i64 thread = thread_index(), team = thread >> (lane_bits + slot_bits);
        i64 item = tiles == 1 ? team : team / tiles;
        Share share{};
        share.column = (team - item * tiles) << lane_bits | (thread & ((1 << lane_bits) - 1));
        share.slots = 1 << slot_bits;
        share.slot = thread >> lane_bits & (share.slots - 1);
        share.segment = share.piece = item;
        if (pass != SEGMENTS) {
            auto holds_piece = [&](i64 segment) { return bounds[segment + 1] > item * piece_len; };
            share.segment = bounds ? partition_point(0, count, holds_piece) : item * piece_len / len;
        }
        if (share.segment >= count || share.column >= columns) return share;

        i64 begin = bound(share.segment), end = bound(share.segment + 1);
        bool is_long = end - begin > piece_len;
        if (is_long) {
            share.first_piece = ceil_div(begin, piece_len);
            share.end_piece = ceil_div(end, piece_len);
        }
        share.exists = pass == SEGMENTS || is_long;
        if (pass == SEGMENTS) {
            share.begin = begin;
            share.end = is_long ? share.first_piece * piece_len : end;
        } else if (is_long) {
            share.begin = item * piece_len;
            share.end = min(share.begin + piece_len, end);
        }
        return share;
    }

    template <class State> DEVICE State& saved(i64 piece, i64 column) const {
        static_assert(sizeof(State) <= STATE_BYTES);
        return reinterpret_cast<State*>(scratch)[piece * columns + column];
    }

    // The merge of the team's states. Every thread of the block calls it.
    template <class State> DEVICE State merge_slots(State state, auto merge) const {
        int team = 1 << (lane_bits + slot_bits);
        for (int step = 1 << lane_bits; step < min(team, WARP); step *= 2) {
            state = merge(state, exchange(state, step));
        }
        if (team <= WARP) return state;
        __shared__ State states[BLOCK];
        states[threadIdx.x] = state;
        __syncthreads();
        int first = threadIdx.x & -team | threadIdx.x % WARP;
        state = states[first];
        for (int step = WARP; step < team; step += WARP) state = merge(state, states[first + step]);
        __syncthreads();
        return state;
    }

    // The merge of `term(entry)` over the team's entries. Every thread of the block calls it.
    template <class State>
    DEVICE State total(const Share& share, State state, auto term, auto merge) const {
#pragma unroll 4
        for (i64 entry = share.begin + share.slot; entry < share.end; entry += share.slots) {
            state = merge(state, term(entry));
        }
        if (pass == SEGMENTS) {
            for (i64 p = share.first_piece + share.slot; p < share.end_piece; p += share.slots) {
                state = merge(state, saved<State>(p, share.column));
            }
        }
        state = merge_slots(state, merge);
        if (pass == PIECES && share.exists && share.slot == 0) {
            saved<State>(share.piece, share.column) = state;
        }
        return state;
    }

    // Hands `finish` the merge of `term(entry)` over a whole segment, once for each column.
    DEVICE void reduce(const Share& share, auto start, auto term, auto merge, auto finish) const {
        auto state = total(share, start, term, merge);
        if (pass == SEGMENTS && share.exists && share.slot == 0) finish(state);
    }

    // `reduce` of `term(entry, stage(entry), column)`, for entries below 2^31. The lanes of a slot
    // each stage another entry and pass it round, so a list is read in few, whole requests.
    DEVICE void reduce_staged(Share share, auto state, auto stage, auto term, auto merge,
                              auto finish) const {
        u32 lanes = 1 << lane_bits, lane = threadIdx.x & (lanes - 1), slots = share.slots;
        u32 peers = ALL_LANES >> (WARP - lanes) << (threadIdx.x % WARP - lane);
        // Lanes past the last column have no share, yet must stage. They repeat that column.
        u32 first = from_lane((u32)(share.begin + share.slot), 0, peers, lanes);
        u32 end = from_lane((u32)share.end, 0, peers, lanes);
        i64 column = min(share.column, columns - 1);
        for (; first < end; first += lanes * slots) {
            auto own = stage(min(first + lane * slots, end - 1));
            u32 steps = min(lanes, (end - first + slots - 1) >> slot_bits);
#pragma unroll 4
            for (u32 step = 0; step < steps; step++) {
                auto staged = from_lane(own, step, peers, lanes);
                state = merge(state, term(first + step * slots, staged, column));
            }
        }
        share.begin = share.end;
        reduce(share, state, [=](i64) { return state; }, merge, finish);
    }

    // Hands `write` each entry together with that merge.
    template <class State>
    DEVICE void spread(const Share& share, State state, auto term, auto merge, auto write) const {
        if (pass != SPREAD) state = total(share, state, term, merge);
        // A long segment's total then replaces the state of its first piece.
        __syncwarp();
        if (pass == PIECES || !share.exists) return;
        if (pass == SPREAD) {
            state = saved<State>(share.first_piece, share.column);
        } else if (share.end_piece > 0 && share.slot == 0) {
            saved<State>(share.first_piece, share.column) = state;
        }
        for (i64 entry = share.begin + share.slot; entry < share.end; entry += share.slots) {
            write(entry, state);
        }
    }
};

// A pack whose elements are `f` of those of `a` and `b`.
template <class T, int N> DEVICE Pack<T, N> zip_packs(Pack<T, N> a, Pack<T, N> b, auto f) {
    for (int i = 0; i < N; i++) a.at[i] = f(a.at[i], b.at[i]);
    return a;
}

// As in `dtype/fold.rs`.
enum Fold { SUM, MAX, MIN, PRODUCT };

// Folds the rows of each segment, in the order of `members`. A column is a pack of `N` elements,
// which `pack_at` gives by its row-major number. With `WITHIN`, a pack is also folded in itself.
template <int FOLD, int N, bool WITHIN, class T>
DEVICE void fold_packs(T* out, auto members, Split split, auto pack_at) {
    Share share = split.share();
    auto combine = [](T a, T b) {
        if (FOLD == PRODUCT) return times(a, b);
        return FOLD == SUM ? plus(a, b) : FOLD == MAX ? larger(a, b) : smaller(a, b);
    };
    auto start = splat<N>(FOLD == MAX ? lowest<T>() : FOLD == MIN ? highest<T>() : T(FOLD == PRODUCT));
    auto merge = [&](auto a, auto b) { return zip_packs(a, b, combine); };
    auto term = [&](i64, i64 row, i64 column) { return pack_at(row * split.columns + column); };
    auto finish = [&](auto total) {
        if constexpr (WITHIN) {
            for (int i = 1; i < N; i++) total.at[0] = combine(total.at[0], total.at[i]);
            out[share.segment] = total.at[0];
        } else {
            store_pack(out, share.segment * split.columns + share.column, total);
        }
    };
    if constexpr (is_same<decltype(members), decltype(nullptr)>) {
        auto in_order = [&](i64 entry) { return term(entry, entry, share.column); };
        split.reduce(share, start, in_order, merge, finish);
    } else {
        auto member = [&](u32 entry) { return members[entry]; };
        split.reduce_staged(share, start, member, term, merge, finish);
    }
}

// A number and the entry that it is from, or -1 before there is one.
template <class T> struct Candidate {
    T value;
    i64 entry;
};

// The larger or the smaller candidate. NaN wins, and ties go to the lower entry.
template <class T> DEVICE Candidate<T> better(Candidate<T> a, Candidate<T> b, bool largest) {
    if (a.entry < 0 || b.entry < 0) return a.entry < 0 ? b : a;
    auto beats = [=](T x, T y) { return (largest ? x > y : x < y) || (x != x && y == y); };
    return beats(b.value, a.value) || (!beats(a.value, b.value) && b.entry < a.entry) ? b : a;
}

// The sum of `exp(x - peak)`, so that one pass finds both.
template <class T> struct Powers {
    T peak, sum;

    // Infinity makes the whole sum NaN.
    DEVICE static Powers of(T x) { return {x, x == highest<T>() ? x - x : 1}; }

    DEVICE static Powers merge(Powers a, Powers b) {
        Powers high = b.peak > a.peak ? b : a, low = b.peak > a.peak ? a : b;
        T scale = low.peak == high.peak ? 1 : exp(low.peak - high.peak);
        return {high.peak, high.sum + low.sum * scale};
    }
};
