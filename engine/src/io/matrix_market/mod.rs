//! Matrix Market files: a banner, comments, a line of sizes, and a line for each entry.

mod header;
mod read;

use std::fmt::Debug;
use std::io::Write;

pub(super) use read::read;
use rushlight_dense::{bail, ensure};

use crate::{Element, Result, Tensor};

/// Writes a CPU matrix, with as many digits as it takes to read back the same numbers.
pub(super) fn write(out: &mut dyn Write, matrix: &Tensor) -> Result<()> {
    match matrix.dtype().is_float() {
        true => write_as::<f64>(out, matrix, "real"),
        false => write_as::<i64>(out, matrix, "integer"),
    }
}

fn write_as<T: Element + Debug>(out: &mut dyn Write, matrix: &Tensor, field: &str) -> Result<()> {
    let &[rows, columns] = matrix.shape() else {
        bail!(
            Shape,
            "Matrix Market holds a matrix, not shape {:?}; use .safetensors",
            matrix.shape()
        );
    };
    if !matrix.is_sparse() {
        writeln!(out, "%%MatrixMarket matrix array {field} general\n{rows} {columns}")?;
        for value in matrix.t()?.to_vec::<T>()? {
            writeln!(out, "{value:?}")?;
        }
        return Ok(());
    }
    ensure!(
        matrix.dense_dim() == 0,
        Layout,
        "Matrix Market has no dense dimensions; use .safetensors"
    );
    let matrix = matrix.coalesce()?;
    let (values, indices) = (matrix.values()?.to_vec::<T>()?, matrix.pattern()?.coordinates()?);
    let (nnz, indices) = (values.len(), indices.to_vec::<i64>()?);
    writeln!(out, "%%MatrixMarket matrix coordinate {field} general\n{rows} {columns} {nnz}")?;
    for (entry, value) in values.iter().enumerate() {
        writeln!(out, "{} {} {value:?}", indices[entry] + 1, indices[nnz + entry] + 1)?;
    }
    Ok(())
}
