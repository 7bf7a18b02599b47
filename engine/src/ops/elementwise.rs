//! What all elementwise ops share: the result's dtype, the kernel call, and sparse operands.

use rushlight_dense::pointwise::{Formula, MAX_OPERANDS, Operand};
use rushlight_dense::{Lazy, bail, error, shape};

use super::Parts;
use crate::modes::no_grad;
use crate::tensor::{Data, is_grad_enabled};
use crate::{DType, Device, Error, Result, Tensor};

/// The dtype of an op on `operands`, by PyTorch's rule: tensors with dimensions decide, and those
/// without and then plain numbers only lift the result from bool to integer to float.
#[inline]
pub(crate) fn result_dtype(operands: &[&Tensor]) -> DType {
    match operands {
        [first, others @ ..] if others.iter().all(|it| it.dtype() == first.dtype()) => {
            first.dtype()
        }
        _ => promoted_dtype(operands),
    }
}

fn promoted_dtype(operands: &[&Tensor]) -> DType {
    let mut by_rank: [Option<DType>; 3] = [None; 3];
    for operand in operands {
        let rank = if operand.as_number().is_some() { 2 } else { usize::from(operand.dim() == 0) };
        by_rank[rank] =
            Some(by_rank[rank].map_or(operand.dtype(), |seen| seen.promote(operand.dtype())));
    }
    let kind = |dtype: DType| (dtype.is_float(), dtype != DType::Bool);
    let lift = |strong: DType, weak: DType| if kind(weak) > kind(strong) { weak } else { strong };
    by_rank.into_iter().flatten().reduce(lift).unwrap_or(DType::F32)
}

/// The dtype in which `formula` gives its result: integers become `F32` if it has no use for them.
fn formula_dtype(formula: &Formula, operands: &[&Tensor]) -> DType {
    let dtype = result_dtype(operands);
    if dtype.is_float() || formula.takes_integers() { dtype } else { DType::F32 }
}

/// Runs `formula` on dense tensors and numbers.
#[inline]
pub(crate) fn compute(formula: &'static Formula, operands: &[&Tensor]) -> Result<Lazy> {
    let dtype = formula_dtype(formula, operands);
    compute_as(formula, operands, dtype, dtype)
}

/// Runs `formula` on dense tensors and numbers, computing as `inner` and storing as `dtype`.
#[inline]
pub(crate) fn compute_as(
    formula: &'static Formula,
    operands: &[&Tensor],
    inner: DType,
    dtype: DType,
) -> Result<Lazy> {
    match *operands {
        [a] => compute_each(formula, [a], inner, dtype),
        [a, b] => compute_each(formula, [a, b], inner, dtype),
        [a, b, c] => compute_each(formula, [a, b, c], inner, dtype),
        _ => {
            let most = operands.try_into().expect("a formula has no more operands");
            compute_each::<MAX_OPERANDS>(formula, most, inner, dtype)
        }
    }
}

/// With a known count, the loops over the operands are unrolled.
fn compute_each<const N: usize>(
    formula: &'static Formula,
    operands: [&Tensor; N],
    inner: DType,
    dtype: DType,
) -> Result<Lazy> {
    let data: [_; N] = std::array::from_fn(|nth| operands[nth].data());
    let mut inputs = [Operand::from(0.); N];
    for nth in 0..N {
        inputs[nth] = match &*data[nth] {
            Data::Dense(array) => array.into(),
            Data::Number(number) => (*number).into(),
            Data::Sparse(_) => return operands[nth].dense(),
        };
    }
    Lazy::map(formula, &inputs, inner, dtype)
}

/// A gradient in one pass of `formula`, or its `recorded` form, which has gradients itself.
pub(crate) fn fused(
    formula: &'static Formula,
    operands: &[&Tensor],
    recorded: impl FnOnce() -> Result<Tensor>,
) -> Result<Tensor> {
    if is_grad_enabled() { recorded() } else { compute(formula, operands).map(Tensor::constant) }
}

/// The refusal of an op that would turn unstored zeros into something else.
pub(crate) fn would_densify(counterpart: &str) -> Error {
    error!(
        Layout,
        "this would fill in the zeros of a sparse tensor; use `to_dense` first, or \
         `sparse::{counterpart}` to work on the stored entries only"
    )
}

/// A stand-in for an unstored element of `tensor`.
fn zero_like(tensor: &Tensor) -> Result<Tensor> {
    Tensor::zeros([1], tensor.dtype(), Device::Cpu)
}

/// Applies `dense`, an op on dense tensors, to one tensor of any layout.
pub(crate) fn on_any_layout(
    x: &Tensor,
    dense: &dyn Fn(&Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    if !x.is_sparse() {
        return dense(x);
    }
    if no_grad(|| dense(&zero_like(x)?))?.item::<bool>()? {
        return Err(would_densify("map_values"));
    }
    x.parts()?.map(dense)?.build()
}

/// Applies `dense`, an op on dense tensors, to two operands of any layouts. Two sparse ones give
/// the union of their entries.
pub(crate) fn on_any_layouts(
    a: &Tensor,
    b: &Tensor,
    dense: &dyn Fn(&Tensor, &Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    match (a.is_sparse(), b.is_sparse()) {
        (false, false) => dense(a, b),
        (true, false) if b.as_number().is_some() => on_any_layout(a, &|a| dense(a, b)),
        (false, true) if a.as_number().is_some() => on_any_layout(b, &|b| dense(a, b)),
        (true, true) if !no_grad(|| dense(&zero_like(a)?, &zero_like(b)?))?.item::<bool>()? => {
            let (shape, dtype) = (shape::broadcast(a.shape(), b.shape())?, result_dtype(&[a, b]));
            let [a, b] = aligned(a, b)?.map(|parts| parts.broadcast_pattern(&shape));
            let (a, b) = (a?, b?);
            let union = a.pattern.union(&b.pattern)?;
            let first = a.values.to_dtype(dtype)?.transfer(&union.transfers[0])?;
            let second = b.values.to_dtype(dtype)?.transfer(&union.transfers[1])?;
            Parts { pattern: union.pattern, values: dense(&first, &second)? }.build()
        }
        (true, true) => Err(would_densify("map_values")),
        _ => bail!(
            Layout,
            "a sparse and a dense operand would give a dense result; use `to_dense` first, or \
             `sparse_mask` to keep the dense one's values at the stored entries"
        ),
    }
}

/// The parts of two tensors on one device, with equally many dimensions of each kind.
pub(crate) fn aligned(a: &Tensor, b: &Tensor) -> Result<[Parts; 2]> {
    a.device().expect_same(b.device())?;
    let (rank, dense_dim) = (a.dim().max(b.dim()), a.dense_dim().min(b.dense_dim()));
    let align = |x: &Tensor| x.parts()?.with_dense_dim(dense_dim)?.with_rank(rank);
    Ok([align(a)?, align(b)?])
}
