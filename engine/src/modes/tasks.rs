//! Carrying a thread's modes into its tasks.

use std::fmt;

use super::state::Modes;
use crate::Generator;

/// Hands this thread's grad mode, anomaly mode and random numbers to tasks on other threads.
///
/// Those belong to a thread, so a task of rayon or a new thread doesn't have them by itself. Each
/// task here gets random numbers of its own, which depend on its index and not on where or when it
/// runs. So a seed gives the same bits for any number of threads.
///
/// ```
/// use rayon::prelude::*;
/// use rushlight::{Device, Tasks, Tensor, autograd};
///
/// let w = Tensor::new([1f32, 2.], Device::Cpu)?.requires_grad_(true)?;
/// let samples: Vec<Tensor> = autograd::no_grad(|| {
///     let tasks = Tasks::new();
///     (0..8).into_par_iter().map(|index| tasks.run(index, || w.dropout(0.5, true))).collect::<Result<_, _>>()
/// })?;
/// assert!(samples.iter().all(|sample| !sample.requires_grad()));
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Clone)]
pub struct Tasks {
    modes: Modes,
    generator: Generator,
}

impl Tasks {
    /// Takes the calling thread's modes, and one draw from its default [`Generator`].
    #[expect(clippy::new_without_default, reason = "it draws, and depends on where it is called")]
    pub fn new() -> Self {
        Self { modes: Modes::current(), generator: Generator::branch() }
    }

    /// Runs `body` on the calling thread as the task with this `index`.
    pub fn run<R>(&self, index: usize, body: impl FnOnce() -> R) -> R {
        self.modes.clone().scope(|| self.generator.child(index).scope(body))
    }
}

impl fmt::Debug for Tasks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tasks").field("grad_enabled", &self.modes.records).finish_non_exhaustive()
    }
}
