//! Data-parallel training. The tests with several ranks need the feature `mpi` and Open MPI.

#[cfg(feature = "mpi")]
mod collectives;
#[cfg(feature = "mpi")]
mod failures;
#[cfg(feature = "mpi")]
mod job;
mod model;
mod single;
#[cfg(feature = "mpi")]
mod training;
