//! Applies a formula to each element of broadcast operands.
//!
//! A formula is compiled only for slices of `f32`, `f64` and `i64`. Operands of any dtype and
//! strides reach it in blocks that stay in the L1 cache, so mixing them costs no pass over memory.

mod convert;
mod cpu;
mod cuda;
mod fill;
pub mod formulas;
mod gate;
mod range;
mod short;

pub(crate) use convert::Convert;

use std::borrow::Cow;

use crate::{Array, Backend, DType, Device, Result, Scalar, ensure, shape, with_number};

/// The most operands that a formula takes.
pub const MAX_OPERANDS: usize = 4;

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
    pub(crate) cost: u32,
    /// Whether the result is always 0 or 1.
    pub(crate) is_test: bool,
}

impl Formula {
    /// Whether the formula is defined on integers.
    pub fn takes_integers(&self) -> bool {
        self.i64.is_some()
    }

    /// Fails unless the formula is defined on numbers of the dtype `compute`.
    #[inline]
    pub(crate) fn check(&self, compute: DType) -> Result<()> {
        ensure!(
            compute.is_float() || self.takes_integers(),
            DType,
            "needs floating-point numbers, got {compute}; use `to_dtype`"
        );
        Ok(())
    }
}

/// One argument of a formula.
pub enum Operand<'a, A = Array> {
    /// A value for each element.
    Array(&'a A),
    /// The same value for all.
    Scalar(Scalar),
}

impl<A> Clone for Operand<'_, A> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<A> Copy for Operand<'_, A> {}

impl<'a, A> Operand<'a, A> {
    #[inline]
    pub(crate) fn array(&self) -> Option<&'a A> {
        if let Self::Array(array) = self { Some(array) } else { None }
    }
}

impl<'a, A> From<&'a A> for Operand<'a, A> {
    fn from(array: &'a A) -> Self {
        Self::Array(array)
    }
}

impl<A> From<Scalar> for Operand<'_, A> {
    fn from(scalar: Scalar) -> Self {
        Self::Scalar(scalar)
    }
}

impl<A> From<f64> for Operand<'_, A> {
    fn from(value: f64) -> Self {
        Self::Scalar(value.into())
    }
}

/// The formula of `operands`, computed and stored as `dtype`.
pub fn map(formula: &Formula, operands: &[Operand<'_>], dtype: DType) -> Result<Array> {
    let arrays = operands.iter().filter_map(Operand::array);
    let (shape, device) = joint_shape(arrays.map(|x| (x.shape(), x.device())))?;
    fill(Array::empty(&shape, dtype, device)?, formula, operands, dtype)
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

    /// The array with elements of `dtype`.
    pub fn to_dtype(&self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype() {
            return Ok(self.clone());
        }
        let source = self.unexpanded();
        let out = Self::empty(source.shape(), dtype, self.device())?;
        fill(out, &formulas::IDENTITY, &[(&source).into()], self.dtype())?.expand(self.shape())
    }

    /// The array, contiguous and of `dtype`: the form that most kernels read.
    pub fn packed(&self, dtype: DType) -> Result<Cow<'_, Self>> {
        if dtype == self.dtype() && self.is_contiguous() {
            return Ok(Cow::Borrowed(self));
        }
        self.to_dtype(dtype)?.contiguous().map(Cow::Owned)
    }

    /// Adds `part` to the box of its shape in this writable array. The box begins at the position that
    /// `corner` lists for a dimension, and at 0 in the others.
    pub fn add_at(&mut self, corner: &[(usize, usize)], part: &Self) -> Result<()> {
        let cut = |old: Self, &(dim, start): &_| old.narrow(dim, start, part.shape()[dim]);
        let old = corner.iter().fold(self.clone(), cut);
        let sums = map(&formulas::ADD, &[(&old).into(), part.into()], self.dtype())?;
        drop(old);
        let skipped = |&(dim, start): &(_, usize)| start * shape::around(self.shape(), dim)[2];
        self.write_at(corner.iter().map(skipped).sum(), &sums)
    }
}

/// The shape to which all `arrays` broadcast, and their one device.
#[inline]
pub(crate) fn joint_shape<'a>(
    mut arrays: impl Iterator<Item = (&'a [usize], Device)>,
) -> Result<(Cow<'a, [usize]>, Device)> {
    let (first, device) = arrays.next().unwrap_or_default();
    let mut joint = Cow::Borrowed(first);
    for (shape, other) in arrays {
        device.expect_same(other)?;
        if !shape::equal(shape, &joint) {
            let grown = shape::broadcast(&joint, shape)?;
            if !shape::equal(&grown, &joint) {
                joint =
                    if shape::equal(&grown, shape) { shape.into() } else { grown.to_vec().into() };
            }
        }
    }
    Ok((joint, device))
}

/// With `reads_out`, the old contents of `out` come before the other operands.
#[inline]
pub(crate) fn run(
    out: &mut Array,
    reads_out: bool,
    formula: &Formula,
    operands: &[Operand<'_>],
    compute: DType,
) -> Result<()> {
    let is_done = out.dtype() == compute
        && match compute {
            DType::F32 => short::run(out, reads_out, formula.f32, operands),
            DType::F64 => short::run(out, reads_out, formula.f64, operands),
            DType::I64 => formula.i64.is_some_and(|it| short::run(out, reads_out, it, operands)),
            DType::Bool | DType::U8 | DType::I32 | DType::F16 | DType::BF16 => false,
        };
    if is_done { Ok(()) } else { run_in_blocks(out, reads_out, formula, operands, compute) }
}

fn run_in_blocks(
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
            return run_in_blocks(out, reads_out, formula, &operands, compute);
        }
    }
    formula.check(compute)?;
    match out.device().backend() {
        Backend::Cpu => {
            // Truth values are exact in any type, and this one is the fastest.
            let compute = if compute == DType::Bool { DType::F32 } else { compute };
            with_number!(compute, T => cpu::run(out, reads_out, T::kernel(formula), operands))
        }
        Backend::Cuda => cuda::run(out, reads_out, formula.cuda, operands, compute.widened())?,
    }
    Ok(())
}
