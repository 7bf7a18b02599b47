//! An optimizer's state as named tensors.

use rushlight_dense::{Array, ensure};

use super::StateDict;
use super::groups::Groups;
use super::names::{Names, Origin};
use super::rule::Rule;
use super::state::{Moment, State};
use crate::{Element, Result, Tensor};

const RATE: &str = "lr";
const INITIAL_RATE: &str = "initial_lr";

fn rate_name(group: usize, which: &str) -> String {
    format!("param_groups.{group}.{which}")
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
        let found = self.take(name, &[], T::DTYPE.is_float());
        found.map_or(Ok(T::default()), |found| found.item())
    }

    /// The rate of each of the `own` groups: the one that was saved with its parameters.
    fn rates(
        &mut self,
        which: &str,
        own: &Names,
        saved: &Names,
        origins: &[Origin],
    ) -> Result<Vec<f64>> {
        let count = if own.are_unknown() || saved.are_unknown() { own } else { saved }.0.len();
        let rates = (0..count).map(|group| self.number(&rate_name(group, which)));
        let (rates, mut origins) = (rates.collect::<Result<Vec<f64>>>()?, origins.iter());
        let rate_of = |(group, names): (usize, &Vec<String>)| {
            let mut found: Vec<_> =
                origins.by_ref().take(names.len()).map(|origin| rates[origin.group]).collect();
            found.dedup_by_key(|rate| rate.to_bits());
            if found.len() > 1 {
                self.faults
                    .push(format!("the parameters of group {group} had the rates {found:?}"));
            }
            // An empty group goes by position.
            found.first().or(rates.get(group)).copied().unwrap_or(0.)
        };
        Ok(own.0.iter().enumerate().map(rate_of).collect())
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
        let mut named = StateDict::new();
        for (which, rates) in [(RATE, &self.rates()), (INITIAL_RATE, &self.scheduled_from)] {
            let rates = rates.iter().enumerate();
            named.extend(rates.map(|(group, &rate)| (rate_name(group, which), scalar(rate))));
        }
        for (place, state) in self.states.iter().enumerate() {
            let state = state.lock();
            named.insert(state_name(place, "step"), scalar(state.steps));
            for (part, moment) in rule.moments().iter().zip(&state.moments) {
                named.insert(state_name(place, part), moment.tensor());
            }
        }
        self.names().add_to(&mut named);
        named
    }

    pub(super) fn load(&mut self, rule: &dyn Rule, named: &StateDict) -> Result<()> {
        let mut reader = Reader { rest: named.clone(), faults: vec![] };
        let (own, saved) = (self.names(), Names::take_from(&mut reader.rest)?);
        let origins = own.origins_in(&saved)?;
        let rates = reader.rates(RATE, &own, &saved, &origins)?;
        let scheduled_from = match named.contains_key(&rate_name(0, INITIAL_RATE)) {
            true => reader.rates(INITIAL_RATE, &own, &saved, &origins)?,
            false => vec![],
        };
        let states = self.parameters().zip(origins);
        let states = states.map(|(parameter, origin)| reader.state(origin.place, parameter, rule));
        let states = states.collect::<Result<Vec<_>>>()?;

        let Reader { rest, mut faults } = reader;
        faults.extend(rest.keys().map(|name| format!("{name:?} is unexpected")));
        ensure!(
            faults.is_empty(),
            Argument,
            "the state is not that of this kind of optimizer on these parameters: {}",
            faults.join("; ")
        );
        self.set_rates(&rates, &scheduled_from)?;
        self.is_resumed = true;
        self.states.iter().zip(states).for_each(|(own, state)| *own.lock() = state);
        Ok(())
    }
}
