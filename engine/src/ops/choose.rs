//! Choosing between two operands, element by element.

use rushlight_autograd::is_grad_enabled;
use rushlight_dense::pointwise::formulas;
use rushlight_dense::{bail, ensure, shape};

use super::Parts;
use super::compare::stored_as;
use super::elementwise::{compute_as, result_dtype};
use crate::tensor::{Derivative, Record, is_tracing, op};
use crate::{DType, Operand, Result, Tensor};

impl Tensor {
    /// `on_true` where this bool tensor holds, else `on_false`. All three broadcast.
    ///
    /// With a sparse operand the result is sparse. Then `on_false` is sparse or the number 0, and
    /// so is `on_true` unless the condition is sparse.
    ///
    /// ```
    /// # use rushlight::{Device, Layout, Tensor};
    /// let x = Tensor::new([-1f32, 0., 2.], Device::Cpu)?;
    /// assert_eq!(x.gt(0)?.where_cond(&x, 9)?.to_vec::<f32>()?, [9., 9., 2.]);
    ///
    /// let a = x.to_layout(Layout::Coo)?;
    /// assert_eq!(a.gt(0)?.where_cond(9, &a)?.values()?.to_vec::<f32>()?, [-1., 9.]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn where_cond(
        &self,
        on_true: impl Into<Operand>,
        on_false: impl Into<Operand>,
    ) -> Result<Self> {
        self.choose(&on_true.into().0, &on_false.into().0)
    }

    #[track_caller]
    fn choose(&self, a: &Self, b: &Self) -> Result<Self> {
        op("where_cond", "WhereBackward0", &[a, b], || {
            let given = self.dtype();
            ensure!(given == DType::Bool, DType, "the condition must be bool, got {given}");
            let dtype = result_dtype(&[a, b]);
            if self.is_sparse() || a.is_sparse() || b.is_sparse() {
                return choose_sparse(self, a, b, dtype);
            }
            let operands = [self, &stored_as(a, dtype)?, &stored_as(b, dtype)?];
            Record::new(compute_as(&formulas::WHERE, &operands, dtype, dtype)?)
                .input(a, [self], |grad, [condition]| condition.where_cond(grad, 0))
                .input(b, [self], |grad, [condition]| condition.where_cond(0, grad))
                .finish_as(|| Derivative::Choice)
        })
    }
}

/// The sum of the branches, each on the entries where it may be other than zero.
fn choose_sparse(condition: &Tensor, a: &Tensor, b: &Tensor, dtype: DType) -> Result<Tensor> {
    let shape = shape::broadcast(condition.shape(), &shape::broadcast(a.shape(), b.shape())?)?;
    let share = |branch: &Tensor, is_first: bool, entries: &Tensor| {
        let device = condition.device();
        let branch = branch.or_scalar(dtype, device)?.to_dtype(dtype)?;
        device.expect_same(branch.device())?;
        let pattern = entries.detach().parts()?.broadcast_pattern(&shape)?.pattern;
        let at_entries = |x: &Tensor| x.values_at(&pattern, &shape[pattern.rank()..]);
        let is_taken = at_entries(condition)?.eq(is_first)?;
        Parts { values: is_taken.where_cond(at_entries(&branch)?, false)?, pattern }.build()
    };
    let is_zero = |x: &Tensor| x.as_number().is_some_and(|number| number.to_f64() == 0.);
    match ([a, condition].into_iter().find(|x| x.is_sparse()), b.is_sparse()) {
        (Some(entries), true) => share(a, true, entries)?.add(share(b, false, b)?),
        (Some(entries), false) if is_zero(b) => share(a, true, entries),
        (None, true) if is_zero(a) => share(b, false, b),
        _ => bail!(
            Layout,
            "a branch that is neither sparse nor 0 would fill in the zeros; use `to_dense` first"
        ),
    }
}

impl Tensor {
    /// This result, which was picked by its values. In a trace it also counts as depending on the
    /// `candidates`, a sum of all that might have been picked, so that its pattern holds anywhere.
    pub(crate) fn picked_among(self, candidates: impl FnOnce() -> Result<Self>) -> Result<Self> {
        if !(is_tracing() && is_grad_enabled() && self.requires_grad()) {
            return Ok(self);
        }
        let never = Self::zeros((), DType::Bool, self.device())?;
        never.where_cond(candidates()?.to_dtype(self.dtype())?, &self)
    }
}
