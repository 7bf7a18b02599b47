//! One step of all parameters, which happens whole or not at all.

use parking_lot::{Mutex, MutexGuard};
use rushlight_dense::ensure;
use rushlight_dense::fault;
use rushlight_dense::optim::Pass;

use super::rule::{Rule, StepContext};
use super::state::{Moment, State};
use crate::tensor::{Leaf, Locked};
use crate::{Result, Tensor};

/// A parameter, with its state and its group's settings.
pub(super) struct Member<'a> {
    pub(super) leaf: &'a Leaf,
    pub(super) state: &'a Mutex<State>,
    pub(super) rate: f64,
    pub(super) weight_decay: f64,
}

/// A parameter that takes part in the step. No one else can read or change it meanwhile.
struct PendingStep<'a> {
    member: &'a Member<'a>,
    parameter: Locked<'a>,
    state: MutexGuard<'a, State>,
    grad: Tensor,
    /// They replace those of the state once the step is certain.
    new_moments: Option<Vec<Moment>>,
}

/// Steps each of `members` that has a gradient. All that can fail comes before the first change.
pub(super) fn step(mut members: Vec<Member<'_>>, rule: &dyn Rule) -> Result<()> {
    members.sort_by_key(|member| member.leaf.id());
    let mut pending = Vec::with_capacity(members.len());
    for member in &members {
        let parameter = member.leaf.lock();
        if let Some(grad) = parameter.grad()? {
            fault::report(grad.device())?;
            let state = member.state.lock();
            pending.push(PendingStep { member, parameter, state, grad, new_moments: None });
        }
    }
    let passes = pending.iter_mut().map(|step| step.prepare(rule)).collect::<Result<Vec<_>>>()?;
    Pass::take_all(passes)?;
    for PendingStep { mut state, new_moments, .. } in pending {
        state.steps = state.steps.saturating_add(1);
        if let Some(moments) = new_moments {
            state.moments = moments;
        }
    }
    Ok(())
}

impl PendingStep<'_> {
    fn prepare(&mut self, rule: &dyn Rule) -> Result<Pass<'_>> {
        let (values, pattern) = self.parameter.stored()?;
        let grad = Moment::of(&self.grad)?;
        let rows = grad.pattern.as_ref().filter(|_| pattern.is_none());
        let fits = match rows {
            Some(rows) => rows.rank() == 1,
            None => grad.pattern.as_ref() == pattern,
        };
        ensure!(
            fits,
            Layout,
            "a gradient is from before `set_data` changed its parameter's pattern"
        );

        let Member { rate, weight_decay, .. } = *self.member;
        let (number, row_sparse) = (self.state.steps as f64 + 1., rows.is_some());
        let step = rule.step(StepContext { rate, weight_decay, number, row_sparse });
        self.new_moments = self.state.refitted(rule.moments().len(), values, pattern)?;
        let moments = self.new_moments.as_mut().unwrap_or(&mut self.state.moments);
        let moments = moments.iter_mut().map(|moment| &mut moment.values).collect();
        step.prepare(
            values,
            moments,
            &grad.values,
            rows.map(|rows| rows.coordinates(0)).transpose()?,
        )
    }
}
