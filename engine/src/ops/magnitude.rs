//! Keeps sums of powers within the range of their dtype: the norm of 1e20 fits `F32`, and its
//! square does not.

use rushlight_dense::{Compute, Fold};

use super::Reducer;
use crate::{DType, Result, Tensor};

/// Powers within this many octaves of 1 can be added up in any number, and lose no digit.
fn safe_octaves(dtype: DType) -> f64 {
    match dtype.compute() {
        Compute::F64 => 800.,
        Compute::F32 | Compute::I64 => 60.,
    }
}

impl Tensor {
    /// Whether all elements, `F32` or `F64`, are known to lie in `low..=high`. A GPU is not asked,
    /// since that would wait for it.
    pub(crate) fn is_surely_within(&self, low: f64, high: f64) -> Result<bool> {
        Ok(self.device().is_synchronous() && self.array()?.is_within(low, high)?)
    }
}

/// The reduction `body` of `x`, which adds up `power`-th powers and grows like the `degree`-th
/// power of `x`. Where those would overflow or vanish, it works in units of the largest element.
pub(super) fn in_range(
    x: &Tensor,
    over: &Reducer,
    (power, degree): (f64, usize),
    body: &dyn Fn(&Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let octaves = safe_octaves(x.dtype()) / power.abs();
    let plain = x.device().is_synchronous().then(|| body(x)).transpose()?;
    let [low, high] = [-octaves, octaves].map(|bound| (bound * degree as f64).exp2());
    if let Some(plain) = &plain
        && plain.is_surely_within(low, high)?
    {
        return Ok(plain.clone());
    }
    let leading = if power > 0. { Fold::Max } else { Fold::Min };
    let peak = Tensor::constant(over.fold(&x.detach().abs()?, leading)?);
    let octave = peak.log2()?;
    let is_extreme = octave.abs()?.gt(octaves)?.mul(octave.abs()?.lt(f64::INFINITY)?)?;
    // Dividing by a power of two keeps small differences exact, but high powers need a closer unit.
    let below = || Tensor::number(2.into()).pow(octave.sub(0.5)?.trunc()?);
    let near = if power.abs() > 2. { peak } else { below()? };
    let unit = is_extreme.where_cond(near, 1)?;
    if let Some(plain) = plain
        && unit.is_surely_within(1., 1.)?
    {
        return Ok(plain);
    }
    (0..degree).try_fold(body(&x.div(over.spread(&unit)?)?)?, |result, _| result.mul(&unit))
}
