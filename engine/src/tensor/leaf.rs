//! Leaves, the only tensors that change, and the gradients that collect at them.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, RwLock};
use rushlight_autograd::{Sink, Value};
use rushlight_dense::{Array, bail, ensure};

use super::{Body, Data, Sparse, Tensor};
use crate::Result;
use crate::autograd::{Edge, Slot, call, leaf_edge};

/// A gradient that passes add to.
#[derive(Default)]
pub(crate) struct GradCell(Mutex<Option<Tensor>>);

impl Sink<Tensor> for GradCell {
    fn receive(&self, gradient: Tensor) -> Result<()> {
        let mut total = self.0.lock();
        if let Some(total) = &mut *total
            && total.add_rows_in_place(&gradient)?
        {
            return Ok(());
        }
        let sum = match total.clone() {
            // The new gradient goes first: it may be added to in place, and a failure loses nothing.
            Some(earlier) => gradient.accumulate(earlier)?,
            None if gradient.is_sparse() => gradient,
            None => gradient.contiguous()?,
        };
        *total = Some(sum);
        Ok(())
    }
}

pub(crate) struct Leaf {
    /// The edge leads to the leaf's `AccumulateGrad` node, whose slot describes the data.
    state: RwLock<(Data, Edge)>,
    grad: Arc<GradCell>,
    frozen: AtomicBool,
}

impl Leaf {
    pub(super) fn data(&self) -> Data {
        self.inspect(Data::clone)
    }

    pub(super) fn inspect<R>(&self, look: impl FnOnce(&Data) -> R) -> R {
        look(&self.state.read().0)
    }

    pub(super) fn edge(&self) -> Option<Edge> {
        self.inspect_edge(Edge::clone)
    }

    pub(super) fn inspect_edge<R>(&self, look: impl FnOnce(&Edge) -> R) -> Option<R> {
        (!self.frozen.load(Relaxed)).then(|| look(&self.state.read().1))
    }

    /// A frozen leaf gets no gradient, but can still be set. Buffers are frozen leaves.
    pub(crate) fn set_frozen(&self, frozen: bool) {
        self.frozen.store(frozen, Relaxed);
    }

    /// Lets an optimizer change the numbers: a dense tensor's, or a sparse one's coalesced values.
    ///
    /// `step` gets the only handle that the leaf has, so it can write in place unless a graph
    /// still holds the old numbers.
    pub(crate) fn update(&self, step: impl FnOnce(&mut Array) -> Result<()>) -> Result<()> {
        let data = &mut self.state.write().0;
        if let Data::Sparse(sparse) = data {
            *sparse = sparse.clone().coalesced()?;
        }
        match data {
            Data::Dense(array) | Data::Sparse(Sparse { values: array, .. }) => step(array),
            Data::Number(_) => Ok(()),
        }
    }
}

fn watch(edge: &Edge, cell: &Arc<GradCell>) {
    let sink: Weak<GradCell> = Arc::downgrade(cell);
    edge.add_sink(sink);
}

impl Tensor {
    /// A new leaf with this tensor's data. A `name` shows in the printed graph.
    pub(crate) fn to_leaf(&self, name: Option<Arc<str>>) -> Self {
        Self::with_body(self.data().into_owned(), |data| {
            let (edge, grad) = (leaf_edge(&data, name), Arc::default());
            watch(&edge, &grad);
            let frozen = AtomicBool::new(!data.dtype().is_float());
            Body::Leaf(Leaf { state: RwLock::new((data, edge)), grad, frozen })
        })
    }

    /// The changeable part of a leaf.
    pub(crate) fn leaf(&self) -> Result<&Leaf> {
        match &self.0.body {
            Body::Leaf(leaf) => Ok(leaf),
            Body::Value { .. } => {
                bail!(Autograd, "only a parameter or a leaf from `requires_grad_(true)` can change")
            }
        }
    }

    /// Whether this is a leaf that got its present layout and pattern after node `sequence` was due.
    pub(crate) fn changed_form_since(&self, sequence: u64) -> bool {
        matches!(&self.0.body, Body::Leaf(leaf) if leaf.state.read().1.node.sequence() >= sequence)
    }

    fn grad_cell(&self) -> Option<&GradCell> {
        match &self.0.body {
            Body::Leaf(leaf) => Some(&leaf.grad),
            Body::Value { retained_grad, .. } => retained_grad.get().map(Arc::as_ref),
        }
    }

    /// With `true`, a new leaf that collects gradients; with `false`, a detached tensor.
    ///
    /// Either way the result starts a graph of its own. Only floating-point tensors have gradients.
    ///
    /// ```
    /// # use rushlight::{Device, Tensor};
    /// let x = Tensor::new([1f32, 2.], Device::Cpu)?.requires_grad_(true)?;
    /// x.mul(&x)?.sum_all()?.backward()?;
    /// assert_eq!(x.grad().unwrap().to_vec::<f32>()?, [2., 4.]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn requires_grad_(self, requires_grad: bool) -> Result<Self> {
        call("requires_grad_", || {
            let dtype = self.dtype();
            ensure!(
                !requires_grad || dtype.is_float(),
                DType,
                "only floating-point tensors have gradients, got {dtype}; use `to_dtype`"
            );
            Ok(if requires_grad { self.to_leaf(None) } else { self.detach() })
        })
    }

    /// Whether ops on this tensor are recorded.
    pub fn requires_grad(&self) -> bool {
        match &self.0.body {
            Body::Value { edge, .. } => edge.is_some(),
            Body::Leaf(leaf) => !leaf.frozen.load(Relaxed),
        }
    }

    /// Whether no recorded op made this tensor.
    pub fn is_leaf(&self) -> bool {
        self.edge().is_none_or(|edge| edge.node.is_leaf())
    }

    /// The present values, outside any graph.
    pub fn detach(&self) -> Self {
        Self::constant(self.data().into_owned())
    }

    /// The sum of the gradients that [`backward`](Self::backward) has sent to this leaf, or to
    /// this result after [`retain_grad`](Self::retain_grad).
    ///
    /// That of a sparse tensor has its layout and its coalesced entries.
    pub fn grad(&self) -> Option<Self> {
        self.grad_cell()?.0.lock().clone()
    }

    /// Forgets the collected gradient.
    pub fn zero_grad(&self) {
        if let Some(cell) = self.grad_cell() {
            cell.0.lock().take();
        }
    }

    /// Replaces the collected gradient of a leaf by one of the same shape.
    #[track_caller]
    pub fn set_grad(&self, gradient: &Self) -> Result<()> {
        call("set_grad", || {
            let leaf = self.leaf()?;
            let edge = leaf.state.read().1.clone();
            edge.slot().check_shape("the gradient", gradient)?;
            *leaf.grad.0.lock() = Some(gradient.clone().conform(&edge)?);
            Ok(())
        })
    }

    /// Makes [`grad`](Self::grad) work for this result too.
    #[track_caller]
    pub fn retain_grad(&self) -> Result<()> {
        call("retain_grad", || {
            ensure!(self.requires_grad(), Autograd, "the tensor does not require a gradient");
            if let Body::Value { edge: Some(edge), retained_grad, .. } = &self.0.body {
                retained_grad.get_or_init(|| {
                    let cell = Arc::default();
                    watch(edge, &cell);
                    cell
                });
            }
            Ok(())
        })
    }

    /// Gives a leaf, and all its clones, new values of the same shape, dtype and device.
    ///
    /// Graphs that exist keep the values that they saw. A new layout or pattern clears the
    /// gradient, and a backward through an older graph is then an error.
    #[track_caller]
    pub fn set_data(&self, values: &Self) -> Result<()> {
        call("set_data", || {
            let leaf = self.leaf()?;
            leaf.state.read().1.slot().check_shape("the new data", values)?;
            let (dtype, given) = (self.dtype(), values.dtype());
            ensure!(dtype == given, DType, "the new data must be {dtype}, got {given}");
            self.device().expect_same(values.device())?;

            let data = values.data().into_owned();
            let mut state = leaf.state.write();
            let same_form = state.1.slot().has_entries_of(&Slot::of(&data))?;
            if !same_form {
                let edge = leaf_edge(&data, state.1.node.note().parameter.clone());
                state.1.node.retire(&edge.node);
                state.1 = edge;
            }
            state.0 = data;
            drop(state);
            if !same_form {
                self.zero_grad();
            }
            Ok(())
        })
    }
}
