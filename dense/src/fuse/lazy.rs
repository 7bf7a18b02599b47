//! An array whose numbers may not be computed yet.

use std::sync::Arc;

use super::node::{Expression, Input, Node, Op};
use super::{policy, rewrite};
use crate::array::View;
use crate::pointwise::{self, Formula, MAX_OPERANDS, Operand, formulas};
use crate::{Array, DType, Device, Dims, IndexMap, Indices, Result, shape};

/// An operand that is broadcast this many times is stored: that is cheap, and saves the repeats.
pub(super) const NARROW: usize = 8;

/// A dense array, stored or deferred. Its shape and strides are the same either way.
#[derive(Clone)]
pub struct Lazy(Form);

#[derive(Clone)]
enum Form {
    Stored(Array),
    Deferred(View<Node>),
}

/// Evaluates `$body` with `$view` as either kind of view.
macro_rules! either {
    ($lazy:expr, $view:ident => $body:expr) => {
        match &$lazy.0 {
            Form::Stored($view) => $body,
            Form::Deferred($view) => $body,
        }
    };
}

impl From<Array> for Lazy {
    #[inline]
    fn from(array: Array) -> Self {
        Self(Form::Stored(array))
    }
}

impl From<View<Node>> for Lazy {
    fn from(view: View<Node>) -> Self {
        match view.source().result() {
            Some(result) => view.over(result).into(),
            None => Self(Form::Deferred(view)),
        }
    }
}

impl Drop for Lazy {
    #[inline]
    fn drop(&mut self) {
        either!(self, view => view.source().readers.release(view.source()));
        if let Form::Deferred(view) = &self.0
            && let Some(result) =
                view.source().result().filter(|_| Arc::strong_count(view.source()) == 1)
        {
            result.source().readers.release(result.source());
        }
    }
}

impl Lazy {
    /// The size of each dimension.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        either!(self, view => view.shape())
    }

    /// A copy of the shape.
    #[inline(always)]
    pub fn dims(&self) -> Dims {
        either!(self, view => view.dims())
    }

    /// The number of dimensions.
    pub fn rank(&self) -> usize {
        self.shape().len()
    }

    /// The number of elements.
    pub fn numel(&self) -> usize {
        either!(self, view => view.numel())
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        match &self.0 {
            Form::Stored(array) => array.dtype(),
            Form::Deferred(view) => view.source().dtype,
        }
    }

    /// Where the elements live.
    #[inline]
    pub fn device(&self) -> Device {
        match &self.0 {
            Form::Stored(array) => array.device(),
            Form::Deferred(view) => view.source().device,
        }
    }

    /// The step, in elements, along each dimension.
    pub fn strides(&self) -> &[usize] {
        either!(self, view => view.strides())
    }

    /// The position of the first element in the buffer.
    pub fn offset(&self) -> usize {
        either!(self, view => view.offset())
    }

    /// Whether the elements lie in row-major order with no gaps.
    pub fn is_contiguous(&self) -> bool {
        either!(self, view => view.is_contiguous())
    }

    /// The view of a node that has no result yet.
    pub(super) fn pending(&self) -> Option<&View<Node>> {
        match &self.0 {
            Form::Deferred(view) if view.source().result().is_none() => Some(view),
            _ => None,
        }
    }

    /// Whether it is deferred, and storing it would take much more memory than it holds.
    pub fn saves_memory(&self) -> bool {
        self.pending().is_some_and(|view| view.source().costs.saves_memory())
    }

    /// Says that a backward pass will read it again, so a costly one is best stored when first computed.
    #[inline]
    pub fn expect_another_read(&self) {
        if let Some(view) = self.pending() {
            view.source().costs.expect_another_read();
        }
    }

    /// The bytes of its elements, or of those that it is computed from. A broadcast one counts once.
    pub fn stored_bytes(&self) -> usize {
        match self.pending() {
            Some(view) => {
                Expression::of(view.source()).arrays().into_iter().map(Array::stored_bytes).sum()
            }
            None => either!(self, view => view.unexpanded().numel()) * self.dtype().size_in_bytes(),
        }
    }

    /// The elements, which are computed once for all clones and views.
    #[inline]
    pub fn array(&self) -> Result<Array> {
        match &self.0 {
            Form::Stored(array) => Ok(array.clone()),
            Form::Deferred(view) => Ok(view.over(view.source().store()?)),
        }
    }

    /// The array, for its holder to write into if nothing else holds it, or to replace.
    pub fn array_mut(&mut self) -> Result<&mut Array> {
        if let Form::Deferred(_) = self.0 {
            *self = self.array()?.into();
        }
        let Form::Stored(array) = &mut self.0 else { unreachable!("it is stored now") };
        Ok(array)
    }

    /// The array, if it is stored.
    #[inline]
    pub fn stored(&self) -> Option<&Array> {
        if let Form::Stored(array) = &self.0 { Some(array) } else { None }
    }

    /// The array, if it is computed and a kernel may write into it.
    #[inline]
    pub fn writable(&mut self) -> Option<&mut Array> {
        if self.stored().is_none() {
            self.pending().is_none().then(|| self.array_mut())?.ok()?;
        }
        let Form::Stored(array) = &mut self.0 else { return None };
        array.is_writable().then_some(array)
    }

    /// The same elements in another shape, if the strides allow that without a copy.
    pub fn try_view(&self, shape: &[usize]) -> Result<Option<Self>> {
        either!(self, view => Ok(view.try_view(shape)?.map(Self::from)))
    }

    /// The same elements in another shape; a copy only if the strides demand one.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        match self.try_view(shape)? {
            Some(view) => Ok(view),
            None => self.copy()?.reshape(shape),
        }
    }

    /// The elements in row-major order, in a buffer of their own.
    pub fn copy(&self) -> Result<Self> {
        let spreads = self.pending().is_none() && 2 * self.stored_bytes() <= self.bytes();
        if self.saves_memory() || spreads && policy::defers(self.numel()) {
            return Self::map(&formulas::IDENTITY, &[self.into()], self.dtype(), self.dtype());
        }
        Ok(self.array()?.copy()?.into())
    }

    pub(super) fn bytes(&self) -> usize {
        self.numel().saturating_mul(self.dtype().size_in_bytes())
    }

    /// Dimension `i` of the result is dimension `order[i]` of this array.
    pub fn permute(&self, order: &[usize]) -> Self {
        either!(self, view => view.permute(order).into())
    }

    /// `len` positions along `dim`, from `start` on.
    pub fn narrow(&self, dim: usize, start: usize, len: usize) -> Self {
        either!(self, view => view.narrow(dim, start, len).into())
    }

    /// The array repeated along new leading dimensions and along those of size 1.
    pub fn expand(&self, shape: &[usize]) -> Result<Self> {
        either!(self, view => Ok(view.expand(shape)?.into()))
    }

    /// The array with each dimension that only repeats cut back to size 1.
    pub fn unexpanded(&self) -> Self {
        either!(self, view => view.unexpanded().into())
    }

    /// The array with elements of `dtype`.
    pub fn to_dtype(&self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype() {
            return Ok(self.clone());
        }
        let source = self.unexpanded();
        Self::map(&formulas::IDENTITY, &[(&source).into()], self.dtype(), dtype)?
            .expand(self.shape())
    }

    /// The formula of `operands`, computed as `compute` and rounded to `dtype`.
    #[inline]
    pub fn map(
        formula: &'static Formula,
        operands: &[Operand<'_, Self>],
        compute: DType,
        dtype: DType,
    ) -> Result<Self> {
        let (mut stored, mut all_stored) = ([Operand::from(0.); MAX_OPERANDS], true);
        for (stored, operand) in stored.iter_mut().zip(operands) {
            match *operand {
                Operand::Scalar(number) => *stored = number.into(),
                Operand::Array(Self(Form::Stored(array))) => *stored = array.into(),
                Operand::Array(_) => all_stored = false,
            }
        }
        Self::map_now(
            formula,
            operands,
            all_stored.then(|| &stored[..operands.len()]),
            compute,
            dtype,
        )
    }

    /// [`map`](Self::map), with the operands as arrays if all are `stored`.
    fn map_now(
        formula: &'static Formula,
        operands: &[Operand<'_, Self>],
        stored: Option<&[Operand<'_>]>,
        compute: DType,
        dtype: DType,
    ) -> Result<Self> {
        let arrays = operands.iter().filter_map(Operand::array);
        let (shape, device) = pointwise::joint_shape(arrays.map(|x| (x.shape(), x.device())))?;
        let len = shape.iter().fold(1usize, |len, &size| len.saturating_mul(size));
        let Some(stored) = stored.filter(|_| !policy::defers(len)) else {
            return Self::map_later(formula, operands, compute, dtype, &shape, device);
        };
        let mut out = Array::empty(&shape, dtype, device)?;
        pointwise::run(&mut out, false, formula, stored, compute)?;
        Ok(out.into())
    }

    /// Apart from [`map`](Self::map), whose speed on tiny arrays it would spoil.
    #[inline(never)]
    fn map_later(
        formula: &'static Formula,
        operands: &[Operand<'_, Self>],
        compute: DType,
        dtype: DType,
        shape: &[usize],
        device: Device,
    ) -> Result<Self> {
        shape::count(shape)?;
        formula.check(compute)?;
        let input = |operand: &Operand<'_, Self>| match *operand {
            Operand::Scalar(number) => Ok(Input::Number(number)),
            Operand::Array(array) => array.input(shape),
        };
        let inputs = operands.iter().map(input).collect::<Result<_>>()?;
        Self::of(Node::new(Op::Map { formula, compute, inputs }, shape, dtype, device))
    }

    /// Each target's slice along `dim`; zero where it has no source.
    pub fn gather(&self, map: &IndexMap, dim: usize) -> Result<Self> {
        let (table, shape) = (self.array()?, shape::resized(self.shape(), dim, map.targets()));
        let len = shape::count(&shape)?;
        let defers = dim == 0
            && policy::defers(len)
            && Indices::dtype_for(map.bound()) == DType::I32
            && table.unexpanded().shape()[0] > 1
            && policy::held_by(&table) / table.dtype().size_in_bytes() <= len;
        if !defers {
            return Ok(map.gather(&table, dim)?.into());
        }
        let has_gaps = table.strides().last().is_some_and(|&stride| stride > 1) && table.rank() > 1;
        let table = if has_gaps { table.contiguous()? } else { table };
        let op = Op::Gather { table, list: map.sources().clone() };
        Self::of(Node::new(op, &shape, self.dtype(), self.device()))
    }

    /// A new node's result: deferred if that pays.
    pub(super) fn of(node: Arc<Node>) -> Result<Self> {
        if !policy::admit(&node) {
            return Ok(node.store()?.clone().into());
        }
        let shape = node.shape.clone();
        Ok(View::of(node, &shape).into())
    }

    /// This array, broadcast to `shape`, as the input of a node.
    pub(super) fn input(&self, shape: &[usize]) -> Result<Input> {
        match self.pending_input(shape)? {
            Some(node) => Ok(Input::Node(node)),
            None => self.array()?.readable()?.expand(shape).map(Input::Stored),
        }
    }

    /// [`input`](Self::input), if that needs nothing stored.
    pub(super) fn pending_input(&self, shape: &[usize]) -> Result<Option<Arc<Node>>> {
        let Some(view) = self.pending() else { return Ok(None) };
        let (node, view) = (view.source(), view.expand(shape)?);
        if view.is_contiguous() && view.numel() == node.len() {
            return Ok(Some(node.clone()));
        }
        let is_narrow = node.len() <= view.numel() / NARROW;
        if is_narrow || view.numel() == 0 || !self.saves_memory() {
            return Ok(None);
        }
        rewrite::viewed(&view)
    }
}
