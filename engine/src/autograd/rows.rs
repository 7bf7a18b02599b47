//! Adding a row-sparse gradient to a total, at a cost that follows its own rows.

use crate::tensor::Sparse;
use crate::{Device, Result, Tensor};

impl Tensor {
    /// Adds the gradient `other` to this one in place, if it is row-sparse and nothing else can see
    /// this one change. Returns whether it did. If it fails, the total is what it was.
    pub(crate) fn add_rows_in_place(&mut self, other: &Self) -> Result<bool> {
        let is_rows = |sparse: &Sparse| sparse.pattern.rank() == 1 && !other.requires_grad();
        let Some(more) = other.as_sparse().filter(is_rows) else { return Ok(false) };
        if let Some(total) = self.writable_array().filter(|total| total.device() == Device::Cpu) {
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
