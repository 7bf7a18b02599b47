//! How tensors flow through the graph as gradients.
//!
//! A rule may return a gradient that is still broadcast, or has another dtype, device or pattern
//! than its input. All of that is set right here, once.

use std::panic::Location;
use std::sync::Arc;

use rushlight_autograd::{Edges, Refusal, Value};
use rushlight_dense::fault::Epoch;
use rushlight_dense::pointwise::formulas;
use rushlight_dense::{Array, Dims, ensure, error, shape};
use rushlight_sparse::Pattern;
use smallvec::smallvec;

use super::forward::Annotation;
use super::record::Backward;
use super::{anomaly, scope};
use crate::ops::Parts;
use crate::tensor::{Data, Sparse};
use crate::{DType, Device, Error, Result, Tensor};

pub(crate) type Node = rushlight_autograd::Node<Tensor>;
pub(crate) type Edge = rushlight_autograd::Edge<Tensor>;

/// Describes a tensor, and so its gradient.
#[derive(Clone)]
pub struct Slot {
    pub(crate) shape: Dims,
    pub(crate) dtype: DType,
    pub(crate) device: Device,
    pub(crate) pattern: Option<Pattern>,
}

/// Where a node came from.
pub struct Note {
    /// The user's call.
    pub(crate) location: Option<&'static Location<'static>>,
    /// For a leaf, its name in a `ParamStore`.
    pub(crate) parameter: Option<Arc<str>>,
    /// The sequence at which the op began. The nodes of a composite op share it.
    pub(crate) began: u64,
    pub(crate) epoch: Epoch,
    pub(crate) derivative: Annotation,
}

/// The edge to a new `AccumulateGrad` node for `data`.
pub(crate) fn leaf_edge(data: &Data, parameter: Option<Arc<str>>) -> Edge {
    let (slots, note) = (smallvec![Slot::of(data)], Note { parameter, ..scope::note() });
    Edge { node: Arc::new(Node::new("AccumulateGrad", Edges::new(), slots, None, note)), output: 0 }
}

impl Slot {
    #[inline(always)]
    pub(crate) fn of(data: &Data) -> Self {
        let pattern = data.pattern().cloned();
        Self { shape: data.shape(), dtype: data.dtype(), device: data.device(), pattern }
    }

    pub(crate) fn coalesced_pattern(&self) -> Result<Option<Pattern>> {
        self.pattern.as_ref().map(|pattern| Ok(pattern.coalesce()?.pattern)).transpose()
    }

    /// Whether both are dense, or store the same positions in the same layout.
    pub(crate) fn has_entries_of(&self, other: &Self) -> Result<bool> {
        Ok(self.coalesced_pattern()? == other.coalesced_pattern()?)
    }

    /// Fails unless `tensor`, which a user gave as `what`, has this shape.
    pub(crate) fn check_shape(&self, what: &str, tensor: &Tensor) -> Result<()> {
        let (shape, given) = (&self.shape[..], tensor.shape());
        ensure!(shape == given, Shape, "{what} must have shape {shape:?}, got {given:?}");
        Ok(())
    }

    /// A gradient with `value` at every stored position, which takes no memory.
    pub(crate) fn filled(&self, value: f64) -> Result<Tensor> {
        let array = |shape: &[usize]| Array::constant(shape, value.into(), self.dtype, self.device);
        Ok(match self.coalesced_pattern()? {
            None => Tensor::constant(array(&self.shape)?),
            Some(pattern) => {
                let shape = shape::join(&[&[pattern.entries()], &self.shape[pattern.rank()..]]);
                Tensor::constant(Sparse::new(pattern, array(&shape)?))
            }
        })
    }

    #[inline(never)]
    fn conform(&self, mut gradient: Tensor, keeps_rows: bool) -> Result<Tensor> {
        if !shape::equal(gradient.shape(), &self.shape) {
            // A sum that a 16-bit gradient can't hold may fit its wider input.
            gradient =
                gradient.to_dtype(gradient.dtype().promote(self.dtype))?.sum_to(&self.shape)?;
        }
        if (gradient.dtype(), gradient.device()) != (self.dtype, self.device) {
            gradient = gradient.to_dtype(self.dtype)?.to_device(self.device)?;
        }
        if self.pattern.is_none() && !gradient.is_sparse() {
            return Ok(gradient);
        }
        let given = gradient.as_sparse().map(|sparse| sparse.pattern);
        match (self.coalesced_pattern()?, given) {
            (None, Some(given)) if keeps_rows && given.rank() == 1 && gradient.dim() > 1 => {
                Ok(gradient)
            }
            (None, _) => gradient.to_dense(),
            (Some(pattern), Some(given)) if pattern.is(&given) => Ok(gradient),
            (Some(pattern), _) => {
                let values = gradient.values_at(&pattern, &self.shape[pattern.rank()..])?;
                Parts { pattern, values }.build()
            }
        }
    }
}

impl Value for Tensor {
    type Slot = Slot;
    type Note = Note;
    type Rule = Backward;
    type Error = Error;

    /// A dense leaf may keep a row-sparse gradient, which only an embedding lookup makes.
    #[inline(always)]
    fn conform(self, edge: &Edge) -> Result<Self> {
        let slot = edge.slot();
        let fits = shape::equal(self.shape(), &slot.shape)
            && (self.dtype(), self.device()) == (slot.dtype, slot.device)
            && slot.pattern.is_none()
            && !self.is_sparse();
        if fits { Ok(self) } else { slot.conform(self, edge.node.is_leaf()) }
    }

    fn accumulate(mut self, mut other: Self) -> Result<Self> {
        if other.is_sparse() && self.add_rows_in_place(&other)? {
            return Ok(self);
        }
        if self.add_in_place(&other)? {
            return Ok(self);
        }
        if other.add_in_place(&self)? { Ok(other) } else { self.add(&other) }
    }

    #[inline]
    fn examine(gradients: &[Option<Self>], node: &Node) -> Result<()> {
        if !node.is_leaf() && node.slots().iter().any(|slot| slot.device != Device::Cpu) {
            node.note().epoch.check("the graph", "run the forward pass again")?;
        }
        // Before any leaf has its gradient, so that a lack of memory changes none.
        if node.is_leaf() {
            gradients.iter().flatten().try_for_each(|gradient| gradient.compute().map(drop))?;
        }
        anomaly::check_arriving(gradients, node)
    }

    #[inline]
    fn are_one_op(node: &Node, input: &Node) -> bool {
        !input.is_leaf() && node.note().began == input.note().began
    }

    fn refuse(reason: Refusal, node: &Node) -> Error {
        let place =
            node.note().location.map(|place| format!(" (from {place})")).unwrap_or_default();
        match reason {
            Refusal::Freed => error!(
                Autograd,
                "an earlier backward freed the graph at {}{place}; to go through it a second time, \
                 give that backward `BackwardOptions::new().retain_graph(true)`",
                node.name()
            ),
            Refusal::Retired => error!(
                Autograd,
                "`set_data` changed the layout or pattern of {} after this graph was recorded; \
                 run the forward pass again",
                node.note().parameter.as_deref().unwrap_or("a leaf")
            ),
        }
    }
}

impl Tensor {
    /// Adds the stored, dense `other` to this gradient, if nothing else can see it change.
    #[inline]
    fn add_in_place(&mut self, other: &Self) -> Result<bool> {
        let data = other.data();
        if let Data::Dense(addend) = &*data
            && let Some(addend) = addend.stored().filter(|_| !other.requires_grad())
            && let Some(total) = self.writable_array()
        {
            return total.update(&formulas::ADD, &[addend.into()]).map(|()| true);
        }
        Ok(false)
    }

    /// Describes this tensor.
    pub(crate) fn slot(&self) -> Slot {
        Slot::of(&self.data())
    }

    /// The present values at this tensor's place in the graph. They stay when a leaf changes.
    pub(crate) fn snapshot(&self) -> Self {
        scope::reading_once(|| Self::with_edge(self.data().into_owned(), self.edge()))
    }
}
