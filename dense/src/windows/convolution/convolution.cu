// The layouts are those of `mod.rs` and `cuda.rs`.

constexpr int PIECE = 4096;

struct Convolution {
    i64 groups, inputs, outputs;
    Axis down, across;

    DEVICE i64 area() const { return (i64)down.size * across.size; }
    DEVICE i64 windows() const { return (i64)down.count * across.count; }
    DEVICE i64 taps() const { return (i64)down.kernel * across.kernel; }

    // What a tap of the window at `pixel` meets in `plane`.
    template <class T> DEVICE T meets(const T* plane, Pixel pixel, int tap_row, int tap_column) const {
        int row = down.place(pixel.row, tap_row), column = across.place(pixel.column, tap_column);
        return down.has(row) && across.has(column) ? plane[(i64)row * across.size + column] : 0;
    }

    // Visits each tap that meets the element at `pixel`, with its window.
    DEVICE void for_each_meeting(Pixel pixel, auto visit) const {
        for (int tap_row = 0; tap_row < down.kernel; tap_row++) {
            int row = down.window_at(pixel.row, tap_row);
            for (int tap_column = 0; row >= 0 && tap_column < across.kernel; tap_column++) {
                int column = across.window_at(pixel.column, tap_column);
                if (column >= 0) visit((i64)tap_row * across.kernel + tap_column, (i64)row * across.count + column);
            }
        }
    }
};

template <class T> DEVICE T bias_of(const T* bias, i64 channel) { return bias[channel]; }
DEVICE int bias_of(decltype(nullptr), i64) { return 0; }

template <class T> KERNEL unfold(T* out, Convolution of, const T* x, i64 first, i64 images) {
    i64 i = thread_index(), len = images * of.windows(), channel = i / len;
    if (channel >= of.groups * of.inputs) return;
    Pixel pixel(i - channel * len, of.down.count, of.across.count);
    const T* plane = x + ((first + pixel.plane) * of.groups * of.inputs + channel) * of.area();
    out += i + channel * (of.taps() - 1) * len;
    for (int row = 0; row < of.down.kernel; row++) {
        for (int column = 0; column < of.across.kernel; column++, out += len) {
            *out = of.meets(plane, pixel, row, column);
        }
    }
}

// The transpose of `unfold`.
template <class T> KERNEL fold_windows(T* out, Convolution of, const T* unfolded, i64 first, i64 images) {
    i64 i = thread_index(), channels = of.groups * of.inputs, len = images * of.windows();
    Pixel pixel(i, of.down.size, of.across.size);
    i64 image = pixel.plane / channels;
    if (image >= images) return;
    unfolded += (pixel.plane - image * channels) * of.taps() * len + image * of.windows();
    T sum = 0;
    of.for_each_meeting(pixel, [&](i64 tap, i64 window) { sum += unfolded[tap * len + window]; });
    out[first * channels * of.area() + i] = sum;
}

// From `[channels, images, windows]` to the result.
template <class T>
KERNEL sort_by_image(T* out, Convolution of, const T* sums, auto bias, i64 first, i64 images) {
    i64 i = thread_index(), channels = of.groups * of.outputs, plane = i / of.windows();
    i64 channel = plane / images, image = first + plane - channel * images;
    if (channel >= channels) return;
    out[i + (image * channels + channel - plane) * of.windows()] = plus(sums[i], (T)bias_of(bias, channel));
}

template <class T> KERNEL convolve(T* out, Convolution of, const T* x, const T* filters, auto bias, i64 len) {
    i64 i = thread_index();
    if (i >= len) return;
    Pixel pixel(i, of.down.count, of.across.count);
    i64 channel = pixel.plane % (of.groups * of.outputs);
    x += pixel.plane / of.outputs * of.inputs * of.area();
    filters += channel * of.inputs * of.taps();
    T sum = 0;
    for (int input = 0; input < of.inputs; input++, x += of.area()) {
        for (int row = 0; row < of.down.kernel; row++) {
            for (int column = 0; column < of.across.kernel; column++) {
                sum = plus(sum, times(*filters++, of.meets(x, pixel, row, column)));
            }
        }
    }
    out[i] = plus(sum, (T)bias_of(bias, channel));
}

template <class T> KERNEL convolve_back(T* out, Convolution of, const T* gradient, const T* filters, i64 len) {
    i64 i = thread_index();
    if (i >= len) return;
    Pixel pixel(i, of.down.size, of.across.size);
    i64 block = pixel.plane / of.inputs, input = pixel.plane - block * of.inputs;
    gradient += block * of.outputs * of.windows();
    filters += (block % of.groups * of.outputs * of.inputs + input) * of.taps();
    T sum = 0;
    of.for_each_meeting(pixel, [&](i64 tap, i64 window) {
        for (int output = 0; output < of.outputs; output++) {
            sum += filters[output * of.inputs * of.taps() + tap] * gradient[output * of.windows() + window];
        }
    });
    out[i] = sum;
}

// A warp sums one piece of all images' windows for one element of the filters.
template <class T>
KERNEL correlate(T* out, Convolution of, const T* x, const T* gradient, i64 batch, i64 pieces) {
    i64 warp = thread_index() / WARP, channels = of.groups * of.outputs;
    Pixel tap(warp, of.down.kernel, of.across.kernel);
    i64 filter = tap.plane / of.inputs, piece = filter / channels, channel = filter - piece * channels;
    if (piece >= pieces) return;
    x += (channel / of.outputs * of.inputs + tap.plane - filter * of.inputs) * of.area();
    i64 first = piece * PIECE, end = min(first + PIECE, batch * of.windows());
    Pixel corner(first, of.down.count, of.across.count);
    T sum = 0;
    for (u32 step = threadIdx.x % WARP; first + step < end; step += WARP) {
        // Counted from the piece's start, all of this fits 32 bits.
        Pixel pixel = corner;
        u32 column = corner.column + step, row = corner.row + column / of.across.count;
        pixel.plane += row / of.down.count, pixel.row = row % of.down.count, pixel.column = column % of.across.count;
        T met = of.meets(x + pixel.plane * of.groups * of.inputs * of.area(), pixel, tap.row, tap.column);
        sum += met * gradient[first + step + (pixel.plane * (channels - 1) + channel) * of.windows()];
    }
    for (int bits = WARP / 2; bits > 0; bits /= 2) sum += exchange(sum, bits);
    if (threadIdx.x % WARP == 0) out[warp] = sum;
}
