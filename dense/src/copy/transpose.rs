//! Transposes a part of a matrix on one thread.

/// Rows of the source that are read side by side. They must stay in the L1 cache, also when a
/// stride of a power of two maps them to the same sets.
const STRIP: usize = 16;

/// The columns of the source that move at a time.
const PIECE: usize = 4;

/// The first element of a matrix, and the step from one row to the next.
type Rows<P> = (P, usize);

/// `out[column * pitch + row] = source[row * stride + column]` for `[rows, columns]` of `source`.
pub fn transpose<T: bytemuck::Pod>(
    source: (&[T], usize),
    [rows, columns]: [usize; 2],
    (out, pitch): (&mut [T], usize),
) {
    if rows > 0 && columns > 0 {
        let out = out[..(columns - 1) * pitch + rows].as_mut_ptr();
        // SAFETY: that slice holds the result.
        unsafe { transpose_to(source, [rows, columns], (out, pitch)) }
    }
}

/// [`transpose`] of a matrix that is not empty, into rows whose gaps others may be writing.
///
/// # Safety
/// The rows of the result are ours to write.
pub(super) unsafe fn transpose_to<T: bytemuck::Pod>(
    (source, stride): (&[T], usize),
    [rows, columns]: [usize; 2],
    out @ (_, pitch): Rows<*mut T>,
) {
    let source = (source[..(rows - 1) * stride + columns].as_ptr(), stride);
    #[cfg(target_arch = "x86_64")]
    if matches!(size_of::<T>(), 4 | 8)
        && rows.min(columns) * size_of::<T>() >= 64
        && crate::simd::Level::current().vector_bytes() == 64
    {
        let move_all = if size_of::<T>() == 4 { by_lines::<16> } else { by_lines::<8> };
        // SAFETY: the slices that were cut above hold both matrices, and that level is AVX-512.
        return unsafe {
            move_all((source.0.cast(), stride), [rows, columns], (out.0.cast(), pitch))
        };
    }
    #[cfg(target_arch = "x86_64")]
    if size_of::<T>() == 4 && rows >= 8 && crate::simd::Level::current().vector_bytes() >= 32 {
        let (source, out) = ((source.0.cast(), stride), (out.0.cast(), pitch));
        // SAFETY: the caller's word and the slice that was cut above, and that level has AVX.
        return unsafe { with_avx(source, [rows, columns], out) };
    }
    // SAFETY: the caller's word and the slice that was cut above.
    unsafe { in_pieces::<T, 4>(source, [rows, columns], out, |from, to| square(from, to)) }
}

/// Moves all that it can by `piece`, which takes `HEIGHT` rows of [`PIECE`] columns.
///
/// # Safety
/// `source` holds `[rows, columns]`, and `out` its transpose.
#[inline(always)]
unsafe fn in_pieces<T: Copy, const HEIGHT: usize>(
    (source, stride): Rows<*const T>,
    [rows, columns]: [usize; 2],
    (out, pitch): Rows<*mut T>,
    piece: impl Fn(Rows<*const T>, Rows<*mut T>),
) {
    for first in (0..rows).step_by(STRIP) {
        let end = rows.min(first + STRIP);
        let (piece_rows, piece_columns) = (end - (end - first) % HEIGHT, columns - columns % PIECE);
        // SAFETY: every row and column is within the matrices.
        unsafe {
            let mut column = 0;
            while column < piece_columns {
                let mut row = first;
                while row < piece_rows {
                    let from = source.add(row * stride + column);
                    piece((from, stride), (out.add(column * pitch + row), pitch));
                    row += HEIGHT;
                }
                column += PIECE;
            }
            for row in first..end {
                for column in if row < piece_rows { piece_columns } else { 0 }..columns {
                    *out.add(column * pitch + row) = *source.add(row * stride + column);
                }
            }
        }
    }
}

/// Each vector takes one half from each of two rows, which leaves only shuffles within halves.
///
/// # Safety
/// As for [`in_pieces`].
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx")]
unsafe fn with_avx(source: Rows<*const f32>, shape: [usize; 2], out: Rows<*mut f32>) {
    use std::arch::x86_64::{
        _mm256_loadu2_m128, _mm256_shuffle_ps, _mm256_storeu_ps, _mm256_unpackhi_ps,
        _mm256_unpacklo_ps,
    };
    // SAFETY: the caller's word, and `in_pieces` points at whole pieces.
    unsafe {
        in_pieces::<f32, 8>(source, shape, out, |(from, stride), (to, pitch)| {
            let load = |row: usize| {
                _mm256_loadu2_m128(from.add((row + 4) * stride), from.add(row * stride))
            };
            let (a, b, c, d) = (load(0), load(1), load(2), load(3));
            let low = (_mm256_unpacklo_ps(a, b), _mm256_unpacklo_ps(c, d));
            let high = (_mm256_unpackhi_ps(a, b), _mm256_unpackhi_ps(c, d));
            for (row, (upper, lower)) in [(0, low), (2, high)] {
                _mm256_storeu_ps(to.add(row * pitch), _mm256_shuffle_ps::<0x44>(upper, lower));
                _mm256_storeu_ps(
                    to.add((row + 1) * pitch),
                    _mm256_shuffle_ps::<0xee>(upper, lower),
                );
            }
        });
    }
}

/// Moves squares of `N` elements, which fill a vector. The last ones overlap their neighbours.
///
/// # Safety
/// Both point at whole matrices, with at least `N` rows and columns.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f")]
unsafe fn by_lines<const N: usize>(
    (source, stride): Rows<*const u8>,
    [rows, columns]: [usize; 2],
    (out, pitch): Rows<*mut u8>,
) {
    use std::arch::x86_64::{__m512i, _mm512_permutex2var_epi32};
    // These interleave the first or the second halves of two vectors.
    let halves: [__m512i; 2] = [0, 8].map(|half| {
        let word =
            |at: usize| (at * N / 16 % 2 * 16 + half + at * N / 32 * 16 / N + at % (16 / N)) as u32;
        bytemuck::cast::<[u32; 16], _>(std::array::from_fn(word))
    });
    let starts = |len: usize| (0..len.div_ceil(N)).map(move |nth| (nth * N).min(len - N));
    for row in starts(rows) {
        for column in starts(columns) {
            let mut square = [halves[0]; N];
            let (mut from, mut to) = (row * stride + column, column * pitch + row);
            for line in &mut square {
                // SAFETY: the caller's word.
                *line = unsafe { source.add(from * (64 / N)).cast::<__m512i>().read_unaligned() };
                // The compiler would compute the addresses in a vector, and take it apart again.
                from = crate::simd::opaque(from + stride);
            }
            for _ in 0..N.ilog2() {
                let old = square;
                for (nth, line) in square.iter_mut().enumerate() {
                    *line = _mm512_permutex2var_epi32(
                        old[nth / 2],
                        halves[nth % 2],
                        old[(N + nth) / 2],
                    );
                }
            }
            for line in square {
                // SAFETY: the caller's word.
                unsafe { out.add(to * (64 / N)).cast::<__m512i>().write_unaligned(line) };
                to = crate::simd::opaque(to + pitch);
            }
        }
    }
}

/// # Safety
/// Both point at four rows of four elements.
#[inline(always)]
unsafe fn square<T: Copy>((source, stride): Rows<*const T>, (out, pitch): Rows<*mut T>) {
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
