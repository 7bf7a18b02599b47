//! Folds that take their elements straight from an expression.

use std::sync::Arc;

use smallvec::smallvec;

use super::lazy::NARROW;
use super::node::{Expression, Input, Node, Op};
use super::program::{Folding, Program};
use super::{Lazy, policy};
use crate::array::View;
use crate::pointwise::{Operand, formulas};
use crate::{Array, Dims, Fold, Groups, IndexMap, Result, Scalar, Segments, shape};

impl Lazy {
    /// The fold over the sorted `dims`, which stay with size 1, in the widened dtype.
    pub fn fold_dims(&self, dims: &[usize], fold: Fold) -> Result<Self> {
        let (Some(&first), Some(&last)) = (dims.first(), dims.last()) else {
            return self.to_dtype(self.dtype().widened());
        };
        if let Some(order) = self.order_in_memory() {
            let dims: Dims = (0..order.len()).filter(|&dim| dims.contains(&order[dim])).collect();
            if dims[dims.len() - 1] - dims[0] < dims.len() {
                let folded =
                    self.permute(&order).fold_dims(&dims, fold)?.permute(&shape::inverse(&order));
                return if folded.is_contiguous() { Ok(folded) } else { folded.copy() };
            }
        }
        // Kept dimensions that lie between folded ones move in front of them.
        let before = shape::others(last, dims);
        let after: Dims = (last + 1..self.shape().len()).collect();
        let size = |dims: &[usize]| shape::pick(self.shape(), dims).iter().product::<usize>();
        let (count, len, width) = (size(&before), size(dims), size(&after));
        if first == last
            && first > 0
            && (1..NARROW).contains(&len)
            && width >= NARROW
            && let Some(folded) = self.fold_slices(first, fold)?
        {
            return Ok(folded);
        }
        let ordered = self.permute(&shape::join(&[&before, dims, &after]));
        let segments = Segments::Even { count, len };
        let folded = match ordered.fused(None)? {
            Some(root) => Self::run(&root, Folding { segments, map: None, width, fold })?,
            None => segments.fold(&ordered.array()?.reshape(&[count * len, width])?, fold)?,
        };
        let kept =
            dims.iter().fold(shape::copy(self.shape()), |kept, &dim| shape::resized(&kept, dim, 1));
        Ok(folded.reshape(&kept)?.into())
    }

    /// The other order of the dimensions in which a transposed array is contiguous.
    fn order_in_memory(&self) -> Option<Dims> {
        if self.is_contiguous() {
            return None;
        }
        let mut order: Dims = (0..self.rank()).collect();
        order.sort_by_key(|&dim| std::cmp::Reverse(self.strides()[dim]));
        self.permute(&order).is_contiguous().then_some(order)
    }

    /// The fold over a short `dim` as a formula of its slices, since the result is not much smaller.
    fn fold_slices(&self, dim: usize, fold: Fold) -> Result<Option<Self>> {
        let Some(view) = self.pending().filter(|_| self.saves_memory()) else { return Ok(None) };
        let (len, shape) = (self.shape()[dim], shape::resized(self.shape(), dim, 1));
        if !policy::has_room(&Expression::of(view.source()), 2 * len) {
            return Ok(None);
        }
        let slices = (0..len).map(|at| self.narrow(dim, at, 1).pending_input(&shape));
        let Some(slices) = slices.collect::<Result<Option<Vec<_>>>>()? else { return Ok(None) };
        let (formula, start) = match fold {
            Fold::Sum => (&formulas::ADD, 0.),
            Fold::Max => (&formulas::MAXIMUM, f64::NEG_INFINITY),
            Fold::Min => (&formulas::MINIMUM, f64::INFINITY),
            Fold::Product => (&formulas::MUL, 1.),
        };
        let (dtype, mut total) = (self.dtype().widened(), None);
        for slice in slices {
            let slice = Self::from(View::of(slice, &shape));
            let so_far =
                total.as_ref().map_or(Operand::Scalar(Scalar::Float(start)), Operand::Array);
            total = Some(Self::map(formula, &[so_far, (&slice).into()], dtype, dtype)?);
        }
        Ok(total)
    }

    /// For each source of `map`, the fold of its targets' rows, in the widened dtype.
    pub fn fold_by(&self, map: &IndexMap, fold: Fold) -> Result<Array> {
        let (Groups { offsets, members }, width) =
            (map.groups()?, self.numel() / map.targets().max(1));
        // Single numbers are cheaper to compute in their own order and then to fetch.
        let fuses = members.is_none() || width > 1;
        let Some(root) = fuses.then(|| self.fused(Some(map.targets()))).transpose()?.flatten()
        else {
            return map.fold(&self.array()?, fold);
        };
        let folding =
            Folding { segments: Segments::Ragged(offsets.clone()), map: Some(map), width, fold };
        Self::run(&root, folding)?.reshape(&shape::resized(self.shape(), 0, map.bound()))
    }

    /// For each source of `map`, the sum of its targets' slices along `dim`.
    pub fn sum_by(&self, map: &IndexMap, dim: usize) -> Result<Self> {
        if dim > 0 || map.is_injective() || map.is_mostly_unlisted(self.device()) {
            return Ok(map.sum(&self.array()?, dim)?.into());
        }
        Self::from(self.fold_by(map, Fold::Sum)?).to_dtype(self.dtype())
    }

    /// The expression for a fold to read, unless a plain kernel can read the elements as they lie.
    fn fused(&self, rows: Option<usize>) -> Result<Option<Arc<Node>>> {
        let (shape, dtype) = (self.shape(), self.dtype());
        if let Some(node) = self.pending_input(shape)? {
            policy::prepare_pass(&node, rows, false)?;
            if node.result().is_none() {
                return Ok(Some(node));
            }
        }
        if self.is_contiguous() && dtype == dtype.widened() || !policy::defers(self.numel()) {
            return Ok(None);
        }
        let inputs = smallvec![Input::Stored(self.array()?.readable()?)];
        let op = Op::Map { formula: &formulas::IDENTITY, compute: dtype, inputs };
        Ok(Some(Node::new(op, shape, dtype, self.device())))
    }

    fn run(root: &Arc<Node>, folding: Folding<'_>) -> Result<Array> {
        let program = Program::new(&Expression::of(root), folding.map.map(IndexMap::targets));
        program.observed(Some(crate::fault::running_op()), || program.fold(&folding))
    }
}
