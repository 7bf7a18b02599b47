//! Convolution and its two gradients. The backward of each is made of the others.

mod cuda;
mod forward;
mod of_filters;
mod of_input;
mod stage;

use super::Axis;
use crate::{Array, Backend, Result, with_number};

/// The sizes of a cross-correlation of planes.
///
/// Its arrays have one widened dtype, any strides, and any shapes that can be reshaped to these: the
/// input `[batch, groups, inputs, sizes...]`, the filters `[groups, outputs, inputs, kernels...]`
/// and the result `[batch, groups, outputs, counts...]`.
#[derive(Clone, Copy)]
pub struct Convolution {
    /// The number of images.
    pub batch: usize,
    /// The number of separate blocks of channels.
    pub groups: usize,
    /// The channels of the input in each group.
    pub inputs: usize,
    /// Those of the result.
    pub outputs: usize,
    /// Down the planes and across them.
    pub axes: [Axis; 2],
}

/// A plane with fewer windows than this leaves lanes idle.
const SMALL_PLANE: usize = 64;

impl Convolution {
    /// The result, in this `shape`, with a `bias` for each of its channels.
    pub fn forward(
        self,
        [x, filters]: [&Array; 2],
        bias: Option<&Array>,
        shape: &[usize],
    ) -> Result<Array> {
        let bias = bias.map(Array::contiguous).transpose()?;
        if self.inputs == 0 {
            let zeros =
                Array::zeros(&[self.batch, self.groups * self.outputs, 1], x.dtype(), x.device())?;
            let sizes = [self.batch, self.groups * self.outputs, self.windows()];
            let constants = bias.map_or(Ok(zeros), |bias| bias.reshape(&[sizes[1], 1]))?;
            return constants.expand(&sizes)?.copy()?.reshape(shape);
        }
        self.compute([x, filters], shape, |this, [x, filters], out| match x.device().backend() {
            Backend::Cpu => with_number!(x.dtype(), T => {
                let bias = bias.as_ref().map(Array::as_slice);
                forward::run::<T>(this, x.as_slice(), filters.as_slice(), bias, out.as_mut_slice())
            }),
            Backend::Cuda => cuda::forward(this, x, filters, bias.as_ref(), out),
        })
    }

    /// The gradient of the floating-point input, in its `shape`.
    pub fn of_input(self, [gradient, filters]: [&Array; 2], shape: &[usize]) -> Result<Array> {
        self.compute([gradient, filters], shape, |this, operands, out| {
            match out.device().backend() {
                Backend::Cpu => of_input::run(this, operands, out),
                Backend::Cuda => cuda::of_input(this, operands, out),
            }
        })
    }

    /// The gradient of the floating-point filters, in their `shape`.
    pub fn of_filters(self, [x, gradient]: [&Array; 2], shape: &[usize]) -> Result<Array> {
        self.compute([x, gradient], shape, |this, operands, out| match out.device().backend() {
            Backend::Cpu => of_filters::run(this, operands, out),
            Backend::Cuda => cuda::of_filters(this, operands, out),
        })
    }

    /// Has `kernel` fill a new array from contiguous operands, unless there is nothing to sum.
    fn compute(
        self,
        [a, b]: [&Array; 2],
        shape: &[usize],
        kernel: impl FnOnce(Self, [&Array; 2], &mut Array) -> Result<()>,
    ) -> Result<Array> {
        if [self.batch, self.inputs, self.outputs].contains(&0) {
            return Array::zeros(shape, a.dtype(), a.device());
        }
        let mut out = Array::empty(shape, a.dtype(), a.device())?;
        kernel(self.simplified(), [&a.contiguous()?, &b.contiguous()?], &mut out)?;
        Ok(out)
    }

    /// The same sums over the same memory, with planes that kernels can cut into bands of rows.
    fn simplified(self) -> Self {
        let (mut axes, single) = (self.axes, Axis::pointwise(1));
        if axes.iter().all(|axis| *axis == Axis::pointwise(axis.size)) {
            axes = [single, Axis::pointwise(self.area())];
        }
        if axes[0] == single && axes[1].count >= SMALL_PLANE {
            axes.reverse();
        }
        Self { axes, ..self }
    }

    /// The elements of a plane of the input.
    fn area(self) -> usize {
        self.axes[0].size * self.axes[1].size
    }

    /// Those of a plane of the result.
    fn windows(self) -> usize {
        self.axes[0].count * self.axes[1].count
    }

    fn taps(self) -> usize {
        self.axes[0].kernel * self.axes[1].kernel
    }
}

/// The length of equal parts of `len`, which have at most about `most` and are whole `units`.
fn even_part(len: usize, most: usize, unit: usize) -> usize {
    len.div_ceil(len.div_ceil(most.max(1))).next_multiple_of(unit).min(len)
}

/// Part number `nth` of `0..len`.
fn part(nth: usize, size: usize, len: usize) -> std::ops::Range<usize> {
    nth * size..len.min((nth + 1) * size)
}
