//! The windows that a kernel slides over: their sizes, and the input unfolded by them.

use rushlight_dense::windows::Axis;
use rushlight_dense::{Dims, IndexMap, Indices, ensure, shape};
use smallvec::SmallVec;

use crate::args::shape_of;
use crate::{IntList, Result, Tensor};

/// A user's size for all spatial dimensions, or one for each.
#[derive(Clone, Debug)]
pub(super) struct Sizes(SmallVec<[i128; 4]>);

impl Sizes {
    pub(super) fn of(list: impl IntList) -> Self {
        Self(list.widen_all())
    }

    /// The `rank` sizes of the argument `name`, none below `least`.
    pub(super) fn get(&self, name: &str, rank: usize, least: usize) -> Result<Dims> {
        let given = &self.0;
        ensure!(
            [1, rank].contains(&given.len()) && given.iter().all(|&size| size >= least as i128),
            Argument,
            "{name} needs one size or {rank}, each at least {least}, got {given:?}"
        );
        shape_of(given.iter().cycle().take(rank).map(|&size| size as usize).collect::<Dims>())
    }
}

/// Where a tap of a window lies, from the inside out.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Zone {
    Input,
    Padding,
    /// Past the padding, or past the end of a window that is shorter than others.
    Beyond,
}

/// How windows lie along one spatial dimension.
#[derive(Clone, Copy)]
enum Slide {
    /// Equal windows at equal steps. With `ceil_mode`, the last may overhang.
    Even { kernel: usize, stride: usize, padding: usize, dilation: usize, ceil_mode: bool },
    /// So many windows, which together cover the input.
    Adaptive(usize),
}

impl Slide {
    /// The taps of the longest window, and the number of windows, over `size` elements.
    fn grid(self, size: usize) -> Result<(usize, usize)> {
        ensure!(size > 0, Shape, "the input's spatial sizes must be at least 1, got 0");
        match self {
            Self::Even { kernel, stride, padding, dilation, ceil_mode } => {
                Indices::check_len(size.saturating_add(padding.saturating_mul(2)))?;
                let reach = size + 2 * padding + if ceil_mode { stride - 1 } else { 0 };
                let span = (kernel - 1).saturating_mul(dilation).saturating_add(1);
                ensure!(
                    span <= reach,
                    Shape,
                    "a kernel of {kernel} with dilation {dilation} does not fit size {size} with \
                     padding {padding}"
                );
                let count = (reach - span) / stride + 1;
                // As in PyTorch, an overhanging window must start before the input ends.
                let starts_late = ceil_mode && (count - 1) * stride >= size + padding;
                Ok((kernel, count - usize::from(starts_late)))
            }
            Self::Adaptive(count) => {
                Indices::check_len(size.max(count))?;
                let longest = size.div_ceil(count) + usize::from(!size.is_multiple_of(count));
                Ok((longest.min(size), count))
            }
        }
    }

    /// The element of the `window` that is nearest to its `tap`, and where the tap lies.
    fn place(self, size: usize, window: usize, tap: usize) -> (usize, Zone) {
        match self {
            Self::Even { stride, padding, dilation, .. } => {
                let padded = window * stride + tap * dilation;
                let zone = match padded {
                    _ if (padding..size + padding).contains(&padded) => Zone::Input,
                    _ if padded < size + 2 * padding => Zone::Padding,
                    _ => Zone::Beyond,
                };
                (padded.saturating_sub(padding).min(size - 1), zone)
            }
            Self::Adaptive(count) => {
                let (at, end) =
                    (window * size / count + tap, ((window + 1) * size).div_ceil(count));
                if at < end { (at, Zone::Input) } else { (end - 1, Zone::Beyond) }
            }
        }
    }

    /// For `[size, later]` rows, the row of each of `[taps, later, windows]`.
    fn rows(self, size: usize, later: usize, reach: Zone) -> Result<IndexMap> {
        let ((taps, count), bound) = (self.grid(size)?, shape::count(&[size, later])?);
        let row = |position: usize| {
            let (rest, window) = (position / count, position % count);
            let (nearest, zone) = self.place(size, window, rest / later);
            if zone <= reach { nearest * later + rest % later } else { Indices::NONE }
        };
        let rows = Indices::from_fn(shape::count(&[taps, later, count])?, bound, row)?;
        Ok(IndexMap::partial(rows, bound))
    }

    fn axis(self, size: usize) -> Result<Axis> {
        let (kernel, count) = self.grid(size)?;
        let Self::Even { stride, padding, dilation, ceil_mode, .. } = self else {
            return Ok(Axis { count, kernel, ..Axis::pointwise(size) });
        };
        // A step that is never taken may be of any size, and so may a window that overhangs.
        let kernel = if ceil_mode { kernel.min(size + 2 * padding) } else { kernel };
        let [stride, dilation] =
            [(count, stride), (kernel, dilation)].map(|(len, step)| if len > 1 { step } else { 1 });
        Ok(Axis { size, count, kernel, stride, dilation, padding: padding as isize })
    }
}

/// An input as kernels see it. One spatial dimension is a plane of one row.
pub(super) struct Planes {
    pub(super) batch: usize,
    pub(super) channels: usize,
    pub(super) axes: [Axis; 2],
    /// The input's, with the numbers of windows in place of its spatial sizes.
    pub(super) shape: Dims,
}

/// The windows along each spatial dimension.
pub(super) struct Windows(SmallVec<[Slide; 2]>);

impl Windows {
    /// Even windows in `rank` dimensions, from a user's kernel, stride, padding and dilation.
    pub(super) fn even(rank: usize, sizes: [&Sizes; 4], ceil_mode: bool) -> Result<Self> {
        let [kernel, stride, padding, dilation] = sizes;
        let (kernel, stride) = (kernel.get("the kernel", rank, 1)?, stride.get("stride", rank, 1)?);
        let (padding, dilation) =
            (padding.get("padding", rank, 0)?, dilation.get("dilation", rank, 1)?);
        let slide = |dim: usize| Slide::Even {
            kernel: kernel[dim],
            stride: stride[dim],
            padding: padding[dim],
            dilation: dilation[dim],
            ceil_mode,
        };
        Ok(Self((0..rank).map(slide).collect()))
    }

    /// As many windows in `rank` dimensions as a user's `output_size` says.
    pub(super) fn adaptive(rank: usize, output_size: &Sizes) -> Result<Self> {
        Ok(Self(
            output_size.get("output_size", rank, 1)?.into_iter().map(Slide::Adaptive).collect(),
        ))
    }

    pub(super) fn rank(&self) -> usize {
        self.0.len()
    }

    pub(super) fn are_adaptive(&self) -> bool {
        matches!(self.0[0], Slide::Adaptive(_))
    }

    /// How they lie over the dense `x`, `[batch, channels, sizes...]` or without the batch.
    pub(super) fn over(&self, x: &Tensor) -> Result<Planes> {
        let (rank, given) = (self.rank(), x.shape());
        ensure!(
            (rank + 1..=rank + 2).contains(&x.dense()?.rank()),
            Shape,
            "the input must be [batch, channels] or [channels], and {rank} more sizes, got {given:?}"
        );
        let (leading, sizes) = given.split_at(given.len() - rank);
        let mut axes = [Axis::pointwise(1); 2];
        for (dim, slide) in self.0.iter().enumerate() {
            axes[2 - rank + dim] = slide.axis(sizes[dim])?;
        }
        let shape = shape::join(&[leading, &axes.map(|axis| axis.count)[2 - rank..]]);
        shape::count(&shape)?;
        let (&channels, batch) = leading.split_last().expect("the rank was checked");
        Ok(Planes { batch: batch.iter().product(), channels, axes, shape })
    }

    /// An `x` that they lie [`over`](Self::over), as
    /// `[batch, channels, taps, windows]`.
    ///
    /// Taps out to the zone `reach` hold the nearest element, and those further out zero.
    pub(super) fn unfold(&self, x: &Tensor, reach: Zone) -> Result<Tensor> {
        let (rank, given) = (self.rank(), x.shape());
        let (leading, sizes) = given.split_at(given.len() - rank);
        let leading = shape::join(&[&[1][..2 - leading.len()], leading]);
        let grids = self.0.iter().zip(sizes).map(|(slide, &size)| slide.grid(size));
        let (kernel, counts): (Dims, Dims) = grids.collect::<Result<_>>()?;

        // One dimension at a time, from the last: the lists stay short, and whole rows are copied.
        let (mut unfolded, mut taps, mut windows) = (x.clone(), 1, 1);
        for dim in (0..rank).rev() {
            let rows = self.0[dim].rows(sizes[dim], taps, reach)?;
            let outer = shape::count(&given[..given.len() - rank + dim])?;
            unfolded = unfolded.view_as(&[outer, rows.bound(), windows])?.gather_by(&rows, 1)?;
            (taps, windows) = (shape::count(&kernel[dim..])?, shape::count(&counts[dim..])?);
        }
        unfolded.view_as(&shape::join(&[&leading, &[taps, windows]]))
    }
}
