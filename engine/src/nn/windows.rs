//! The windows that a kernel slides over, as one list of positions.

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

/// What a window holds where it lies in the padding.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Padding {
    Zeros,
    /// The nearest element, which leaves the window's largest one as it is.
    Nearest,
}

/// For each spatial dimension, how a kernel moves.
pub(super) struct Windows {
    pub(super) kernel: Dims,
    pub(super) stride: Dims,
    pub(super) padding: Dims,
    pub(super) dilation: Dims,
}

/// Each tap of each window's element, among those of one channel.
#[derive(Clone)]
struct Taps(IndexMap);

impl Windows {
    /// The dense `x`, `[batch, channels, sizes...]` or without the batch, as
    /// `[batch, channels, taps, windows]`, and the number of windows along each dimension.
    pub(super) fn unfold(&self, x: &Tensor, padding: Padding) -> Result<(Tensor, Dims)> {
        let (rank, given) = (self.kernel.len(), x.shape());
        ensure!(
            (rank + 1..=rank + 2).contains(&x.array()?.rank()),
            Shape,
            "the input must be [batch, channels] or [channels], and {rank} more sizes, got {given:?}"
        );
        let (leading, sizes) = given.split_at(given.len() - rank);
        let leading = shape::join(&[&[1][..2 - leading.len()], leading]);
        let counts = (0..rank).map(|dim| self.count_along(dim, sizes)).collect::<Result<Dims>>()?;

        let Self { kernel, stride, dilation, .. } = self;
        let key =
            shape::join(&[sizes, kernel, stride, &self.padding, dilation, &[padding as usize]]);
        let Taps(taps) = Tensor::remembered(None, &key, || self.taps(sizes, &counts, padding))?;
        let unfolded =
            x.view_as(&shape::join(&[&leading, &[taps.bound()]]))?.gather_by(&taps, 2)?;
        let window_sizes = [shape::count(kernel)?, shape::count(&counts)?];
        Ok((unfolded.view_as(&shape::join(&[&leading, &window_sizes]))?, counts))
    }

    fn count_along(&self, dim: usize, sizes: &[usize]) -> Result<usize> {
        let padded = sizes[dim] as u128 + 2 * self.padding[dim] as u128;
        let span = (self.kernel[dim] as u128 - 1) * self.dilation[dim] as u128 + 1;
        ensure!(
            sizes[dim] > 0 && span <= padded,
            Shape,
            "a kernel of {:?} with dilation {:?} does not fit sizes {sizes:?} with padding {:?}",
            self.kernel,
            self.dilation,
            self.padding
        );
        Indices::check_len(padded.try_into().unwrap_or(usize::MAX))?;
        Ok((padded - span) as usize / self.stride[dim] + 1)
    }

    fn taps(&self, sizes: &[usize], counts: &[usize], padding: Padding) -> Result<Taps> {
        let (grid, bound) = (shape::join(&[&self.kernel, counts]), shape::count(sizes)?);
        let element = |position: usize| {
            let place = shape::unravel(position, &grid);
            let (tap, window) = place.split_at(sizes.len());
            let found = (0..sizes.len()).try_fold(0, |element, dim| {
                let padded = window[dim] * self.stride[dim] + tap[dim] * self.dilation[dim];
                let nearest = padded.saturating_sub(self.padding[dim]).min(sizes[dim] - 1);
                let is_read = padding == Padding::Nearest || nearest + self.padding[dim] == padded;
                is_read.then_some(element * sizes[dim] + nearest)
            });
            found.unwrap_or(Indices::NONE)
        };
        Ok(Taps(IndexMap::partial(Indices::from_fn(shape::count(&grid)?, bound, element)?, bound)))
    }
}
