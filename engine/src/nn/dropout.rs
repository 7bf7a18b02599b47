//! Dropout as a layer.

use super::{Module, ParamStore};
use crate::options::check_share;
use crate::tensor::call;
use crate::{Result, Tensor};

/// [`Tensor::dropout`] while the store is in training mode. Sparse inputs stay sparse.
///
/// ```
/// # use rushlight::{Device, DType, Tensor, nn::{Dropout, Module, ParamStore}};
/// # rushlight::manual_seed(0);
/// let store = ParamStore::new(DType::F32, Device::Cpu);
/// let (dropout, x) = (Dropout::new(&store, 0.5)?, Tensor::new(3f32, Device::Cpu)?);
/// assert!([0., 6.].contains(&dropout.forward(&x)?.item::<f32>()?));
/// store.set_training(false);
/// assert_eq!(dropout.forward(&x)?.item::<f32>()?, 3.);
/// # Ok::<(), rushlight::Error>(())
/// ```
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
            check_share("dropout", p)?;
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
