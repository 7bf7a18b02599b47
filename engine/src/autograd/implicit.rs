//! Gradients of any order through the root of a recorded function.
//!
//! If `f(u, p) = 0` and the gradient of `u` is `g`, that of `p` is the gradient of `-y · f`, where
//! `Jᵀ y = g`. The closure may be gone by then, so all of this works on the graph of one run, in
//! which a placeholder stands for the root. What is computed in that inner graph comes out
//! through a node that sends the placeholder's gradient on to the root.

use rushlight_autograd::grad_since;
use rushlight_dense::Dims;

use super::Recording;
use crate::tensor::walk::{exits, identity};
use crate::tensor::{Derivative, Edge, Joint, is_grad_enabled, record_on_edges};
use crate::{Result, Tensor};

/// The graph from sequence `first` on.
#[derive(Clone)]
struct Inner {
    name: &'static str,
    first: u64,
    /// Each placeholder, and where the gradient of what it stands for goes.
    placeholders: Vec<((u64, usize), Option<Edge>)>,
}

impl Recording {
    /// The variable, at which the output is zero, as a function of all else that the output depends
    /// on. `solve` gives the vector `y` with `Jᵀ y = g`, as a differentiable function of the recording.
    pub(crate) fn into_root(
        self,
        name: &'static str,
        solve: impl Fn(&Self, &Tensor) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Tensor {
        let own = identity(&self.variable.edge().expect("a variable has an edge"));
        let mut parameters = exits(self.first, std::slice::from_ref(&self.output));
        parameters.retain(|exit| identity(exit) != own);
        let (edges, count) = (parameters.iter().cloned().map(Some).collect(), parameters.len());
        let root = vec![self.variable.data().into_owned()];
        let rule = move |joint: Joint<'_>| {
            let placeholders = vec![(own, joint.saved[0].edge())];
            let mut inner = Inner { name, first: self.first, placeholders };
            let gradient = inner.admit(&joint.gradients[0])?.numbers()?.flatten_all()?;
            let weights = solve(&self, &gradient)?.neg()?.to_dtype(self.output.dtype())?;
            let seed = self.output.slot().holding(&weights)?;
            let residual = self.output.edge().expect("it depends on a parameter");
            inner.pull_back(vec![(residual, seed)], &parameters, joint.needed)
        };
        let root = record_on_edges(name, edges, root, (&[], true), Box::new(rule)).remove(0);
        root.annotate(|| Derivative::Mixes(vec![Dims::new(); count]));
        root
    }
}

impl Inner {
    /// What stands for a `gradient` from outside.
    fn admit(&mut self, gradient: &Tensor) -> Result<Tensor> {
        let Some(edge) = gradient.edge().filter(|_| is_grad_enabled()) else {
            return Ok(gradient.detach());
        };
        let placeholder = gradient.to_variable()?;
        self.placeholders.extend(placeholder.edge().map(|own| (identity(&own), Some(edge))));
        Ok(placeholder)
    }

    /// The gradient of `roots` for each of `targets` that is `needed`, ready for the graph outside.
    fn pull_back(
        self,
        roots: Vec<(Edge, Tensor)>,
        targets: &[Edge],
        needed: &[bool],
    ) -> Result<Vec<Option<Tensor>>> {
        let wanted = targets.iter().zip(needed).filter(|(_, needed)| **needed);
        let wanted: Vec<_> = wanted.map(|(target, _)| target.clone()).collect();
        let mut found = grad_since(self.first, roots, &wanted, true)?;
        let recorded = |gradient: &&mut Tensor| is_grad_enabled() && gradient.requires_grad();
        let mut recorded: Vec<_> = found.iter_mut().flatten().filter(recorded).collect();
        let released = self.release(recorded.iter().map(|it| Tensor::clone(it)).collect());
        recorded.iter_mut().zip(released).for_each(|(gradient, released)| **gradient = released);
        let mut found = found.into_iter();
        Ok(needed.iter().map(|&needed| if needed { found.next()? } else { None }).collect())
    }

    /// The recorded `results` as outputs of one node of the graph outside.
    fn release(self, results: Vec<Tensor>) -> Vec<Tensor> {
        let targets = exits(self.first, &results);
        let outside = |target: &Edge| {
            let placeholder = self.placeholders.iter().find(|(own, _)| *own == identity(target));
            placeholder.map_or(Some(target.clone()), |(_, edge)| edge.clone())
        };
        let (name, edges) = (self.name, targets.iter().map(outside).collect());
        let data = results.iter().map(|result| result.data().into_owned()).collect();
        let ends: Vec<_> = results.iter().filter_map(Tensor::edge).collect();
        let rule = move |joint: Joint<'_>| {
            let (mut inner, mut roots) = (self.clone(), Vec::new());
            for nth in (0..ends.len()).filter(|&nth| joint.arrived[nth]) {
                roots.push((ends[nth].clone(), inner.admit(&joint.gradients[nth])?));
            }
            inner.pull_back(roots, &targets, joint.needed)
        };
        record_on_edges(name, edges, data, (&[], false), Box::new(rule))
    }
}
