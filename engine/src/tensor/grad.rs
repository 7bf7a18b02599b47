//! The gradients that collect at leaves, and at results that retain theirs.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rushlight_dense::fault::Epoch;
use rushlight_dense::{Array, ensure};

use super::{Body, Data, Edge, Tensor, call};
use crate::Result;

/// A gradient that passes add to, and when the first of them did.
#[derive(Default)]
pub(crate) struct GradCell(pub(crate) Mutex<Option<(Tensor, Epoch)>>);

impl GradCell {
    /// A cell for what arrives at `edge`.
    pub(super) fn watching(edge: &Edge) -> Arc<Self> {
        let cell = Arc::default();
        let sink: Weak<Self> = Arc::downgrade(&cell);
        edge.add_sink(sink);
        cell
    }

    pub(super) fn clear(&self) {
        self.0.lock().take();
    }

    /// The gradient, unless a GPU has reported a bad index since it was computed.
    pub(super) fn trusted(&self) -> Result<Option<Tensor>> {
        let Some((gradient, epoch)) = self.0.lock().clone() else { return Ok(None) };
        epoch.check(gradient.device(), "a gradient", "call `zero_grad` and compute it again")?;
        Ok(Some(gradient))
    }

    /// Sets the gradient to what `combine` makes of the `given` one and the present one.
    pub(crate) fn update(
        &self,
        given: Tensor,
        combine: impl FnOnce(Tensor, Option<Tensor>) -> Result<Tensor>,
    ) -> Result<()> {
        let mut total = self.0.lock();
        let (earlier, epoch) = total.clone().unzip();
        *total = Some((combine(given, earlier)?, epoch.unwrap_or_else(Epoch::now)));
        Ok(())
    }
}

impl Tensor {
    fn grad_cell(&self) -> Option<&GradCell> {
        match &self.0.body {
            Body::Leaf(leaf) => Some(&leaf.grad),
            Body::Value { retained_grad, .. } => retained_grad.get().map(Arc::as_ref),
        }
    }

    /// The sum of the gradients that [`backward`](Self::backward) has sent to this leaf, or to
    /// this result after [`retain_grad`](Self::retain_grad).
    ///
    /// That of a sparse tensor has its layout and its coalesced entries.
    pub fn grad(&self) -> Option<Self> {
        self.grad_cell()?.0.lock().as_ref().map(|(gradient, _)| gradient.clone())
    }

    /// Forgets the collected gradient.
    pub fn zero_grad(&self) {
        if let Some(cell) = self.grad_cell() {
            cell.clear();
        }
    }

    /// Lets `change` write into the stored numbers of the gradients of `leaves`, each of which counts
    /// once. They leave any graph. No pass adds to them meanwhile.
    pub(crate) fn change_gradients<R>(
        leaves: &[Self],
        change: impl FnOnce(Vec<&mut Array>) -> Result<R>,
    ) -> Result<R> {
        let mut leaves = leaves.iter().map(Self::leaf).collect::<Result<Vec<_>>>()?;
        leaves.sort_by_key(|leaf| leaf.id());
        leaves.dedup_by_key(|leaf| leaf.id());
        let mut cells: Vec<_> = leaves.iter().map(|leaf| leaf.grad.0.lock()).collect();
        let gradients = cells.iter_mut().filter_map(|cell| cell.as_mut());
        change(gradients.map(|(gradient, _)| gradient.stored_mut()).collect::<Result<_>>()?)
    }

    /// Turns this handle into the only one of a constant, and gives its coalesced numbers.
    fn stored_mut(&mut self) -> Result<&mut Array> {
        *self = match self.as_sparse() {
            Some(sparse) => Self::constant(sparse.coalesced()?),
            None => self.detach(),
        };
        match Arc::get_mut(&mut self.0).map(|inner| &mut inner.body) {
            Some(Body::Value { data: Data::Dense(values), .. }) => values.array_mut(),
            Some(Body::Value { data: Data::Sparse(sparse), .. }) => sparse.values.array_mut(),
            _ => unreachable!("a gradient is a tensor, and this one is new"),
        }
    }

    /// Makes [`grad`](Self::grad) work for this result too.
    #[track_caller]
    pub fn retain_grad(&self) -> Result<()> {
        call("retain_grad", || {
            ensure!(self.requires_grad(), Autograd, "the tensor does not require a gradient");
            if let Body::Value { edge: Some(edge), retained_grad, .. } = &self.0.body {
                retained_grad.get_or_init(|| GradCell::watching(edge));
            }
            Ok(())
        })
    }
}
