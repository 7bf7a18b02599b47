//! An optimizer's parameters, with their learning rates and state.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rushlight_dense::ensure;
use rustc_hash::FxHashSet;

use super::names::Names;
use super::rule::Rule;
use super::state::State;
use super::step::{Member, step};
use crate::options::check_amount;
use crate::tensor::Leaf;
use crate::{Result, Tensor};

/// Parameters that share a learning rate and a weight decay.
///
/// ```
/// # use rushlight::optim::{Adam, Optimizer, ParamGroup};
/// # use rushlight::{Device, Tensor};
/// # let weight = Tensor::new([1f32], Device::Cpu)?.requires_grad_(true)?;
/// # let bias = Tensor::new([1f32], Device::Cpu)?.requires_grad_(true)?;
/// let biases = ParamGroup::new([bias], 0.1).weight_decay(0.);
/// let optimizer = Adam::new([weight], 0.01).weight_decay(5e-4).group(biases);
/// assert_eq!(optimizer.learning_rates(), [0.01, 0.1]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct ParamGroup {
    parameters: Vec<Tensor>,
    rate: f64,
    weight_decay: Option<f64>,
}

impl ParamGroup {
    /// A group with the optimizer's weight decay.
    pub fn new(
        parameters: impl IntoIterator<Item = impl AsRef<Tensor>>,
        learning_rate: f64,
    ) -> Self {
        let parameters = parameters.into_iter().map(|tensor| tensor.as_ref().clone()).collect();
        Self { parameters, rate: learning_rate, weight_decay: None }
    }

    /// A weight decay for this group alone.
    #[must_use]
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        Self { weight_decay: Some(weight_decay), ..self }
    }
}

#[derive(Debug)]
pub(super) struct Groups {
    list: Vec<ParamGroup>,
    /// One for each parameter, through all groups.
    pub(super) states: Vec<Arc<Mutex<State>>>,
    pub(super) weight_decay: f64,
    /// Whether the parameters were checked since a group was added.
    checked: bool,
    /// What a schedule has computed the present rates from. Empty if they come from none.
    pub(super) scheduled_from: Vec<f64>,
    /// Whether the last change was to load a state.
    pub(super) is_resumed: bool,
}

impl Groups {
    pub(super) fn new(first: ParamGroup, weight_decay: f64) -> Self {
        let mut groups = Self {
            list: vec![],
            states: vec![],
            weight_decay,
            checked: false,
            scheduled_from: vec![],
            is_resumed: false,
        };
        groups.add(first);
        groups
    }

    pub(super) fn add(&mut self, group: ParamGroup) {
        for parameter in &group.parameters {
            let state = Arc::default();
            if let Ok(leaf) = parameter.leaf() {
                let observer: Weak<Mutex<State>> = Arc::downgrade(&state);
                leaf.add_observer(observer);
            }
            self.states.push(state);
        }
        if !self.scheduled_from.is_empty() {
            self.scheduled_from.push(group.rate);
        }
        self.list.push(group);
        self.checked = false;
    }

    pub(super) fn parameters(&self) -> impl Iterator<Item = &Tensor> {
        self.list.iter().flat_map(|group| &group.parameters)
    }

    pub(super) fn names(&self) -> Names {
        let name = |parameter: &Tensor| {
            let name = parameter.leaf().ok().and_then(Leaf::name);
            name.as_deref().unwrap_or_default().to_owned()
        };
        Names(self.list.iter().map(|group| group.parameters.iter().map(name).collect()).collect())
    }

    pub(super) fn rates(&self) -> Vec<f64> {
        self.list.iter().map(|group| group.rate).collect()
    }

    /// A schedule that is made after a load goes on with the saved one, and any other starts anew.
    pub(super) fn initial_rates(&self) -> Vec<f64> {
        let mut rates = self.rates();
        let saved = self.scheduled_from.iter().filter(|_| self.is_resumed);
        rates.iter_mut().zip(saved).for_each(|(rate, &saved)| *rate = saved);
        rates
    }

    pub(super) fn set_rates(&mut self, rates: &[f64], scheduled_from: &[f64]) -> Result<()> {
        let (groups, given) = (self.list.len(), rates.len());
        ensure!(groups == given, Argument, "needs a rate for each of {groups} groups, got {given}");
        rates.iter().try_for_each(|&rate| check_rate(rate))?;
        self.list.iter_mut().zip(rates).for_each(|(group, &rate)| group.rate = rate);
        (self.scheduled_from, self.is_resumed) = (scheduled_from.to_vec(), false);
        Ok(())
    }

    pub(super) fn check_parameters(&self) -> Result<()> {
        let parameters: Vec<_> = self.parameters().collect();
        ensure!(!parameters.is_empty(), Argument, "the optimizer was given no parameters");
        let mut seen = FxHashSet::default();
        for (place, parameter) in parameters.iter().enumerate() {
            let shape = parameter.shape();
            ensure!(
                parameter.leaf().is_ok() && parameter.dtype().is_float(),
                Autograd,
                "parameter {place} (shape {shape:?}) is not a floating-point leaf; take it from a \
                 `ParamStore`, or make it one with `detach().requires_grad_(true)`"
            );
            ensure!(
                seen.insert(parameter.leaf()?.id()),
                Argument,
                "parameter {place} (shape {shape:?}) was given twice; give each to one group, once"
            );
        }
        Ok(())
    }

    pub(super) fn step(&mut self, rule: &dyn Rule) -> Result<()> {
        if !self.checked {
            self.check_parameters()?;
            self.checked = true;
        }
        rule.check()?;
        let decay_of = |group: &ParamGroup| group.weight_decay.unwrap_or(self.weight_decay);
        for group in &self.list {
            check_rate(group.rate)?;
            check_amount("the weight decay", decay_of(group))?;
        }

        let (mut states, mut members) = (self.states.iter(), Vec::with_capacity(self.states.len()));
        for group in &self.list {
            let (rate, weight_decay) = (group.rate, decay_of(group));
            for (parameter, state) in group.parameters.iter().zip(&mut states) {
                members.push(Member { leaf: parameter.leaf()?, state, rate, weight_decay });
            }
        }
        step(members, rule)?;
        self.is_resumed = false;
        Ok(())
    }
}

fn check_rate(rate: f64) -> Result<()> {
    check_amount("the learning rate", rate)
}
