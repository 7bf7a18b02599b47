//! Views: other shapes and strides over the same buffer.

use std::sync::Arc;

use smallvec::smallvec;

use super::walk::{self, Runs};
use super::{Array, View};
use crate::shape::{self, Dims};
use crate::{Result, ensure};

impl<B> View<B> {
    /// All elements of `buffer`, in row-major order.
    #[inline(always)]
    pub(crate) fn of(buffer: Arc<B>, shape: &[usize]) -> Self {
        let strides = shape::row_major_strides(shape);
        Self { buffer, shape: shape::copy(shape), strides, offset: 0 }
    }

    /// What this is a view of.
    #[inline]
    pub(crate) fn source(&self) -> &Arc<B> {
        &self.buffer
    }

    /// The same view of the elements of the contiguous `array`.
    pub(crate) fn over(&self, array: &Array) -> Array {
        array.view(self.shape.clone(), self.strides.clone(), array.offset + self.offset)
    }

    /// The fewest dimensions that reach the same elements in the same order.
    pub(crate) fn runs(&self) -> Runs {
        walk::runs(&self.shape, &self.strides)
    }

    /// The elements as rows of `width`, if those are evenly spaced: the step from one to the next,
    /// and the runs within one.
    pub(crate) fn as_rows(&self, width: usize) -> Option<(usize, Runs)> {
        let (mut outer, mut inner, mut left) = (self.runs(), Runs::new(), width);
        while left > 1 {
            let (size, stride) = outer.pop()?;
            let taken = size.min(left);
            if size.max(left) % taken != 0 {
                return None;
            }
            outer.extend((size > taken).then_some((size / taken, stride * taken)));
            inner.insert(0, (taken, stride));
            left /= taken;
        }
        inner.extend(inner.is_empty().then_some((1, 1)));
        (outer.len() <= 1).then(|| (outer.first().map_or(0, |run| run.1), inner))
    }

    pub(crate) fn view(&self, shape: Dims, strides: Dims, offset: usize) -> Self {
        // An empty view may start past the end of its buffer.
        let offset = if shape.contains(&0) { 0 } else { offset };
        Self { buffer: self.buffer.clone(), shape, strides, offset }
    }

    /// The same elements in another shape, if the strides allow that without a copy.
    pub(crate) fn try_view(&self, shape: &[usize]) -> Result<Option<Self>> {
        ensure!(
            shape::count(shape)? == self.numel(),
            Shape,
            "can't view shape {:?} as {shape:?}: the element counts differ",
            self.shape()
        );
        let mut strides = shape::row_major_strides(shape);
        if !self.is_contiguous() {
            // Each run of the source that has one stride must be filled by whole dimensions.
            let mut runs = self.runs().into_iter().rev();
            let (mut left, mut step) = (1, 1);
            for (&size, stride) in shape.iter().zip(&mut strides).rev() {
                if left == 1 && size != 1 {
                    (left, step) = runs.next().unwrap_or_default();
                }
                if left % size != 0 {
                    return Ok(None);
                }
                (*stride, left, step) = (step, left / size, step * size);
            }
        }
        Ok(Some(self.view(shape::copy(shape), strides, self.offset)))
    }

    /// Dimension `i` of the result is dimension `order[i]` of this array.
    pub fn permute(&self, order: &[usize]) -> Self {
        self.view(shape::pick(&self.shape, order), shape::pick(&self.strides, order), self.offset)
    }

    /// The array with two dimensions swapped.
    pub fn transpose(&self, a: usize, b: usize) -> Self {
        let mut view = self.clone();
        view.shape.swap(a, b);
        view.strides.swap(a, b);
        view
    }

    /// `len` positions along `dim`, from `start` on.
    pub fn narrow(&self, dim: usize, start: usize, len: usize) -> Self {
        assert!(start + len <= self.shape[dim]);
        let offset = self.offset + start * self.strides[dim];
        self.view(shape::resized(&self.shape, dim, len), self.strides.clone(), offset)
    }

    /// The array repeated along new leading dimensions and along those of size 1.
    pub fn expand(&self, shape: &[usize]) -> Result<Self> {
        if shape::equal(&self.shape, shape) {
            return Ok(self.clone());
        }
        shape::check_expands(&self.shape, shape)?;
        shape::count(shape)?;
        Ok(self.view(Dims::from_slice(shape), self.strides_in(shape), self.offset))
    }

    /// The strides with which this array is read when broadcast to `shape`.
    pub(crate) fn strides_in(&self, shape: &[usize]) -> Dims {
        let mut strides: Dims = smallvec![0; shape.len()];
        let new_dims = shape.len() - self.rank();
        for (dim, &size) in self.shape.iter().enumerate() {
            if size == shape[new_dims + dim] {
                strides[new_dims + dim] = self.strides[dim];
            }
        }
        strides
    }

    /// Whether all elements are one number in memory.
    #[inline]
    pub(crate) fn is_one_number(&self) -> bool {
        self.shape.iter().zip(&self.strides).all(|(&size, &stride)| size == 1 || stride == 0)
    }

    /// The array with each dimension that only repeats cut back to size 1.
    pub fn unexpanded(&self) -> Self {
        let sizes = self.shape.iter().zip(&self.strides);
        let shape = sizes.map(|(&size, &stride)| if stride == 0 { size.min(1) } else { size });
        self.view(shape.collect(), self.strides.clone(), self.offset)
    }
}

impl Array {
    /// Takes so many rows from the first element on, in row-major order.
    pub(crate) fn set_rows(&mut self, rows: usize) {
        self.shape[0] = rows;
        self.strides = shape::row_major_strides(&self.shape);
    }

    /// All of the buffer, as a vector.
    pub fn whole_buffer(&self) -> Self {
        self.view(smallvec![self.buffer.len()], smallvec![1], 0)
    }
}
