//! What a graph remembers of its weights, so that a step on a fixed graph normalises nothing twice.

use std::any::Any;

use rushlight_dense::fault::Epoch;
use rushlight_dense::memory::{self, Footprint, Tally};
use rushlight_dense::{Stamp, shape};

use super::Graph;
use crate::tensor::is_grad_enabled;
use crate::{Result, Tensor};

/// More items would serve models that normalise one graph in more ways.
pub(super) type Memo = memory::Memo<4>;

/// A value, and the numbers that it was derived from.
#[derive(Clone)]
struct Derived<T>(Option<Stamp>, T);

impl<T: Footprint> Footprint for Derived<T> {
    fn tally(&self, tally: &mut Tally) {
        self.1.tally(tally);
    }
}

impl Graph {
    /// What `build` derives from the edges, the numbers in `source` and `arguments`. The value
    /// must not hold this graph.
    pub(super) fn remembered<T: Any + Clone + Footprint + Send>(
        &self,
        name: &'static str,
        source: Option<&Tensor>,
        arguments: &[usize],
        build: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let stamp = source.map(Tensor::array).transpose()?.map(|array| array.stamp());
        if stamp == Some(None) {
            return build();
        }
        let (stamp, memo) = (stamp.flatten(), &self.edges.memo);
        match memo.get::<Derived<T>>(name, arguments) {
            Some(Derived(known, value)) if known == stamp => Ok(value),
            _ => build().inspect(|value| memo.put(name, arguments, &Derived(stamp, value.clone()))),
        }
    }

    /// The new weights that `build` derives from this graph's. They are remembered unless they
    /// need a gradient.
    pub(crate) fn derived_weights(
        &self,
        name: &'static str,
        arguments: &[usize],
        build: impl FnOnce() -> Result<Tensor>,
    ) -> Result<Tensor> {
        let weights = self.weights()?;
        if weights.is_some_and(Tensor::requires_grad) && is_grad_enabled() {
            return build();
        }
        // A GPU may yet find that they are bad.
        let arguments = shape::join(&[arguments, &[Epoch::now().0]]);
        self.remembered(name, weights, &arguments, || build()?.array()).map(Tensor::constant)
    }
}
