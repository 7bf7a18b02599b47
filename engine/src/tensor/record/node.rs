//! What a node of the graph knows of its outputs and of the call that made it.

use std::panic::Location;
use std::sync::Arc;

use rushlight_autograd::Edges;
use rushlight_dense::fault::Epoch;
use rushlight_dense::{Array, Dims, ensure, shape};
use rushlight_sparse::Pattern;
use smallvec::smallvec;

use super::derivative::Annotation;
use super::scope;
use crate::tensor::{Data, Sparse};
use crate::{DType, Device, Result, Tensor};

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

    /// The shape of the stored numbers.
    pub(crate) fn stored_shape(&self) -> Result<Dims> {
        Ok(match self.coalesced_pattern()? {
            None => self.shape.clone(),
            Some(pattern) => shape::join(&[&[pattern.entries()], &self.shape[pattern.rank()..]]),
        })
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
        let array = Array::constant(&self.stored_shape()?, value.into(), self.dtype, self.device)?;
        Ok(match self.coalesced_pattern()? {
            None => Tensor::constant(array),
            Some(pattern) => Tensor::constant(Sparse::new(pattern, array)),
        })
    }
}

impl Tensor {
    /// Describes this tensor.
    pub(crate) fn slot(&self) -> Slot {
        Slot::of(&self.data())
    }

    /// The present values at this tensor's place in the graph. They stay when a leaf changes.
    pub(crate) fn snapshot(&self) -> Self {
        scope::reading_once(|| Self::with_edge(self.data().into_owned(), self.edge()))
    }

    /// These numbers as a variable: a graph ends at it, and no gradient collects there.
    pub(crate) fn to_variable(&self) -> Result<Self> {
        let dtype = self.dtype();
        ensure!(
            dtype.is_float(),
            DType,
            "only floating-point tensors have gradients, got {dtype}; use `to_dtype`"
        );
        let data = self.data().into_owned().computed()?;
        let edge = leaf_edge(&data, None);
        Ok(Self::with_edge(data, Some(edge)))
    }
}
