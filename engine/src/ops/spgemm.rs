//! Sparse times sparse. The gradient of either factor is such a product on known patterns too.

use rushlight_dense::shape;
use rushlight_sparse::circuit::Step;
use rushlight_sparse::{Factor, Product};

use super::Parts;
use crate::tensor::{Derivative, Partial, Record, op};
use crate::{Result, Tensor};

/// The values of the `wanted` factor from those of the other two, in the order of [`Factor`].
fn contract(product: &Product, wanted: Factor, [first, second]: [&Tensor; 2]) -> Result<Tensor> {
    use Factor::{Left, Right};
    op("matmul", "MmBackward0", &[first, second], || {
        let result = product.contract(wanted, [&first.array()?, &second.array()?])?;
        let given = match wanted {
            Left => [Right, Factor::Result],
            Right => [Left, Factor::Result],
            Factor::Result => [Left, Right],
        };
        // The gradient takes the place of `wanted` beside the factor that is held fixed.
        let rule = |varied: Factor, fixed: Factor| {
            let product = product.clone();
            move |grad: &Tensor, [other]: &[Tensor; 1]| {
                let operands =
                    if (wanted as u8) < (fixed as u8) { [grad, other] } else { [other, grad] };
                contract(&product, varied, operands)
            }
        };
        let partial = |varied: usize| {
            let [mine, listing, scaling] = [(); 3].map(|()| product.clone());
            let [other, picked] = [(); 2].map(|()| [second, first][varied].snapshot());
            let rule = move |tangent: &Tensor| {
                contract(
                    &mine,
                    wanted,
                    if varied == 0 { [tangent, &other] } else { [&other, tangent] },
                )
            };
            let steps = move || {
                let [operand, result] = [given[varied], wanted].map(|factor| listing.terms(factor));
                let (operand, result) = (operand?, result?);
                let terms = shape::copy(&[operand.targets()]);
                let [gather, sum] = [operand, result].map(|map| Step::select(&terms, 0, &map));
                Ok(vec![gather, Step::Scale(terms), sum.t()])
            };
            Partial::weighted(rule, steps, move || {
                picked.gather_by(&scaling.terms(given[1 - varied])?, 0)
            })
        };
        Record::new(result)
            .input(first, [second], rule(given[0], given[1]))
            .input(second, [first], rule(given[1], given[0]))
            .finish_as(|| Derivative::Partials(vec![partial(0), partial(1)]))
    })
}

/// The product of two checked sparse matrices or batches of them.
pub(super) fn sparse_times_sparse(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let batch = shape::broadcast(&a.shape()[..a.dim() - 2], &b.shape()[..b.dim() - 2])?;
    let [a, b] = [a, b].map(|x| {
        x.parts()?.with_dense_dim(0)?.broadcast_pattern(&shape::join(&[&batch, &x.matrix_shape()?]))
    });
    let (a, b) = (a?, b?);
    let product = a.pattern.product(&b.pattern)?;
    let values = contract(&product, Factor::Result, [&a.values, &b.values])?;
    Parts { values: values.transfer(&product.plan.transfer)?, pattern: product.plan.pattern }
        .build()
}
