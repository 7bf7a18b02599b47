//! Optimizer steps, each one pass over the parameter and its state.

use crate::simd::vectorized;
use crate::threads::{self, Disjoint, GRAIN};
use crate::{Array, Real, Result, with_real};

/// The numbers of one Adam step.
#[derive(Clone, Copy, Debug)]
pub struct AdamStep {
    /// The learning rate.
    pub rate: f64,
    /// The decay of the gradient's mean, and of its square's.
    pub betas: [f64; 2],
    /// Keeps the divisor away from zero.
    pub eps: f64,
    /// This multiple of the parameter is added to the gradient.
    pub weight_decay: f64,
    /// The number of this step, from 1.
    pub step: u64,
}

impl AdamStep {
    /// Updates `parameter` and its two `moments`, which have the widened dtype.
    pub fn apply(
        self,
        parameter: &mut Array,
        grad: &Array,
        moments: &mut [Array; 2],
    ) -> Result<()> {
        let dtype = parameter.dtype();
        let grad = grad.packed(dtype.widened())?;
        moments.iter_mut().try_for_each(Array::make_writable)?;
        if dtype != dtype.widened() {
            let mut wide = parameter.to_dtype(dtype.widened())?;
            self.apply(&mut wide, &grad, moments)?;
            *parameter = wide.to_dtype(dtype)?;
            return Ok(());
        }
        parameter.make_writable()?;
        let [mean, square] = moments;
        with_real!(dtype, T => {
            self.run::<T>(grad.as_slice(), [parameter, mean, square].map(Array::as_mut_slice));
        });
        Ok(())
    }

    fn run<T: Real>(self, grad: &[T], state: [&mut [T]; 3]) {
        let corrections = self.betas.map(|beta| 1. - beta.powf(self.step as f64));
        let [rate, root_scale, eps, decay] =
            [self.rate / corrections[0], 1. / corrections[1].sqrt(), self.eps, self.weight_decay]
                .map(T::of);
        let (betas, rests) = (self.betas.map(T::of), self.betas.map(|beta| T::of(1. - beta)));
        let state = state.map(Disjoint::new);
        threads::for_each_range(grad.len(), GRAIN / 4, |range| {
            // SAFETY: the ranges don't overlap.
            let [x, mean, square] = state.each_ref().map(|all| unsafe { all.part(range.clone()) });
            let elements = x.iter_mut().zip(&grad[range]).zip(mean.iter_mut().zip(square));
            vectorized(
                #[inline(always)]
                move || {
                    for ((x, &grad), (mean, square)) in elements {
                        let grad = grad + decay * *x;
                        *mean = betas[0] * *mean + rests[0] * grad;
                        *square = betas[1] * *square + rests[1] * grad * grad;
                        *x = *x - rate * *mean / (square.root() * root_scale + eps);
                    }
                },
            );
        });
    }
}
