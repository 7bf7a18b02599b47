//! Random arrays. Each element depends only on the stream and its position, never on a thread.

mod cuda;
mod dropout;
mod philox;

pub(crate) use dropout::threshold_and_scale;

use crate::simd::{vectorized, with_math};
use crate::threads::{self, GRAIN};
use crate::{Array, Backend, DType, Device, Number, Real, Result, with_number, with_real};

/// Pairs of samples that go through each step together. Short loops overlap their turns better than
/// one long one, and this many stay in the L1 cache.
const PAIRS: usize = 128;

/// The Philox blocks that dropout draws from together, and the elements that they serve.
const BLOCKS: usize = 16;
const GROUP: usize = 8 * BLOCKS;

/// The first and the second word of consecutive counters.
type Words = [[u64; PAIRS]; 2];

/// The random numbers of one op.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stream {
    /// The generator's seed.
    pub seed: u64,
    /// How many streams the generator gave out before this one.
    pub number: u64,
}

/// What to draw.
#[derive(Clone, Copy, Debug)]
pub enum Distribution {
    /// Floats from 0 up to, but never, 1.
    Uniform,
    /// Floats with mean 0 and variance 1.
    Normal,
    /// The `count` integers from `low` on. The bias is below `count / 2^64`.
    Integers {
        /// The smallest.
        low: i64,
        /// How many there are to choose from.
        count: u64,
    },
}

/// The leading `digits` bits of `word`, as a fraction.
#[inline(always)]
fn unit(word: u64, digits: u32) -> f64 {
    (word >> (64 - digits)) as f64 * (1. / (1u64 << digits) as f64)
}

/// Samples with the `digits` of their dtype, so that rounding can't make them 1.
fn uniform<T: Real>([first, second]: &Words, digits: u32, out: &mut [[T; 2]]) {
    vectorized(
        #[inline(always)]
        move || {
            for ((out, &u), &v) in out.iter_mut().zip(first).zip(second) {
                *out = [T::of(unit(u, digits)), T::of(unit(v, digits))];
            }
        },
    );
}

/// Box and Muller's transform. It is in `f64` for every dtype, so that devices agree after rounding.
fn normal<T: Real>([first, second]: &Words, out: &mut [[T; 2]]) {
    with_math(
        #[inline(always)]
        move |math| {
            let mut squares = [0.; PAIRS];
            for (square, &u) in squares[..out.len()].iter_mut().zip(first) {
                *square = -2. * math.log_of_normal(1. - unit(u, f64::MANTISSA_DIGITS));
            }
            for ((out, square), &v) in out.iter_mut().zip(&squares).zip(second) {
                let (sin, cos) = math.sin_cos_of_turns(unit(v, f64::MANTISSA_DIGITS));
                *out = [T::of(square.sqrt() * cos), T::of(square.sqrt() * sin)];
            }
        },
    );
}

fn integers<T: Number>([first, second]: &Words, low: i64, count: u64, out: &mut [[T; 2]]) {
    let offset = |word: u64| ((u128::from(word) * u128::from(count)) >> 64) as i64;
    for ((out, &u), &v) in out.iter_mut().zip(first).zip(second) {
        *out = [u, v].map(|word| T::from_scalar(low.wrapping_add(offset(word)).into()));
    }
}

impl Stream {
    /// An array of independent samples.
    pub fn sample(
        self,
        distribution: Distribution,
        shape: &[usize],
        dtype: DType,
        device: Device,
    ) -> Result<Array> {
        let digits = match dtype {
            DType::BF16 => half::bf16::MANTISSA_DIGITS,
            DType::F16 => half::f16::MANTISSA_DIGITS,
            DType::F32 => f32::MANTISSA_DIGITS,
            DType::F64 | DType::Bool | DType::U8 | DType::I32 | DType::I64 => f64::MANTISSA_DIGITS,
        };
        match device.backend() {
            Backend::Cpu => {}
            Backend::Cuda => {
                return cuda::sample(
                    self,
                    distribution,
                    digits,
                    Array::empty(shape, dtype, device)?,
                );
            }
        }
        let mut out = Array::empty(shape, dtype.widened(), device)?;
        match distribution {
            Distribution::Uniform => with_real!(dtype, T => {
                self.fill::<T>(&mut out, |words, out| uniform(words, digits, out));
            }),
            Distribution::Normal => with_real!(dtype, T => self.fill::<T>(&mut out, normal)),
            Distribution::Integers { low, count } => with_number!(dtype, T => {
                self.fill::<T>(&mut out, |words, out| integers(words, low, count, out));
            }),
        }
        out.to_dtype(dtype)
    }

    /// Fills `out` with the pair of samples that `transform` makes of each counter's words.
    fn fill<T: Number>(self, out: &mut Array, transform: impl Fn(&Words, &mut [[T; 2]]) + Sync) {
        threads::for_each_chunk(out.as_mut_slice::<T>(), GRAIN / 8, |start, out| {
            let mut words = [[0; PAIRS]; 2];
            for (first, out) in (start as u64 / 2..).step_by(PAIRS).zip(out.chunks_mut(2 * PAIRS)) {
                let (pairs, rest) = out.as_chunks_mut();
                self.fill_words(first, pairs.len(), &mut words);
                transform(&words, pairs);
                if let [last] = rest {
                    let mut pair = [[T::ZERO; 2]];
                    self.fill_words(first + pairs.len() as u64, 1, &mut words);
                    transform(&words, &mut pair);
                    *last = pair[0][0];
                }
            }
        });
    }

    fn fill_words(self, start: u64, len: usize, [first, second]: &mut Words) {
        vectorized(
            #[inline(always)]
            move || {
                for (nth, (u, v)) in first[..len].iter_mut().zip(second).enumerate() {
                    [*u, *v] = self.words(start + nth as u64);
                }
            },
        );
    }
}
