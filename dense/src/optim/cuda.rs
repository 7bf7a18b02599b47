//! Launches an optimizer's step: one kernel for all parameters of a dtype.

use super::{Direction, Pass};
use crate::cuda::{BLOCK, Launch, TABLE_WORDS};
use crate::{Array, DType, Result};

/// Elements per block, as in `step.cu`.
const TILE: usize = 4 * BLOCK;

/// The words of a `Parameter` in `step.cu`.
const WORDS: usize = 17;

/// Takes the steps of `passes`, none of which is empty.
pub(super) fn take_all(mut passes: Vec<Pass<'_>>) -> Result<()> {
    let kind = |pass: &Pass<'_>| (pass.grad.device(), pass.grad.dtype());
    while let Some((device, dtype)) = passes.first().map(kind) {
        let alike = passes.extract_if(.., |pass| kind(pass) == (device, dtype));
        let mut alike: Vec<_> = alike.take(TABLE_WORDS / WORDS).collect();
        let (mut table, mut blocks) = (Vec::new(), 0);
        for pass in &mut alike {
            table.extend(pass.describe(blocks)?);
            blocks += pass.grad.numel().div_ceil(TILE);
        }
        let launch = Launch::new(include_str!("step.cu"), "descend").dtype(dtype);
        // SAFETY: `alike` holds the arrays. The moments have their parameter's shape, and its rows
        // are in range and listed once.
        unsafe { launch.table(&table, device).int(alike.len()).run(blocks * BLOCK) }?;
    }
    Ok(())
}

impl Pass<'_> {
    /// A `Parameter`, whose blocks start at `first_block`.
    fn describe(&mut self, first_block: usize) -> Result<[u64; WORDS]> {
        let written = |array: &mut Array| {
            array.mark_written();
            array.address()
        };
        let [first, second, peak] =
            [0, 1, 2].map(|nth| self.moments.get_mut(nth).map_or(0, |moment| written(moment)));
        // The list keeps its copy on the GPU.
        let rows = self.rows.as_ref().map(|rows| rows.on(self.grad.device())).transpose()?;
        let len = self.grad.numel() as u64;
        let [rows, has_wide_rows, width] = rows.map_or([0; 3], |rows| {
            [rows.address(), (rows.dtype() == DType::I64).into(), len / rows.numel() as u64]
        });
        let (direction, settings) = match self.step.direction {
            Direction::Gradient => (0, [0.; 3]),
            Direction::Momentum { momentum, intake, nesterov } => {
                (1, [momentum, intake, nesterov.into()])
            }
            Direction::Adam { betas, eps, .. } => (2, [betas[0], betas[1], eps]),
            Direction::Adagrad { eps } => (3, [0., 0., eps]),
        };
        let [a, b, c] = settings.map(f64::to_bits);
        let [rate, decay, shrink] =
            [self.step.rate, self.step.decay, self.step.shrink].map(f64::to_bits);
        let (x, grad) = (written(self.parameter), self.grad.address());
        #[rustfmt::skip]
        let words = [
            first_block as u64, len, x, grad, first, second, peak,
            rows, has_wide_rows, width,
            rate, decay, shrink, direction, a, b, c,
        ];
        Ok(words)
    }
}
