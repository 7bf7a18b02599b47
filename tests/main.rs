//! The integration tests, as one binary because linking is slow.

mod check;
mod common;
mod cuda;
mod inspect;
mod io;
mod nn;
mod optim;
mod sample;
