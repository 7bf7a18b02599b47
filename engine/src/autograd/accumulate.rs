//! Adding a gradient to a total: in place if possible, and for a row-sparse one at the cost of its rows.

use rushlight_autograd::{Sink, Value};
use rushlight_dense::Kernel;
use rushlight_dense::pointwise::formulas;

use crate::tensor::{Data, GradCell, Sparse, call};
use crate::{Result, Tensor};

/// A gradient must not change with the leaf that it was taken from.
fn as_value(gradient: Tensor) -> Tensor {
    if gradient.as_leaf().is_some() { gradient.snapshot() } else { gradient }
}

impl Sink<Tensor> for GradCell {
    fn receive(&self, gradient: Tensor) -> Result<()> {
        let gradient = as_value(gradient);
        if let Some((total, _)) = &mut *self.0.lock()
            && total.add_rows_in_place(&gradient)?
        {
            return Ok(());
        }
        self.update(gradient, |gradient, earlier| match earlier {
            // The new gradient goes first: it may be added to in place, and a failure loses nothing.
            Some(earlier) => gradient.accumulate(earlier),
            None if gradient.is_sparse() => Ok(gradient),
            None => gradient.contiguous(),
        })
    }
}

impl Tensor {
    /// Replaces the collected gradient of a leaf by one of the same shape.
    #[track_caller]
    pub fn set_grad(&self, gradient: &Self) -> Result<()> {
        call("set_grad", || {
            let leaf = self.leaf()?;
            let edge = &leaf.accumulator();
            edge.slot().check_shape("the gradient", gradient)?;
            leaf.grad.update(as_value(gradient.clone()).conform(edge)?, |gradient, _| Ok(gradient))
        })
    }

    /// Adds the stored, dense `other` to this gradient, if nothing else can see it change.
    #[inline]
    pub(super) fn add_in_place(&mut self, other: &Self) -> Result<bool> {
        let data = other.data();
        if let Data::Dense(addend) = &*data
            && let Some(addend) = addend.stored().filter(|_| !other.requires_grad())
            && let Some(total) = self.writable_array()
        {
            return total.update(&formulas::ADD, &[addend.into()]).map(|()| true);
        }
        Ok(false)
    }

    /// Adds the gradient `other` to this one in place, if it is row-sparse and nothing else can see
    /// this one change. Returns whether it did. If it fails, the total is what it was.
    pub(super) fn add_rows_in_place(&mut self, other: &Self) -> Result<bool> {
        let is_rows = |sparse: &Sparse| sparse.pattern.rank() == 1 && !other.requires_grad();
        let Some(more) = other.as_sparse().filter(is_rows) else { return Ok(false) };
        if let Some(total) =
            self.writable_array().filter(|total| total.device().has(Kernel::AddInPlace))
        {
            more.pattern.positions_in(&[0])?.add_sum_to(&more.values.array()?, 0, total)?;
            return Ok(true);
        }
        // Gradients on one pattern, as those of a sparse vector are, add their values.
        match self.own_sparse().filter(|total| total.pattern != more.pattern) {
            Some(total) => append(total, more).map(|()| true),
            None => Ok(false),
        }
    }
}

/// Lists the rows of `more` after those of `total`. Duplicates are summed whenever the room runs
/// out, so the total never takes more than a few times the memory of its distinct rows.
fn append(total: &mut Sparse, mut more: Sparse) -> Result<()> {
    if !total.values.array_mut()?.has_room_for(&more.values.array()?) {
        (*total, more) = (total.clone().coalesced()?, more.coalesced()?);
    }
    let rows = more.values.array()?;
    let Sparse { mut pattern, mut values, .. } = std::mem::replace(total, more.clone());
    let appended = values
        .array_mut()
        .and_then(|values| values.append(&rows))
        .and_then(|()| pattern.append(&more.pattern));
    let values = values.narrow(0, 0, pattern.entries());
    *total = Sparse::new(pattern, values);
    appended
}
