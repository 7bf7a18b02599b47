//! Tensors as the plain matrices and slices that the factorisations take, in the host's memory.

use rushlight_dense::memory::{Footprint, Tally, retry_if_out_of_memory, try_with_capacity};
use rushlight_dense::threads::{self, Disjoint, GRAIN};
use rushlight_dense::{Array, Dims, shape};
use rushlight_solve::dense::Kernel;
use rushlight_solve::{Analysis, Failure, Matrix, Structure};
use rushlight_sparse::Pattern;

use super::checks::check_finite;
use super::failure::{attempt, explain};
use crate::ops::Parts;
use crate::{DType, Device, Result, Tensor};

/// Something of the solver's that a pattern remembers, and its bytes.
#[derive(Clone)]
pub(super) struct WithBytes<T>(pub T, pub usize);

impl<T> Footprint for WithBytes<T> {
    fn tally(&self, tally: &mut Tally) {
        tally.add(self.1);
    }
}

/// The numbers of a dense tensor, as a contiguous array of `F64` on the CPU.
pub(super) fn to_host(x: &Tensor) -> Result<Array> {
    Ok(x.array()?.to_device(Device::Cpu)?.packed(DType::F64)?.into_owned())
}

/// A result with the dtype and the device of `like`.
pub(super) fn from_host(result: &Array, like: &Tensor) -> Result<Array> {
    result.to_dtype(like.dtype())?.to_device(like.device())
}

/// The pattern of a sparse matrix, and its finite values on the host.
pub(super) fn entries(a: &Tensor) -> Result<(Pattern, Array)> {
    let Parts { pattern, values } = a.detach().parts()?;
    check_finite(&values)?;
    Ok((pattern, to_host(&values)?))
}

/// The shape of the block-diagonal matrix that a batch makes, and its entries' rows and columns.
pub(super) fn positions(pattern: &Pattern) -> Result<([usize; 2], [Vec<usize>; 2])> {
    let side = |dim: usize| -> Result<_> {
        let dims: Dims = (0..pattern.rank() - 2).chain([dim]).collect();
        let (map, mut list) = (pattern.positions_in(&dims)?, try_with_capacity(pattern.entries())?);
        list.extend(map.sources().to_host()?.iter());
        Ok((map.bound(), list))
    };
    let (rows, columns) = (side(pattern.rank() - 2)?, side(pattern.rank() - 1)?);
    Ok(([rows.0, columns.0], [rows.1, columns.1]))
}

/// The analysis of square matrices, which their pattern remembers.
pub(super) fn analysis(pattern: &Pattern) -> Result<Analysis> {
    let WithBytes(analysis, _) = pattern.view("analysis", &[], || {
        let (shape, [rows, columns]) = positions(pattern)?;
        let analysis = Analysis::new(attempt(|| Structure::new(shape, &rows, &columns))?);
        let bytes = analysis.bytes();
        Ok(WithBytes(analysis, bytes))
    })?;
    Ok(analysis)
}

pub(super) fn matrix(analysis: &Analysis, values: &Array) -> Result<Matrix> {
    attempt(|| Matrix::new(analysis.structure().clone(), values.as_slice()))
}

/// Fails for square matrices with fewer entries than rows, before any memory is spent on those.
pub(super) fn check_enough_entries(pattern: &Pattern) -> Result<()> {
    match pattern.entries() < shape::count(&pattern.shape()[..pattern.rank() - 1])? {
        true => Err(explain(Failure::Singular)),
        false => Ok(()),
    }
}

type ColumnSolver<'a> = dyn Fn(&[f64], &mut [f64]) -> Result<(), Failure> + 'a;

/// The `[batch..., rows, k]` that `solve` writes for the columns of `b`, which it gets one after
/// another, each through the whole batch.
pub(super) fn map_columns(b: &Tensor, rows: usize, solve: &ColumnSolver<'_>) -> Result<Tensor> {
    let (batch, &[height, count]) = b.shape().split_last_chunk().expect("columns");
    let matrices = shape::count(batch)?;
    let sides = to_host(&b.view_as(&[matrices * height, count])?.t()?)?;
    let mut x = Array::empty(&[count, matrices * rows], DType::F64, Device::Cpu)?;
    if x.numel() > 0 {
        attempt(|| solve(sides.as_slice(), x.as_mut_slice()))?;
    }
    let x = from_host(&x.transpose(0, 1), b)?;
    Ok(Tensor::constant(x.reshape(&shape::join(&[batch, &[rows, count]]))?))
}

/// [`map_columns`] for a solver that works in place.
pub(super) fn solve_columns(
    b: &Tensor,
    solve: impl Fn(&mut [f64]) -> Result<(), Failure>,
) -> Result<Tensor> {
    map_columns(b, b.size(-2)?, &|sides, x| {
        x.copy_from_slice(sides);
        solve(x)
    })
}

/// The outputs of `kernel` for `inputs` on the host, which all have the first one's batch.
pub(super) fn run(kernel: Kernel, inputs: &[&Array]) -> Result<Vec<Array>> {
    let (batch, &size) = inputs[0].shape().split_last_chunk().expect("matrices");
    let empty = |own: Vec<_>| Array::empty(&shape::join(&[batch, &own]), DType::F64, Device::Cpu);
    let mut outputs = kernel.outputs(size).into_iter().map(empty).collect::<Result<Vec<_>>>()?;
    if outputs.iter().all(|output| output.numel() == 0) {
        return Ok(outputs);
    }
    let count = shape::count(batch)?;
    let numbers = inputs.iter().map(|input| input.numel() / count).sum::<usize>();
    let grain = GRAIN / numbers.saturating_mul(size[0].min(size[1])).max(16);
    let inputs = [0, 1, 2].map(|at| inputs.get(at).map_or(&[][..], |input| input.as_slice()));
    let mut slices = outputs.iter_mut().map(Array::as_mut_slice::<f64>);
    let slices = [(); 3].map(|()| slices.next().unwrap_or_default());
    let slices = slices.map(|slice| (slice.len() / count, Disjoint::new(slice)));
    retry_if_out_of_memory(|| {
        let outcomes = threads::map_ranges(count, grain, |range| {
            let span = |len: usize| range.start * len..range.end * len;
            let inputs = inputs.map(|input| &input[span(input.len() / count)]);
            // SAFETY: the ranges don't overlap.
            let outputs = slices.each_ref().map(|(len, slice)| unsafe { slice.part(span(*len)) });
            kernel
                .run(size, range.len(), inputs, outputs)
                .map_err(|(at, it)| (range.start + at, it))
        });
        outcomes.into_iter().collect::<Result<(), _>>().map_err(|(at, failure)| {
            let (error, at) = (explain(failure), shape::unravel(at, batch));
            match batch {
                [] => error,
                _ => error.reworded(format!("at {at:?} of the batch, {error}")),
            }
        })
    })?;
    Ok(outputs)
}
