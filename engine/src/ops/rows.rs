//! Moving the slices of a dense tensor by a map. A gather and a sum are each other's gradient.

use rushlight_dense::{IndexMap, shape};
use rushlight_sparse::Transfer;
use rushlight_sparse::circuit::Step;

use super::picks::add_to_elements;
use crate::tensor::{Derivative, Record, op};
use crate::{Result, Tensor};

impl Tensor {
    /// Moves the rows of this dense tensor.
    pub(crate) fn transfer(&self, transfer: &Transfer) -> Result<Self> {
        match transfer {
            Transfer::Same => Ok(self.clone()),
            Transfer::Slice(rows) => self.narrow(0, rows.start, rows.len()),
            Transfer::Gather(map) => self.gather_by(map, 0),
            Transfer::Sum(map) => self.sum_by(map, 0),
        }
    }

    /// The slice along `dim` that `map` names for each target.
    pub(crate) fn gather_by(&self, map: &IndexMap, dim: usize) -> Result<Self> {
        op("index_select", "IndexSelectBackward0", &[self], || {
            let derivative = || Derivative::moves([Step::select(self.shape(), dim, map)]);
            let (mut record, map) = (Record::new(self.dense()?.gather(map, dim)?), map.clone());
            // The gradient of a few rows, such as a batch of a table, need not touch the others.
            if map.lists_few(dim, self.device()) {
                let (selected, added) = (map.clone(), map.clone());
                record = record.adding_in_place(
                    move |x| x.gather_by(&selected, dim),
                    move |grad, total| added.add_sum_to(grad, dim, total),
                );
            }
            record.input(self, [], move |grad, []| grad.sum_by(&map, dim)).finish_as(derivative)
        })
    }

    /// For each source of `map`, the sum of its targets' slices along `dim`.
    pub(crate) fn sum_by(&self, map: &IndexMap, dim: usize) -> Result<Self> {
        op("index_add", "IndexAddBackward0", &[self], || {
            let derivative = || Derivative::moves([Step::select(self.shape(), dim, map).t()]);
            let (result, map) = (self.dense()?.sum_by(map, dim)?, map.clone());
            Record::new(result)
                .input(self, [], move |grad, []| grad.gather_by(&map, dim))
                .finish_as(derivative)
        })
    }

    /// The elements of this dense tensor that `map` lists in row-major order, as a vector.
    pub(super) fn gather_elements(&self, map: &IndexMap) -> Result<Self> {
        let [selected, added, spread] = [(); 3].map(|()| map.clone());
        let flat = move |x: &Self| x.view_as(&[selected.bound()])?.gather_by(&selected, 0);
        if !map.lists_few(0, self.device()) {
            return flat(self);
        }
        let shape = shape::copy(self.shape());
        Record::new(flat(&self.detach())?.array()?)
            .adding_in_place(flat, move |grad, total| add_to_elements(&added, grad, total))
            .input(self, [], move |grad, []| grad.sum_by(&spread, 0)?.view_as(&shape))
            .finish_as(|| Derivative::moves([Step::select(&[map.bound()], 0, map)]))
    }
}
