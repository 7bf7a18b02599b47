//! Convolution on a GPU: cuBLAS on a few unfolded images at a time, or direct sums for narrow groups.

use std::ops::Range;

use super::{Convolution, part};
use crate::cuda::{Launch, WARP};
use crate::pointwise::formulas;
use crate::{Array, Fold, Result, Segments};

const SOURCE: &str = concat!(include_str!("../axis.cuh"), include_str!("convolution.cu"));

/// The most elements that are unfolded at a time, unless one image has more.
const UNFOLDED: usize = 1 << 25;

/// With up to this many pairs of an input and an output in a group, unfolding costs more than the sums.
const FEW_PAIRS: usize = 16;

/// The windows that a warp sums for one element of the filters, as in `convolution.cu`.
const PIECE: usize = 4096;

impl Convolution {
    fn is_narrow(self) -> bool {
        self.inputs * self.outputs <= FEW_PAIRS
    }

    fn launch<'a>(self, function: &'static str, out: &'a mut Array) -> Launch<'a> {
        let launch = Launch::new(SOURCE, function).output(out);
        launch.group("Convolution", |launch| {
            let launch = launch.int(self.groups).int(self.inputs).int(self.outputs);
            self.axes.into_iter().fold(launch, |launch, axis| axis.pass_to(launch))
        })
    }

    /// The images that are unfolded together.
    fn chunks(self) -> impl Iterator<Item = Range<usize>> {
        let rows = self.groups * (self.inputs * self.taps()).max(self.outputs);
        let len = (UNFOLDED / rows / self.windows()).max(1);
        (0..self.batch.div_ceil(len)).map(move |nth| part(nth, len, self.batch))
    }

    /// These `images` of the input as `[groups, inputs * taps, images * windows]`.
    fn unfold(self, x: &Array, images: &Range<usize>) -> Result<Array> {
        let shape = [self.groups, self.inputs * self.taps(), images.len() * self.windows()];
        let mut out = Array::empty(&shape, x.dtype(), x.device())?;
        let threads = out.numel() / self.taps();
        let launch = self.launch("unfold", &mut out).input(x).int(images.start).int(images.len());
        // SAFETY: a thread writes the taps of its own window and channel.
        unsafe { launch.run(threads) }?;
        Ok(out)
    }

    /// These `images` of the result's `gradient` as `[groups, outputs, images * windows]`.
    fn by_channel(self, gradient: &Array, images: &Range<usize>) -> Result<Array> {
        let all = gradient.reshape(&[self.batch, self.groups * self.outputs, self.windows()])?;
        let own = all.narrow(0, images.start, images.len()).transpose(0, 1);
        own.reshape(&[self.groups, self.outputs, images.len() * self.windows()])
    }

    fn as_matrices(self, filters: &Array) -> Result<Array> {
        filters.reshape(&[self.groups, self.outputs, self.inputs * self.taps()])
    }
}

pub(super) fn forward(
    of: Convolution,
    x: &Array,
    filters: &Array,
    bias: Option<&Array>,
    out: &mut Array,
) -> Result<()> {
    if of.is_narrow() {
        let len = out.numel();
        let launch = of.launch("convolve", out).input(x).input(filters).optional(bias).int(len);
        // SAFETY: a thread writes its own element.
        return unsafe { launch.run(len) };
    }
    of.chunks().try_for_each(|images| {
        let sums = of.as_matrices(filters)?.matmul(&of.unfold(x, &images)?, None)?;
        let launch = of.launch("sort_by_image", out).input(&sums).optional(bias);
        // SAFETY: a thread writes its own element of these images.
        unsafe { launch.int(images.start).int(images.len()).run(sums.numel()) }
    })
}

pub(super) fn of_input(
    of: Convolution,
    [gradient, filters]: [&Array; 2],
    out: &mut Array,
) -> Result<()> {
    if of.is_narrow() {
        let len = out.numel();
        let launch = of.launch("convolve_back", out).input(gradient).input(filters).int(len);
        // SAFETY: a thread writes its own element.
        return unsafe { launch.run(len) };
    }
    of.chunks().try_for_each(|images| {
        let turned = of.as_matrices(filters)?.transpose(1, 2);
        let unfolded = turned.matmul(&of.by_channel(gradient, &images)?, None)?;
        let launch =
            of.launch("fold_windows", out).input(&unfolded).int(images.start).int(images.len());
        // SAFETY: a thread writes its own element of these images.
        unsafe { launch.run(images.len() * of.groups * of.inputs * of.area()) }
    })
}

pub(super) fn of_filters(
    of: Convolution,
    [x, gradient]: [&Array; 2],
    out: &mut Array,
) -> Result<()> {
    if of.is_narrow() {
        let (len, pieces) = (out.numel(), (of.batch * of.windows()).div_ceil(PIECE));
        let mut sums = Array::empty(&[pieces, len], x.dtype(), x.device())?;
        let launch = of.launch("correlate", &mut sums).input(x).input(gradient).int(of.batch);
        // SAFETY: a warp writes its own element.
        unsafe { launch.int(pieces).run(pieces * len * WARP) }?;
        if pieces > 1 {
            sums = Segments::Even { count: 1, len: pieces }.fold(&sums, Fold::Sum)?;
        }
        *out = sums.reshape(out.shape())?;
        return Ok(());
    }
    of.chunks().try_for_each(|images| {
        let unfolded = of.unfold(x, &images)?.transpose(1, 2);
        let sums =
            of.by_channel(gradient, &images)?.matmul(&unfolded, None)?.reshape(out.shape())?;
        match images.start {
            0 => *out = sums,
            _ => out.update(&formulas::ADD, &[(&sums).into()])?,
        }
        Ok(())
    })
}
