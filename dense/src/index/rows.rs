//! Copies the slices of an array to and from listed positions.

use bytemuck::Pod;

use super::{Extent, Indices, Ints, cuda};
use crate::dtype::with_bits;
use crate::simd::{CACHE_LINE, items_ahead, prefetch, with_known_width};
use crate::threads::{self, Disjoint, GRAIN};
use crate::{Array, Backend, Device, Result, shape};

/// Rows to fetch ahead of the copy. More hide more latency, until they evict each other.
const AHEAD: usize = 16;

/// The same for rows within a cache line, whose copies take less time.
const SHORT_AHEAD: usize = 64;

/// Single numbers from so few bytes come from a near cache, and a prefetch only adds to each.
const NEAR_BYTES: usize = 1 << 20;

/// Slice `i` of the result along `dim` is slice `list[i]` of `x`, or zero for "no position".
pub(crate) fn gather(x: &Array, dim: usize, list: &Indices) -> Result<Array> {
    list.assert_within(Extent::BelowOrNone(x.shape()[dim]));
    if is_worth_picking(x, dim, list) {
        return Array::cat(&Vec::from_iter(list.iter().map(|at| x.narrow(dim, at, 1))), dim);
    }
    let shape = shape::resized(x.shape(), dim, list.len());
    let mut out = Array::empty(&shape, x.dtype(), x.device())?;
    if out.numel() > 0 {
        let x = x.contiguous()?;
        match x.device().backend() {
            Backend::Cpu => {}
            Backend::Cuda => return cuda::gather(&x, dim, list, &mut out).map(|()| out),
        }
        let [_, rows, width] = shape::around(x.shape(), dim);
        with_bits!(x.dtype(), T => gather_rows::<T>(x.as_slice(), rows, width, list, out.as_mut_slice()));
    }
    Ok(out)
}

/// Whether copying the listed slices of a strided `x` one by one beats packing all of it first.
fn is_worth_picking(x: &Array, dim: usize, list: &Indices) -> bool {
    let most = (x.shape()[dim] / 16).min(x.numel() / 1024);
    (1..=most).contains(&list.len())
        && !x.is_contiguous()
        && x.device() == Device::Cpu
        && list.iter().all(|at| at != Indices::NONE)
}

fn gather_rows<T: Pod + Send + Sync>(
    x: &[T],
    rows: usize,
    width: usize,
    list: &Indices,
    out: &mut [T],
) {
    let (len, list) = (list.len(), list.ints());
    threads::for_each_chunk(out, (GRAIN / 2 / width).max(1) * width, |start, mut out| {
        let (mut matrix, mut first) = (start / width / len, start / width % len);
        while !out.is_empty() {
            let (part, rest) = out.split_at_mut(out.len().min((len - first) * width));
            let x = &x[matrix * rows * width..][..rows * width];
            with_known_width!(width, gather_run(x, width, list, first, part), 2 3 4 8 16);
            (out, matrix, first) = (rest, matrix + 1, 0);
        }
    });
}

#[inline(always)]
fn gather_run<T: Pod>(x: &[T], width: usize, list: Ints<'_>, first: usize, out: &mut [T]) {
    if let (1, Ints::Narrow(list)) = (width, list) {
        let at = |row: i32| x.get(row as usize).copied().unwrap_or(T::zeroed());
        if size_of_val(x) <= NEAR_BYTES {
            return out.iter_mut().zip(&list[first..]).for_each(|(out, &row)| *out = at(row));
        }
        let ahead = items_ahead(list, first..first + out.len(), SHORT_AHEAD);
        for ((out, &row), &later) in out.iter_mut().zip(&list[first..]).zip(ahead) {
            prefetch(x.as_ptr().wrapping_add(later as usize));
            *out = at(row);
        }
        return;
    }
    let last = first + out.len() / width - 1;
    let ahead = if width * size_of::<T>() <= CACHE_LINE { SHORT_AHEAD } else { AHEAD };
    for (position, out) in (first..).zip(out.chunks_exact_mut(width)) {
        prefetch(x.as_ptr().wrapping_add(list.at(last.min(position + ahead)).wrapping_mul(width)));
        match list.at(position) {
            Indices::NONE => out.fill(T::zeroed()),
            row => out.copy_from_slice(&x[row * width..][..width]),
        }
    }
}

/// Row `list[i]` of the writable `out` becomes row `i` of `x`. Fails if a position is listed twice.
pub(crate) fn scatter(x: &Array, list: &Indices, out: &mut Array) -> Result<()> {
    if x.numel() == 0 {
        return Ok(());
    }
    assert!(x.shape()[0] == list.len() && x.shape()[1..] == out.shape()[1..]);
    list.check_disjoint(Extent::BelowOrNone(out.shape()[0]))?;
    match x.device().backend() {
        Backend::Cpu => {}
        Backend::Cuda => return cuda::scatter(&x.contiguous()?, list, out),
    }
    let (x, width, list) = (x.contiguous()?, x.numel() / list.len(), list.ints());
    with_bits!(x.dtype(), T => {
        let (rows, out) = (x.as_slice::<T>(), Disjoint::new(out.as_mut_slice::<T>()));
        threads::for_each_range(x.shape()[0], GRAIN / 2 / width, |range| {
            if let (1, Ints::Narrow(list)) = (width, list) {
                // SAFETY: no position is listed twice.
                return unsafe { scatter_run(&rows[range.clone()], &list[range.start..], out) };
            }
            for (row, target) in range.map(|row| (row, list.at(row))) {
                if target != Indices::NONE {
                    // SAFETY: no position is listed twice.
                    let out = unsafe { out.part(target * width..(target + 1) * width) };
                    out.copy_from_slice(&rows[row * width..][..width]);
                }
            }
        });
    });
    Ok(())
}

/// # Safety
/// No other task writes the positions in `list`.
#[inline(never)]
unsafe fn scatter_run<T: Pod>(x: &[T], list: &[i32], out: Disjoint<'_, T>) {
    let ahead = items_ahead(list, 0..x.len(), SHORT_AHEAD);
    for ((&x, &target), &later) in x.iter().zip(list).zip(ahead) {
        prefetch(out.as_mut_ptr().wrapping_add(later as usize));
        if target >= 0 {
            // SAFETY: the caller's word.
            unsafe { out.set(target as usize, x) };
        }
    }
}
