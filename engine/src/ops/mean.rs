//! Means, also where the sum does not fit the dtype.

use rushlight_dense::pointwise::formulas;
use rushlight_dense::{Compute, shape};

use super::elementwise::compute_as;
use crate::tensor::{Record, is_tracing, op};
use crate::{DType, Result, Tensor};

/// A power of two above the number of terms in any sum.
const MAX_TERMS: f64 = (1u64 << 48) as f64;

/// The `sum` of the dense `x`, `F32` or `F64`, over the constant `count`, also where only that mean
/// fits the dtype. `spread` gives each element of `x` its result, in a shape that broadcasts.
pub(crate) fn averaged(
    x: &Tensor,
    count: &Tensor,
    sum: &dyn Fn(&Tensor) -> Result<Tensor>,
    spread: impl Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static,
) -> Result<Tensor> {
    op("mean", "MeanBackward1", &[x], || {
        // A trace follows the steps of a sum.
        if is_tracing() && x.requires_grad() {
            return mean_of(x, sum, &|sums| sums.div(count)?.to_dtype(x.dtype()));
        }
        let (count, shape) = (count.detach(), shape::copy(x.shape()));
        let over_count = |sums: &Tensor| {
            compute_as(&formulas::DIV, &[sums, &count], sums.dtype(), x.dtype())
                .map(Tensor::constant)
        };
        Record::new(mean_of(&x.detach(), sum, &over_count)?.dense()?)
            .input(x, [], move |grad, []| spread(&grad.div(&count)?)?.expand_to(&shape))
            .finish()
    })
}

fn mean_of(
    terms: &Tensor,
    sum: &dyn Fn(&Tensor) -> Result<Tensor>,
    over_count: &dyn Fn(&Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let careful = || match terms.dtype().compute() {
        Compute::F32 | Compute::I64 => over_count(&sum(&terms.to_dtype(DType::F64)?)?),
        Compute::F64 => over_count(&sum(&terms.div(MAX_TERMS)?)?)?.mul(MAX_TERMS),
    };
    // To ask a GPU whether care is needed would wait for it.
    match terms.device().is_synchronous().then(|| sum(terms)).transpose()? {
        None => careful(),
        Some(sums) if sums.is_surely_within(f64::MIN, f64::MAX)? => over_count(&sums),
        Some(sums) => sums.abs()?.lt(f64::INFINITY)?.where_cond(over_count(&sums)?, careful()?),
    }
}
