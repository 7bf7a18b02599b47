//! All that a training run needs to go on, in one safetensors file.

use std::collections::BTreeMap;
use std::path::Path;

use rushlight_dense::{bail, ensure, error};

use super::{Named, with_file};
use crate::maps::map_of;
use crate::nn::ParamStore;
use crate::optim::{Optimizer, rescoped};
use crate::tensor::call;
use crate::{DType, Device, Generator, Result, Tensor};

// These names are part of the file format.
const MODEL: &str = "model.";
const OPTIMIZER: &str = "optimizer.";
const EXTRA: &str = "extra.";
const GENERATOR: &str = "generator";
/// Only if the store was a scope: its prefix, as bytes.
const SCOPE: &str = "scope";

/// A snapshot of a model's parameters and buffers, its optimizer, the thread's default
/// [`Generator`], and tensors of your own. A run that resumes from it gives the same bits as one
/// that never stopped.
///
/// ```
/// use rushlight::nn::{Init, ParamStore};
/// use rushlight::{DType, Device, Tensor, io::Checkpoint, optim::Adam};
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("run.safetensors");
/// let store = ParamStore::new(DType::F32, Device::Cpu);
/// store.parameter("weight", [3], Init::Ones)?;
/// let mut optimizer = Adam::new(store.parameters(), 0.01);
/// let epoch = Tensor::new(7i64, Device::Cpu)?;
/// Checkpoint::new(&store, &optimizer).with("epoch", &epoch).save(&path)?;
///
/// let checkpoint = Checkpoint::load(&path)?;
/// checkpoint.restore(&store, &mut optimizer)?;
/// assert_eq!(checkpoint.get("epoch")?.item::<i64>()?, 7);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Checkpoint {
    model: Named,
    optimizer: Named,
    extra: Named,
    generator: Generator,
    /// What the optimizer's names of parameters start with, and the model's don't.
    scope: String,
}

impl Checkpoint {
    /// The present state. Later steps leave it as it is.
    pub fn new(store: &ParamStore, optimizer: &(impl Optimizer + ?Sized)) -> Self {
        Self {
            model: store.state_dict(),
            optimizer: optimizer.state_dict(),
            extra: Named::new(),
            generator: Generator::current(),
            scope: store.prefix().into(),
        }
    }

    /// Sets a tensor of your own, such as the epoch.
    pub fn with(mut self, name: &str, tensor: &Tensor) -> Self {
        self.extra.insert(name.into(), tensor.detach());
        self
    }

    /// The tensor that [`with`](Self::with) set. In a loaded checkpoint it is on the CPU.
    #[track_caller]
    pub fn get(&self, name: &str) -> Result<Tensor> {
        call("Checkpoint::get", || {
            let missing = || error!(Argument, "there is no {name:?} among {:?}", self.extra.keys());
            self.extra.get(name).cloned().ok_or_else(missing)
        })
    }

    /// The parameters and buffers alone, for [`ParamStore::load_state_dict`].
    pub fn model(&self) -> &BTreeMap<String, Tensor> {
        &self.model
    }

    /// Writes a `.safetensors` file. If that fails or the program dies, the old file is whole.
    ///
    /// It also removes the `rushlight-*.partial` files that killed saves left in the same folder,
    /// once they are an hour old.
    #[track_caller]
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        call("Checkpoint::save", || {
            let path = path.as_ref();
            let is_named_right = super::file::ends_in(path, ".safetensors");
            ensure!(
                is_named_right,
                Argument,
                "{}: the name must end in .safetensors",
                path.display()
            );
            let state = [self.generator.seed(), self.generator.offset()].map(u64::cast_signed);
            let mut named = vec![(GENERATOR.to_owned(), Tensor::new(state, Device::Cpu)?)];
            if !self.scope.is_empty() {
                let bytes = self.scope.as_bytes();
                named.push((SCOPE.into(), Tensor::from_slice(bytes, bytes.len(), Device::Cpu)?));
            }
            for (prefix, part) in
                [(MODEL, &self.model), (OPTIMIZER, &self.optimizer), (EXTRA, &self.extra)]
            {
                named.extend(
                    part.iter().map(|(name, tensor)| (format!("{prefix}{name}"), tensor.clone())),
                );
            }
            super::file::clear_abandoned_drafts(path);
            super::save_all(path, named)
        })
    }

    /// Reads a checkpoint of this release or any earlier one.
    #[track_caller]
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        with_file("Checkpoint::load", path, || {
            let named = super::read(path)?;
            let is_state = |state: &&Tensor| state.dtype() == DType::I64 && state.shape() == [2];
            let Some(state) = named.get(GENERATOR).filter(is_state) else {
                bail!(Format, "is not a checkpoint; for weights alone, use `io::load_all`");
            };
            let state = state.to_vec::<i64>()?;
            let scope = named.get(SCOPE).map_or(Ok(vec![]), Tensor::to_vec)?;
            let part = |prefix| {
                let own = |(name, tensor): (&String, &Tensor)| {
                    Some((name.strip_prefix(prefix)?.to_owned(), tensor.clone()))
                };
                map_of(named.iter().filter_map(own))
            };
            Ok(Self {
                model: part(MODEL),
                optimizer: part(OPTIMIZER),
                extra: part(EXTRA),
                generator: Generator::new(state[0].cast_unsigned())
                    .with_offset(state[1].cast_unsigned()),
                scope: String::from_utf8_lossy(&scope).into(),
            })
        })
    }

    /// Puts the state back into a model and an optimizer with the saved names, in any order and on
    /// any device, and into this thread's default generator.
    ///
    /// Missing, extra and mis-shaped names are an error that lists them, and all three then keep
    /// their state.
    #[track_caller]
    pub fn restore(
        &self,
        store: &ParamStore,
        optimizer: &mut (impl Optimizer + ?Sized),
    ) -> Result<()> {
        call("Checkpoint::restore", || {
            let (_, model) = store.prepare_load(&self.model, true)?;
            let state = rescoped(self.optimizer.clone(), &self.scope, store.prefix())?;
            optimizer.load_state_dict(&state)?;
            model.apply()?;
            self.generator.install();
            Ok(())
        })
    }
}
