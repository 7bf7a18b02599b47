//! Optimizers, learning-rate schedules and gradient clipping.
//!
//! Each optimizer takes dense parameters, sparse parameters and row-sparse gradients alike.
//!
//! ```
//! use rushlight::optim::{Optimizer, Sgd};
//! use rushlight::{Device, Layout, Tensor};
//!
//! let weight = Tensor::new([[4f32, 0.], [0., 8.]], Device::Cpu)?;
//! let weight = weight.to_layout(Layout::Csr)?.requires_grad_(true)?;
//! let mut optimizer = Sgd::new([&weight], 0.25);
//! optimizer.backward_step(&weight.square()?.sum_all()?)?;
//! assert_eq!(weight.values()?.to_vec::<f32>()?, [2., 4.]);
//! # Ok::<(), rushlight::Error>(())
//! ```

mod adagrad;
mod adam;
mod clip;
mod declare;
mod groups;
mod lbfgs;
mod line_search;
mod names;
mod plateau;
mod rule;
mod schedule;
mod sgd;
mod state;
mod state_dict;
mod step;

use std::collections::BTreeMap;

pub use adagrad::Adagrad;
pub use adam::{Adam, AdamW};
pub use clip::{ClipOptions, clip_grad_norm, clip_grad_norm_with, clip_grad_value};
pub use groups::ParamGroup;
pub use lbfgs::Lbfgs;
pub(crate) use names::rescoped;
pub use plateau::{PlateauOptions, ReduceLrOnPlateau};
pub use schedule::Schedule;
pub use sgd::Sgd;

use crate::modes::enable_grad;
use crate::{Result, Tensor};

type StateDict = BTreeMap<String, Tensor>;

/// Changes parameters by their gradients.
///
/// Constructors and settings can't fail: a setting out of range, or a tensor that is no parameter,
/// is an error of the first [`step`](Self::step), which then changes nothing.
pub trait Optimizer {
    /// Updates each parameter that has a gradient and is not frozen. If it fails, as for lack of
    /// memory or after a bad index on a GPU, nothing has changed.
    ///
    /// A row-sparse gradient updates only its rows, and only their state. When
    /// [`set_data`](Tensor::set_data) gives a parameter another layout or pattern, the entries that
    /// stay keep their state, those that leave lose it, and new ones start from zero.
    fn step(&mut self) -> Result<()>;

    /// The parameters of all groups, in the order given.
    fn parameters(&self) -> Vec<Tensor>;

    /// The learning rate of each group.
    fn learning_rates(&self) -> Vec<f64>;

    /// Sets the learning rate of each group.
    fn set_learning_rates(&mut self, rates: &[f64]) -> Result<()>;

    /// All that changes while training, detached. Later steps leave these tensors as they are.
    ///
    /// The names are `param_groups.G.lr` for each group, `state.P.step` for each parameter, and
    /// PyTorch's name for each moment of a parameter that has had a step, as in `state.P.exp_avg`.
    /// `P` counts through all groups. The moments of a sparse parameter are sparse. For parameters
    /// from a store, `param_groups.G.param_names` holds their names, as the `U8` bytes of a JSON list.
    /// Under a [`Schedule`], `param_groups.G.initial_lr` is the rate that it started from.
    fn state_dict(&self) -> BTreeMap<String, Tensor>;

    /// Takes over a [`state_dict`](Self::state_dict), from any device.
    ///
    /// Each parameter gets the state and the learning rate that were saved under its name, whatever
    /// its position. Without names, it goes by position.
    ///
    /// Missing, extra and mis-shaped names are an error, and then nothing changes.
    fn load_state_dict(&mut self, state: &BTreeMap<String, Tensor>) -> Result<()>;

    /// The rates that a new [`Schedule`] starts from.
    #[doc(hidden)]
    fn initial_rates(&self) -> Vec<f64> {
        self.learning_rates()
    }

    /// Sets the `rates` that a [`Schedule`] has computed from its `initial` ones.
    #[doc(hidden)]
    fn set_scheduled_rates(&mut self, rates: &[f64], _initial: &[f64]) -> Result<()> {
        self.set_learning_rates(rates)
    }

    /// Gives all groups one learning rate.
    fn set_learning_rate(&mut self, rate: f64) -> Result<()> {
        self.set_learning_rates(&vec![rate; self.learning_rates().len()])
    }

    /// Forgets the gradients of all parameters.
    fn zero_grad(&self) {
        self.parameters().iter().for_each(Tensor::zero_grad);
    }

    /// [`zero_grad`](Self::zero_grad), `loss.backward()` and [`step`](Self::step).
    #[track_caller]
    fn backward_step(&mut self, loss: &Tensor) -> Result<()> {
        self.zero_grad();
        loss.backward()?;
        self.step()
    }

    /// One step on the loss that `closure` computes, which is returned.
    ///
    /// The closure only runs the model. [`Lbfgs`] calls it several times, and the others once.
    #[track_caller]
    fn step_with(&mut self, closure: &mut dyn FnMut() -> Result<Tensor>) -> Result<Tensor> {
        let loss = enable_grad(closure)?;
        self.backward_step(&loss)?;
        Ok(loss)
    }
}
