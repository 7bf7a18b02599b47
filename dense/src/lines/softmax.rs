//! Softmax along each line, and its gradient.

use super::block::Block;
use super::cuda::{self, source};
use super::pass::Plane;
use super::tasks::Results;
use super::terms::{Peak, Sum, terms};
use super::{Lines, empty_like};
use crate::cuda::Launch;
use crate::simd::with_math;
use crate::{Array, Backend, Real, Result, Softmax, with_real};

const SOURCE: &str = source!("softmax.cu");

impl Lines {
    /// The softmax of each line of `x`.
    pub fn softmax(self, x: &Array, kind: Softmax) -> Result<Array> {
        self.map_lines("line_softmax", &[x], kind, |results| {
            with_real!(x.dtype(), T => self.run::<T>(&[x], results, &|block, planes, _| {
                forward(block, planes[0], kind).map(|()| vec![])
            }))
        })
    }

    /// The gradient of the input of [`softmax`](Self::softmax), from its output `y`.
    pub fn softmax_gradient(self, grad: &Array, y: &Array, kind: Softmax) -> Result<Array> {
        self.map_lines("line_softmax_gradient", &[y, grad], kind, |results| {
            with_real!(y.dtype(), T => self.run::<T>(&[y, grad], results, &|block, planes, _| {
                backward(block, [planes[0], planes[1]], kind).map(|()| vec![])
            }))
        })
    }

    /// A result like the first of `inputs`, from the CUDA `function` or else from `on_cpu`.
    fn map_lines(
        self,
        function: &'static str,
        inputs: &[&Array],
        kind: Softmax,
        on_cpu: impl FnOnce(Results<'_>) -> Result<()>,
    ) -> Result<Array> {
        let (mut out, device) = (empty_like(inputs[0])?, inputs[0].device());
        if out.numel() == 0 {
            return Ok(out);
        }
        match device.backend() {
            Backend::Cpu => {
                on_cpu(Results { elements: Some(&mut out), ..Results::default() })?;
            }
            Backend::Cuda => {
                assert_eq!(out.numel(), self.count() * self.size());
                let inputs = inputs.iter().map(|x| x.contiguous()).collect::<Result<Vec<_>>>()?;
                let launch = Launch::new(SOURCE, function).constant(kind == Softmax::Log);
                let launch = inputs.iter().fold(launch.output(&mut out), Launch::input);
                // SAFETY: all arrays have the elements of the lines.
                unsafe { cuda::run(launch, &[self], device) }?;
            }
        }
        Ok(out)
    }
}

/// The largest element of each line. A NaN that it misses still reaches the line through a sum.
pub(super) fn peaks<'a, T: Real>(block: &Block<'a, T>, x: Plane<'a, T>) -> Result<Vec<T>> {
    block.fold(Peak, [x], [], [], terms!(|_, x, [], []| x))
}

/// The sum of `exp(x - peak)` over each line.
pub(super) fn sums_of_exps<'a, T: Real>(
    block: &Block<'a, T>,
    x: Plane<'a, T>,
    peaks: &[T],
) -> Result<Vec<T>> {
    block.fold(Sum, [x], [peaks], [], terms!(|math, [x], [peak], []| [math.exp(x - peak)]))
}

pub(super) fn take_logarithms<T: Real>(sums: &mut [T]) {
    with_math(
        #[inline(always)]
        |math| {
            for sum in sums {
                *sum = math.log(*sum);
            }
        },
    );
}

fn sums<'a, T: Real>(block: &Block<'a, T>, x: Plane<'a, T>) -> Result<Vec<T>> {
    block.fold(Sum, [x], [], [], terms!(|_, x, [], []| x))
}

fn forward<'a, T: Real>(block: &Block<'a, T>, x: Plane<'a, T>, kind: Softmax) -> Result<()> {
    let peaks = peaks(block, x)?;
    if kind == Softmax::Log {
        let mut logs = sums_of_exps(block, x, &peaks)?;
        take_logarithms(&mut logs);
        // In two steps: adding a large peak to the logarithm first would round the latter away.
        block.map([x], [&peaks, &logs], [], terms!(|_, [x], [peak, log], []| [x - peak - log]));
        return Ok(());
    }
    block.map([x], [&peaks], [], terms!(|math, [x], [peak], []| [math.exp(x - peak)]));
    let mut shares = sums(block, block.written())?;
    shares.iter_mut().for_each(|sum| *sum = T::of(1.) / *sum);
    block.map([block.written()], [&shares], [], terms!(|_, [power], [share], []| [power * share]));
    Ok(())
}

fn backward<'a, T: Real>(
    block: &Block<'a, T>,
    planes @ [_, grad]: [Plane<'a, T>; 2],
    kind: Softmax,
) -> Result<()> {
    if kind == Softmax::Log {
        let formula = terms!(|math, [y, grad], [sum], []| [grad - math.exp(y) * sum]);
        block.map(planes, [&sums(block, grad)?], [], formula);
        return Ok(());
    }
    let sums = block.fold(Sum, planes, [], [], terms!(|_, [y, grad], [], []| [grad * y]))?;
    block.map(planes, [&sums], [], terms!(|_, [y, grad], [sum], []| [y * (grad - sum)]));
    Ok(())
}
