//! What an optimizer remembers of one parameter.

use std::fmt;

use parking_lot::Mutex;
use rushlight_dense::Array;
use rushlight_sparse::Pattern;

use crate::tensor::{PatternObserver, Sparse};
use crate::{Result, Tensor};

#[derive(Default)]
pub(super) struct State {
    pub(super) steps: i64,
    pub(super) moments: Vec<Moment>,
}

/// A number for each stored element of a parameter.
pub(super) struct Moment {
    pub(super) pattern: Option<Pattern>,
    pub(super) values: Array,
}

impl Moment {
    /// The contents of `tensor`, coalesced.
    pub(super) fn of(tensor: &Tensor) -> Result<Self> {
        Ok(match tensor.as_sparse().map(Sparse::coalesced).transpose()? {
            Some(sparse) => Self { pattern: Some(sparse.pattern), values: sparse.values.array()? },
            None => Self { pattern: None, values: tensor.array()? },
        })
    }

    pub(super) fn tensor(&self) -> Tensor {
        match self.pattern.clone() {
            Some(pattern) => Tensor::constant(Sparse::new(pattern, self.values.clone())),
            None => Tensor::constant(self.values.clone()),
        }
    }

    /// The numbers at the coalesced `pattern` of a parameter. New positions get zero.
    fn moved_to(&self, pattern: Option<&Pattern>) -> Result<Self> {
        let old = self.tensor();
        let moved = match pattern {
            Some(pattern) => old.values_at(pattern, &old.shape()[pattern.rank()..])?,
            None => old.to_dense()?,
        };
        Ok(Self { pattern: pattern.cloned(), values: moved.array()? })
    }
}

impl State {
    /// The `count` moments for a parameter with these `values` and `pattern`, unless the present
    /// ones are those already.
    pub(super) fn refitted(
        &mut self,
        count: usize,
        values: &Array,
        pattern: Option<&Pattern>,
    ) -> Result<Option<Vec<Moment>>> {
        if self.moments.len() == count && self.is_on(pattern) {
            return Ok(None);
        }
        let moment = |nth: usize| match self.moments.get(nth) {
            Some(moment) => moment.moved_to(pattern),
            None => Array::zeros(values.shape(), values.dtype().widened(), values.device())
                .map(|values| Moment { pattern: pattern.cloned(), values }),
        };
        (0..count).map(moment).collect::<Result<_>>().map(Some)
    }

    fn is_on(&mut self, pattern: Option<&Pattern>) -> bool {
        let is_on = self.moments.iter().all(|moment| moment.pattern.as_ref() == pattern);
        if is_on {
            // So that the next comparison is one of addresses.
            self.moments.iter_mut().for_each(|moment| moment.pattern = pattern.cloned());
        }
        is_on
    }
}

impl PatternObserver for Mutex<State> {
    fn pattern_changed(&self, pattern: Option<&Pattern>) -> Result<()> {
        let mut state = self.lock();
        if !state.is_on(pattern) {
            let moved = state.moments.iter().map(|moment| moment.moved_to(pattern));
            state.moments = moved.collect::<Result<_>>()?;
        }
        Ok(())
    }
}

impl fmt::Debug for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("State").field("steps", &self.steps).finish_non_exhaustive()
    }
}
