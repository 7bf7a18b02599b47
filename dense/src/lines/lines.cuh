// Shares out the lines of an array. `cuda.rs` describes the scheme.

// What one thread works on: every `slots`-th place of `begin..end`, in one line.
struct Part {
    i64 line, piece, slot, slots, begin, end;
    // The line's first element, the step from one run to the next, and their length.
    i64 first, pitch, run;
    bool exists;

    DEVICE i64 element(i64 place) const {
        return run == 1 ? first + place * pitch : first + place / run * pitch + place % run;
    }

    // Gives `visit` each element and its place.
    DEVICE void for_each(auto visit) const {
#pragma unroll 4
        for (i64 place = begin + slot; place < end; place += slots) visit(element(place), place);
    }

    // Whether this is the thread that writes what belongs to the line as a whole.
    DEVICE bool leads() const { return exists && piece == 0 && slot == 0; }
};

// A state of a fold is a sum, or says how it merges.
template <class State> DEVICE State merge(State a, State b) {
    if constexpr (is_real<State>) return a + b;
    else return State::merge(a, b);
}

struct Lines {
    i64 outer, len, inner, run, tiles, lane_bits, slot_bits, pieces;
    // The blocks that work on these lines, and whether this launch gives the results.
    i64 first_block, end_block, is_last;
    // A state for each piece and line.
    u8* scratch;

    DEVICE bool has_block() const { return blockIdx.x >= first_block && blockIdx.x < end_block; }

    DEVICE Part part() const {
        i64 thread = thread_index() - first_block * BLOCK, team = thread >> (lane_bits + slot_bits);
        i64 item = tiles == 1 ? team : team / tiles, matrix = pieces == 1 ? item : item / pieces;
        i64 column = (team - item * tiles) << lane_bits | (thread & ((1 << lane_bits) - 1));
        Part part{};
        part.slots = 1 << slot_bits;
        part.slot = thread >> lane_bits & (part.slots - 1);
        part.exists = matrix < outer && column < inner;
        if (!part.exists) return part;

        i64 size = len * run, piece_len = pieces == 1 ? size : ceil_div(size, pieces * WARP) * WARP;
        part.line = matrix * inner + column;
        part.piece = item - matrix * pieces;
        part.begin = part.piece * piece_len;
        part.end = min(part.begin + piece_len, size);
        part.first = (matrix * len * inner + column) * run;
        part.pitch = inner * run;
        part.run = run;
        return part;
    }

    // Merges `term(element, place)` over the line into `state`, in one order for all its threads.
    // Every thread of the block calls it, and returns at once if it gives false.
    template <class State>
    DEVICE bool fold(const Part& part, State& state, auto term) const {
        static_assert(sizeof(State) <= STATE_BYTES);
        State* saved = reinterpret_cast<State*>(scratch);
        if (is_last && pieces > 1) {
            for (i64 piece = part.slot; part.exists && piece < pieces; piece += part.slots) {
                state = merge(state, saved[piece * outer * inner + part.line]);
            }
        } else {
            part.for_each([&](i64 element, i64 place) { state = merge(state, term(element, place)); });
        }
        int team = 1 << (lane_bits + slot_bits);
        for (int bit = 1 << lane_bits; bit < min(team, WARP); bit *= 2) {
            State other = exchange(state, bit);
            bool is_upper = threadIdx.x & bit;
            state = merge(is_upper ? other : state, is_upper ? state : other);
        }
        if (team > WARP) {
            __shared__ State of_warps[BLOCK];
            of_warps[threadIdx.x] = state;
            __syncthreads();
            int first = (threadIdx.x & -team) + threadIdx.x % WARP;
            state = of_warps[first];
            for (int at = WARP; at < team; at += WARP) state = merge(state, of_warps[first + at]);
        }
        if (!is_last && part.exists && part.slot == 0) {
            saved[part.piece * outer * inner + part.line] = state;
        }
        return is_last && part.exists;
    }
};

// An element of a vector that may be absent.
template <class W> DEVICE W element_or(decltype(nullptr), i64, W neutral) { return neutral; }
template <class W> DEVICE W element_or(const W* vector, i64 at, W) { return vector[at]; }

// Two sums in one fold.
template <class W> struct Sums {
    W first, second;

    DEVICE static Sums merge(Sums a, Sums b) { return {a.first + b.first, a.second + b.second}; }
};
