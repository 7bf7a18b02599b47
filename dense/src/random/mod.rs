//! Random arrays. Each element depends only on the stream and its position, never on a thread.

mod cuda;
mod dropout;
mod philox;

use std::f64::consts::TAU;

use crate::threads::{self, GRAIN};
use crate::{Array, DType, Device, Number, Result, Scalar, with_number};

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

impl Distribution {
    /// Two samples from two random words. A uniform one has the `digits` of its dtype, so that
    /// rounding can't make it 1.
    #[inline(always)]
    fn sample(self, words: [u64; 2], digits: u32) -> [Scalar; 2] {
        let unit =
            |word: u64, digits: u32| (word >> (64 - digits)) as f64 / (1u64 << digits) as f64;
        match self {
            Self::Uniform => words.map(|word| unit(word, digits).into()),
            Self::Normal => {
                let [u, v] = words.map(|word| unit(word, f64::MANTISSA_DIGITS));
                let (radius, (sin, cos)) = ((-2. * (1. - u).ln()).sqrt(), (TAU * v).sin_cos());
                [(radius * cos).into(), (radius * sin).into()]
            }
            Self::Integers { low, count } => words.map(|word| {
                low.wrapping_add(((u128::from(word) * u128::from(count)) >> 64) as i64).into()
            }),
        }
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
            _ => f64::MANTISSA_DIGITS,
        };
        if device != Device::Cpu {
            return cuda::sample(self, distribution, digits, Array::empty(shape, dtype, device)?);
        }
        let mut out = Array::empty(shape, dtype.widened(), device)?;
        with_number!(dtype, T => threads::for_each_chunk(out.as_mut_slice::<T>(), GRAIN / 8, |start, out| {
            for (counter, pair) in (start as u64 / 2..).zip(out.chunks_mut(2)) {
                let samples = distribution.sample(self.words(counter), digits);
                pair.iter_mut().zip(samples).for_each(|(out, sample)| *out = T::from_scalar(sample));
            }
        }));
        out.to_dtype(dtype)
    }
}
