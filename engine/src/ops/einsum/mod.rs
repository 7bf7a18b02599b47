//! Sums of products in Einstein's notation.
//!
//! The equation gives each dimension a label, a plan orders the contractions by their estimated
//! cost, and each contraction is one of the existing products.

mod contract;
mod equation;
mod plan;

use contract::Term;
use equation::Equation;

use super::check_alike;
use crate::tensor::{op, tensors};
use crate::{Layout, Result, Tensor};

/// A letter, or a dimension that an ellipsis stands for.
type Label = usize;

/// Labels, as bits.
type Set = u128;

fn set_of(labels: &[Label]) -> Set {
    labels.iter().fold(0, |set, label| set | 1 << label)
}

/// Those of `labels` that are in `set`.
fn among(labels: &[Label], set: Set) -> Vec<Label> {
    labels.iter().copied().filter(|label| set >> label & 1 == 1).collect()
}

impl Tensor {
    /// The sum of products that `equation` describes, as in NumPy: `"ij,jk->ik"` is a matrix product,
    /// `"ii"` a trace, and `...` stands for dimensions that broadcast.
    ///
    /// The operands have one dtype and any layouts, and are contracted in a cheap order. The result
    /// is sparse if a sparse operand keeps all of its labels, and then has no entry where that has
    /// none. It is sparse too if all operands are and a [`sum`](Self::sum) would leave it so.
    ///
    /// ```
    /// # use rushlight::{Device, Layout, Tensor};
    /// let a = Tensor::new([[0f32, 2.], [1., 0.]], Device::Cpu)?.to_layout(Layout::Csr)?;
    /// let x = Tensor::new([[1f32, 2.], [3., 4.]], Device::Cpu)?;
    /// let sampled = Tensor::einsum("ij,ik,jk->ij", &[&a, &x, &x])?; // `x @ x.t()` is never formed.
    /// assert_eq!(sampled.values()?.to_vec::<f32>()?, [22., 11.]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn einsum(equation: &str, operands: &[impl AsRef<Self>]) -> Result<Self> {
        let operands = tensors(operands);
        op("einsum", "ViewBackward0", &operands, || {
            let Equation { inputs, output, sizes } = Equation::new(equation, &operands)?;
            operands.iter().try_for_each(|operand| check_alike(operands[0], operand))?;
            let terms = operands.iter().zip(inputs).map(|(x, labels)| Term::new(x, labels, &sizes));
            let (mut terms, kept) = (terms.collect::<Result<Vec<_>>>()?, set_of(&output));
            let is_mask = |term: &Term| term.tensor.is_sparse() && term.set() & !kept == 0;
            let is_sparse = terms.iter().any(is_mask)
                || output.len() > 1 && operands.iter().all(|operand| operand.is_sparse());

            let needed = |terms: &[Term]| terms.iter().fold(kept, |set, term| set | term.set());
            for nth in 0..terms.len() {
                let term = terms.remove(nth);
                terms.insert(nth, term.keeping(needed(&terms))?);
            }
            while terms.len() > 1 {
                let step = plan::next_step(&terms, kept, &sizes);
                let chosen: Vec<_> = step.iter().map(|&nth| terms[nth].clone()).collect();
                let mut positions = 0..;
                terms.retain(|_| positions.next().is_some_and(|nth| !step.contains(&nth)));
                let ends_dense = terms.is_empty() && !is_sparse;
                terms.push(contract::contract(&chosen, needed(&terms), ends_dense)?);
            }
            let result = terms[0].arranged(&output)?.to_dtype(operands[0].dtype())?;
            match operands.iter().find_map(|operand| operand.as_sparse()) {
                Some(_) if !is_sparse => result.to_dense(),
                Some(first) if result.layout() == Layout::Coo => {
                    let (layout, index_dtype) =
                        (first.pattern.layout(), first.pattern.index_dtype());
                    result.parts()?.apply(|pattern| pattern.fit_to(layout, index_dtype))?.build()
                }
                _ => Ok(result),
            }
        })
    }
}
