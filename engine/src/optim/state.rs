//! What an optimizer remembers of one parameter.

use std::fmt;

use rushlight_dense::Array;
use rushlight_dense::optim::Step;
use rushlight_sparse::Pattern;

use crate::autograd::Slot;
use crate::tensor::Sparse;
use crate::{Result, Tensor};

#[derive(Default)]
pub(super) struct State {
    pub(super) steps: i64,
    pub(super) moments: Vec<Moment>,
}

/// A number for each stored element of a parameter, as the parameter was at its last step.
pub(super) struct Moment {
    pattern: Option<Pattern>,
    values: Array,
}

impl Moment {
    /// The contents of `tensor`, coalesced.
    pub(super) fn of(tensor: &Tensor) -> Result<Self> {
        Ok(match tensor.as_sparse().map(Sparse::coalesced).transpose()? {
            Some(sparse) => Self { pattern: Some(sparse.pattern), values: sparse.values },
            None => Self { pattern: None, values: tensor.array()? },
        })
    }

    pub(super) fn tensor(&self) -> Tensor {
        match self.pattern.clone() {
            Some(pattern) => Tensor::constant(Sparse::new(pattern, self.values.clone())),
            None => Tensor::constant(self.values.clone()),
        }
    }

    /// Moves to the coalesced `pattern` of a parameter. New positions get zero.
    fn follow(&mut self, pattern: Option<&Pattern>) -> Result<()> {
        if self.pattern.as_ref() != pattern {
            let old = self.tensor();
            let moved = match pattern {
                Some(pattern) => old.values_at(pattern, &old.shape()[pattern.rank()..])?,
                None => old.to_dense()?,
            };
            self.values = moved.array()?;
        }
        // Even an equal pattern is replaced, so that the next comparison is one of addresses.
        self.pattern = pattern.cloned();
        Ok(())
    }
}

impl State {
    /// Takes one `step`, which keeps `count` moments.
    pub(super) fn advance(
        &mut self,
        parameter: &Tensor,
        grad: &Tensor,
        step: Step,
        count: usize,
    ) -> Result<()> {
        // The gradient of a sparse parameter has its coalesced pattern.
        let Moment { pattern, values: grad } = Moment::of(grad)?;
        let (pattern, rows) = match pattern {
            Some(rows) if !parameter.is_sparse() => (None, Some(rows.coordinates(0)?)),
            pattern => (pattern, None),
        };

        self.moments.truncate(count);
        while self.moments.len() < count {
            let slot = Slot { dtype: parameter.dtype().widened(), ..Slot::of(&parameter.data()) };
            self.moments.push(Moment::of(&slot.filled(0.)?)?);
        }
        self.moments.iter_mut().try_for_each(|moment| moment.follow(pattern.as_ref()))?;

        let mut moments: Vec<_> = self.moments.iter_mut().map(|m| &mut m.values).collect();
        parameter
            .leaf()?
            .update(|values| step.apply(values, &mut moments, &grad, rows.as_ref()))?;
        self.steps = self.steps.saturating_add(1);
        Ok(())
    }
}

impl fmt::Debug for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("State").field("steps", &self.steps).finish_non_exhaustive()
    }
}
