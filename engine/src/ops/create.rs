//! New dense tensors.

use rushlight_dense::{Array, ensure, shape};

use crate::args::shape_of;
use crate::tensor::call;
use crate::{DType, Device, Element, IntList, Nested, Result, Scalar, Tensor};

impl Tensor {
    /// A tensor from a number or nested arrays of numbers, whose type gives the dtype.
    ///
    /// ```
    /// # use rushlight::{DType, Device, Tensor};
    /// let x = Tensor::new([[1f32, 2., 3.], [4., 5., 6.]], Device::Cpu)?;
    /// assert_eq!((x.shape(), x.dtype()), (&[2, 3][..], DType::F32));
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn new<T: Nested>(data: T, device: Device) -> Result<Self> {
        call("new", || {
            let mut shape = Vec::new();
            T::measure(Some(&data), &mut shape);
            let mut elements =
                rushlight_dense::memory::try_with_capacity(rushlight_dense::shape::count(&shape)?)?;
            let is_even = data.flatten_into(&shape, &mut elements);
            ensure!(
                is_even,
                Shape,
                "the lists differ in length; the first ones have shape {shape:?}"
            );
            Self::from_slice(&elements, shape, device)
        })
    }

    /// A tensor from its elements in row-major order.
    #[track_caller]
    pub fn from_vec<T: Element>(data: Vec<T>, shape: impl IntList, device: Device) -> Result<Self> {
        call("from_vec", || Self::from_slice(&data, shape, device))
    }

    /// A tensor from a copy of its elements in row-major order. One size may be -1.
    #[track_caller]
    pub fn from_slice<T: Element>(data: &[T], shape: impl IntList, device: Device) -> Result<Self> {
        call("from_slice", || {
            Self::constant(Array::from_slice(data)?.to_device(device)?).reshape(shape)
        })
    }

    /// A tensor with `value` everywhere.
    #[track_caller]
    pub fn full(
        shape: impl IntList,
        value: impl Into<Scalar>,
        dtype: DType,
        device: Device,
    ) -> Result<Self> {
        call("full", || {
            Array::full(&shape_of(shape)?, value.into(), dtype, device).map(Self::constant)
        })
    }

    /// A tensor of zeros.
    #[track_caller]
    pub fn zeros(shape: impl IntList, dtype: DType, device: Device) -> Result<Self> {
        call("zeros", || Array::zeros(&shape_of(shape)?, dtype, device).map(Self::constant))
    }

    /// A tensor of ones.
    #[track_caller]
    pub fn ones(shape: impl IntList, dtype: DType, device: Device) -> Result<Self> {
        call("ones", || Self::full(shape, 1, dtype, device))
    }

    /// Zeros with this tensor's shape, dtype, device and layout. A sparse one stores nothing.
    #[track_caller]
    pub fn zeros_like(&self) -> Result<Self> {
        call("zeros_like", || match self.as_sparse() {
            None => Self::zeros(self.shape(), self.dtype(), self.device()),
            Some(sparse) => {
                let (layout, index_dtype) = (self.layout(), sparse.pattern.index_dtype());
                let empty = rushlight_sparse::Pattern::empty(sparse.pattern.shape())?;
                let values = Self::constant(sparse.values.narrow(0, 0, 0).copy()?);
                super::Parts { pattern: empty.fit_to(layout, index_dtype)?.pattern, values }.build()
            }
        })
    }

    /// A dense tensor with this one's shape, dtype and device, and `value` everywhere.
    #[track_caller]
    pub fn full_like(&self, value: impl Into<Scalar>) -> Result<Self> {
        call("full_like", || Self::full(self.dense()?.shape(), value, self.dtype(), self.device()))
    }

    /// Ones with this dense tensor's shape, dtype and device. See also [`ones_on`](Self::ones_on).
    #[track_caller]
    pub fn ones_like(&self) -> Result<Self> {
        call("ones_like", || self.full_like(1))
    }

    /// The dense `n` by `n` identity matrix. See also [`sparse::eye`](crate::sparse::eye).
    #[track_caller]
    pub fn eye(n: usize, dtype: DType, device: Device) -> Result<Self> {
        call("eye", || {
            shape::count(&[n, n])?;
            let positions = Self::arange(0, n, DType::I64, device)?;
            positions.unsqueeze(1)?.eq(&positions)?.to_dtype(dtype)
        })
    }

    /// The numbers from `start` up to, but without, `end`, in steps of 1.
    #[track_caller]
    pub fn arange(
        start: impl Into<Scalar>,
        end: impl Into<Scalar>,
        dtype: DType,
        device: Device,
    ) -> Result<Self> {
        call("arange", || Self::arange_step(start, end, 1, dtype, device))
    }

    /// The numbers from `start` up to, but without, `end`, in steps of `step`.
    #[track_caller]
    pub fn arange_step(
        start: impl Into<Scalar>,
        end: impl Into<Scalar>,
        step: impl Into<Scalar>,
        dtype: DType,
        device: Device,
    ) -> Result<Self> {
        Self::progression([start.into(), end.into(), step.into()], dtype, device)
    }

    #[track_caller]
    fn progression(given: [Scalar; 3], dtype: DType, device: Device) -> Result<Self> {
        let [start, end, step] = given;
        call("arange", || {
            let steps = (end.to_f64() - start.to_f64()) / step.to_f64();
            ensure!(
                steps.is_finite() && steps >= 0.,
                Argument,
                "can't go from {start} to {end} in steps of {step}"
            );
            let (len, numbers, last) = if given.iter().all(|number| !number.dtype().is_float()) {
                let numbers = [start, step];
                let [start, end, step] = given.map(|number| i128::from(number.to_i64()));
                let len = end.abs_diff(start).div_ceil(step.unsigned_abs()) as usize;
                (len, numbers, Scalar::from((start + len.saturating_sub(1) as i128 * step) as i64))
            } else {
                let (len, [start, step]) =
                    (steps.ceil() as usize, [start, step].map(Scalar::to_f64));
                let last = start + len.saturating_sub(1) as f64 * step;
                (len, [start, step].map(Scalar::from), last.into())
            };
            start.stored_as(dtype).and(last.stored_as(dtype))?;
            Array::progression(len, numbers, dtype, device).map(Self::constant)
        })
    }

    /// `steps` evenly spaced numbers from `start` to `end`, both included.
    #[track_caller]
    pub fn linspace(
        start: f64,
        end: f64,
        steps: usize,
        dtype: DType,
        device: Device,
    ) -> Result<Self> {
        call("linspace", || {
            Scalar::from(start).stored_as(dtype).and(Scalar::from(end).stored_as(dtype))?;
            let step = (end - start) / steps.saturating_sub(1).max(1) as f64;
            // Each half counts from its own end, so that both ends are exact.
            let at = |index: usize| match index < steps.div_ceil(2) {
                true => start + index as f64 * step,
                false => end - (steps - 1 - index) as f64 * step,
            };
            Array::from_fn(&[steps], at)?.to_dtype(dtype)?.to_device(device).map(Self::constant)
        })
    }
}
