//! New dense tensors.

use rushlight_dense::random::Distribution;
use rushlight_dense::{Array, ensure, shape};

use crate::args::shape_of;
use crate::autograd::call;
use crate::random::next_stream;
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
            let (mut shape, mut elements) = (Vec::new(), Vec::new());
            T::measure(Some(&data), &mut shape);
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
        let given @ [start, end, step] = [start.into(), end.into(), step.into()];
        call("arange", || {
            let steps = (end.to_f64() - start.to_f64()) / step.to_f64();
            ensure!(
                steps.is_finite() && steps >= 0.,
                Argument,
                "can't go from {start} to {end} in steps of {step}"
            );
            let (numbers, last) = if given.iter().all(|number| !number.dtype().is_float()) {
                let [start, end, step] = given.map(|number| i128::from(number.to_i64()));
                let len = end.abs_diff(start).div_ceil(step.unsigned_abs()) as usize;
                let at = |index: usize| (start + index as i128 * step) as i64;
                (Array::from_fn(&[len], at)?, Scalar::from(at(len.saturating_sub(1))))
            } else {
                let (len, at) =
                    (steps.ceil() as usize, |index| start.to_f64() + index as f64 * step.to_f64());
                (Array::from_fn(&[len], at)?, at(len.saturating_sub(1)).into())
            };
            start.stored_as(dtype).and(last.stored_as(dtype))?;
            numbers.to_dtype(dtype)?.to_device(device).map(Self::constant)
        })
    }

    /// Random numbers, uniform from 0 up to 1. See [`Generator`](crate::Generator).
    #[track_caller]
    pub fn rand(shape: impl IntList, dtype: DType, device: Device) -> Result<Self> {
        call("rand", || Self::sample_floats(Distribution::Uniform, shape, dtype, device))
    }

    /// Random numbers from the standard normal distribution.
    #[track_caller]
    pub fn randn(shape: impl IntList, dtype: DType, device: Device) -> Result<Self> {
        call("randn", || Self::sample_floats(Distribution::Normal, shape, dtype, device))
    }

    /// Random `I64` integers from `low` up to, but without, `high`.
    #[track_caller]
    pub fn randint(low: i64, high: i64, shape: impl IntList, device: Device) -> Result<Self> {
        call("randint", || {
            ensure!(low < high, Argument, "`low` must be below `high`, got {low} and {high}");
            let integers = Distribution::Integers { low, count: high.abs_diff(low) };
            next_stream()
                .sample(integers, &shape_of(shape)?, DType::I64, device)
                .map(Self::constant)
        })
    }

    fn sample_floats(
        distribution: Distribution,
        shape: impl IntList,
        dtype: DType,
        device: Device,
    ) -> Result<Self> {
        ensure!(
            dtype.is_float(),
            DType,
            "needs a floating-point dtype, got {dtype}; see `randint`"
        );
        next_stream().sample(distribution, &shape_of(shape)?, dtype, device).map(Self::constant)
    }
}
