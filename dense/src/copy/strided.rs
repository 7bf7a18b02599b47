//! Copies a strided array on the CPU, as tiles of the two dimensions that matter to the caches.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use smallvec::SmallVec;

use super::transpose::transpose_to;
use crate::dtype::with_bits;
use crate::simd::{CACHE_LINE, prefetch, vectorized};
use crate::threads::{self, Disjoint, GRAIN};
use crate::{Array, shape};

/// The side of the squares in which a matrix is transposed. Both must stay in the L2 cache.
pub(super) const SQUARE: usize = 64;

/// The elements in a tile, and in a task.
const TILE: usize = GRAIN / 2;

/// Short rows to fetch ahead of their copy, since the hardware does not see across the gaps.
const AHEAD: usize = 12;

/// Rows of fewer elements are not worth a loop of their own.
const SHORT: usize = 4;

/// A dimension, with its step in the source and in the result.
#[derive(Clone, Copy)]
struct Axis {
    size: usize,
    from: isize,
    to: usize,
}

/// Where an element lies in the source and in the result.
#[derive(Clone, Copy)]
struct Place {
    from: usize,
    to: usize,
}

impl Place {
    #[inline(always)]
    fn moved(self, axis: Axis, steps: usize) -> Self {
        let from = self.from.wrapping_add_signed(axis.from.wrapping_mul(steps as isize));
        Self { from, to: self.to + axis.to * steps }
    }
}

/// Copies `source`, reversed along the dimensions `flipped`, into the box of its shape that begins
/// at the element `start` of the writable `out`.
pub(super) fn copy(source: &Array, flipped: &[usize], out: &mut Array, start: usize) {
    if source.numel() == 0 {
        return;
    }
    let (mut axes, mut first) = (SmallVec::<[Axis; 4]>::new(), Place { from: 0, to: start });
    for (dim, to) in shape::row_major_strides(out.shape()).into_iter().enumerate() {
        let mut axis = Axis { size: source.shape()[dim], from: source.strides()[dim] as isize, to };
        assert!(axis.size <= out.shape()[dim]);
        if flipped.contains(&dim) {
            (first.from, axis.from) = (first.moved(axis, axis.size - 1).from, -axis.from);
        }
        match axes.last_mut() {
            _ if axis.size == 1 => {}
            Some(outer)
                if (outer.from, outer.to) == (axis.from * axis.size as isize, to * axis.size) =>
            {
                *outer = Axis { size: outer.size * axis.size, ..axis };
            }
            _ => axes.push(axis),
        }
    }
    let single = Axis { size: 1, from: 0, to: 0 };
    let columns = axes.pop().unwrap_or(single);
    let dense = axes.iter().position(|axis| axis.from == 1 && columns.from > 1);
    let rows = dense.map(|nth| axes.remove(nth)).or_else(|| axes.pop()).unwrap_or(single);
    with_bits!(source.dtype(), T => {
        copy_matrices::<T>(source.memory(), out.as_mut_slice(), first, &axes, [rows, columns]);
    });
}

fn copy_matrices<T: Pod + Send + Sync>(
    memory: &[T],
    out: &mut [T],
    first: Place,
    outer: &[Axis],
    [rows, columns]: [Axis; 2],
) {
    let transposes = rows.from == 1 && columns.from > 1 && columns.to == 1;
    let least = if transposes { SQUARE.min(rows.size) } else { 1 };
    let width = columns.size.min(TILE / least.next_power_of_two());
    let height = (TILE / width).next_multiple_of(least).min(rows.size);
    let cut = |axis: Axis, len: usize| Axis {
        size: axis.size.div_ceil(len),
        from: axis.from * len as isize,
        to: axis.to * len,
    };
    let mut grid = SmallVec::<[Axis; 6]>::from_slice(outer);
    grid.extend([cut(rows, height), cut(columns, width)]);
    let (sizes, out) =
        (shape::Dims::from_iter(grid.iter().map(|axis| axis.size)), Disjoint::new(out));
    threads::for_each_range(sizes.iter().product(), TILE / (height * width), |tiles| {
        let mut counters = shape::unravel(tiles.start, &sizes);
        let (counters, grid) = (&mut counters[..], &grid[..]);
        vectorized(
            #[inline(always)]
            || {
                for _ in tiles {
                    let corner = grid
                        .iter()
                        .zip(&*counters)
                        .fold(first, |at, (&axis, &steps)| at.moved(axis, steps));
                    let rest = |axis: Axis, len: usize, nth: usize| Axis {
                        size: len.min(axis.size - counters[nth] * len),
                        ..axis
                    };
                    let tile =
                        [rest(rows, height, outer.len()), rest(columns, width, outer.len() + 1)];
                    // SAFETY: each element has its own place in the box, and belongs to one tile.
                    unsafe { copy_tile(memory, out, corner, tile) };
                    for (counter, axis) in counters.iter_mut().zip(grid).rev() {
                        *counter = if *counter + 1 < axis.size { *counter + 1 } else { 0 };
                        if *counter > 0 {
                            break;
                        }
                    }
                }
            },
        );
    });
}

/// # Safety
/// No other task uses the tile's places in `out`.
#[inline(always)]
unsafe fn copy_tile<T: Pod>(
    memory: &[T],
    out: Disjoint<'_, T>,
    corner: Place,
    [rows, columns]: [Axis; 2],
) {
    let len = columns.size;
    if len < SHORT || columns.to != 1 || rows.size < SHORT && rows.from == 1 && columns.from > 1 {
        let [outer, inner] = if len < SHORT { [columns, rows] } else { [rows, columns] };
        for first in (0..outer.size).map(|steps| corner.moved(outer, steps)) {
            for at in (0..inner.size).map(|steps| first.moved(inner, steps)) {
                // SAFETY: the caller's word.
                unsafe { out.set(at.to, memory[at.from]) };
            }
        }
        return;
    }
    if rows.from == 1 && columns.from > 1 {
        let (source, end) = (&memory[corner.from..], corner.moved(rows, rows.size - 1).to + len);
        // SAFETY: the tile's rows are this task's by the caller's word, and the last is in bounds.
        return unsafe {
            out.part(end - len..end);
            let out = (out.as_mut_ptr().add(corner.to), rows.to);
            transpose_to((source, columns.from as usize), [len, rows.size], out)
        };
    }
    // SAFETY: the caller's word.
    let all = (0..rows.size)
        .map(|steps| corner.moved(rows, steps))
        .map(move |at| (at, unsafe { out.part(at.to..at.to + len) }));
    let ahead = rows.from.wrapping_mul(AHEAD as isize);
    match (columns.from, len * size_of::<T>()) {
        (1, 4..8) => copy_short::<T, 4>(memory, ahead, all),
        (1, 8..16) => copy_short::<T, 8>(memory, ahead, all),
        (1, 16..32) => copy_short::<T, 16>(memory, ahead, all),
        (1, 32..=64) => copy_short::<T, 32>(memory, ahead, all),
        (1, 65..=128) => copy_short::<T, 64>(memory, ahead, all),
        (1, 129..=256) => copy_short::<T, 128>(memory, ahead, all),
        (1, _) => {
            for (at, out) in all {
                fetch(memory, at.from.wrapping_add_signed(ahead), 4 * CACHE_LINE);
                out.copy_from_slice(&memory[at.from..][..len]);
            }
        }
        (0, _) => {
            for (at, out) in all {
                out.fill(memory[at.from]);
            }
        }
        (-1, _) => {
            for (at, out) in all {
                // In two steps, since the hardware would not fetch ahead of a backward read.
                out.copy_from_slice(&memory[at.from + 1 - len..][..len]);
                out.reverse();
            }
        }
        _ => {
            for (at, out) in all {
                (0..len).for_each(|column| out[column] = memory[at.moved(columns, column).from]);
            }
        }
    }
}

/// Starts to load some `bytes` from the element `first` on, which may lie anywhere.
#[inline(always)]
fn fetch<T>(memory: &[T], first: usize, bytes: usize) {
    let first = memory.as_ptr().wrapping_add(first).cast::<u8>();
    (0..bytes.div_ceil(CACHE_LINE))
        .for_each(|line| prefetch(first.wrapping_add(line * CACHE_LINE)));
}

/// Copies rows of `N` to `2 * N` bytes as two pieces that may overlap, which saves a call of `memcpy`.
#[inline(always)]
fn copy_short<'a, T: Pod, const N: usize>(
    memory: &[T],
    ahead: isize,
    rows: impl Iterator<Item = (Place, &'a mut [T])>,
) {
    for (at, out) in rows {
        fetch(memory, at.from.wrapping_add_signed(ahead), 2 * N);
        let source: &[u8] = cast_slice(&memory[at.from..][..out.len()]);
        let (out, last) = (cast_slice_mut::<T, u8>(out), source.len() - N);
        out[..N].copy_from_slice(&source[..N]);
        out[last..][..N].copy_from_slice(&source[last..][..N]);
    }
}
