//! The steps of which linear maps are made.

use rushlight_dense::{Dims, IndexMap, Indices, Result, shape};

/// One linear map on a flat list of numbers.
#[derive(Clone, PartialEq)]
pub enum Step {
    /// Copies the picked numbers.
    Gather(Pick),
    /// The transpose: adds each number to where it would have been picked from.
    Sum(Pick),
    /// Multiplies the numbers by factors that broadcast to this shape.
    Scale(Dims),
    /// [`Scale`](Self::Scale) in which a factor of zero drops its number, be that finite or not.
    Mask(Dims),
    /// Changes the signs.
    Negate,
}

/// Some elements of a row-major array, in some order.
#[derive(Clone, PartialEq)]
pub struct Pick {
    /// The shape of the array.
    pub source: Dims,
    /// The shape of what is picked.
    pub target: Dims,
    /// Which elements those are.
    pub selection: Selection,
}

/// How a [`Pick`] finds its elements.
#[derive(Clone)]
pub enum Selection {
    /// A run along a dimension, from a start on.
    Narrow(usize, usize),
    /// All of them, with the dimensions in this order.
    Permute(Dims),
    /// All of them, broadcast.
    Expand,
    /// The listed slices along a dimension.
    Listed(usize, IndexMap),
}

impl PartialEq for Selection {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Narrow(a, b), Self::Narrow(c, d)) => (a, b) == (c, d),
            (Self::Permute(a), Self::Permute(b)) => a == b,
            (Self::Expand, Self::Expand) => true,
            (Self::Listed(a, b), Self::Listed(c, d)) => (a, b.sources()) == (c, d.sources()),
            _ => false,
        }
    }
}

impl Step {
    fn gather(source: &[usize], target: Dims, selection: Selection) -> Self {
        Self::Gather(Pick { source: source.into(), target, selection })
    }

    /// Keeps `len` positions along `dim`, from `start` on.
    pub fn narrow(shape: &[usize], dim: usize, start: usize, len: usize) -> Self {
        Self::gather(shape, shape::resized(shape, dim, len), Selection::Narrow(dim, start))
    }

    /// Puts the dimensions in this `order`.
    pub fn permute(shape: &[usize], order: &[usize]) -> Self {
        Self::gather(shape, shape::pick(shape, order), Selection::Permute(order.into()))
    }

    /// Broadcasts from one shape to another.
    pub fn expand(from: &[usize], to: &[usize]) -> Self {
        Self::gather(from, to.into(), Selection::Expand)
    }

    /// Sums to a shape that broadcasts to the first one.
    pub fn sum_to(from: &[usize], to: &[usize]) -> Self {
        Self::expand(to, from).t()
    }

    /// Copies slices along `dim` from the sources of `map` to its targets. The other dimensions
    /// have the sizes in `shape`.
    pub fn select(shape: &[usize], dim: usize, map: &IndexMap) -> Self {
        let [source, target] = [map.bound(), map.targets()].map(|n| shape::resized(shape, dim, n));
        Self::gather(&source, target, Selection::Listed(dim, map.clone()))
    }

    /// The transpose.
    #[must_use]
    pub fn t(self) -> Self {
        match self {
            Self::Gather(pick) => Self::Sum(pick),
            Self::Sum(pick) => Self::Gather(pick),
            Self::Scale(_) | Self::Mask(_) | Self::Negate => self,
        }
    }

    /// Whether it is known to leave all numbers as and where they are.
    pub fn is_identity(&self) -> bool {
        let (Self::Gather(pick) | Self::Sum(pick)) = self else { return false };
        matches!(pick.selection, Selection::Expand | Selection::Narrow(..))
            && pick.bound() == pick.len()
    }
}

impl Pick {
    /// The number of elements to pick from.
    pub(super) fn bound(&self) -> usize {
        self.source.iter().product()
    }

    /// The number of picked elements.
    pub(super) fn len(&self) -> usize {
        self.target.iter().product()
    }

    /// Whether each picked element has a source.
    pub(super) fn is_total(&self) -> bool {
        !matches!(&self.selection, Selection::Listed(_, map) if !map.is_total())
    }

    /// The source of each picked element, or [`Indices::NONE`].
    pub(super) fn positions(&self) -> Result<Indices> {
        Indices::check_len(self.bound())?;
        let strides = shape::row_major_strides(&self.source);
        let (offset, strides) = match &self.selection {
            Selection::Narrow(dim, start) => (start * strides[*dim], strides),
            Selection::Permute(order) => (0, shape::pick(&strides, order)),
            Selection::Expand => {
                let added = self.target.len() - self.source.len();
                let own = self.source.iter().zip(strides);
                let own = own.map(|(&size, stride)| if size == 1 { 0 } else { stride });
                (0, std::iter::repeat_n(0, added).chain(own).collect())
            }
            Selection::Listed(dim, map) => return self.listed_positions(*dim, map),
        };
        Indices::build(self.len(), |out| {
            let Some(first) = out.first_mut() else { return };
            *first = offset as i32;
            let mut filled = 1;
            for (&size, &stride) in self.target.iter().zip(&strides).rev() {
                (filled..filled * size).for_each(|at| out[at] = out[at - filled] + stride as i32);
                filled *= size;
            }
        })
    }

    fn listed_positions(&self, dim: usize, map: &IndexMap) -> Result<Indices> {
        let ([_, size, inner], list) = (shape::around(&self.source, dim), map.sources().to_host()?);
        Indices::build(self.len(), |out| {
            for (outer, block) in out.chunks_exact_mut((list.len() * inner).max(1)).enumerate() {
                for (slice, source) in block.chunks_exact_mut(inner).zip(list.iter()) {
                    match source {
                        Indices::NONE => slice.fill(-1),
                        _ => (((outer * size + source) * inner) as i32..)
                            .zip(slice)
                            .for_each(|(position, out)| *out = position),
                    }
                }
            }
        })
    }
}
