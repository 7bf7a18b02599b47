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

enum Source<'a, T> {
    /// Already in the form that the kernel reads.
    Direct(&'a [T]),
    Constant(T),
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
            Source::Strided(x, walk::runs(out.shape(), &x.strides_in(out.shape())))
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
    out: &mut [u8],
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
    let outs = out.chunks_mut(block * dtype.size_in_bytes());
    for (start, out) in range.clone().step_by(block).zip(outs) {
        let len = block.min(range.end - start);
        let mut inputs: [&[T]; MAX_OPERANDS] = [&[]; MAX_OPERANDS];
        let blocks = sources.iter().zip(scratch.chunks_exact_mut(block));
        for (input, (source, scratch)) in inputs.iter_mut().zip(blocks) {
            let scratch = &mut scratch[..len];
            match source {
                Source::Direct(_) | Source::Constant(_) => {}
                Source::Strided(array, runs) => {
                    let memory = with_bits!(array.dtype(), Bits => bytemuck::cast_slice(array.memory::<Bits>()));
                    T::load(memory, array.dtype(), runs, start, scratch);
                }
                Source::Output if dtype == T::DTYPE => {
                    scratch.copy_from_slice(bytemuck::cast_slice(out))
                }
                Source::Output => T::load(out, dtype, &[(len, 1)], 0, scratch),
            }
            *input = if let Source::Direct(all) = source { &all[start..][..len] } else { scratch };
        }
        if dtype == T::DTYPE {
            kernel(&inputs[..sources.len()], bytemuck::cast_slice_mut(out));
        } else {
            kernel(&inputs[..sources.len()], &mut result[..len]);
            T::store(&result[..len], out, dtype);
        }
    }
}
