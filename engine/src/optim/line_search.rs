//! A search for a step that meets the strong Wolfe conditions (Nocedal and Wright, 2006, section 3.5).

use crate::Result;

/// The share of the first slope's promise that a step must gain.
const DECREASE: f64 = 1e-4;

/// The share of the first slope that may be left.
const CURVATURE: f64 = 0.9;

const MAX_TRIALS: usize = 25;

/// A point on the line. Its loss is not finite if the function has no value there.
#[derive(Clone)]
pub(super) struct Trial<T> {
    pub step: f64,
    pub loss: f64,
    pub slope: f64,
    pub payload: T,
}

/// A point that meets the conditions, or else the lowest that was found, which may be the `start`.
/// Steps that differ by less than `resolution` count as one.
pub(super) fn strong_wolfe<T: Clone>(
    start: Trial<T>,
    mut step: f64,
    resolution: f64,
    mut try_step: impl FnMut(f64) -> Result<Trial<T>>,
) -> Result<Trial<T>> {
    // Once there is a `far` end, a good step lies between it and the `best` one.
    let (mut best, mut far): (_, Option<Trial<T>>) = (start.clone(), None);
    for _ in 0..MAX_TRIALS {
        let (trial, before) = (try_step(step)?, best.clone());
        let gains =
            trial.loss <= start.loss + DECREASE * step * start.slope && trial.loss < best.loss;
        if !gains || !trial.loss.is_finite() || !trial.slope.is_finite() {
            far = Some(trial);
        } else if trial.slope.abs() <= -CURVATURE * start.slope {
            return Ok(trial);
        } else {
            if trial.slope * far.as_ref().map_or(1., |far| far.step - step) >= 0. {
                far = Some(best);
            }
            best = trial;
        }
        step = match &far {
            None => {
                before.step
                    + (step - before.step) * lowest(&before, &best).unwrap_or(10.).clamp(2., 10.)
            }
            Some(far) if (far.step - best.step).abs() < resolution => break,
            Some(far) => {
                best.step
                    + (far.step - best.step) * lowest(&best, far).unwrap_or(0.25).clamp(0.1, 0.9)
            }
        };
    }
    Ok(best)
}

/// Where the cubic through both has its minimum, as a share of the way from `a` to `b`.
fn lowest<T>(a: &Trial<T>, b: &Trial<T>) -> Option<f64> {
    let [first, last] = [a, b].map(|trial| trial.slope * (b.step - a.step));
    let square = 3. * (b.loss - a.loss) - 2. * first - last;
    let cube = first + last - 2. * (b.loss - a.loss);
    let share = -first / (square + (square * square - 3. * cube * first).sqrt());
    Some(share).filter(|share| share.is_finite() && *share > 0.)
}
