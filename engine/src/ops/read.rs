//! Getting numbers and storage facts out of a tensor.

use rushlight_dense::{Array, Compute, Lazy, ensure};

use crate::tensor::call;
use crate::{Element, Result, Tensor};

impl Tensor {
    /// This tensor, with its numbers computed now.
    ///
    /// A large result waits until something needs its numbers, so that it can be fused with the ops
    /// that follow. Only timings show that; call this before you read a clock.
    #[track_caller]
    pub fn compute(&self) -> Result<Self> {
        call("compute", || self.data().stored().map(Lazy::array).transpose().map(|_| self.clone()))
    }

    /// The elements of a dense tensor, in row-major order.
    ///
    /// They convert to any float, and to an integer type that can hold every value of their dtype.
    ///
    /// ```
    /// # use rushlight::{Device, Tensor};
    /// let x = Tensor::new([[1i32, 2], [3, 4]], Device::Cpu)?;
    /// assert_eq!(x.t()?.to_vec::<i64>()?, [1, 3, 2, 4]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        self.note_read();
        call("to_vec", || {
            let (dtype, wanted) = (self.dtype(), T::DTYPE);
            ensure!(
                wanted.is_float() || dtype.promote(wanted) == wanted,
                DType,
                "reading {dtype} as {wanted} could change the numbers; use `to_dtype` to convert"
            );
            self.array()?.to_vec()
        })
    }

    /// The only element, converted to `T`.
    #[track_caller]
    pub fn item<T: Element>(&self) -> Result<T> {
        self.note_read();
        call("item", || {
            let shape = self.shape();
            let is_single = shape.iter().all(|&size| size == 1);
            ensure!(is_single, Shape, "needs exactly one element, got shape {shape:?}");
            let array = self.detach().to_dense()?.array()?;
            let value: crate::Scalar = match array.dtype().compute() {
                Compute::I64 => array.to_vec::<i64>()?[0].into(),
                Compute::F32 | Compute::F64 => array.to_vec::<f64>()?[0].into(),
            };
            Ok(Array::full(&[], value, T::DTYPE, crate::Device::Cpu)?.to_vec()?[0])
        })
    }

    #[track_caller]
    fn strided<R>(
        &self,
        op: &'static str,
        what: &str,
        read: impl FnOnce(Lazy) -> Result<R>,
    ) -> Result<R> {
        call(op, || {
            ensure!(
                !self.is_sparse(),
                Layout,
                "sparse tensors have no {what}; ask their `values`, or use `to_dense`"
            );
            read(self.dense()?)
        })
    }

    /// The step through the storage, in elements, along each dimension of a dense tensor.
    #[track_caller]
    pub fn strides(&self) -> Result<Vec<usize>> {
        self.strided("strides", "strides", |array| Ok(array.strides().to_vec()))
    }

    /// Whether a dense tensor's elements lie in row-major order with no gaps.
    #[track_caller]
    pub fn is_contiguous(&self) -> Result<bool> {
        self.strided("is_contiguous", "contiguity", |array| Ok(array.is_contiguous()))
    }

    /// The position of a dense tensor's first element in its [`storage`](Self::storage).
    #[track_caller]
    pub fn storage_offset(&self) -> Result<usize> {
        self.strided("storage_offset", "storage offset", |array| Ok(array.offset()))
    }

    /// The whole buffer that a dense tensor is a view of, as a detached vector.
    #[track_caller]
    pub fn storage(&self) -> Result<Self> {
        self.strided("storage", "storage", |array| {
            Ok(Self::constant(array.array()?.whole_buffer()))
        })
    }
}
