//! Layer, RMS and batch normalisation, and their gradients.

use super::block::Block;
use super::cuda::{self, source};
use super::pass::Plane;
use super::tasks::Results;
use super::terms::{Sum, terms};
use super::{Lines, empty_like, operand, vectors};
use crate::cuda::Launch;
use crate::memory::try_filled;
use crate::pointwise::Convert;
use crate::{Array, Backend, DType, Real, Result, with_real};

const SOURCE: &str = source!("norm.cu");

/// Where a line's mean and variance come from.
#[derive(Clone)]
pub enum Centre {
    /// They are its own.
    Own,
    /// The mean counts as zero.
    Zero,
    /// They are these constants, with a number for each line.
    Given([Array; 2]),
}

/// `(x - mean) / sqrt(variance + eps) * weight + bias` on each line of an array that is not empty.
#[derive(Clone)]
pub struct Norm {
    /// The lines.
    pub lines: Lines,
    /// Their moments.
    pub centre: Centre,
    /// What is added to the variance.
    pub eps: f64,
    /// Whether the weight and the bias have a number for each line. If not, they have one for each
    /// place in a line, and the lines are rows.
    pub is_per_line: bool,
}

/// The result of a [`Norm`].
pub struct Normalized {
    /// The result, in the dtype of the input.
    pub values: Array,
    /// For each line, its mean, its biased variance and `1 / sqrt(variance + eps)`.
    pub moments: [Array; 3],
}

/// A unit in which the squares of the largest numbers can be added up, as in `norm.cu`.
fn small_unit(dtype: DType) -> f64 {
    2f64.powi(if dtype == DType::F64 { -540 } else { -85 })
}

impl Norm {
    fn parameters(&self) -> usize {
        assert!(self.is_per_line || self.lines.inner * self.lines.run == 1);
        if self.is_per_line { self.lines.count() } else { self.lines.size() }
    }

    fn parameter(&self, given: Option<&Array>, x: &Array) -> Result<Option<Array>> {
        given.map(|given| operand(given, self.parameters(), x)).transpose()
    }

    /// The numbers of a parameter on the CPU, or `neutral` ones.
    fn or_neutral(&self, parameter: Option<Array>, neutral: f64, x: &Array) -> Result<Array> {
        let dtype = x.dtype().widened();
        parameter.map_or_else(
            || Array::full(&[self.parameters()], neutral.into(), dtype, x.device()),
            Ok,
        )
    }

    fn launch<'a>(&self, function: &'static str) -> Launch<'a> {
        let centre: usize = match self.centre {
            Centre::Own => 0,
            Centre::Zero => 1,
            Centre::Given(_) => 2,
        };
        Launch::new(SOURCE, function).constant(centre).constant(self.is_per_line)
    }

    /// Normalises `x`.
    pub fn forward(&self, x: &Array, [weight, bias]: [Option<&Array>; 2]) -> Result<Normalized> {
        let (mut values, mut moments) = (empty_like(x)?, self.lines.empty::<3>(x)?);
        let (weight, bias) = (self.parameter(weight, x)?, self.parameter(bias, x)?);
        let given = match &self.centre {
            Centre::Given(given) => &given[..],
            Centre::Own | Centre::Zero => &[],
        };
        let given = given.iter().map(|given| operand(given, self.lines.count(), x));
        let given = given.collect::<Result<Vec<_>>>()?;
        match x.device().backend() {
            Backend::Cpu => {
                let affine = [self.or_neutral(weight, 1., x)?, self.or_neutral(bias, -0., x)?];
                let results = Results {
                    elements: Some(&mut values),
                    of_lines: &mut moments,
                    of_places: &mut [],
                };
                with_real!(x.dtype(), T => self.lines.run::<T>(&[x], results, &|block, planes, _| {
                    self.normalize(block, planes[0], &given, affine.each_ref().map(Array::as_slice))
                }))?;
            }
            Backend::Cuda => {
                let (x, launch) = (x.contiguous()?, self.launch("normalize").output(&mut values));
                let launch = moments.iter_mut().fold(launch, Launch::output).input(&x);
                let optional = [weight.as_ref(), bias.as_ref(), given.first(), given.get(1)];
                let launch = optional.into_iter().fold(launch, Launch::optional);
                let launch = launch.real(self.eps);
                // SAFETY: the arrays have the sizes that the lines give.
                unsafe { cuda::run(launch, &[self.lines], x.device()) }?;
            }
        }
        Ok(Normalized { values, moments })
    }

    /// The gradients of `x`, the weight and the bias, as far as they are `needed`. The last two are
    /// vectors in the widened dtype.
    pub fn backward(
        &self,
        [grad, x]: [&Array; 2],
        weight: Option<&Array>,
        [mean, _, scale]: &[Array; 3],
        needed: [bool; 3],
    ) -> Result<[Option<Array>; 3]> {
        let (count, has_sums) = (self.lines.count(), needed[1] || needed[2]);
        assert!(grad.shape() == x.shape() && x.numel() == count * self.lines.size());
        let moments = [operand(mean, count, x)?, operand(scale, count, x)?];
        let weight = self.parameter(weight, x)?;
        let mut of_x = needed[0].then(|| empty_like(x)).transpose()?;
        let mut sums = vectors::<2>(self.parameters(), x.dtype().widened(), x.device())?;
        match x.device().backend() {
            Backend::Cpu => {
                let mut results = Results { elements: of_x.as_mut(), ..Results::default() };
                match self.is_per_line {
                    true => results.of_lines = &mut sums,
                    false if has_sums => results.of_places = &mut sums,
                    false => {}
                }
                let weight = self.or_neutral(weight, 1., x)?;
                with_real!(x.dtype(), T => self.lines.run::<T>(&[grad, x], results, &|block, planes, sums| {
                    let [mean, scale] = moments.each_ref().map(|all| block.read(all.as_slice()));
                    let (planes, moments) = ([planes[0], planes[1]], [&mean?[..], &scale?[..]]);
                    match self.is_per_line {
                        true => self.of_lines(block, planes, moments, weight.as_slice(), needed[0]),
                        false => self.of_places(block, planes, moments, weight.as_slice(), needed[0], sums),
                    }
                }))?;
            }
            Backend::Cuda => {
                let (x, launch) = (x.contiguous()?, self.launch("normalize_gradient"));
                let launch = match &mut of_x {
                    Some(out) => launch.output(out),
                    None => launch.optional(None),
                };
                let launch =
                    sums.iter_mut().fold(launch, Launch::output).broadcast(grad, x.shape());
                let launch = moments.iter().fold(launch.input(&x), Launch::input);
                // Other blocks of the same launch add up each place over all lines.
                let inner = if has_sums && !self.is_per_line { self.lines.len } else { 0 };
                let places = Lines { outer: 1, len: count, inner, run: 1 };
                // SAFETY: the arrays have the sizes that the lines give.
                unsafe {
                    cuda::run(launch.optional(weight.as_ref()), &[self.lines, places], x.device())
                }?;
            }
        }
        let [of_weight, of_bias] = sums;
        Ok([of_x, needed[1].then_some(of_weight), needed[2].then_some(of_bias)])
    }

    fn normalize<'a, T: Real + Convert>(
        &self,
        block: &Block<'a, T>,
        x: Plane<'a, T>,
        given: &[Array],
        [weight, bias]: [&[T]; 2],
    ) -> Result<Vec<Vec<T>>> {
        let mut units = try_filled(T::of(1.), block.slots())?;
        let [mut means, mut variances] = match given {
            [mean, variance] => [block.read(mean.as_slice())?, block.read(variance.as_slice())?],
            _ => self.moments(block, x, &units)?,
        };
        let inverse_root = |variance: T| T::of(1.) / (variance + T::of(self.eps)).sqrt();
        let mut scales: Vec<T> = variances.iter().map(|&variance| inverse_root(variance)).collect();
        if given.is_empty() && !variances.iter().fold(true, |all, &it| all & (it < T::HIGHEST)) {
            let unit = T::of(small_unit(T::DTYPE));
            units.fill(unit);
            let [small_means, small_variances] = self.moments(block, x, &units)?;
            for (slot, small) in small_variances.into_iter().enumerate() {
                if variances[slot] < T::HIGHEST {
                    continue;
                }
                (means[slot], variances[slot]) = (small_means[slot] / unit, small / unit / unit);
                let overflows = variances[slot] == T::HIGHEST;
                scales[slot] =
                    if overflows { unit / small.sqrt() } else { inverse_root(variances[slot]) };
            }
        }
        if self.is_per_line {
            let (weight, bias) = (block.read(weight)?, block.read(bias)?);
            block.map(
                [x],
                [&means, &scales, &weight, &bias],
                [],
                terms!(|_, [x], [mean, scale, weight, bias], []| [
                    (x - mean) * scale * weight + bias
                ]),
            );
        } else {
            block.map(
                [x],
                [&means, &scales],
                [weight, bias],
                terms!(
                    |_, [x], [mean, scale], [weight, bias]| [(x - mean) * scale * weight + bias]
                ),
            );
        }
        Ok(vec![means, variances, scales])
    }

    /// The mean and the variance of `x` times `units`.
    fn moments<'a, T: Real>(
        &self,
        block: &Block<'a, T>,
        x: Plane<'a, T>,
        units: &[T],
    ) -> Result<[Vec<T>; 2]> {
        let means = match self.centre {
            Centre::Zero => try_filled(T::ZERO, units.len())?,
            _ => self.averaged(block.fold(
                Sum,
                [x],
                [units],
                [],
                terms!(|_, [x], [unit], []| [x * unit]),
            )?),
        };
        let square = terms!(|_, [x], [unit, mean], []| [(x * unit - mean) * (x * unit - mean)]);
        let variances = self.averaged(block.fold(Sum, [x], [units, &means], [], square)?);
        Ok([means, variances])
    }

    fn averaged<T: Real>(&self, mut sums: Vec<T>) -> Vec<T> {
        let size = T::of(self.lines.size() as f64);
        sums.iter_mut().for_each(|sum| *sum = *sum / size);
        sums
    }

    /// From each slot's sums of `grad * result` and of `grad`, the parts of the gradient that the
    /// variance and the mean take away.
    fn absorbed<T: Real>(&self, sums: Vec<T>) -> Vec<T> {
        let (slots, mut means) = (sums.len() / 2, self.averaged(sums));
        match self.centre {
            Centre::Own => {}
            Centre::Zero => means[slots..].fill(T::ZERO),
            Centre::Given(_) => means.fill(T::ZERO),
        }
        means
    }

    /// The backward pass with a weight for each line.
    fn of_lines<'a, T: Real>(
        &self,
        block: &Block<'a, T>,
        planes @ [grad, _]: [Plane<'a, T>; 2],
        moments @ [means, scales]: [&[T]; 2],
        weight: &[T],
        needs_input: bool,
    ) -> Result<Vec<Vec<T>>> {
        let products =
            terms!(|_, [grad, x], [mean, scale], []| [grad * ((x - mean) * scale), grad]);
        let sums = block.fold(Sum, planes, moments, [], products)?;
        let mut gains = block.read(weight)?;
        gains.iter_mut().zip(scales).for_each(|(gain, &scale)| *gain = *gain * scale);
        if needs_input && matches!(self.centre, Centre::Given(_)) {
            // An infinite input must not reach its own gradient.
            block.map([grad], [&gains], [], terms!(|_, [grad], [gain], []| [grad * gain]));
        } else if needs_input {
            let absorbed = self.absorbed(sums.clone());
            let (slopes, shifts) = absorbed.split_at(means.len());
            block.map(
                planes,
                [means, scales, slopes, shifts, &gains],
                [],
                terms!(|_, [grad, x], [mean, scale, slope, shift, gain], []| {
                    [(grad - shift - (x - mean) * scale * slope) * gain]
                }),
            );
        }
        Ok(sums.chunks(means.len()).map(<[T]>::to_vec).collect())
    }

    /// The backward pass with a weight for each place.
    fn of_places<'a, T: Real>(
        &self,
        block: &Block<'a, T>,
        planes: [Plane<'a, T>; 2],
        moments @ [means, scales]: [&[T]; 2],
        weight: &[T],
        needs_input: bool,
        sums: &mut [T],
    ) -> Result<Vec<Vec<T>>> {
        if needs_input {
            let absorbed = self.absorbed(block.fold(
                Sum,
                planes,
                moments,
                [weight],
                terms!(|_, [grad, x], [mean, scale], [weight]| {
                    [grad * weight * ((x - mean) * scale), grad * weight]
                }),
            )?);
            let (slopes, shifts) = absorbed.split_at(means.len());
            block.map(
                planes,
                [means, scales, slopes, shifts],
                [weight],
                terms!(|_, [grad, x], [mean, scale, slope, shift], [weight]| {
                    [(grad * weight - shift - (x - mean) * scale * slope) * scale]
                }),
            );
        }
        if !sums.is_empty() {
            let products =
                terms!(|_, [grad, x], [mean, scale], []| [grad * ((x - mean) * scale), grad]);
            block.sum_places(sums, planes, moments, products)?;
        }
        Ok(vec![])
    }
}
