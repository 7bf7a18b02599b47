//! The cross-entropy of each line of logits with a label, which stores no probabilities.

use super::block::Block;
use super::cuda::{self, source};
use super::pass::Plane;
use super::softmax::{peaks, sums_of_exps, take_logarithms};
use super::tasks::Results;
use super::terms::{Sum, terms};
use super::{Lines, empty_like, operand, vectors};
use crate::cuda::Launch;
use crate::memory::try_filled;
use crate::pointwise::{self, formulas};
use crate::{Array, Backend, Extent, Fold, Indices, Real, Result, Segments, with_real};

const SOURCE: &str = source!("entropy.cu");

/// A power of two above the number of lines. In this unit, no sum of finite losses overflows.
const MAX_TERMS: f64 = (1u64 << 48) as f64;

/// The loss of lines that are not empty, with a place for each class.
#[derive(Clone)]
pub struct CrossEntropy {
    /// The lines.
    pub lines: Lines,
    /// Each line's class, or [none](Indices::NONE) if it counts for nothing.
    pub labels: Indices,
    /// A weight for each class.
    pub weights: Option<Array>,
    /// The share of each target that is spread evenly over all classes.
    pub smoothing: f64,
}

/// The result of a [`CrossEntropy`]: vectors with a number for each line, in the widened dtype.
pub struct Losses {
    /// The losses.
    pub each: Array,
    /// The labels' weights.
    weights: Array,
    /// The largest logit, and the sum of the exponentials relative to it.
    pub softmax: [Array; 2],
}

impl Losses {
    /// The sum of the losses, that of the labels' weights, and their ratio, as scalars. The ratio
    /// is right even if the first sum overflows.
    pub fn totals(&self) -> Result<[Array; 3]> {
        let (len, dtype, device) = (self.each.numel(), self.each.dtype(), self.each.device());
        let [sum, weight, mean] = match device.backend() {
            Backend::Cpu => {
                let total = |x: &Array| Segments::Even { count: 1, len }.fold(x, Fold::Sum);
                let (sum, weight) = (total(&self.each)?, total(&self.weights)?);
                let over = |x: &Array, by| pointwise::map(&formulas::DIV, &[x.into(), by], dtype);
                let mean = if sum.is_within(f64::MIN, f64::MAX)? {
                    over(&sum, (&weight).into())?
                } else {
                    let shrunk = total(&over(&self.each, MAX_TERMS.into())?)?;
                    over(&over(&shrunk, (&weight).into())?, MAX_TERMS.recip().into())?
                };
                [sum, weight, mean]
            }
            Backend::Cuda => {
                let mut totals = vectors::<3>(1, dtype, device)?;
                let launch =
                    totals.iter_mut().fold(Launch::new(SOURCE, "total_loss"), Launch::output);
                let launch = launch.input(&self.each).input(&self.weights).real(MAX_TERMS);
                // SAFETY: the inputs have the elements of the one line.
                unsafe { cuda::run(launch, &[Lines::along(&[len], 0..1)], device) }?;
                totals
            }
        };
        Ok([sum.reshape(&[])?, weight.reshape(&[])?, mean.reshape(&[])?])
    }
}

/// What a block's kernel knows of the classes.
struct Classes<T> {
    weights: Vec<T>,
    /// The parts of a target's weight that go to its label, to each class, and to all together.
    own: T,
    spread: T,
    all_spread: T,
}

impl CrossEntropy {
    /// The checked weights.
    fn weights(&self, x: &Array) -> Result<Option<Array>> {
        assert_eq!(self.labels.len(), self.lines.count());
        self.labels.assert_within(Extent::BelowOrNone(self.lines.len));
        self.weights.as_ref().map(|weights| operand(weights, self.lines.len, x)).transpose()
    }

    fn classes<T: Real>(&self, weights: Option<Array>) -> Result<Classes<T>> {
        let (len, spread) = (self.lines.len, self.smoothing / self.lines.len as f64);
        let (weights, total) = match weights {
            Some(weights) => (weights.to_vec::<T>()?, weights.to_vec::<f64>()?.iter().sum()),
            None => (try_filled(T::of(1.), len)?, len as f64),
        };
        let [own, spread, all_spread] = [1. - self.smoothing, spread, spread * total].map(T::of);
        Ok(Classes { weights, own, spread, all_spread })
    }

    /// The losses of the logits `x`.
    pub fn forward(&self, x: &Array) -> Result<Losses> {
        let (weights, mut found) = (self.weights(x)?, self.lines.empty::<4>(x)?);
        match x.device().backend() {
            Backend::Cpu => {
                let results = Results { of_lines: &mut found, ..Results::default() };
                with_real!(x.dtype(), T => {
                    let classes = self.classes::<T>(weights)?;
                    self.lines.run(&[x], results, &|block, planes, _| self.losses(block, planes[0], &classes))
                })?;
            }
            Backend::Cuda => {
                let (x, labels) = (x.contiguous()?, self.labels.on(x.device())?);
                let launch = Launch::new(SOURCE, "cross_entropy").constant(self.smoothing > 0.);
                let launch = found.iter_mut().fold(launch, Launch::output).input(&x).input(&labels);
                let launch = launch.optional(weights.as_ref()).real(self.smoothing);
                // SAFETY: the arrays have the sizes that the lines give, and the labels are places.
                unsafe { cuda::run(launch, &[self.lines], x.device()) }?;
            }
        }
        let [each, weights, peaks, sums] = found;
        Ok(Losses { each, weights, softmax: [peaks, sums] })
    }

    /// The gradient of `x`. That of the losses is `grad`, a scalar or a number for each line, over
    /// the scalar `divisor`.
    pub fn backward(
        &self,
        [grad, x]: [&Array; 2],
        divisor: Option<&Array>,
        [peaks, sums]: &[Array; 2],
    ) -> Result<Array> {
        let (weights, mut out, count) = (self.weights(x)?, empty_like(x)?, self.lines.count());
        let softmax = [operand(peaks, count, x)?, operand(sums, count, x)?];
        let divisor = divisor.map(|divisor| operand(divisor, 1, x)).transpose()?;
        let grad = if grad.numel() == 1 { grad.reshape(&[1])? } else { grad.reshape(&[count])? };
        match x.device().backend() {
            Backend::Cpu => {
                let results = Results { elements: Some(&mut out), ..Results::default() };
                with_real!(x.dtype(), T => {
                    let (classes, grad) = (self.classes::<T>(weights)?, grad.packed(x.dtype().widened())?);
                    let (grad, step) = (grad.as_slice::<T>(), usize::from(grad.numel() > 1));
                    let divisor = divisor.map_or(1., |divisor| divisor.as_slice::<T>()[0]);
                    self.lines.run(&[x], results, &|block, planes, _| {
                        let softmax = softmax.each_ref().map(Array::as_slice);
                        self.gradient(block, planes[0], &classes, softmax, |line| grad[line * step] / divisor)
                    })
                })?;
            }
            Backend::Cuda => {
                let (x, labels) = (x.contiguous()?, self.labels.on(x.device())?);
                let launch =
                    Launch::new(SOURCE, "cross_entropy_gradient").constant(self.smoothing > 0.);
                let launch =
                    launch.output(&mut out).broadcast(&grad, &[count]).optional(divisor.as_ref());
                let launch = softmax.iter().fold(launch, Launch::input).input(&x).input(&labels);
                let launch = launch.optional(weights.as_ref()).real(self.smoothing);
                // SAFETY: the arrays have the sizes that the lines give, and the labels are places.
                unsafe { cuda::run(launch, &[self.lines], x.device()) }?;
            }
        }
        Ok(out)
    }

    /// Gives `visit` the slot, the number and the label of each line that counts.
    #[inline(always)]
    fn for_each_label<T: Real>(
        &self,
        block: &Block<'_, T>,
        mut visit: impl FnMut(usize, usize, usize),
    ) {
        let labels = self.labels.ints();
        block.for_each_line(|slot, line| match labels.at(line) {
            Indices::NONE => {}
            label => visit(slot, line, label),
        });
    }

    fn losses<'a, T: Real>(
        &self,
        block: &Block<'a, T>,
        x: Plane<'a, T>,
        classes: &Classes<T>,
    ) -> Result<Vec<Vec<T>>> {
        let peaks = peaks(block, x)?;
        let sums = sums_of_exps(block, x, &peaks)?;
        let mut logs = sums.clone();
        take_logarithms(&mut logs);
        let surprise = terms!(|_, [x], [peak, log], [weight]| [(log - (x - peak)) * weight]);
        let spread = (self.smoothing > 0.)
            .then(|| block.fold(Sum, [x], [&peaks, &logs], [&classes.weights], surprise))
            .transpose()?;
        let [mut losses, mut weights] = [(); 2].map(|()| vec![T::ZERO; peaks.len()]);
        self.for_each_label(block, |slot, _, label| {
            weights[slot] = classes.weights[label];
            let loss = (logs[slot] - (block.get(x, slot, label) - peaks[slot])) * weights[slot];
            losses[slot] =
                spread.as_ref().map_or(loss, |all| loss * classes.own + all[slot] * classes.spread);
        });
        Ok(vec![losses, weights, peaks, sums])
    }

    fn gradient<'a, T: Real>(
        &self,
        block: &Block<'a, T>,
        x: Plane<'a, T>,
        classes: &Classes<T>,
        [peaks, sums]: [&[T]; 2],
        grad: impl Fn(usize) -> T,
    ) -> Result<Vec<Vec<T>>> {
        let [mut owns, mut gains, mut spreads] = [(); 3].map(|()| vec![T::ZERO; block.slots()]);
        self.for_each_label(block, |slot, line, label| {
            let grad = grad(line);
            (owns[slot], spreads[slot]) =
                (grad * classes.own * classes.weights[label], grad * classes.spread);
            gains[slot] = (owns[slot] + grad * classes.all_spread) / sums[line];
        });
        block.map(
            [x],
            [&block.read(peaks)?, &gains],
            [],
            terms!(|math, [x], [peak, gain], []| [math.exp(x - peak) * gain]),
        );
        if self.smoothing > 0. {
            block.map(
                [block.written()],
                [&spreads],
                [&classes.weights],
                terms!(|_, [share], [spread], [weight]| [share - spread * weight]),
            );
        }
        self.for_each_label(block, |slot, _, label| block.add(slot, label, -owns[slot]));
        Ok(vec![])
    }
}
