//! The limited-memory BFGS method.

use std::collections::{BTreeMap, VecDeque};

use rushlight_dense::{Array, bail, ensure};

use super::Optimizer;
use super::groups::{Groups, ParamGroup};
use super::line_search::{Trial, strong_wolfe};
use crate::maps::map_of;
use crate::modes::enable_grad;
use crate::options::check_amount;
use crate::tensor::reading_once;
use crate::{DType, ErrorKind, Result, Tensor};

const RATE: &str = "param_groups.0.lr";

/// L-BFGS with a strong Wolfe line search, for a smooth loss that is the same at every call.
///
/// It works through [`step_with`](Optimizer::step_with), which takes several iterations and returns
/// the loss before them. A trial step at which the loss is not finite, or the closure fails with
/// [`ErrorKind::Numerical`], is shortened. All parameters are on one device. The state holds the
/// recent steps and changes of the gradient, as vectors over all parameters in their order.
///
/// ```
/// # use rushlight::optim::{Lbfgs, Optimizer};
/// # use rushlight::{Device, Tensor};
/// let x = Tensor::new([3f64, -4.], Device::Cpu)?.requires_grad_(true)?;
/// Lbfgs::new([&x], 1.).step_with(&mut || x.sub(1)?.cosh()?.sum_all())?;
/// assert!(x.sub(1)?.abs()?.amax_all()?.item::<f64>()? < 1e-4);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Debug)]
pub struct Lbfgs {
    groups: Groups,
    max_iterations: usize,
    history_size: usize,
    tolerance_grad: f64,
    tolerance_change: f64,
    history: VecDeque<Pair>,
}

/// A step, and the change of the gradient over it.
#[derive(Clone, Debug)]
struct Pair {
    step: Tensor,
    change: Tensor,
    /// Their dot product.
    curvature: f64,
}

impl Pair {
    /// The pair, if the loss curves upward along it.
    fn new(step: Tensor, change: Tensor) -> Result<Option<Self>> {
        let curvature = dot(&step, &change)?;
        Ok((curvature.is_normal() && curvature > 0.).then_some(Self { step, change, curvature }))
    }
}

impl Lbfgs {
    /// The learning rate is the first step that each search tries. It is usually 1.
    pub fn new(
        parameters: impl IntoIterator<Item = impl AsRef<Tensor>>,
        learning_rate: f64,
    ) -> Self {
        Self {
            groups: Groups::new(ParamGroup::new(parameters, learning_rate), 0.),
            max_iterations: 20,
            history_size: 100,
            tolerance_grad: 1e-7,
            tolerance_change: 1e-9,
            history: VecDeque::new(),
        }
    }

    /// The most iterations of one step. The default is 20.
    #[must_use]
    pub fn max_iterations(self, max_iterations: usize) -> Self {
        Self { max_iterations, ..self }
    }

    /// The iterations that it remembers, each as two copies of the parameters. The default is 100.
    #[must_use]
    pub fn history_size(self, history_size: usize) -> Self {
        Self { history_size, ..self }
    }

    /// A step ends once no element of the gradient is larger. The default is 1e-7.
    #[must_use]
    pub fn tolerance_grad(self, tolerance_grad: f64) -> Self {
        Self { tolerance_grad, ..self }
    }

    /// A step ends once the loss, or every parameter, changes by no more. The default is 1e-9.
    #[must_use]
    pub fn tolerance_change(self, tolerance_change: f64) -> Self {
        Self { tolerance_change, ..self }
    }

    /// Minus the estimated inverse Hessian times the gradient.
    fn direction(history: &VecDeque<Pair>, gradient: &Tensor) -> Result<Tensor> {
        let (mut direction, mut weights) = (gradient.neg()?, Vec::new());
        for pair in history.iter().rev() {
            let weight = dot(&pair.step, &direction)? / pair.curvature;
            direction = direction.sub(pair.change.mul(weight)?)?.compute()?;
            weights.push(weight);
        }
        if let Some(last) = history.back() {
            direction = direction.mul(last.curvature / dot(&last.change, &last.change)?)?;
        }
        for (pair, weight) in history.iter().zip(weights.into_iter().rev()) {
            let back = dot(&pair.change, &direction)? / pair.curvature;
            direction = direction.add(pair.step.mul(weight - back)?)?.compute()?;
        }
        Ok(direction)
    }

    /// Iterates from `x`, where the parameters are. Returns the loss there and the new history.
    fn descend(&self, problem: &mut Problem, mut x: Tensor) -> Result<(Tensor, VecDeque<Pair>)> {
        let mut history = self.history.clone();
        history.retain(|pair| pair.step.shape() == x.shape());
        let (first, mut gradient) = problem.evaluate()?;
        let mut loss: f64 = first.item()?;
        let is_finite = loss.is_finite() && largest(&gradient)?.is_finite();
        ensure!(is_finite, Numerical, "the loss or its gradient holds a NaN or an infinity");
        for _ in 0..self.max_iterations {
            if largest(&gradient)? <= self.tolerance_grad {
                break;
            }
            let direction = Self::direction(&history, &gradient)?;
            let (slope, reach) = (dot(&gradient, &direction)?, largest(&direction)?);
            // With no curvature to go by, the first step is at most one unit long.
            let unit =
                if history.is_empty() { gradient.norm_all(1.)?.item::<f64>()?.max(1.) } else { 1. };
            let start = Trial { step: 0., loss, slope, payload: gradient.clone() };
            let try_step = |step: f64| {
                problem.move_to(&x.add(direction.mul(step)?)?)?;
                let (loss, payload) = match problem.evaluate() {
                    Ok((loss, gradient)) => (loss.item()?, gradient),
                    Err(error) if error.kind() == ErrorKind::Numerical => {
                        (f64::NAN, gradient.clone())
                    }
                    Err(error) => return Err(error),
                };
                Ok(Trial { step, loss, slope: dot(&payload, &direction)?, payload })
            };
            let (guess, resolution) =
                (self.groups.rates()[0] / unit, self.tolerance_change / reach);
            let found =
                if slope < 0. { strong_wolfe(start, guess, resolution, try_step)? } else { start };
            if found.step == 0. {
                // The history may have misled it. The gradient itself can't.
                if std::mem::take(&mut history).is_empty() {
                    break;
                }
                continue;
            }
            let step = direction.mul(found.step)?.compute()?;
            x = x.add(&step)?.compute()?;
            history.extend(Pair::new(step, found.payload.sub(&gradient)?.compute()?)?);
            history.drain(..history.len().saturating_sub(self.history_size));
            let gain = loss - found.loss;
            (loss, gradient) = (found.loss, found.payload);
            if gain.min(found.step * reach) <= self.tolerance_change {
                break;
            }
        }
        problem.move_to(&x)?;
        Ok((first, history))
    }
}

/// The loss as a function of one vector.
struct Problem<'a> {
    /// Those that are not frozen, each with the values that it had at first.
    parameters: Vec<(Tensor, Tensor)>,
    closure: &'a mut dyn FnMut() -> Result<Tensor>,
}

impl Problem<'_> {
    /// The stored numbers of a tensor like each parameter, one after another.
    fn joined(&self, of: impl Fn(&Tensor, &Tensor) -> Result<Tensor>) -> Result<Tensor> {
        let flat = |(own, first): &(_, _)| {
            of(own, first)?.detach().stored_values()?.widen()?.flatten_all()
        };
        Tensor::cat(&self.parameters.iter().map(flat).collect::<Result<Vec<_>>>()?, 0)
    }

    fn move_to(&self, x: &Tensor) -> Result<()> {
        let (x, mut start) = (x.compute()?, 0);
        for (parameter, first) in &self.parameters {
            let old = first.stored_values()?;
            let new =
                x.narrow(0, start, old.numel()?)?.view_as(old.shape())?.to_dtype(old.dtype())?;
            start += old.numel()?;
            parameter.set_data(&if first.is_sparse() {
                first.coalesce()?.with_values(&new)?
            } else {
                new
            })?;
        }
        Ok(())
    }

    fn evaluate(&mut self) -> Result<(Tensor, Tensor)> {
        self.parameters.iter().for_each(|(parameter, _)| parameter.zero_grad());
        let loss = enable_grad(&mut *self.closure)?;
        loss.backward()?;
        let gradient = self.joined(|parameter, first| match parameter.grad() {
            Some(gradient) if first.is_sparse() => Ok(gradient),
            Some(gradient) => gradient.to_dense(),
            None => first.slot().filled(0.),
        })?;
        Ok((loss, gradient))
    }
}

fn dot(a: &Tensor, b: &Tensor) -> Result<f64> {
    a.mul(b)?.sum_all()?.item()
}

fn largest(x: &Tensor) -> Result<f64> {
    if x.numel()? == 0 { Ok(0.) } else { x.abs()?.amax_all()?.item() }
}

fn history_names(nth: usize) -> [String; 2] {
    ["old_stps", "old_dirs"].map(|list| format!("state.0.{list}.{nth}"))
}

impl Optimizer for Lbfgs {
    fn step(&mut self) -> Result<()> {
        bail!(Argument, "L-BFGS computes the loss several times in a step; use `step_with`")
    }

    fn step_with(&mut self, closure: &mut dyn FnMut() -> Result<Tensor>) -> Result<Tensor> {
        self.groups.check_parameters()?;
        check_amount("the learning rate", self.groups.rates()[0])?;
        check_amount("tolerance_grad", self.tolerance_grad)?;
        check_amount("tolerance_change", self.tolerance_change)?;
        let free = self.groups.parameters().filter(|parameter| parameter.requires_grad());
        let parameters: Vec<_> =
            reading_once(|| free.map(|it| (it.clone(), it.detach())).collect());
        if parameters.is_empty() {
            return closure();
        }
        let mut problem = Problem { parameters, closure };
        let start = problem.joined(|_, first| Ok(first.clone()))?;
        let (loss, history) = self.descend(&mut problem, start).or_else(|error| {
            problem
                .parameters
                .iter()
                .try_for_each(|(parameter, first)| parameter.set_data(first))?;
            Err(error)
        })?;
        self.history = history;
        Ok(loss)
    }

    fn parameters(&self) -> Vec<Tensor> {
        self.groups.parameters().cloned().collect()
    }

    fn learning_rates(&self) -> Vec<f64> {
        self.groups.rates()
    }

    fn set_learning_rates(&mut self, rates: &[f64]) -> Result<()> {
        self.groups.set_rates(rates, &[])
    }

    fn state_dict(&self) -> BTreeMap<String, Tensor> {
        let rate = self.groups.rates()[0];
        let rate = Array::from_fn(&[], |_| rate).expect("one number fits in memory");
        let mut named = map_of([(RATE.into(), Tensor::constant(rate))]);
        for (nth, Pair { step, change, .. }) in self.history.iter().enumerate() {
            named.extend(history_names(nth).into_iter().zip([step.clone(), change.clone()]));
        }
        named
    }

    fn load_state_dict(&mut self, state: &BTreeMap<String, Tensor>) -> Result<()> {
        self.groups.check_parameters()?;
        let parameters: Vec<_> = self.groups.parameters().filter(|it| it.requires_grad()).collect();
        let len = parameters
            .iter()
            .map(|it| it.detach().stored_values()?.numel())
            .sum::<Result<usize>>()?;
        let dtype = parameters.iter().fold(DType::F32, |dtype, it| dtype.promote(it.dtype()));
        let device = self.parameters()[0].device();
        let take = |name: &str, shape: &[usize]| match state.get(name) {
            Some(found) if found.shape() == shape => found.detach().to_dense()?.to_device(device),
            _ => bail!(
                Argument,
                "the state is not that of L-BFGS on these parameters: it needs {name:?}, of shape {shape:?}"
            ),
        };
        let (rate, mut history) = (take(RATE, &[])?.item()?, VecDeque::new());
        for nth in 0..state.len() / 2 {
            let [step, change] =
                history_names(nth).map(|name| take(&name, &[len])?.to_dtype(dtype));
            history.extend(Pair::new(step?, change?)?);
        }
        self.set_learning_rates(&[rate])?;
        self.history = history;
        Ok(())
    }
}
