//! Applies a formula to each element of broadcast operands.
//!
//! A formula is compiled only for slices of `f32`, `f64` and `i64`. Operands of any dtype and
//! strides reach it in blocks that stay in the L1 cache, so mixing them costs no pass over memory.

mod convert;
mod cpu;
mod cuda;
pub mod formulas;
mod math;

pub use math::Math;

use crate::shape::{self, Dims};
use crate::{Array, DType, Device, Result, Scalar, bail};

/// The most operands that a formula takes.
const MAX_OPERANDS: usize = 4;

/// Fills the last slice from the others, which are as long.
pub(crate) type Kernel<T> = fn(&[&[T]], &mut [T]);

/// A function of a few numbers. See [`formulas`].
pub struct Formula {
    pub(crate) f32: Kernel<f32>,
    pub(crate) f64: Kernel<f64>,
    pub(crate) i64: Option<Kernel<i64>>,
    /// A lambda in CUDA C++, for all of those types.
    pub(crate) cuda: &'static str,
    /// Roughly the cycles that an AVX2 vector of `f32` takes in the L1 cache.
    #[allow(dead_code, reason = "for fused expressions")]
    pub(crate) cost: u32,
    /// Whether the result is always 0 or 1.
    #[allow(dead_code, reason = "for fused expressions")]
    pub(crate) is_test: bool,
}

impl Formula {
    /// Whether the formula is defined on integers.
    pub fn takes_integers(&self) -> bool {
        self.i64.is_some()
    }
}

/// One argument of a formula.
#[derive(Clone, Copy)]
pub enum Operand<'a> {
    /// A value for each element.
    Array(&'a Array),
    /// The same value for all.
    Scalar(Scalar),
}

impl<'a> From<&'a Array> for Operand<'a> {
    fn from(array: &'a Array) -> Self {
        Self::Array(array)
    }
}

impl From<Scalar> for Operand<'_> {
    fn from(scalar: Scalar) -> Self {
        Self::Scalar(scalar)
    }
}

impl From<f64> for Operand<'_> {
    fn from(value: f64) -> Self {
        Self::Scalar(value.into())
    }
}

/// The formula of `operands`, computed and stored as `dtype`.
pub fn map(formula: &Formula, operands: &[Operand<'_>], dtype: DType) -> Result<Array> {
    map_to(formula, operands, dtype, dtype)
}

/// The formula of `operands`, computed as `compute` and stored as `dtype`.
pub fn map_to(
    formula: &Formula,
    operands: &[Operand<'_>],
    compute: DType,
    dtype: DType,
) -> Result<Array> {
    let (shape, device) = joint_shape(operands)?;
    fill(Array::empty(&shape, dtype, device)?, formula, operands, compute)
}

/// Overwrites the writable `out`, to whose shape the operands broadcast.
pub(crate) fn fill(
    mut out: Array,
    formula: &Formula,
    operands: &[Operand<'_>],
    compute: DType,
) -> Result<Array> {
    run(&mut out, false, formula, operands, compute)?;
    Ok(out)
}

impl Array {
    /// Replaces this writable array by the formula of itself and `others`, which broadcast to it.
    pub fn update(&mut self, formula: &Formula, others: &[Operand<'_>]) -> Result<()> {
        run(self, true, formula, others, self.dtype())
    }
}

fn joint_shape(operands: &[Operand<'_>]) -> Result<(Dims, Device)> {
    let mut joint: Option<(Dims, Device)> = None;
    for operand in operands {
        match (operand, &mut joint) {
            (Operand::Scalar(_), _) => {}
            (Operand::Array(first), None) => {
                joint = Some((shape::copy(first.shape()), first.device()));
            }
            (Operand::Array(array), Some((shape, device))) => {
                device.expect_same(array.device())?;
                if !shape::equal(array.shape(), shape) {
                    *shape = shape::broadcast(shape, array.shape())?;
                }
            }
        }
    }
    Ok(joint.unwrap_or_default())
}

/// With `reads_out`, the old contents of `out` come before the other operands.
fn run(
    out: &mut Array,
    reads_out: bool,
    formula: &Formula,
    operands: &[Operand<'_>],
    compute: DType,
) -> Result<()> {
    // Transposing first is much faster than reading across the rows.
    for (nth, operand) in operands.iter().enumerate() {
        if let Operand::Array(x) = operand
            && x.is_large_transpose()
        {
            let (copy, mut operands) = (x.copy()?, operands.to_vec());
            operands[nth] = (&copy).into();
            return run(out, reads_out, formula, &operands, compute);
        }
    }
    match (compute.widened(), formula.i64) {
        (DType::I64, None) => {
            bail!(DType, "needs floating-point numbers, got {compute}; use `to_dtype`")
        }
        (wide, _) if out.device() != Device::Cpu => {
            cuda::run(out, reads_out, formula.cuda, operands, wide)?;
        }
        (DType::F32, _) => cpu::run(out, reads_out, formula.f32, operands),
        (DType::I64, Some(kernel)) => cpu::run(out, reads_out, kernel, operands),
        _ => cpu::run(out, reads_out, formula.f64, operands),
    }
    Ok(())
}
