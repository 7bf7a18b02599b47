// As in `mod.rs`.
struct Axis {
    int size, count, kernel, stride, dilation, padding;

    DEVICE Axis(i64 size, i64 count, i64 kernel, i64 stride, i64 dilation, i64 padding)
        : size(size), count(count), kernel(kernel), stride(stride), dilation(dilation), padding(padding) {}

    DEVICE int place(int window, int tap) const { return window * stride + tap * dilation - padding; }
    DEVICE bool has(int place) const { return (u32)place < (u32)size; }

    // The window whose `tap` lies at `place`, or -1.
    DEVICE int window_at(int place, int tap) const {
        int start = place + padding - tap * dilation, window = stride == 1 ? start : start / stride;
        return start >= 0 && window * stride == start && window < count ? window : -1;
    }
};

// An element among planes of one shape.
struct Pixel {
    i64 plane;
    int row, column;

    DEVICE Pixel(i64 index, int height, int width) {
        i64 line = index / width;
        plane = line / height, row = line - plane * height, column = index - line * width;
    }
};
