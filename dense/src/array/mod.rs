//! A strided view of a buffer.

mod transfer;
mod view;
pub(crate) mod walk;

use std::sync::Arc;

use bytemuck::Pod;

use crate::dtype::with_bits;
use crate::memory::Buffer;
use crate::shape::{self, Dims};
use crate::threads::{self, GRAIN};
use crate::{DType, Device, Element, Result};

/// A dense n-dimensional array. Clones and views share the buffer, which is written only while a
/// single array holds it.
pub type Array = View<Buffer>;

/// A shape and strides over elements that lie in a row: those of a buffer, or of a deferred result.
pub struct View<B> {
    buffer: Arc<B>,
    shape: Dims,
    strides: Dims,
    offset: usize,
}

impl<B> Clone for View<B> {
    #[inline]
    fn clone(&self) -> Self {
        let (shape, strides) = (self.dims(), shape::cloned(&self.strides));
        Self { buffer: self.buffer.clone(), shape, strides, offset: self.offset }
    }
}

crate::footprint!(Array: buffer);

/// Equal stamps mean equal contents, so a stamp can key a cache without keeping the buffer alive.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stamp(u64, usize, Dims, Dims);

impl<B> View<B> {
    /// The size of each dimension.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// A copy of the shape.
    #[inline(always)]
    pub(crate) fn dims(&self) -> Dims {
        shape::cloned(&self.shape)
    }

    /// The step, in elements, along each dimension.
    pub fn strides(&self) -> &[usize] {
        &self.strides
    }

    /// The position of the first element in the buffer.
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// The number of dimensions.
    #[inline]
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    #[inline]
    pub fn numel(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether the elements lie in row-major order with no gaps.
    #[inline]
    pub fn is_contiguous(&self) -> bool {
        self.contiguous_len().is_some()
    }

    /// The number of elements, if they are contiguous.
    #[inline(always)]
    pub(crate) fn contiguous_len(&self) -> Option<usize> {
        let (mut len, mut fits) = (1, true);
        for (&size, &stride) in self.shape.iter().zip(&self.strides[..]).rev() {
            (len, fits) = (len * size, fits && (size == 1 || stride == len));
        }
        (fits || len == 0).then_some(len)
    }
}

impl Array {
    /// A contiguous array, and whether it holds zeros.
    #[inline(always)]
    pub(crate) fn allocate(shape: &[usize], dtype: DType, device: Device) -> Result<(Self, bool)> {
        let (buffer, zeroed) = Buffer::new(dtype, shape::count(shape)?, device)?;
        Ok((Self::of(buffer, shape), zeroed))
    }

    /// A contiguous array of stale numbers, for a kernel to overwrite.
    pub fn empty(shape: &[usize], dtype: DType, device: Device) -> Result<Self> {
        Ok(Self::allocate(shape, dtype, device)?.0)
    }

    /// A CPU array whose element at each row-major position is `element(position)`.
    pub fn from_fn<T: Element>(
        shape: &[usize],
        element: impl Fn(usize) -> T + Sync,
    ) -> Result<Self> {
        let mut array = Self::empty(shape, T::DTYPE, Device::Cpu)?;
        threads::for_each_chunk(array.as_mut_slice::<T::Stored>(), GRAIN, |start, chunk| {
            for (position, out) in (start..).zip(chunk) {
                *out = element(position).to_stored();
            }
        });
        Ok(array)
    }

    /// A CPU vector with a copy of `data`.
    pub fn from_slice<T: Element>(data: &[T]) -> Result<Self> {
        Self::from_fn(&[data.len()], |position| data[position])
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.buffer.dtype()
    }

    /// Where the elements live.
    #[inline]
    pub fn device(&self) -> Device {
        self.buffer.device()
    }

    /// The bytes of the elements, counting a broadcast one once.
    pub fn stored_bytes(&self) -> usize {
        self.unexpanded().numel() * self.dtype().size_in_bytes()
    }

    /// Whether a kernel may write here: it is contiguous, and nothing else holds the buffer.
    #[inline]
    pub fn is_writable(&mut self) -> bool {
        self.is_contiguous() && Arc::get_mut(&mut self.buffer).is_some_and(|own| !own.is_shared())
    }

    /// Identifies the present contents, unless someone outside rushlight can change them.
    pub fn stamp(&self) -> Option<Stamp> {
        let stamp =
            || Stamp(self.buffer.version(), self.offset, self.shape.clone(), self.strides.clone());
        (!self.buffer.is_shared()).then(stamp)
    }

    /// The buffer of a CPU array from its first element on, to be read by its strides.
    #[inline]
    pub(crate) fn memory<T: Pod>(&self) -> &[T] {
        &self.buffer.host()[self.offset..]
    }

    /// The elements of a contiguous CPU array.
    #[inline]
    pub fn as_slice<T: Pod>(&self) -> &[T] {
        &self.memory()[..self.contiguous_len().expect("the array is contiguous")]
    }

    /// The elements of a [writable](Self::is_writable) CPU array.
    #[inline]
    pub fn as_mut_slice<T: Pod>(&mut self) -> &mut [T] {
        let len = self.contiguous_len().expect("the array is contiguous");
        let range = self.offset..self.offset + len;
        &mut Arc::get_mut(&mut self.buffer).expect("the array is writable").host_mut()[range]
    }

    /// The bytes of a contiguous CPU array.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        with_bits!(self.dtype(), T => bytemuck::cast_slice(self.as_slice::<T>()))
    }

    /// The bytes of a [writable](Self::is_writable) CPU array.
    #[inline]
    pub fn as_mut_bytes(&mut self) -> &mut [u8] {
        with_bits!(self.dtype(), T => bytemuck::cast_slice_mut(self.as_mut_slice::<T>()))
    }

    /// Where the first element lies in its device's memory.
    pub(crate) fn address(&self) -> u64 {
        self.buffer.address() + (self.offset * self.dtype().size_in_bytes()) as u64
    }

    /// Announces that a kernel writes this [writable](Self::is_writable) array by its address.
    pub(crate) fn mark_written(&mut self) {
        assert!(self.is_contiguous());
        Arc::get_mut(&mut self.buffer).expect("the array is writable").mark_written();
    }
}
