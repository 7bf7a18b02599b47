//! Brings a block of an array's elements together, bit for bit.

use std::ops::Range;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use crate::array::walk::{self, Runs};
use crate::dtype::with_bits;
use crate::simd::{CACHE_LINE, opaque, prefetch, vectorized};
use crate::{Array, DType};

/// The bytes of listed rows to fetch ahead. More hide more latency, until they evict each other.
const AHEAD: usize = 3 << 10;

/// Some whole rows, or a part of one.
pub(super) struct Block {
    pub(super) rows: Range<usize>,
    pub(super) columns: Range<usize>,
}

impl Block {
    pub(super) fn len(&self) -> usize {
        self.rows.len() * self.columns.len()
    }
}

/// An array as rows of one width.
pub(super) struct Load<'a> {
    memory: &'a [u8],
    dtype: DType,
    width: usize,
    /// From one row to the next, if they are evenly spaced.
    row_stride: Option<usize>,
    /// Those within a row, or else those of the whole array.
    runs: Runs,
}

impl<'a> Load<'a> {
    pub(super) fn new(array: &'a Array, width: usize) -> Self {
        let dtype = array.dtype();
        let memory = with_bits!(dtype, Bits => cast_slice(array.memory::<Bits>()));
        let (row_stride, runs) = match array.as_rows(width) {
            Some((row_stride, runs)) => (Some(row_stride), runs),
            None => (None, array.runs()),
        };
        Self { memory, dtype, width, row_stride, runs }
    }

    /// Whether all rows are the same.
    pub(super) fn repeats(&self) -> bool {
        self.row_stride == Some(0)
    }

    /// The block's elements, if they lie together already. `list` names its rows and those after.
    #[inline]
    pub(super) fn in_place(&self, block: &Block, list: Option<&[i32]>) -> Option<&'a [u8]> {
        let (Some(stride), [(_, 1)]) = (self.row_stride, &self.runs[..]) else { return None };
        let row = match (list, block.rows.len()) {
            (None, 1) => block.rows.start,
            (None, _) if stride == self.width => block.rows.start,
            _ => return None,
        };
        let size = self.dtype.size_in_bytes();
        Some(&self.memory[(row * stride + block.columns.start) * size..][..block.len() * size])
    }

    /// Writes the block's elements to `out`. A row that `list` has as negative is zeros.
    pub(super) fn copy(&self, block: &Block, list: Option<&[i32]>, out: &mut [u8]) {
        let (size, columns) = (self.dtype.size_in_bytes(), &block.columns);
        let rows = |stride: usize, bytes: usize| Rows {
            memory: self.memory,
            list,
            first: block.rows.start,
            stride: stride * size,
            ahead: (AHEAD / bytes.max(CACHE_LINE)).max(1),
        };
        match (self.row_stride, &self.runs[..]) {
            (Some(stride), &[row @ (2..=4, _)]) if list.is_none() && columns.len() == row.0 => {
                with_bits!(self.dtype, T => {
                    let memory = &cast_slice::<_, T>(self.memory)[block.rows.start * stride..];
                    walk::read_rows(memory, stride, row, cast_slice_mut(out));
                });
            }
            (Some(stride), [(_, 1)]) => {
                let bytes = columns.len() * size;
                let rows =
                    Rows { memory: &self.memory[columns.start * size..], ..rows(stride, bytes) };
                copy_rows(rows, bytes, out);
            }
            (Some(stride), &[(len, 0)] | &[(_, 1), (len, 0)]) if columns.len() == self.width => {
                let count = self.width / len;
                with_bits!(self.dtype, T => spread_rows::<T>(rows(stride, count * size), count, len, cast_slice_mut(out)));
            }
            (None, _) if list.is_none() => with_bits!(self.dtype, T => {
                let start = block.rows.start * self.width + columns.start;
                walk::read(cast_slice(self.memory), &self.runs, start, cast_slice_mut::<_, T>(out));
            }),
            (stride, runs) => with_bits!(self.dtype, T => {
                let (memory, out) = (cast_slice::<_, T>(self.memory), cast_slice_mut::<_, T>(out));
                for (nth, out) in out.chunks_exact_mut(columns.len()).enumerate() {
                    match (rows(0, 0).row(nth), stride) {
                        (None, _) => out.fill(0),
                        (Some(row), Some(stride)) => walk::read(&memory[row * stride..], runs, columns.start, out),
                        (Some(row), None) => walk::read(memory, runs, row * self.width + columns.start, out),
                    }
                }
            }),
        }
    }
}

/// The rows of a block.
#[derive(Clone, Copy)]
struct Rows<'a> {
    memory: &'a [u8],
    list: Option<&'a [i32]>,
    first: usize,
    /// In bytes.
    stride: usize,
    ahead: usize,
}

impl Rows<'_> {
    #[inline(always)]
    fn row(&self, nth: usize) -> Option<usize> {
        self.list.map_or(Some(self.first + nth), |list| usize::try_from(list[nth]).ok())
    }

    /// Where a later row than the `nth` starts, for a prefetch.
    #[inline(always)]
    fn later(&self, nth: usize) -> *const u8 {
        let row = match self.list {
            Some(list) => list[(nth + self.ahead).min(list.len() - 1)] as usize,
            None => self.first + nth + self.ahead,
        };
        self.memory.as_ptr().wrapping_add(row.wrapping_mul(self.stride))
    }
}

fn copy_rows(rows: Rows<'_>, bytes: usize, out: &mut [u8]) {
    vectorized(
        #[inline(always)]
        || match bytes {
            64.. => copy_in_pieces::<64>(rows, bytes, out),
            32.. => copy_in_pieces::<32>(rows, bytes, out),
            16.. => copy_in_pieces::<16>(rows, bytes, out),
            8.. => copy_in_pieces::<8>(rows, bytes, out),
            4.. => copy_in_pieces::<4>(rows, bytes, out),
            _ => copy_in_pieces::<1>(rows, bytes, out),
        },
    );
}

/// Copies rows of at least `N` bytes. The last piece of each overlaps the one before it.
#[inline(always)]
fn copy_in_pieces<const N: usize>(rows: Rows<'_>, bytes: usize, out: &mut [u8]) {
    assert!(bytes >= N);
    let last = bytes - N;
    for (nth, out) in out.chunks_exact_mut(bytes).enumerate() {
        let Some(row) = rows.row(nth) else {
            out.fill(0);
            continue;
        };
        let (row, later) = (&rows.memory[row * rows.stride..][..bytes], rows.later(nth));
        let mut copy = |at: usize| {
            prefetch(later.wrapping_add(at));
            // SAFETY: both rows have `bytes`, and `at` is at most `last`.
            unsafe { out.as_mut_ptr().add(at).copy_from_nonoverlapping(row.as_ptr().add(at), N) };
        };
        let mut at = 0;
        while at < last {
            copy(at);
            at = opaque(at + N);
        }
        copy(last);
    }
}

/// Repeats each of the `count` elements of a row `len` times.
fn spread_rows<T: Pod>(rows: Rows<'_>, count: usize, len: usize, out: &mut [T]) {
    vectorized(
        #[inline(always)]
        || match len {
            16.. => spread_in_pieces::<T, 16>(rows, count, len, out),
            8.. => spread_in_pieces::<T, 8>(rows, count, len, out),
            4.. => spread_in_pieces::<T, 4>(rows, count, len, out),
            2.. => spread_in_pieces::<T, 2>(rows, count, len, out),
            _ => spread_in_pieces::<T, 1>(rows, count, len, out),
        },
    );
}

#[inline(always)]
fn spread_in_pieces<T: Pod, const N: usize>(
    rows: Rows<'_>,
    count: usize,
    len: usize,
    out: &mut [T],
) {
    assert!(len >= N);
    let (last, memory) = (len - N, cast_slice::<_, T>(rows.memory));
    for (nth, out) in out.chunks_exact_mut(count * len).enumerate() {
        let Some(row) = rows.row(nth) else {
            out.fill(T::zeroed());
            continue;
        };
        prefetch(rows.later(nth));
        let (row, mut out) =
            (&memory[row * (rows.stride / size_of::<T>())..][..count], out.as_mut_ptr());
        for &element in row {
            let (piece, mut at) = ([element; N], 0);
            // SAFETY: the row of `out` has `len` places for each element, and `at` is below `last`.
            unsafe {
                while at < last {
                    out.add(at).cast::<[T; N]>().write(piece);
                    at = opaque(at + N);
                }
                out.add(last).cast::<[T; N]>().write(piece);
                out = out.add(len);
            }
        }
    }
}
