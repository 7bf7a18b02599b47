//! Keeps sums of powers within the range of their dtype: the norm of 1e20 fits `F32`, and its
//! square does not.

use rushlight_dense::pointwise::formulas;
use rushlight_dense::{Fold, shape};

use super::Reducer;
use super::elementwise::compute_as;
use crate::autograd::{Record, is_tracing, op};
use crate::{DType, Device, Result, Tensor};

/// A power of two above the number of terms in any sum.
const MAX_TERMS: f64 = (1u64 << 48) as f64;

/// Powers within this many octaves of 1 can be added up in any number, and lose no digit.
fn safe_octaves(dtype: DType) -> f64 {
    if dtype == DType::F64 { 800. } else { 60. }
}

impl Tensor {
    /// Whether all elements, `F32` or `F64`, are known to lie in `low..=high`. A GPU is not asked,
    /// since that would wait for it.
    pub(crate) fn is_surely_within(&self, low: f64, high: f64) -> Result<bool> {
        Ok(self.device() == Device::Cpu && self.array()?.is_within(low, high)?)
    }
}

/// The `sum` of the dense `x`, `F32` or `F64`, over the constant `count`, also where only that mean
/// fits the dtype. `spread` gives each element of `x` its result, in a shape that broadcasts.
pub(crate) fn averaged(
    x: &Tensor,
    count: &Tensor,
    sum: impl Fn(&Tensor) -> Result<Tensor>,
    spread: impl Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static,
) -> Result<Tensor> {
    op("mean", "MeanBackward1", &[x], || {
        // A trace follows the steps of a sum.
        if is_tracing() && x.requires_grad() {
            return sum(x)?.div(count)?.to_dtype(x.dtype());
        }
        let (terms, dtype, count) = (x.detach(), x.dtype(), count.detach());
        let over_count = |sums: &Tensor| {
            compute_as(&formulas::DIV, &[sums, &count], sums.dtype(), dtype).map(Tensor::constant)
        };
        let careful = || match dtype {
            DType::F64 => over_count(&sum(&terms.div(MAX_TERMS)?)?)?.mul(MAX_TERMS),
            _ => over_count(&sum(&terms.to_dtype(DType::F64)?)?),
        };
        // To ask a GPU whether care is needed would wait for it.
        let mean = match (x.device() == Device::Cpu).then(|| sum(&terms)).transpose()? {
            None => careful()?,
            Some(sums) if sums.is_surely_within(f64::MIN, f64::MAX)? => over_count(&sums)?,
            Some(sums) => {
                sums.abs()?.lt(f64::INFINITY)?.where_cond(over_count(&sums)?, careful()?)?
            }
        };
        let shape = shape::copy(x.shape());
        Record::new(mean.dense()?)
            .input(x, [], move |grad, []| spread(&grad.div(&count)?)?.expand_to(&shape))
            .finish()
    })
}

/// The reduction `body` of `x`, which adds up `power`-th powers and grows like the `degree`-th
/// power of `x`. Where those would overflow or vanish, it works in units of the largest element.
pub(super) fn in_range(
    x: &Tensor,
    over: &Reducer,
    (power, degree): (f64, usize),
    body: impl Fn(&Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let octaves = safe_octaves(x.dtype()) / power.abs();
    let plain = (x.device() == Device::Cpu).then(|| body(x)).transpose()?;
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
