//! How tensors flow through the graph as gradients.
//!
//! A rule may return a gradient that is still broadcast, or has another dtype, device or pattern
//! than its input. All of that is set right here, once.

use rushlight_autograd::{Refusal, Value};
use rushlight_dense::{error, shape};

use crate::ops::Parts;
use crate::tensor::{Backward, Edge, Node, Note, Slot, anomaly};
use crate::{Error, Result, Tensor};

impl Slot {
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
        if node.is_leaf() {
            // Before any leaf has its gradient, so that a lack of memory changes none.
            gradients.iter().flatten().try_for_each(|gradient| gradient.compute().map(drop))?;
        } else {
            for slot in node.slots() {
                node.note().epoch.check(slot.device, "the graph", "run the forward pass again")?;
            }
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
                 give that backward `BackwardOptions::new().retain_graph(true)`, or \
                 `create_graph(true)` if its gradients are part of this loss",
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
