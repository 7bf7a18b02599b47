//! Data-parallel training in several processes, on one machine or many.
//!
//! Each process is a *rank* of a [`World`]. It holds the whole model, computes the gradients of its
//! share of a batch, and averages them with the others' before the optimizer's step.
//!
//! With the feature `mpi`, the ranks are the processes that `mpirun` or Slurm started. Without it,
//! or without a launcher, the same program is a world of one rank.
//!
//! ```
//! use rushlight::nn::{Linear, Module, ParamStore};
//! use rushlight::optim::{Optimizer, Sgd};
//! use rushlight::{DType, Device, Tensor, distributed};
//!
//! distributed::run(|world| {
//!     let store = ParamStore::new(DType::F32, Device::Cpu);
//!     let model = Linear::new(&store, 4, 1)?;
//!     world.broadcast_parameters(&store)?;
//!     let mut optimizer = Sgd::new(store.parameters(), 0.1);
//!
//!     let batch = Tensor::ones([32, 4], DType::F32, Device::Cpu)?;
//!     let own = world.shard(&batch, 0)?;
//!     model.forward(&own)?.square()?.mean_all()?.backward()?;
//!     world.average_gradients(&store, own.size(0)?)?;
//!     optimizer.step()
//! })?;
//! # Ok::<(), rushlight::Error>(())
//! ```

mod agreement;
mod checkpoint;
mod exchange;
mod gradients;
mod link;
#[cfg(feature = "mpi")]
mod mpi;
mod parameters;
mod tensors;

use std::cell::Cell;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rushlight_dense::{bail, error};

#[cfg(not(feature = "mpi"))]
use self::link::connect;
use self::link::{Alone, Link};
#[cfg(feature = "mpi")]
use self::mpi::connect;
use self::parameters::PatternDigests;
use crate::tensor::call;
use crate::{Generator, Int, Result, Tensor};

/// Lies between the seeds of neighbouring ranks. It is odd, so no two ranks share a seed, and
/// large, so a rank does not repeat the run with the next seed.
const SEED_STRIDE: u64 = 0xd1b5_4a32_d192_ed03;

/// Joins the job that this process was started in, runs `body`, and waits for the other ranks.
///
/// If `body` fails or panics on one of several ranks, the error is printed and all processes of the
/// job end with a failure status. A rank that is alone gets its error back.
///
/// Ranks that have set no seed all get the one that rank 0 has from the operating system.
///
/// It is an error if a launcher started more or fewer processes than the world has.
///
/// A process can call this once, since MPI can't be started again.
pub fn run<T>(body: impl FnOnce(&World) -> Result<T>) -> Result<T> {
    const NAME: &str = "distributed::run";
    static STARTED: AtomicBool = AtomicBool::new(false);
    if STARTED.swap(true, Relaxed) {
        let message = "a process can join a job only once; do all the work in one call";
        return Err(error!(Argument, "{message}").in_op(NAME));
    }
    let world = World::on(connect().map_err(|error| error.in_op(NAME))?);
    check_launcher(world.size()).map_err(|error| error.in_op(NAME))?;
    world.share_seed();
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        let value = body(&world)?;
        // Others may still wait for this rank in a call that it skipped.
        world.agree("the end of the job", Ok(vec![])).map_err(|error| error.in_op(NAME))?;
        Ok(value)
    }));
    world.or_end_job(outcome.unwrap_or_else(|panic| {
        world.link.end_job(&"it panicked");
        resume_unwind(panic)
    }))
}

/// Fails unless the world has all processes that a launcher started. Those that are left out would
/// each train alone, and write the same files.
fn check_launcher(ranks: usize) -> Result<()> {
    // Open MPI's, MPICH's and Slurm's. Slurm comes last, since `mpirun` starts its daemons as a step.
    // A batch script has `SLURM_NTASKS` even if it starts one process, so that says nothing.
    const SIZES: [&str; 3] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"];
    let size_in = |name| Some((name, std::env::var(name).ok()?.trim().parse::<usize>().ok()?));
    let way_out = match cfg!(feature = "mpi") {
        true => "use the `mpirun` of the MPI that it was built with, or `srun --mpi=pmix`",
        false => "build it with rushlight's feature `mpi`",
    };
    match SIZES.into_iter().find_map(size_in) {
        Some((name, started)) if started != ranks => bail!(
            Distributed,
            "{name} says that {started} processes were started, but this program's world has \
             {ranks}; {way_out}. For runs that are meant to be apart, use `World::single`"
        ),
        _ => Ok(()),
    }
}

/// The ranks of a job, as one of them sees it. It stays on the thread that made it.
///
/// Methods marked *collective* wait for the other ranks, which must call the same ones in the same
/// order. If they don't, or their arguments don't fit together, every rank gets an error.
pub struct World {
    link: Box<dyn Link>,
    bytes_sent: Cell<u64>,
    patterns: PatternDigests,
}

impl World {
    /// A world of this process alone, whatever started it. It needs no MPI, and any number of them
    /// can exist, which suits tests.
    pub fn single() -> Self {
        Self::on(Box::new(Alone))
    }

    fn on(link: Box<dyn Link>) -> Self {
        Self { link, bytes_sent: Cell::new(0), patterns: PatternDigests::default() }
    }

    /// This process's number, from 0.
    pub fn rank(&self) -> usize {
        self.link.place().rank
    }

    /// This process's number among those on its machine, which can pick its GPU.
    pub fn local_rank(&self) -> usize {
        self.link.place().local_rank
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.link.place().size
    }

    /// The bytes that this rank has addressed to the others so far, counted once for each receiver.
    /// MPI adds its own headers, and may relay them through other ranks.
    pub fn bytes_sent(&self) -> u64 {
        self.bytes_sent.get()
    }

    /// This rank's part of `batch` along `dim`.
    ///
    /// The parts follow each other in the order of the ranks, and cover the batch once. Their sizes
    /// differ by at most one, and may be 0.
    #[track_caller]
    pub fn shard(&self, batch: &Tensor, dim: impl Int) -> Result<Tensor> {
        call("shard", || {
            let dim = crate::args::dim_of(dim, batch.dim())?;
            let (total, rank) = (batch.shape()[dim], self.rank());
            let (each, longer) = (total / self.size(), total % self.size());
            batch.narrow(dim, rank * each + rank.min(longer), each + usize::from(rank < longer))
        })
    }

    /// Moves the thread's default [`Generator`] to a stream of this rank's own, so that dropout and
    /// sampling differ between ranks that had one seed. Rank 0 keeps its stream.
    pub fn fork_generator(&self) {
        Generator::shift_seeds(SEED_STRIDE.wrapping_mul(self.rank() as u64));
    }

    /// With a seed each, the ranks would build different models from one program.
    fn share_seed(&self) {
        let first = self.gather(&[Generator::current().seed()])[0];
        if self.size() > 1 && !crate::random::is_seeded() {
            crate::manual_seed(first);
        }
    }

    /// Ends the job on an error that the other ranks know nothing of, as they would wait for ever.
    fn or_end_job<T>(&self, result: Result<T>) -> Result<T> {
        result.inspect_err(|error| self.link.end_job(error))
    }
}

impl fmt::Debug for World {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("World")
            .field("rank", &self.rank())
            .field("size", &self.size())
            .finish_non_exhaustive()
    }
}
