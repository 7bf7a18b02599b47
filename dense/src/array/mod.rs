//! A strided view of a buffer.

mod band;
mod candle;
mod copy;
mod copy_cuda;
mod strided;
mod transfer;
pub(crate) mod transpose;
mod view;
pub(crate) mod walk;

use std::borrow::Cow;
use std::sync::Arc;

use bytemuck::Pod;

use crate::cuda::Launch;
use crate::memory::{Buffer, try_with_capacity};
use crate::pointwise::{self, formulas};
use crate::shape::{self, Dims};
use crate::simd::vectorized;
use crate::threads::{self, GRAIN};
use crate::{DType, Device, Element, Result, Scalar, with_real};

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
    #[inline(always)]
    fn allocate(shape: &[usize], dtype: DType, device: Device) -> Result<(Self, bool)> {
        let (buffer, zeroed) = Buffer::new(dtype, shape::count(shape)?, device)?;
        Ok((Self::of(buffer, shape), zeroed))
    }

    /// A contiguous array of stale numbers, for a kernel to overwrite.
    pub fn empty(shape: &[usize], dtype: DType, device: Device) -> Result<Self> {
        Ok(Self::allocate(shape, dtype, device)?.0)
    }

    /// A contiguous array of zeros.
    pub fn zeros(shape: &[usize], dtype: DType, device: Device) -> Result<Self> {
        let (array, zeroed) = Self::allocate(shape, dtype, device)?;
        if !zeroed {
            return pointwise::fill(array, &formulas::IDENTITY, &[Scalar::Int(0).into()], dtype);
        }
        Ok(array)
    }

    /// A contiguous array with `value` everywhere.
    pub fn full(shape: &[usize], value: Scalar, dtype: DType, device: Device) -> Result<Self> {
        let operands = [value.stored_as(dtype)?.into()];
        pointwise::fill(Self::empty(shape, dtype, device)?, &formulas::IDENTITY, &operands, dtype)
    }

    /// An array that shows `value` everywhere and stores it once.
    pub fn constant(shape: &[usize], value: Scalar, dtype: DType, device: Device) -> Result<Self> {
        Self::full(&[], value, dtype, device)?.expand(shape)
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

    /// The vector of `start + position * step`, computed in `f64` if either is a float.
    pub fn progression(
        len: usize,
        [start, step]: [Scalar; 2],
        dtype: DType,
        device: Device,
    ) -> Result<Self> {
        let is_real = start.dtype().is_float() || step.dtype().is_float();
        let (reals, ints) = ([start, step].map(Scalar::to_f64), [start, step].map(Scalar::to_i64));
        if device == Device::Cpu {
            let int = |at: usize| ints[0].wrapping_add((at as i64).wrapping_mul(ints[1]));
            return match is_real {
                true => Self::from_fn(&[len], |at| reals[0] + at as f64 * reals[1])?,
                false => Self::from_fn(&[len], int)?,
            }
            .to_dtype(dtype);
        }
        let mut out = Self::empty(&[len], dtype, device)?;
        let launch = Launch::new(include_str!("copy.cu"), "progression").exactly();
        let numbers = if is_real { reals.map(Scalar::from) } else { ints.map(Scalar::from) };
        let launch = numbers.into_iter().fold(launch.output(&mut out).int(len), Launch::scalar);
        // SAFETY: a thread writes its own element.
        unsafe { launch.run(len) }?;
        Ok(out)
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

    /// Makes the array writable, by a copy if need be.
    pub fn make_writable(&mut self) -> Result<()> {
        self.buffer.readers.make_way(&self.buffer);
        if !self.is_writable() {
            *self = self.copy()?;
        }
        Ok(())
    }

    /// Identifies the present contents, unless someone outside rushlight can change them.
    pub fn stamp(&self) -> Option<Stamp> {
        let stamp =
            || Stamp(self.buffer.version(), self.offset, self.shape.clone(), self.strides.clone());
        (!self.buffer.is_shared()).then(stamp)
    }

    /// The buffer of a CPU array from its first element on, to be read by its strides.
    #[inline]
    pub fn memory<T: Pod>(&self) -> &[T] {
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

    /// Where the first element lies in its device's memory.
    pub(crate) fn address(&self) -> u64 {
        self.buffer.address() + (self.offset * self.dtype().size_in_bytes()) as u64
    }

    /// Announces that a kernel writes this [writable](Self::is_writable) array by its address.
    pub(crate) fn mark_written(&mut self) {
        assert!(self.is_contiguous());
        Arc::get_mut(&mut self.buffer).expect("the array is writable").mark_written();
    }

    /// The elements in row-major order, converted to `T`.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        let host = self.to_device(Device::Cpu)?;
        let host = host.packed(T::DTYPE)?;
        let mut elements = try_with_capacity(host.numel())?;
        elements.extend(host.as_slice().iter().map(|&stored| T::from_stored(stored)));
        Ok(elements)
    }

    /// Whether all elements of this `F32` or `F64` array on the CPU are finite and in `low..=high`.
    pub fn is_within(&self, low: f64, high: f64) -> Result<bool> {
        let all = self.unexpanded().contiguous()?;
        Ok(with_real!(all.dtype(), T => {
            let (all, low, high) = (all.as_slice::<T>(), (low as T).max(T::MIN), (high as T).min(T::MAX));
            let has_stray = |part: usize| vectorized(#[inline(always)] || {
                let part = &all[part * GRAIN..all.len().min((part + 1) * GRAIN)];
                !part.iter().fold(true, |within, &x| within & (low <= x) & (x <= high))
            });
            let parts = all.len().div_ceil(GRAIN);
            !threads::map_ranges(parts, 1, |part| has_stray(part.start)).contains(&true)
        }))
    }

    /// The array with elements of `dtype`.
    pub fn to_dtype(&self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype() {
            return Ok(self.clone());
        }
        let source = self.unexpanded();
        let out = Self::empty(&source.shape, dtype, self.device())?;
        pointwise::fill(out, &formulas::IDENTITY, &[(&source).into()], self.dtype())?
            .expand(&self.shape)
    }

    /// The array, contiguous and of `dtype`: the form that most kernels read.
    pub fn packed(&self, dtype: DType) -> Result<Cow<'_, Self>> {
        if dtype == self.dtype() && self.is_contiguous() {
            return Ok(Cow::Borrowed(self));
        }
        self.to_dtype(dtype)?.contiguous().map(Cow::Owned)
    }
}
