//! Tells a wrong derivative from a kink, by the slopes on both sides of a point.

use super::Tolerance;

/// How many times shorter the second step is. A larger ratio separates curvature from kinks more
/// clearly, and adds rounding noise.
pub(super) const REFINEMENT: f64 = 16.;

/// The difference quotients of one output for one step.
#[derive(Clone, Copy)]
pub(super) struct Slopes {
    pub(super) left: f64,
    pub(super) right: f64,
    /// How much rounding the output alone can add to a slope.
    pub(super) noise: f64,
}

/// What the slopes say about a derivative.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Right,
    Kink,
    Wrong,
}

impl Slopes {
    pub(super) fn central(self) -> f64 {
        (self.left + self.right) / 2.
    }

    fn gap(self) -> f64 {
        (self.left - self.right).abs()
    }

    /// Whether `derivative` is right beyond doubt, so that no second step is needed.
    pub(super) fn confirm(self, derivative: f64, tolerance: Tolerance) -> bool {
        tolerance.accepts(derivative, self.central())
            && self.gap() <= tolerance.around(self.central())
    }

    /// Judges `derivative` by these slopes and by those of a shorter step.
    ///
    /// On a smooth function the gap between the sides shrinks with the step. At a corner it stays,
    /// and at a jump the slopes grow. Neither excuses a derivative far outside all the slopes.
    pub(super) fn judge(self, fine: Self, derivative: f64, tolerance: Tolerance) -> Verdict {
        let matches = [self, fine].iter().any(|step| tolerance.accepts(derivative, step.central()));
        if matches {
            let is_smooth = fine.gap() <= self.gap() / 4. + tolerance.around(fine.central());
            return if is_smooth { Verdict::Right } else { Verdict::Kink };
        }
        let slopes = [self.left, self.right, fine.left, fine.right].into_iter();
        let spread =
            slopes.clone().fold(f64::MIN, f64::max) - slopes.fold(f64::MAX, f64::min) + self.noise;
        let is_excused = (derivative - self.central()).abs() <= spread;
        if is_excused { Verdict::Kink } else { Verdict::Wrong }
    }
}
