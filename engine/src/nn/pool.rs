//! The largest element or the mean of each window.

use rushlight_dense::{ensure, shape};

use super::options::options;
use super::windows::{Padding, Sizes, Windows};
use crate::autograd::op;
use crate::{DType, IntList, Result, Tensor};

options! {
    /// The options of pooling. A size is one number for all dimensions, or one for each.
    PoolOptions {
        /// The step from one window to the next. Default: the kernel's size.
        stride(impl IntList => |sizes| Some(Sizes::of(sizes))): Option<Sizes> = None;
        /// What is added on both sides, at most half the kernel. It counts as zeros in a mean, and
        /// not at all in a maximum. Default: 0.
        padding(impl IntList => Sizes::of): Sizes = Sizes::of(0);
    }
}

/// Runs `combine` on the `[batch, channels, taps, windows]` of `x`.
fn pool(
    x: &Tensor,
    (kernel, rank): (Sizes, usize),
    options: &PoolOptions,
    (padding, combine): (Padding, fn(&Tensor) -> Result<Tensor>),
) -> Result<Tensor> {
    let windows = Windows {
        kernel: kernel.get("the kernel", rank, 1)?,
        stride: options.stride.as_ref().unwrap_or(&kernel).get("stride", rank, 1)?,
        padding: options.padding.get("padding", rank, 0)?,
        dilation: smallvec::smallvec![1; rank],
    };
    ensure!(
        windows.padding.iter().zip(&windows.kernel).all(|(&padding, kernel)| padding <= kernel / 2),
        Argument,
        "padding {:?} is more than half of the kernel {:?}",
        windows.padding,
        windows.kernel
    );
    let (unfolded, counts) = windows.unfold(x, padding)?;
    combine(&unfolded)?.view_as(&shape::join(&[&x.shape()[..x.dim() - rank], &counts]))
}

/// Unlike `amax`, this gives the first of equal elements the whole gradient.
fn first_largest(windows: &Tensor) -> Result<Tensor> {
    if !(windows.requires_grad() && windows.numel()? > 0) {
        return windows.amax(2);
    }
    // A running count of ones is made on the device, with no list to upload.
    let taps = Tensor::ones([windows.shape()[2], 1], DType::I64, windows.device())?.cumsum(0)?;
    windows.argmax(2)?.add(1)?.unsqueeze(2)?.eq(taps)?.where_cond(windows, 0)?.sum(2)
}

macro_rules! pools {
    ($($(#[$doc:meta])* $plain:ident $with:ident $rank:literal $node:literal $how:expr;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $plain(x: &Tensor, kernel_size: impl IntList) -> Result<Tensor> {
            $with(x, kernel_size, PoolOptions::new())
        }

        #[doc = concat!("[`", stringify!($plain), "`] with options.")]
        #[track_caller]
        pub fn $with(x: &Tensor, kernel_size: impl IntList, options: PoolOptions) -> Result<Tensor> {
            op(stringify!($plain), $node, &[x], || pool(x, (Sizes::of(kernel_size), $rank), &options, $how))
        }
    )*};
}

pools! {
    /// The largest element of each window of the dense `[batch, channels, length]`, or without the batch.
    max_pool1d max_pool1d_with 1 "SqueezeBackward1" (Padding::Nearest, first_largest);
    /// The largest element of each window of the dense `[batch, channels, height, width]`, or
    /// without the batch.
    max_pool2d max_pool2d_with 2 "MaxPool2DWithIndicesBackward0" (Padding::Nearest, first_largest);
    /// The mean of each window of the dense `[batch, channels, length]`, or without the batch.
    avg_pool1d avg_pool1d_with 1 "SqueezeBackward1" (Padding::Zeros, |windows| windows.mean(2));
    /// The mean of each window of the dense `[batch, channels, height, width]`, or without the batch.
    avg_pool2d avg_pool2d_with 2 "AvgPool2DBackward0" (Padding::Zeros, |windows| windows.mean(2));
}
