//! What a world needs of a transport. It moves bytes, and does no arithmetic.

use std::fmt::Display;

/// Where a process stands in its job.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub(super) rank: usize,
    pub(super) local_rank: usize,
    pub(super) size: usize,
}

/// All ranks make the same calls, with buffers of the same lengths, below 2 GiB.
pub(super) trait Link {
    fn place(&self) -> Place;

    /// Overwrites `bytes` with those of rank `root`.
    fn broadcast(&self, root: usize, bytes: &mut [u8]);

    /// Fills `all` with each rank's `own`, in the order of the ranks.
    fn all_gather(&self, own: &[u8], all: &mut [u8]);

    /// Sends each rank its part of `outgoing`, and fills `incoming` with a part from each.
    fn all_to_all(&self, outgoing: &[u8], incoming: &mut [u8]);

    /// Prints `reason` and ends all ranks. It returns only if there are no others.
    fn end_job(&self, reason: &dyn Display);
}

/// The link of a rank that has no others.
pub(super) struct Alone;

impl Link for Alone {
    fn place(&self) -> Place {
        Place { rank: 0, local_rank: 0, size: 1 }
    }

    fn broadcast(&self, _: usize, _: &mut [u8]) {}

    fn all_gather(&self, own: &[u8], all: &mut [u8]) {
        all.copy_from_slice(own);
    }

    fn all_to_all(&self, outgoing: &[u8], incoming: &mut [u8]) {
        incoming.copy_from_slice(outgoing);
    }

    fn end_job(&self, _: &dyn Display) {}
}

/// Without MPI, there is no way to reach other processes.
#[cfg(not(feature = "mpi"))]
pub(super) fn connect() -> crate::Result<Box<dyn Link>> {
    Ok(Box::new(Alone))
}
