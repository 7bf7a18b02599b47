//! Dropout as a layer.

use rushlight_dense::ensure;

use super::{Module, ParamStore};
use crate::autograd::call;
use crate::{Result, Tensor};

/// [`Tensor::dropout`] while the store is in training mode. Sparse inputs stay sparse.
#[derive(Clone, Debug)]
pub struct Dropout {
    store: ParamStore,
    p: f64,
}

impl Dropout {
    /// A layer that zeroes each element with probability `p`.
    #[track_caller]
    pub fn new(store: &ParamStore, p: f64) -> Result<Self> {
        call("Dropout::new", || {
            ensure!((0. ..=1.).contains(&p), Argument, "dropout must be between 0 and 1, got {p}");
            Ok(Self { store: store.clone(), p })
        })
    }

    /// The probability of dropping in the store's present mode.
    pub(super) fn rate(&self) -> f64 {
        if self.store.is_training() { self.p } else { 0. }
    }
}

impl Module for Dropout {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.dropout(self.rate(), true)
    }
}
