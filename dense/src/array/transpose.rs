//! Transposes a part of a matrix on one thread.

/// Rows of the source that are read side by side. They must stay in the L1 cache, also when a
/// stride of a power of two maps them to the same sets.
const STRIP: usize = 16;

/// `out[column * pitch + row] = source[row * stride + column]` for `[rows, columns]` of `source`.
pub(crate) fn transpose<T: bytemuck::Pod>(
    (source, stride): (&[T], usize),
    [rows, columns]: [usize; 2],
    (out, pitch): (&mut [T], usize),
) {
    if rows == 0 || columns == 0 {
        return;
    }
    let source = source[..(rows - 1) * stride + columns].as_ptr();
    let out = out[..(columns - 1) * pitch + rows].as_mut_ptr();
    for first in (0..rows).step_by(STRIP) {
        let end = rows.min(first + STRIP);
        let (square_rows, square_columns) = (first + (end - first) / 4 * 4, columns / 4 * 4);
        // SAFETY: every row and column is within the slices that were cut above.
        unsafe {
            let copy = |row: usize, column: usize| {
                *out.add(column * pitch + row) = *source.add(row * stride + column);
            };
            let mut column = 0;
            while column < square_columns {
                let mut row = first;
                while row < square_rows {
                    let from = source.add(row * stride + column);
                    square((from, stride), (out.add(column * pitch + row), pitch));
                    row += 4;
                }
                column += 4;
            }
            for row in first..end {
                let done = if row < square_rows { square_columns } else { 0 };
                (done..columns).for_each(|column| copy(row, column));
            }
        }
    }
}

/// # Safety
/// Both point at four rows of four elements.
#[inline(always)]
unsafe fn square<T: Copy>((source, stride): (*const T, usize), (out, pitch): (*mut T, usize)) {
    #[cfg(target_arch = "x86_64")]
    if size_of::<T>() == 4 {
        use std::arch::x86_64::{_MM_TRANSPOSE4_PS, _mm_loadu_ps, _mm_storeu_ps};
        // SAFETY: the caller's word, and every x86-64 CPU has SSE.
        unsafe {
            let [mut a, mut b, mut c, mut d] =
                [0, 1, 2, 3].map(|row| _mm_loadu_ps(source.add(row * stride).cast()));
            _MM_TRANSPOSE4_PS(&mut a, &mut b, &mut c, &mut d);
            for (row, line) in [a, b, c, d].into_iter().enumerate() {
                _mm_storeu_ps(out.add(row * pitch).cast(), line);
            }
        }
        return;
    }
    for column in 0..4 {
        for row in 0..4 {
            // SAFETY: the caller's word.
            unsafe { *out.add(column * pitch + row) = *source.add(row * stride + column) };
        }
    }
}
