// The same draws as the host's: see `rng.rs`.
struct SplitMix {
    u64 state;

    DEVICE SplitMix(Stream stream, u64 counter) {
        Pack<u32, 4> bits = stream.block(counter);
        state = bits.at[0] | (u64)bits.at[1] << 32;
    }

    DEVICE u64 word() {
        state += 0x9e3779b97f4a7c15;
        u64 mixed = (state ^ state >> 30) * 0xbf58476d1ce4e5b9;
        mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111eb;
        return mixed ^ mixed >> 31;
    }

    DEVICE i32 below(i32 bound) { return __umul64hi(word(), bound); }
    DEVICE f64 unit() { return (f64)(word() >> 11) / (f64)(1ull << 53); }
};

// A thread fills a node's `fanout` slots with places of its edges, as `neighbors.rs` chooses them,
// and those that are left with -1. `tails` is null without weights.
KERNEL draw_places(i32* out, auto nodes, const i32* bounds, const f64* tails, i64 fanout,
                   bool replace, Stream stream) {
    i64 nth = thread_index();
    if (nth >= nodes.len) return;
    i32 *chosen = out + nth * fanout, start = bounds[nodes.at(nth)], end = bounds[nodes.at(nth) + 1];
    i32 degree = end - start, count = replace && degree > 0 ? fanout : min((i64)degree, fanout);
    SplitMix rng(stream, nth);
    auto choose_one = [&]() -> i32 {
        if (!tails) return start + rng.below(end - start);
        f64 mark = rng.unit() * tails[start];
        return partition_point(start + 1, end, [&](i64 place) { return !(tails[place] > mark); }) - 1;
    };
    for (i32 turn = 0; turn < fanout; turn++) {
        auto holds = [&](i32 place) {
            for (i32 before = 0; before < turn; before++) {
                if (chosen[before] == place) return true;
            }
            return false;
        };
        i32 place;
        if (turn >= count) {
            place = -1;
        } else if (replace) {
            place = choose_one();
        } else if (count == degree) {
            place = start + turn;
        } else if (!tails) {
            i32 last = end - count + turn;
            place = start + rng.below(last + 1 - start);
            if (holds(place)) place = last;
        } else {
            while (holds(start)) start++;
            do place = choose_one();
            while (holds(place));
        }
        chosen[turn] = place;
    }
}

// Enters the `known` nodes and then the `others` in a hash table of `2^bits` slots, all -1. A node's
// slot ends up with the first position at which it is listed, whatever the order of the threads.
KERNEL enter_nodes(i32* cells, auto* slots, auto known, auto others, i64 bits) {
    u32 *table = (u32*)cells, own = thread_index();
    if (thread_index() >= known.len + others.len) return;
    auto node_at = [&](u32 at) { return at < known.len ? known.at(at) : others.at(at - known.len); };
    u64 node = node_at(own);
    i64 slot = node == lists::NONE ? -1 : (i64)(node * 0x9e3779b97f4a7c15 >> (64 - bits));
    for (; slot >= 0; slot = (slot + 1) & ((1ll << bits) - 1)) {
        u32 holder = atomicCAS(&table[slot], ~0u, own);
        if (holder == ~0u) break;
        if (node_at(holder) == node) {
            atomicMin(&table[slot], own);
            break;
        }
    }
    if (own >= known.len) slots[own - known.len] = slot;
}
