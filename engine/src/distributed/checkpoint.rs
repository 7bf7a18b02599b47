//! One checkpoint for the whole job.

use std::path::Path;

use rushlight_dense::{ensure, error};

use super::World;
use super::agreement::{Facts, digest};
use crate::io::Checkpoint;
use crate::nn::ParamStore;
use crate::optim::Optimizer;
use crate::tensor::call;
use crate::{DType, Device, Generator, Result, Tensor};

/// The extra tensor with the seed and offset of each rank. This name is part of the file format.
const GENERATORS: &str = "distributed.generators";

impl World {
    /// Rank 0 writes its `checkpoint`, with every rank's present default [`Generator`].
    /// *Collective:* all ranks return once the file is whole, or all get an error.
    #[track_caller]
    pub fn save_checkpoint(&self, checkpoint: &Checkpoint, path: impl AsRef<Path>) -> Result<()> {
        const NAME: &str = "save_checkpoint";
        call(NAME, || {
            self.agree(NAME, Ok(vec![]))?;
            let own = Generator::current();
            let states = self.gather(&[own.seed(), own.offset()].map(u64::cast_signed));
            let save = || {
                let states = Tensor::from_vec(states, (-1, 2), Device::Cpu)?;
                checkpoint.clone().with(GENERATORS, &states).save(path)
            };
            let saved = if self.rank() == 0 { save() } else { Ok(()) };
            self.agree(NAME, saved.map(|()| vec![]))
        })
    }

    /// [Restores](Checkpoint::restore) the checkpoint at `path` and returns it, or `None` if there
    /// is no such file. *Collective:* every rank reads the file, and all must find the same bytes.
    ///
    /// Each rank gets back its own generator, so a job of the same size goes on with the same bits.
    /// Ranks that the saved job did not have [fork](Self::fork_generator) rank 0's.
    #[track_caller]
    pub fn resume(
        &self,
        path: impl AsRef<Path>,
        store: &ParamStore,
        optimizer: &mut (impl Optimizer + ?Sized),
    ) -> Result<Option<Checkpoint>> {
        const NAME: &str = "resume";
        call(NAME, || {
            let path = path.as_ref();
            self.agree(NAME, describe(path))?;
            let restored = path.exists().then(|| self.restore(path, store, optimizer)).transpose();
            self.agree(NAME, restored.as_ref().map(|_| vec![]).map_err(Clone::clone))?;
            restored
        })
    }

    fn restore(
        &self,
        path: &Path,
        store: &ParamStore,
        optimizer: &mut (impl Optimizer + ?Sized),
    ) -> Result<Checkpoint> {
        let checkpoint = Checkpoint::load(path)?;
        let generators = checkpoint.get(GENERATORS).map_or(Ok(vec![]), generators_in)?;
        checkpoint.restore(store, optimizer)?;
        match generators.get(self.rank()) {
            Some(own) => own.install(),
            None => self.fork_generator(),
        }
        Ok(checkpoint)
    }
}

fn describe(path: &Path) -> Result<Facts> {
    Ok(vec![match std::fs::read(path) {
        Ok(bytes) => format!("a checkpoint file with digest {:016x}", digest(&bytes)),
        Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => "no checkpoint file".into(),
        Err(cause) => return Err(error!(Io, "{}: {cause}", path.display()).caused_by(cause)),
    }])
}

fn generators_in(states: Tensor) -> Result<Vec<Generator>> {
    let (dtype, shape) = (states.dtype(), states.shape());
    ensure!(
        dtype == DType::I64 && matches!(shape, [_, 2]),
        Format,
        "the checkpoint's {GENERATORS:?} must be i64 [ranks, 2], got {dtype} {shape:?}"
    );
    let generator = |state: &[i64]| {
        Generator::new(state[0].cast_unsigned()).with_offset(state[1].cast_unsigned())
    };
    Ok(states.to_vec()?.chunks(2).map(generator).collect())
}
