//! A thread's modes: setting them for a closure, handing them to its tasks, and keeping them from
//! other tasks.

mod shield;
mod state;
mod tasks;

use rushlight_autograd::with_grad_enabled;
pub(crate) use shield::shielded;
pub use tasks::Tasks;

use crate::random::with_own_generator;
use crate::tensor::outside_ops;
use crate::{Generator, Result};

/// Runs `body` without recording a graph on this thread.
///
/// [`Tasks`](crate::Tasks) carries the mode to other threads, such as those of a `par_iter`. The
/// tasks that a rayon worker steals while it waits in `body` are not affected.
///
/// ```
/// # use rushlight::{Device, Tensor, autograd};
/// let x = Tensor::new(2f32, Device::Cpu)?.requires_grad_(true)?;
/// assert!(!autograd::no_grad(|| x.exp())?.requires_grad());
/// # Ok::<(), rushlight::Error>(())
/// ```
pub fn no_grad<R>(body: impl FnOnce() -> R) -> R {
    shielded(|| with_grad_enabled(false, body))
}

/// Runs `body` with recording on, also inside [`no_grad`].
pub fn enable_grad<R>(body: impl FnOnce() -> R) -> R {
    shielded(|| with_grad_enabled(true, body))
}

/// Runs a user's closure from inside an op or a pass. The ops in it are the user's own calls, with
/// their own lines and nodes, and its error says that it came from `place`.
pub(crate) fn user_code<R>(
    place: impl FnOnce() -> String,
    body: impl FnOnce() -> Result<R>,
) -> Result<R> {
    shielded(|| outside_ops(body))
        .map_err(|error| error.reworded(format!("in {}: {error}", place())))
}

impl Generator {
    /// Runs `body` with this as the thread's default generator, and advances it by what was drawn.
    pub fn scope<R>(&mut self, body: impl FnOnce() -> R) -> R {
        let mut own = Some(*self);
        let result = shielded(|| with_own_generator(&mut own, body));
        *self = own.unwrap_or(*self);
        result
    }

    /// Runs `body`, and gives the generator in whose scope it would draw the same again.
    pub(crate) fn noting_start<R>(body: impl FnOnce() -> R) -> (Self, R) {
        match Self::own() {
            Some(start) => (start, body()),
            // Other threads may draw from the shared one meanwhile.
            None => {
                let start = Self::branch();
                (start, { start }.scope(body))
            }
        }
    }
}
