//! Layers that take one tensor, and chains of them.

use std::fmt;

use crate::{Result, Tensor};

/// A function from a tensor to a tensor. Closures are modules, and so are ops like [`Tensor::relu`].
pub trait Module: Send + Sync {
    /// The output for `x`.
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Result<Tensor>;
}

impl<F: Fn(&Tensor) -> Result<Tensor> + Send + Sync> Module for F {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self(x)
    }
}

impl fmt::Debug for dyn Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Module")
    }
}

/// Modules that run one after another.
///
/// ```
/// # use rushlight::{DType, Device, Tensor, nn::{Linear, Module, ParamStore, Sequential}};
/// let store = ParamStore::new(DType::F32, Device::Cpu);
/// let model = Sequential::new()
///     .append(Linear::new(&store.scope(0), 4, 8)?)
///     .append(Tensor::relu)
///     .append(Linear::new(&store.scope(2), 8, 1)?);
/// assert_eq!(model.forward(&Tensor::ones([5, 4], DType::F32, Device::Cpu)?)?.shape(), [5, 1]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Debug, Default)]
pub struct Sequential(Vec<Box<dyn Module>>);

impl Sequential {
    /// An empty chain, which returns its input.
    pub fn new() -> Self {
        Self::default()
    }

    /// The chain with `module` at its end.
    #[must_use]
    pub fn append(mut self, module: impl Module + 'static) -> Self {
        self.0.push(Box::new(module));
        self
    }

    /// The modules, in the order in which they run.
    pub fn modules(&self) -> &[Box<dyn Module>] {
        &self.0
    }
}

impl Module for Sequential {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.0.iter().try_fold(x.clone(), |x, module| module.forward(&x))
    }
}
