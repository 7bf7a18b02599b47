//! The optimizer steps on the CPU.

use bytemuck::Pod;
use half::{bf16, f16};

use super::{Direction, Pass};
use crate::simd::vectorized;
use crate::threads::{self, Disjoint, GRAIN};
use crate::{DType, Indices, Number, Real};

/// Elements per task. A step reads and writes up to five arrays, so it is not cheap work.
const TASK: usize = GRAIN / 4;

/// A parameter's element, and the type that its step is computed in.
trait Weight: Pod + Send + Sync {
    type Wide: Real;

    fn widen(self) -> Self::Wide;
    fn round(wide: Self::Wide) -> Self;
}

macro_rules! weight {
    ($type:ty, $wide:ty, $widen:path, $round:path) => {
        impl Weight for $type {
            type Wide = $wide;

            #[inline(always)]
            fn widen(self) -> $wide {
                $widen(self)
            }

            #[inline(always)]
            fn round(wide: $wide) -> Self {
                $round(wide)
            }
        }
    };
}

weight!(f16, f32, f16::to_f32, f16::from_f32);
weight!(bf16, f32, bf16::to_f32, bf16::from_f32);
weight!(f32, f32, f32::from, f32::from);
weight!(f64, f64, f64::from, f64::from);

impl Pass<'_> {
    pub(super) fn on_cpu(self) {
        match self.parameter.dtype() {
            DType::F16 => self.run::<f16, f32>(),
            DType::BF16 => self.run::<bf16, f32>(),
            DType::F32 => self.run::<f32, f32>(),
            DType::F64 => self.run::<f64, f64>(),
            DType::Bool | DType::U8 | DType::I32 | DType::I64 => {
                unreachable!("only floats have gradients")
            }
        }
    }

    fn run<W: Weight<Wide = T>, T: Real>(self) {
        match self.step.direction {
            Direction::Gradient => self.descend::<W, 0>(|grad, []| (grad, [])),
            Direction::Momentum { momentum, intake, nesterov } => {
                let [momentum, intake] = [momentum, intake].map(T::of);
                self.descend::<W, 1>(move |grad, [velocity]| {
                    let velocity = momentum * velocity + intake * grad;
                    (if nesterov { grad + momentum * velocity } else { velocity }, [velocity])
                });
            }
            Direction::Adam { betas, eps, amsgrad } => {
                let (kept, taken) = (betas.map(T::of), betas.map(|beta| T::of(1. - beta)));
                let eps = T::of(eps);
                let average = move |grad: T, mean: T, square: T| {
                    [kept[0] * mean + taken[0] * grad, kept[1] * square + taken[1] * grad * grad]
                };
                if amsgrad {
                    return self.descend::<W, 3>(move |grad, [mean, square, peak]| {
                        let [mean, square] = average(grad, mean, square);
                        let peak = if square < peak { peak } else { square };
                        (mean / (peak.sqrt() + eps), [mean, square, peak])
                    });
                }
                self.descend::<W, 2>(move |grad, [mean, square]| {
                    let [mean, square] = average(grad, mean, square);
                    (mean / (square.sqrt() + eps), [mean, square])
                });
            }
            Direction::Adagrad { eps } => {
                let eps = T::of(eps);
                self.descend::<W, 1>(move |grad, [sum]| {
                    let sum = sum + grad * grad;
                    (grad / (sum.sqrt() + eps), [sum])
                });
            }
        }
    }

    /// `direction` gives an element's direction and new moments from its gradient and old ones.
    fn descend<W: Weight, const N: usize>(
        mut self,
        direction: impl Fn(W::Wide, [W::Wide; N]) -> (W::Wide, [W::Wide; N]) + Copy + Sync,
    ) {
        let [rate, decay, shrink] =
            [self.step.rate, self.step.decay, self.step.shrink].map(W::Wide::of);
        let moments: &mut [_; N] =
            self.moments.as_mut_slice().try_into().expect("the rule's moments");
        let moments = moments.each_mut().map(|moment| Disjoint::new(moment.as_mut_slice()));
        let parameter = Disjoint::new(self.parameter.as_mut_slice::<W>());
        let (grad, rows) = (self.grad.as_slice::<W>(), self.rows.as_ref().map(Indices::ints));
        let width = self.rows.as_ref().map_or(TASK, |rows| grad.len() / rows.len());

        threads::for_each_range(grad.len(), (TASK / width).max(1) * width, |range| {
            let runs = (range.start / width..).zip(grad[range].chunks(width));
            let (parameter, moments) = (&parameter, &moments);
            vectorized(
                #[inline(always)]
                move || {
                    for (run, grad) in runs {
                        let start = rows.map_or(run, |rows| rows.at(run)) * width;
                        let place = || start..start + grad.len();
                        // SAFETY: no row is listed twice, so the runs don't overlap.
                        let (x, mut moments) = unsafe {
                            (parameter.part(place()), moments.each_ref().map(|m| m.part(place())))
                        };
                        for (at, (x, &grad)) in x.iter_mut().zip(grad).enumerate() {
                            let (old, grad) = (x.widen(), grad.widen());
                            // An infinite element, such as a mask, must not turn into 0 * inf.
                            let grad =
                                if decay == W::Wide::ZERO { grad } else { grad + decay * old };
                            let (way, new) = direction(grad, moments.each_ref().map(|m| m[at]));
                            moments.iter_mut().zip(new).for_each(|(m, new)| m[at] = new);
                            *x = W::round(shrink * old - rate * way);
                        }
                    }
                },
            );
        });
    }
}
