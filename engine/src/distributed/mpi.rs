//! The link over a system MPI. A failure in MPI itself ends the job, by its default error handler.

use std::fmt::Display;
use std::io::Write;

use mpi::Threading;
use mpi::environment::Universe;
use mpi::traits::{Communicator, CommunicatorCollectives, Root};
use rushlight_dense::error;

use super::link::{Link, Place};
use crate::Result;

struct Mpi {
    /// Dropping it shuts MPI down, which waits for the other ranks.
    universe: Universe,
    place: Place,
}

pub(super) fn connect() -> Result<Box<dyn Link>> {
    // Kernels run on many threads, but only this one calls MPI.
    let (universe, _) = mpi::initialize_with_threading(Threading::Funneled).ok_or_else(|| {
        error!(Argument, "other code in this process has started MPI; leave that to this call")
    })?;
    let all = universe.world();
    let place = Place {
        rank: all.rank() as usize,
        local_rank: all.split_shared(all.rank()).rank() as usize,
        size: all.size() as usize,
    };
    Ok(Box::new(Mpi { universe, place }))
}

impl Link for Mpi {
    fn place(&self) -> Place {
        self.place
    }

    fn broadcast(&self, root: usize, bytes: &mut [u8]) {
        self.universe.world().process_at_rank(root as mpi::Rank).broadcast_into(bytes);
    }

    fn all_gather(&self, own: &[u8], all: &mut [u8]) {
        self.universe.world().all_gather_into(own, all);
    }

    fn all_to_all(&self, outgoing: &[u8], incoming: &mut [u8]) {
        self.universe.world().all_to_all_into(outgoing, incoming);
    }

    fn end_job(&self, reason: &dyn Display) {
        let Place { rank, size, .. } = self.place;
        if size > 1 {
            // One write keeps the ranks' lines apart. The job must end even if it fails.
            let line = format!("rank {rank} of {size} ends the job: {reason}\n");
            let _ = std::io::stderr().write_all(line.as_bytes());
            self.universe.world().abort(1);
        }
    }
}
