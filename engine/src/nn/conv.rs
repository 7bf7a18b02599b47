//! Convolutions.

use rushlight_dense::windows::Convolution;
use rushlight_dense::{ensure, shape};

use super::correlation::Correlation;
use super::linear::widened_for;
use super::weights::check_shape;
use super::windows::{Planes, Sizes, Windows, Zone};
use super::{Init, Module, ParamStore};
use crate::options::options;
use crate::tensor::{call, is_tracing, op};
use crate::{IntList, Result, Tensor};

options! {
    /// The options of convolutions. A size is one number for all dimensions, or one for each.
    ConvOptions {
        /// The step from one window to the next. Default: 1.
        stride(impl IntList => Sizes::of): Sizes = Sizes::of(1);
        /// The zeros that are added on both sides. Default: 0.
        padding(impl IntList => Sizes::of): Sizes = Sizes::of(0);
        /// The step from one of a window's elements to the next. Default: 1.
        dilation(impl IntList => Sizes::of): Sizes = Sizes::of(1);
        /// The number of separate blocks into which the channels are split. Default: 1.
        groups: usize = 1;
        /// Whether a new layer has a bias. Default: true.
        bias: bool = true;
    }
}

impl ConvOptions {
    fn windows(&self, kernel: &Sizes, rank: usize) -> Result<Windows> {
        Windows::even(rank, [kernel, &self.stride, &self.padding, &self.dilation], false)
    }

    /// The share of each group in `channels`.
    fn per_group(&self, channels: usize) -> Result<usize> {
        let groups = self.groups;
        ensure!(
            groups > 0 && channels.is_multiple_of(groups),
            Argument,
            "{channels} channels can't be split into {groups} groups"
        );
        Ok(channels / groups)
    }
}

#[track_caller]
fn convolve(
    (name, rank): (&'static str, usize),
    x: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    options: &ConvOptions,
) -> Result<Tensor> {
    let inputs: Vec<_> = [x, weight].into_iter().chain(bias).collect();
    let node = if x.dim() == rank + 1 { "SqueezeBackward1" } else { "ConvolutionBackward0" };
    op(name, node, &inputs, || {
        let (sizes, groups) = (weight.shape(), options.groups);
        ensure!(
            sizes.len() == rank + 2,
            Shape,
            "the weight must be [out, in / groups] and {rank} more sizes, got {sizes:?}"
        );
        let (outputs, outputs_per_group) = (sizes[0], options.per_group(sizes[0])?);
        let windows = options.windows(&Sizes::of(&sizes[2..]), rank)?;
        let Planes { batch, channels, axes, shape } = windows.over(x)?;
        ensure!(
            sizes[1].checked_mul(groups) == Some(channels),
            Shape,
            "a weight of shape {sizes:?} in {groups} groups does not take the {channels} channels \
             of an input of shape {:?}",
            x.shape()
        );

        check_shape("the bias", bias, &[outputs])?;
        let dtype = x.dtype().widened();
        let (wide, filters) = (x.to_dtype(dtype)?, widened_for(x, weight)?.to_dtype(dtype)?);
        let bias =
            bias.map(|bias| widened_for(x, bias)?.to_dense()?.to_dtype(dtype)).transpose()?;
        let shape = shape::resized(&shape, x.dim() - rank - 1, outputs);
        // As a dense one, a sparse weight would multiply an infinity by its unstored zeros.
        let result = if is_tracing() || weight.is_sparse() {
            by_unfolding(&windows.unfold(&wide, Zone::Input)?, &filters, bias, groups)?
                .view_as(&shape)?
        } else {
            let kernel =
                Convolution { batch, groups, inputs: sizes[1], outputs: outputs_per_group, axes };
            let shapes = [x.shape(), sizes, &shape].map(shape::copy);
            Correlation { kernel, shapes }.result(&wide, &filters, bias.as_ref())?
        };
        result.to_dtype(x.dtype())
    })
}

/// The composite form, whose pattern a trace can follow: `[batch, groups, outputs, windows]` from
/// `[batch, channels, taps, windows]`.
fn by_unfolding(
    unfolded: &Tensor,
    filters: &Tensor,
    bias: Option<Tensor>,
    groups: usize,
) -> Result<Tensor> {
    let [batch, channels, taps, windows] = [0, 1, 2, 3].map(|dim| unfolded.shape()[dim]);
    let (outputs, depth) = (filters.shape()[0] / groups, channels / groups * taps);
    let result = filters
        .reshape([groups, outputs, depth])?
        .matmul(&unfolded.view_as(&[batch, groups, depth, windows])?)?;
    bias.map_or(Ok(result.clone()), |bias| result.add(bias.view_as(&[groups, outputs, 1])?))
}

macro_rules! convolutions {
    ($($(#[$doc:meta])* $layer:ident $plain:ident $with:ident $rank:literal $sizes:literal;)*) => {$(
        #[doc = concat!(
            "The cross-correlation of the dense `x`, `[batch, in, ", $sizes, "]` or without the batch, ",
            "with `weight`, `[out, in / groups, ", $sizes, "]` in any layout."
        )]
        #[track_caller]
        pub fn $plain(x: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
            $with(x, weight, bias, ConvOptions::new())
        }

        #[doc = concat!("[`", stringify!($plain), "`] with options.")]
        #[track_caller]
        pub fn $with(
            x: &Tensor,
            weight: &Tensor,
            bias: Option<&Tensor>,
            options: ConvOptions,
        ) -> Result<Tensor> {
            convolve((stringify!($plain), $rank), x, weight, bias, &options)
        }

        #[doc = concat!("[`", stringify!($plain), "`] with the parameters `weight` and `bias`.")]
        $(#[$doc])*
        #[derive(Clone, Debug)]
        pub struct $layer {
            weight: Tensor,
            bias: Option<Tensor>,
            options: ConvOptions,
        }

        impl $layer {
            /// A layer with a bias, a stride of 1 and no padding.
            #[track_caller]
            pub fn new(
                store: &ParamStore,
                in_channels: usize,
                out_channels: usize,
                kernel_size: impl IntList,
            ) -> Result<Self> {
                Self::new_with(store, in_channels, out_channels, kernel_size, ConvOptions::new())
            }

            /// [`new`](Self::new) with options.
            #[track_caller]
            pub fn new_with(
                store: &ParamStore,
                in_channels: usize,
                out_channels: usize,
                kernel_size: impl IntList,
                options: ConvOptions,
            ) -> Result<Self> {
                call(concat!(stringify!($layer), "::new"), || {
                    let kernel = Sizes::of(kernel_size);
                    options.windows(&kernel, $rank)?;
                    let kernel = kernel.get("the kernel", $rank, 1)?;
                    options.per_group(out_channels)?;
                    let sizes = shape::join(&[&[out_channels, options.per_group(in_channels)?], &kernel]);
                    let init = Init::for_fan_in(shape::count(&sizes[1..])? as f64);
                    let weight = store.parameter("weight", sizes, init)?;
                    let bias = store.parameter_if(options.bias, "bias", out_channels, init)?;
                    Ok(Self { weight, bias, options })
                })
            }

            /// The filters.
            pub fn weight(&self) -> &Tensor {
                &self.weight
            }

            /// The bias, `[out_channels]`.
            pub fn bias(&self) -> Option<&Tensor> {
                self.bias.as_ref()
            }
        }

        impl Module for $layer {
            fn forward(&self, x: &Tensor) -> Result<Tensor> {
                $with(x, &self.weight, self.bias(), self.options.clone())
            }
        }
    )*};
}

convolutions! {
    Conv1d conv1d conv1d_with 1 "length";
    ///
    /// ```
    /// # use rushlight::{DType, Device, Tensor, nn::{self, Conv2d, ConvOptions, Module, ParamStore}};
    /// let store = ParamStore::new(DType::F32, Device::Cpu);
    /// let conv = Conv2d::new_with(&store, 1, 4, 3, ConvOptions::new().padding(1))?;
    /// let images = Tensor::randn([2, 1, 8, 8], DType::F32, Device::Cpu)?;
    /// assert_eq!(nn::max_pool2d(&conv.forward(&images)?, 2)?.shape(), [2, 4, 4, 4]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    Conv2d conv2d conv2d_with 2 "height, width";
}
