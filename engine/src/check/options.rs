//! The settings of a gradient check.

use rushlight_dense::ensure;

use super::Tolerance;
use crate::Result;
use crate::options::options;

options! {
    /// The options of [`gradcheck_with`](super::gradcheck_with) and the other checks of gradients.
    #[derive(Copy)]
    GradcheckOptions {
        /// The step of the finite differences. Default: 1e-6.
        pub(super) eps: f64 = 1e-6;
        /// How far a derivative may be from its finite difference. Default: `rtol` 1e-3 and `atol`
        /// 1e-5.
        pub(super) tolerance: Tolerance = Tolerance::new(1e-3, 1e-5);
        /// Checks along one random direction for each input, in two runs of the function for each.
        /// If that fails, it halves the input until it finds the entry at fault. Default: false.
        pub(super) fast: bool = false;
        /// Checks forward mode too: along a random direction for each input, it must agree with the
        /// gradients that the finite differences confirm. Default: false.
        pub(super) forward: bool = false;
        /// Fails if kinks leave fewer entries than this to be checked. The default is 1.
        pub(super) min_checked: usize = 1;
        /// Seeds the random directions and weights. Default: 0.
        pub(super) seed: u64 = 0;
    }
}

impl GradcheckOptions {
    pub(super) fn validate(self) -> Result<()> {
        let eps = self.eps;
        ensure!(eps > 0. && eps.is_finite(), Argument, "eps must be above zero, got {eps}");
        self.tolerance.validate()
    }
}
