//! Short lines of evenly spaced elements, moved in whole vectors.

use crate::Number;

/// Every `step`th element from `source` on.
///
/// # Safety
/// All from the first to the last of those can be read.
#[inline(always)]
pub(super) unsafe fn every<T: Number, const N: usize>(source: *const T, step: usize) -> [T; N] {
    // SAFETY: the caller's word.
    unsafe {
        if step == 1 {
            return source.cast::<[T; N]>().read_unaligned();
        }
        let mut picked = [T::ZERO; N];
        #[cfg(target_arch = "x86_64")]
        if step == 2 && size_of::<T>() == 4 && N.is_multiple_of(4) {
            use std::arch::x86_64::{_mm_loadu_ps, _mm_shuffle_ps, _mm_storeu_ps};
            for first in (0..N).step_by(4) {
                let [low, high] = [0, 3].map(|at| _mm_loadu_ps(source.add(2 * first + at).cast()));
                let four = _mm_shuffle_ps::<0b11_01_10_00>(low, high);
                _mm_storeu_ps(picked.as_mut_ptr().add(first).cast(), four);
            }
            return picked;
        }
        for (nth, element) in picked.iter_mut().enumerate() {
            *element = *source.add(nth * step);
        }
        picked
    }
}

/// Evaluates `$body` for chunks of `$N` from `$at` on that cover `$range`. The last may overlap.
macro_rules! for_chunks {
    ($range:expr, [$($len:literal),*], |$at:ident, $N:ident| $body:expr) => {{
        let range: std::ops::Range<usize> = $range;
        $(if range.len() >= $len {
            const $N: usize = $len;
            let mut $at = range.start;
            loop {
                $body;
                if $at + $N == range.end {
                    break;
                }
                $at = $crate::simd::opaque(($at + $N).min(range.end - $N));
            }
        } else)* {}
    }};
}
pub(super) use for_chunks;

/// Copies `lines` of `len` to `out`, where they lie `pitch` apart. In `source`, lines and elements
/// lie these `steps` apart.
#[inline(always)]
pub(super) fn copy_lines<T: Number>(
    (out, pitch): (&mut [T], usize),
    (source, steps): (&[T], [usize; 2]),
    [lines, len]: [usize; 2],
) {
    let last = [lines - 1, len - 1];
    assert!(
        last[0] * pitch + last[1] < out.len()
            && last[0] * steps[0] + last[1] * steps[1] < source.len()
    );
    let (out, source) = (out.as_mut_ptr(), source.as_ptr());
    macro_rules! in_chunks {
        ($step:expr, $($len:literal),*) => {$(
            if len >= $len {
                for line in 0..lines {
                    let (out, source) = (out.add(line * pitch), source.add(line * steps[0]));
                    for_chunks!(0..len, [$len], |at, N| {
                        out.add(at).cast::<[T; N]>().write_unaligned(every(source.add(at * $step), $step))
                    });
                }
                return;
            }
        )*};
    }
    // SAFETY: the assertion covers all elements.
    unsafe {
        match steps[1] {
            1 => {
                in_chunks!(1, 16, 8, 4, 2);
            }
            2 => {
                in_chunks!(2, 8, 4);
            }
            _ => {}
        }
        in_chunks!(steps[1], 1);
    }
}

/// Fills `out`, which is not empty, with the start of `source`.
#[inline(always)]
pub(super) fn copy_line<T: Number>(out: &mut [T], source: &[T]) {
    let len = out.len();
    copy_lines((out, 0), (source, [0, 1]), [1, len]);
}

/// Adds `line` to every `step`th element of `out`.
#[inline(always)]
pub(super) fn add_line<T: Number>(out: &mut [T], step: usize, line: &[T]) {
    assert!(line.is_empty() || (line.len() - 1) * step < out.len());
    let mut done = 0;
    if step == 1 {
        for (out, chunk) in out.as_chunks_mut::<8>().0.iter_mut().zip(line.as_chunks::<8>().0) {
            let (old, new) = (*out, *chunk);
            *out = std::array::from_fn(|lane| old[lane].plus(new[lane]));
            done += 8;
        }
    }
    let mut place = out.as_mut_ptr().wrapping_add(done * step);
    for &x in &line[done..] {
        // SAFETY: the assertion covers each element of `line`.
        unsafe { *place = (*place).plus(x) };
        place = place.wrapping_add(crate::simd::opaque(step));
    }
}
