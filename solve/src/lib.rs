//! Direct solvers for square `f64` matrices in compressed columns.
//!
//! This crate is internal: depend on `rushlight`, whose API is the only one that is promised.
//!
//! faer's generic code is compiled where it is used, and slowly. So it is used here alone, behind
//! plain functions, in a crate that no change to the others rebuilds. It always runs on one thread,
//! as its parallel code cuts sums by the number of threads.

mod factors;
mod matrix;

pub use factors::{Analysis, Factors};
pub use matrix::{Matrix, Structure};

/// Why a matrix has no factors.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Failure {
    /// It is singular, or so nearly that rounding decides the solution.
    Singular,
    /// Cholesky's method met a pivot that is not positive.
    Indefinite,
    /// The factors don't fit in memory.
    OutOfMemory,
}

/// `vec![value; len]`, if the memory can be had.
fn filled(value: f64, len: usize) -> Result<Vec<f64>, Failure> {
    let mut values = Vec::new();
    values.try_reserve_exact(len).map_err(|_| Failure::OutOfMemory)?;
    values.resize(len, value);
    Ok(values)
}
