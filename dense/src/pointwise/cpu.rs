//! Feeds a formula's kernel block by block.

use std::ops::Range;

use smallvec::SmallVec;

use super::convert::Convert;
use super::{Kernel, MAX_OPERANDS, Operand};
use crate::array::walk::{self, Runs};
use crate::dtype::with_bits;
use crate::threads::{self, GRAIN};
use crate::{Array, DType};

/// Elements per call of a kernel. The blocks of all operands must fit in the L1 cache together.
const BLOCK: usize = 512;

/// Arrays up to this size get smaller blocks, since clearing large ones would cost most of the op.
const TINY: usize = 16;

/// From this length on, rows are read where they lie, and so no block crosses the end of one.
const LONG_ROW: usize = 256;

enum Source<'a, T> {
    /// Already in the form that the kernel reads.
    Direct(&'a [T]),
    Constant(T),
    /// Long rows in that form, with gaps or repeats between them.
    Rows(&'a [T], Runs),
    Strided(&'a Array, Runs),
    /// The old contents of the output.
    Output,
}

pub(super) fn run<T: Convert>(
    out: &mut Array,
    reads_out: bool,
    kernel: Kernel<T>,
    operands: &[Operand<'_>],
) {
    let (len, dtype) = (out.numel(), out.dtype());
    if len == 0 {
        return;
    }
    let mut sources: SmallVec<[Source<'_, T>; MAX_OPERANDS]> = SmallVec::new();
    sources.extend(reads_out.then_some(Source::Output));
    sources.extend(operands.iter().map(|operand| match (*operand, direct(operand, len)) {
        (_, Some(elements)) => Source::Direct(elements),
        (Operand::Scalar(scalar), _) => Source::Constant(T::from_scalar(scalar)),
        (Operand::Array(x), _) => {
            let runs = walk::runs(out.shape(), &x.strides_in(out.shape()));
            match runs[..] {
                [.., (LONG_ROW.., 1)] if x.dtype() == T::DTYPE => Source::Rows(x.memory(), runs),
                _ => Source::Strided(x, runs),
            }
        }
    }));

    let size = dtype.size_in_bytes();
    let bytes = out.as_mut_bytes();
    if len <= TINY {
        let mut scratch = [T::ZERO; TINY * (MAX_OPERANDS + 1)];
        return run_range(kernel, &sources, 0..len, bytes, dtype, &mut scratch);
    }
    threads::for_each_chunk(bytes, GRAIN * size, |start, bytes| {
        let mut scratch = [T::ZERO; BLOCK * (MAX_OPERANDS + 1)];
        let range = start / size..(start + bytes.len()) / size;
        run_range(kernel, &sources, range, bytes, dtype, &mut scratch);
    });
}

/// The operand's `len` elements, if they are in the form that a kernel reads.
#[inline]
fn direct<'a, T: Convert>(operand: &Operand<'a>, len: usize) -> Option<&'a [T]> {
    let Operand::Array(x) = operand else { return None };
    (x.dtype() == T::DTYPE && x.numel() == len && x.is_contiguous()).then(|| &x.memory()[..len])
}

/// Computes the elements in `range` into `out`, which holds just those, as `dtype`.
fn run_range<T: Convert>(
    kernel: Kernel<T>,
    sources: &[Source<'_, T>],
    range: Range<usize>,
    mut out: &mut [u8],
    dtype: DType,
    scratch: &mut [T],
) {
    let block = scratch.len() / (MAX_OPERANDS + 1);
    let (result, scratch) = scratch.split_at_mut(block);
    for (source, scratch) in sources.iter().zip(scratch.chunks_exact_mut(block)) {
        if let Source::Constant(value) = source {
            scratch.fill(*value);
        }
    }
    let needs_scratch =
        |source: &Source<'_, T>| !matches!(source, Source::Direct(_) | Source::Rows(..));
    let most =
        if dtype != T::DTYPE || sources.iter().any(needs_scratch) { block } else { range.len() };
    let mut start = range.start;
    while start < range.end {
        let len = sources.iter().fold(most.min(range.end - start), |len, source| match source {
            Source::Rows(_, runs) => len.min(walk::rest_of_row(runs, start)),
            _ => len,
        });
        let out = out.split_off_mut(..len * dtype.size_in_bytes()).expect("it holds the range");
        let mut inputs: [&[T]; MAX_OPERANDS] = [&[]; MAX_OPERANDS];
        let blocks = sources.iter().zip(scratch.chunks_exact_mut(block));
        for (input, (source, scratch)) in inputs.iter_mut().zip(blocks) {
            *input = match source {
                Source::Direct(all) => &all[start..][..len],
                Source::Rows(memory, runs) => &memory[walk::offset(runs, start)..][..len],
                Source::Constant(_) => &scratch[..len],
                Source::Strided(array, runs) => {
                    let memory = with_bits!(array.dtype(), Bits => bytemuck::cast_slice(array.memory::<Bits>()));
                    T::load(memory, array.dtype(), runs, start, &mut scratch[..len]);
                    &scratch[..len]
                }
                Source::Output => {
                    T::widen(out, dtype, &mut scratch[..len]);
                    &scratch[..len]
                }
            };
        }
        if dtype == T::DTYPE {
            kernel(&inputs[..sources.len()], bytemuck::cast_slice_mut(out));
        } else {
            kernel(&inputs[..sources.len()], &mut result[..len]);
            T::store(&result[..len], out, dtype);
        }
        start += len;
    }
}
