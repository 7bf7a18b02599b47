//! An optimizer's state as named tensors.

use std::collections::BTreeMap;

use rushlight_dense::{Array, ensure};

use super::groups::Groups;
use super::rule::Rule;
use super::state::{Moment, State};
use crate::{DType, Element, Result, Tensor};

pub(super) type StateDict = BTreeMap<String, Tensor>;

fn rate_name(group: usize) -> String {
    format!("param_groups.{group}.lr")
}

fn state_name(parameter: usize, part: &str) -> String {
    format!("state.{parameter}.{part}")
}

fn scalar<T: Element>(value: T) -> Tensor {
    Tensor::constant(Array::from_fn(&[], |_| value).expect("one number fits in memory"))
}

/// Takes tensors out of a state dict, and collects all that is wrong with it.
struct Reader {
    rest: StateDict,
    faults: Vec<String>,
}

impl Reader {
    fn take(&mut self, name: &str, shape: &[usize], is_float: bool) -> Option<Tensor> {
        let fault = match self.rest.remove(name) {
            None => "is missing".into(),
            Some(found) if found.shape() != shape => {
                format!("must have shape {shape:?}, got {:?}", found.shape())
            }
            Some(found) if found.dtype().is_float() != is_float => {
                format!("can't have the dtype {}", found.dtype())
            }
            Some(found) => return Some(found.detach()),
        };
        self.faults.push(format!("{name:?} {fault}"));
        None
    }

    fn number<T: Element + Default>(&mut self, name: &str) -> Result<T> {
        let found = self.take(name, &[], T::DTYPE != DType::I64);
        found.map_or(Ok(T::default()), |found| found.item())
    }

    fn state(&mut self, place: usize, parameter: &Tensor, rule: &dyn Rule) -> Result<State> {
        let name = state_name(place, "step");
        let mut state = State { steps: self.number(&name)?, moments: vec![] };
        if state.steps < 0 {
            self.faults.push(format!("{name:?} is negative"));
        }
        for part in rule.moments().iter().filter(|_| state.steps != 0) {
            if let Some(found) = self.take(&state_name(place, part), parameter.shape(), true) {
                let found = found.to_dtype(parameter.dtype().widened())?;
                state.moments.push(Moment::of(&found.to_device(parameter.device())?)?);
            }
        }
        Ok(state)
    }
}

impl Groups {
    pub(super) fn state_dict(&self, rule: &dyn Rule) -> StateDict {
        let rates = self.rates().into_iter().enumerate();
        let mut named: StateDict =
            rates.map(|(group, rate)| (rate_name(group), scalar(rate))).collect();
        for (place, state) in self.states.iter().enumerate() {
            named.insert(state_name(place, "step"), scalar(state.steps));
            for (part, moment) in rule.moments().iter().zip(&state.moments) {
                named.insert(state_name(place, part), moment.tensor());
            }
        }
        named
    }

    pub(super) fn load(&mut self, rule: &dyn Rule, named: &StateDict) -> Result<()> {
        let mut reader = Reader { rest: named.clone(), faults: vec![] };
        let rates = (0..self.rates().len()).map(|group| reader.number(&rate_name(group)));
        let rates = rates.collect::<Result<Vec<f64>>>()?;
        let states = self.parameters().enumerate();
        let states = states.map(|(place, parameter)| reader.state(place, parameter, rule));
        let states = states.collect::<Result<_>>()?;

        let Reader { rest, mut faults } = reader;
        faults.extend(rest.keys().map(|name| format!("{name:?} is unexpected")));
        ensure!(
            faults.is_empty(),
            Argument,
            "the state is not that of this kind of optimizer on these parameters: {}",
            faults.join("; ")
        );
        self.set_rates(&rates)?;
        self.states = states;
        Ok(())
    }
}
