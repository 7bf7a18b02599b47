//! The integration tests, as one binary because linking is slow.

mod accuracy;
mod along;
mod autograd;
mod candle;
mod cases;
mod check;
mod common;
mod cuda;
mod dense;
mod derivatives;
mod distributed;
mod errors;
mod fuse;
mod graph;
mod inspect;
mod io;
mod kernels;
mod linalg;
mod lines;
mod memory;
mod metrics;
mod nn;
mod ops;
mod optim;
mod precision;
mod print;
mod sample;
mod sparse;
mod state;
mod stress;
mod structure;
mod subscripts;
mod tour;
#[rustfmt::skip] // The tour is kept as it is written.
mod tour_derivatives;
#[rustfmt::skip]
mod tour_graphs;
