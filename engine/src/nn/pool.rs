//! The largest element or the mean of each window.

use rushlight_dense::windows::{Pooling, Spans};
use rushlight_dense::{Array, Dims, Indices, ensure, shape};

use super::windows::{Planes, Sizes, Windows, Zone};
use crate::ops::widened;
use crate::options::options;
use crate::tensor::{Record, is_tracing, op};
use crate::{DType, IntList, Result, Tensor};

options! {
    /// The options of pooling. A size is one number for all dimensions, or one for each.
    PoolOptions {
        /// The step from one window to the next. Default: the kernel's size.
        stride(impl IntList => |sizes| Some(Sizes::of(sizes))): Option<Sizes> = None;
        /// What is added on both sides, at most half the kernel. A maximum ignores it. Default: 0.
        padding(impl IntList => Sizes::of): Sizes = Sizes::of(0);
        /// Whether a last window that overhangs the padded input is kept. Default: false.
        ceil_mode: bool = false;
        /// Whether a mean counts the padding, as zeros. Default: true.
        count_include_pad: bool = true;
    }
}

impl PoolOptions {
    fn windows(&self, kernel: &Sizes, rank: usize) -> Result<Windows> {
        let (sizes, padding) =
            (kernel.get("the kernel", rank, 1)?, self.padding.get("padding", rank, 0)?);
        ensure!(
            padding.iter().zip(&sizes).all(|(&padding, size)| padding <= size / 2),
            Argument,
            "padding {padding:?} is more than half of the kernel {sizes:?}"
        );
        let stride = self.stride.as_ref().unwrap_or(kernel);
        Windows::even(rank, [kernel, stride, &self.padding, &Sizes::of(1)], self.ceil_mode)
    }
}

/// The kernel for `windows` over `x`, and the shape of its result.
fn pooling(x: &Tensor, windows: &Windows, options: &PoolOptions) -> Result<(Pooling, Dims)> {
    let Planes { axes, shape, .. } = windows.over(x)?;
    Indices::check_len(axes[0].size * axes[1].size)?;
    let even = if options.count_include_pad { Spans::Padded } else { Spans::Even };
    Ok((
        Pooling { axes, spans: if windows.are_adaptive() { Spans::Adaptive } else { even } },
        shape,
    ))
}

fn largest(x: &Tensor, windows: &Windows, options: &PoolOptions) -> Result<Tensor> {
    let (kernel, shape) = pooling(x, windows, options)?;
    if is_tracing() {
        return unfolded_largest(x, windows)?.view_as(&shape);
    }
    let [result, places] = kernel.largest(&x.array()?.to_dtype(x.dtype().widened())?, &shape)?;
    let shapes = [shape::copy(x.shape()), shape];
    Linear { kernel, shapes, places: Some(places) }.record(x, result, false)
}

fn mean(x: &Tensor, windows: &Windows, options: &PoolOptions) -> Result<Tensor> {
    let (kernel, shape) = pooling(x, windows, options)?;
    widened(x, |x| {
        // One window on each plane is a plain mean, which shares long sums out among threads.
        if windows.are_adaptive() && kernel.axes.iter().all(|axis| axis.count == 1) {
            return x.mean_keepdim(Dims::from_iter(x.dim() - windows.rank()..x.dim()));
        }
        if is_tracing() {
            return unfolded_mean(x, windows, options)?.view_as(&shape);
        }
        Linear { kernel, shapes: [shape::copy(x.shape()), shape], places: None }.apply(x, false)
    })
}

/// The composite form of [`largest`], whose pattern a trace can follow.
fn unfolded_largest(x: &Tensor, windows: &Windows) -> Result<Tensor> {
    // Repeating a window's nearest element leaves its largest one as it is.
    let taps = windows.unfold(x, Zone::Beyond)?;
    let numbers = Tensor::ones([taps.shape()[2], 1], DType::I64, x.device())?.cumsum(0)?;
    taps.argmax(2)?.add(1)?.unsqueeze(2)?.eq(numbers)?.where_cond(&taps, 0)?.sum(2)
}

/// That of [`mean`].
fn unfolded_mean(x: &Tensor, windows: &Windows, options: &PoolOptions) -> Result<Tensor> {
    // Windows at the rim may count fewer taps. Pooling one channel of ones finds how many.
    let channel = shape::join(&[&[1], &x.shape()[x.dim() - windows.rank()..]]);
    let ones = Tensor::ones(channel, x.dtype(), x.device())?;
    let counted = if options.count_include_pad { Zone::Padding } else { Zone::Input };
    windows.unfold(x, Zone::Input)?.sum(2)?.div(windows.unfold(&ones, counted)?.sum(2)?)
}

/// Pooling as a linear map: the means, or the elements at the `places` that were the largest.
#[derive(Clone)]
struct Linear {
    kernel: Pooling,
    /// Of the input and the result.
    shapes: [Dims; 2],
    places: Option<Array>,
}

impl Linear {
    fn apply(self, x: &Tensor, transposed: bool) -> Result<Tensor> {
        op("pool", "PoolBackwardBackward0", &[x], || {
            let (wide, shape) =
                (x.array()?.to_dtype(x.dtype().widened())?, &self.shapes[usize::from(!transposed)]);
            let result = match (&self.places, transposed) {
                (None, false) => self.kernel.mean(&wide, shape),
                (None, true) => self.kernel.spread(&wide, shape),
                (Some(places), false) => self.kernel.pick(&wide, places),
                (Some(places), true) => self.kernel.put(&wide, places, shape),
            };
            self.record(x, result?, transposed)
        })
    }

    fn record(self, x: &Tensor, result: Array, transposed: bool) -> Result<Tensor> {
        Record::new(result.to_dtype(x.dtype())?)
            .input(x, [], move |grad, []| self.clone().apply(grad, !transposed))
            .finish()
    }
}

macro_rules! pools {
    ($($(#[$doc:meta])* $plain:ident $with:ident $rank:literal $node:literal $how:ident;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $plain(x: &Tensor, kernel_size: impl IntList) -> Result<Tensor> {
            $with(x, kernel_size, PoolOptions::new())
        }

        #[doc = concat!("[`", stringify!($plain), "`] with options.")]
        #[track_caller]
        pub fn $with(x: &Tensor, kernel_size: impl IntList, options: PoolOptions) -> Result<Tensor> {
            op(stringify!($plain), $node, &[x], || {
                $how(x, &options.windows(&Sizes::of(kernel_size), $rank)?, &options)
            })
        }
    )*};
}

pools! {
    /// The largest element of each window of the dense `[batch, channels, length]`, or without the batch.
    ///
    /// ```
    /// # use rushlight::{Device, Tensor, nn::{self, PoolOptions}};
    /// let x = Tensor::new([[1f32, 4., 3., 2., 5.]], Device::Cpu)?;
    /// assert_eq!(nn::max_pool1d(&x, 2)?.to_vec::<f32>()?, [4., 3.]);
    /// let whole = nn::max_pool1d_with(&x, 2, PoolOptions::new().ceil_mode(true))?;
    /// assert_eq!(whole.to_vec::<f32>()?, [4., 3., 5.]);
    /// assert_eq!(nn::adaptive_avg_pool1d(&x, 1)?.to_vec::<f32>()?, [3.]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    max_pool1d max_pool1d_with 1 "SqueezeBackward1" largest;
    /// The largest element of each window of the dense `[batch, channels, height, width]`, or
    /// without the batch.
    max_pool2d max_pool2d_with 2 "MaxPool2DWithIndicesBackward0" largest;
    /// The mean of each window of the dense `[batch, channels, length]`, or without the batch.
    avg_pool1d avg_pool1d_with 1 "SqueezeBackward1" mean;
    /// The mean of each window of the dense `[batch, channels, height, width]`, or without the batch.
    avg_pool2d avg_pool2d_with 2 "AvgPool2DBackward0" mean;
}

macro_rules! adaptive_pools {
    ($($name:ident $fixed:ident $rank:literal $node:literal $how:ident;)*) => {$(
        #[doc = concat!("[`", stringify!($fixed), "`] over windows that cover the input and give")]
        /// `output_size`, which is one number for all dimensions, or one for each.
        #[track_caller]
        pub fn $name(x: &Tensor, output_size: impl IntList) -> Result<Tensor> {
            op(stringify!($name), $node, &[x], || {
                $how(x, &Windows::adaptive($rank, &Sizes::of(output_size))?, &PoolOptions::new())
            })
        }
    )*};
}

adaptive_pools! {
    adaptive_max_pool1d max_pool1d 1 "SqueezeBackward1" largest;
    adaptive_max_pool2d max_pool2d 2 "AdaptiveMaxPool2DBackward0" largest;
    adaptive_avg_pool1d avg_pool1d 1 "SqueezeBackward1" mean;
    adaptive_avg_pool2d avg_pool2d 2 "AdaptiveAvgPool2DBackward0" mean;
}
