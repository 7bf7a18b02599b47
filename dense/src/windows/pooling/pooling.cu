// A thread makes one element of `out`. A transpose reads all windows that cover its element.

enum Spans { EVEN, PADDED, ADAPTIVE };

struct Span {
    int start, end, counted;
};

struct Pooling {
    Axis down, across;
    i64 spans;

    DEVICE i64 area() const { return down.size * across.size; }
    DEVICE i64 windows() const { return (i64)down.count * across.count; }

    // The elements of a window, and how many a mean counts.
    DEVICE Span span(Axis axis, int window) const {
        if (spans == ADAPTIVE) {
            int start = (i64)window * axis.size / axis.count, end = ceil_div((window + 1ll) * axis.size, axis.count);
            return {start, end, end - start};
        }
        int first = axis.place(window, 0), last = min((i64)first + axis.kernel, (i64)axis.size + axis.padding);
        int start = max(first, 0), end = min(last, axis.size);
        return {start, end, spans == PADDED ? last - first : end - start};
    }

    // The windows that have the element at `place`.
    DEVICE Span covering(Axis axis, int place) const {
        if (spans == ADAPTIVE) {
            return {(int)((i64)place * axis.count / axis.size), (int)ceil_div((place + 1ll) * axis.count, axis.size)};
        }
        int padded = place + axis.padding;
        return {padded < axis.kernel ? 0 : (padded - axis.kernel) / axis.stride + 1, min(padded / axis.stride + 1, axis.count)};
    }

    // The sum of a `term` for each window that has the element at `pixel`.
    template <class T> DEVICE T sum_over_covering(Pixel pixel, auto term) const {
        Span rows = covering(down, pixel.row), columns = covering(across, pixel.column);
        T sum = 0;
        for (int row = rows.start; row < rows.end; row++) {
            for (int column = columns.start; column < columns.end; column++) {
                sum += term(pixel.plane * windows() + (i64)row * across.count + column, row, column);
            }
        }
        return sum;
    }
};

template <class T> KERNEL pool_largest(T* out, i64 len, Pooling of, i32* places, const T* x) {
    i64 i = thread_index();
    if (i >= len) return;
    Pixel pixel(i, of.down.count, of.across.count);
    Span rows = of.span(of.down, pixel.row), columns = of.span(of.across, pixel.column);
    x += pixel.plane * of.area();
    int found = rows.start * of.across.size + columns.start;
    T best = x[found];
    for (int row = rows.start; row < rows.end; row++) {
        for (int column = columns.start; column < columns.end; column++) {
            int place = row * of.across.size + column;
            if (T next = x[place]; !(next <= best) && best == best) best = next, found = place;
        }
    }
    out[i] = best, places[i] = found;
}

template <class T> KERNEL pool_pick(T* out, i64 len, Pooling of, const T* x, const i32* places) {
    if (i64 i = thread_index(); i < len) out[i] = x[i / of.windows() * of.area() + places[i]];
}

template <class T> KERNEL pool_put(T* out, i64 len, Pooling of, const T* numbers, const i32* places) {
    i64 i = thread_index();
    if (i >= len) return;
    Pixel pixel(i, of.down.size, of.across.size);
    int place = pixel.row * of.across.size + pixel.column;
    out[i] = of.sum_over_covering<T>(pixel, [&](i64 window, int, int) {
        return places[window] == place ? numbers[window] : T(0);
    });
}

template <class T> KERNEL pool_mean(T* out, i64 len, Pooling of, const T* x) {
    constexpr int RUN = 256;
    i64 i = thread_index();
    if (i >= len) return;
    Pixel pixel(i, of.down.count, of.across.count);
    Span rows = of.span(of.down, pixel.row), columns = of.span(of.across, pixel.column);
    T total = 0;
    for (int row = rows.start; row < rows.end; row++) {
        const T* line = x + pixel.plane * of.area() + row * of.across.size;
        // In runs, so that the rounding error of a long sum does not grow like its length.
        for (i64 first = columns.start; first < columns.end; first += RUN) {
            T sum = 0;
            for (int column = first; column < min(first + RUN, (i64)columns.end); column++) sum += line[column];
            total += sum;
        }
    }
    out[i] = total / ((T)rows.counted * columns.counted);
}

template <class T> KERNEL pool_spread(T* out, i64 len, Pooling of, const T* numbers) {
    i64 i = thread_index();
    if (i >= len) return;
    out[i] = of.sum_over_covering<T>(Pixel(i, of.down.size, of.across.size), [&](i64 window, int row, int column) {
        return numbers[window] / ((T)of.span(of.down, row).counted * of.span(of.across, column).counted);
    });
}
