//! Python's `x[...]`.

use std::ops::{Range, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive};

use rushlight_autograd::is_grad_enabled;
use rushlight_dense::{Dims, ensure, shape};

use crate::args::position_of;
use crate::tensor::{call, op};
use crate::{DType, Int, Result, Tensor};

/// What [`Tensor::i`] takes for one dimension: an integer, a range, a [`Step`], or a tensor of
/// indices or bools.
pub trait Subscript {
    #[doc(hidden)]
    fn selector(self) -> Selector;
}

/// One [`Subscript`], or a tuple with one for each leading dimension.
pub trait Subscripts {
    #[doc(hidden)]
    fn selectors(self) -> Vec<Selector>;
}

/// A range, and how far apart its positions are: `Step(1.., 2)` is Python's `1::2`.
#[derive(Clone, Copy, Debug)]
pub struct Step<R>(pub R, pub usize);

#[doc(hidden)]
pub enum Selector {
    Position(i128),
    Run { start: i128, end: Option<i128>, step: usize },
    Listed(Tensor),
}

/// The end of a range that includes `last`; none if that is the last position.
fn after(last: impl Int) -> Option<i128> {
    Some(last.widen() + 1).filter(|&end| end != 0)
}

/// The start and the length of what a range covers of `size` positions.
fn fitted(start: i128, end: Option<i128>, size: usize) -> (usize, usize) {
    let fit =
        |at: i128| (if at < 0 { at + size as i128 } else { at }).clamp(0, size as i128) as usize;
    (fit(start), end.map_or(size, fit).saturating_sub(fit(start)))
}

macro_rules! subscripts {
    ($([$($generics:tt)*] $type:ty, |$it:pat_param| $selector:expr;)*) => {$(
        impl<$($generics)*> Subscript for $type {
            fn selector(self) -> Selector {
                let $it = self;
                $selector
            }
        }
    )*};
}

macro_rules! ranges {
    ($([$($generics:tt)*] $type:ty, |$it:pat_param| $start:expr, $end:expr;)*) => {$(
        subscripts! {
            [$($generics)*] $type, |range| Step(range, 1).selector();
            [$($generics)*] Step<$type>, |Step($it, step)| Selector::Run { start: $start, end: $end, step };
        }
    )*};
}

subscripts! {
    [] i32, |position| Selector::Position(position.widen());
    [] i64, |position| Selector::Position(position.widen());
    [] isize, |position| Selector::Position(position.widen());
    [] usize, |position| Selector::Position(position.widen());
    [] &Tensor, |index| Selector::Listed(index.clone());
}

ranges! {
    [] RangeFull, |_| 0, None;
    [T: Int] Range<T>, |range| range.start.widen(), Some(range.end.widen());
    [T: Int] RangeFrom<T>, |range| range.start.widen(), None;
    [T: Int] RangeTo<T>, |range| 0, Some(range.end.widen());
    [T: Int] RangeInclusive<T>, |range| range.start().widen(), after(*range.end());
    [T: Int] RangeToInclusive<T>, |range| 0, after(range.end);
}

impl<A: Subscript> Subscripts for A {
    fn selectors(self) -> Vec<Selector> {
        vec![self.selector()]
    }
}

macro_rules! tuples {
    ($(($($type:ident $field:tt),*))*) => {$(
        impl<$($type: Subscript),*> Subscripts for ($($type,)*) {
            fn selectors(self) -> Vec<Selector> {
                vec![$(self.$field.selector()),*]
            }
        }
    )*};
}

tuples!((A 0) (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4));

impl Tensor {
    /// Python's `x[...]`, for any layout.
    ///
    /// An integer drops its dimension, and a range is cut to fit it; both may count from the end.
    /// A tensor holds indices, or is a bool mask over as many dimensions as it has.
    ///
    /// Several tensors broadcast with each other and name positions together. As in PyTorch, their
    /// shape takes the place of their dimensions, or comes first if a range lies between them.
    ///
    /// ```
    /// # use rushlight::{Device, Step, Tensor};
    /// let x = Tensor::new([[1i64, 2, 3], [4, 5, 6]], Device::Cpu)?;
    /// assert_eq!(x.i((.., 0..2))?.to_vec::<i64>()?, [1, 2, 4, 5]);
    /// assert_eq!(x.i((-1, Step(.., 2)))?.to_vec::<i64>()?, [4, 6]);
    /// assert_eq!(x.i(&x.gt(4)?)?.to_vec::<i64>()?, [5, 6]);
    ///
    /// let rows = Tensor::new([1i64, 0], Device::Cpu)?;
    /// let columns = Tensor::new([0i64, -1], Device::Cpu)?;
    /// assert_eq!(x.i((&rows, &columns))?.to_vec::<i64>()?, [4, 3]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn i(&self, subscripts: impl Subscripts) -> Result<Self> {
        call("i", || {
            let mut selectors = subscripts.selectors();
            let (mut result, mut dim, mut listed) = (self.cropped_to(&mut selectors)?, 0, vec![]);
            for selector in selectors {
                ensure!(
                    dim < result.dim(),
                    Shape,
                    "too many subscripts for shape {:?}",
                    self.shape()
                );
                match selector {
                    Selector::Position(position) => result = result.select(dim, position)?,
                    Selector::Run { start, end, step } => {
                        result = result.run(dim, start, end)?.every(dim, step)?;
                        dim += 1;
                    }
                    Selector::Listed(mask) if mask.dtype() == DType::Bool => {
                        ensure!(
                            mask.dim() > 0 && result.shape()[dim..].starts_with(mask.shape()),
                            Shape,
                            "a mask of shape {:?} does not fit dimension {dim} of {:?}",
                            mask.shape(),
                            result.shape()
                        );
                        listed.push((dim, mask.clone()));
                        dim += mask.dim();
                    }
                    Selector::Listed(index) if index.dim() == 0 => {
                        result = result.at_listed(&[(dim, index)])?;
                    }
                    Selector::Listed(index) => {
                        listed.push((dim, index));
                        dim += 1;
                    }
                }
            }
            if listed.is_empty() { Ok(result) } else { result.at_listed(&listed) }
        })
    }

    /// Cuts a small box out in one step, and moves the `selectors` into it. Cut one dimension at a
    /// time, its gradient would fill all that the first cut keeps.
    fn cropped_to(&self, selectors: &mut [Selector]) -> Result<Self> {
        /// A smaller gradient takes less time to fill than another node does to run.
        const WORTH_A_NODE: usize = 1 << 11;
        if selectors.len() < 2 || !is_grad_enabled() || !self.requires_grad() || self.is_sparse() {
            return Ok(self.clone());
        }
        let (mut corner, mut sizes) = (vec![], shape::copy(self.shape()));
        for (dim, (selector, size)) in selectors.iter().zip(&mut sizes).enumerate() {
            let (start, len) = match *selector {
                Selector::Position(position) => (position_of(position, *size)?, 1),
                Selector::Run { start, end, .. } => fitted(start, end, *size),
                Selector::Listed(_) => break,
            };
            corner.extend((len < *size).then_some((dim, start)));
            *size = len;
        }
        let [(first, _), _, ..] = corner[..] else { return Ok(self.clone()) };
        let kept = shape::count(&shape::resized(self.shape(), first, sizes[first]))?;
        if kept < WORTH_A_NODE || kept / 16 < shape::count(&sizes)? {
            return Ok(self.clone());
        }
        for &(dim, _) in &corner {
            match &mut selectors[dim] {
                Selector::Run { start, end, .. } => (*start, *end) = (0, Some(sizes[dim] as i128)),
                position => *position = Selector::Position(0),
            }
        }
        self.cropped(&corner, &sizes)
    }

    fn run(&self, dim: usize, start: i128, end: Option<i128>) -> Result<Self> {
        if (start, end) == (0, None) {
            return Ok(self.clone());
        }
        let (start, len) = fitted(start, end, self.shape()[dim]);
        self.narrow(dim, start, len)
    }

    fn every(&self, dim: usize, step: usize) -> Result<Self> {
        ensure!(step > 0, Argument, "a step must be at least 1; to go backwards, use `flip`");
        if step == 1 {
            return Ok(self.clone());
        }
        let dense = |x: &Self, dim: usize| {
            let size = x.shape()[dim];
            let step = step.min(size.max(1));
            x.index_select(dim, &Self::arange_step(0, size, step, DType::I64, x.device())?)
        };
        op("i", "SliceBackward0", &[self], || match self.is_sparse() {
            true => self.parts()?.along(dim, |pattern| pattern.every(dim, step), dense),
            false => dense(self, dim),
        })
    }

    /// The result of the tensors among the subscripts, each with the first dimension that it is for.
    fn at_listed(&self, listed: &[(usize, Self)]) -> Result<Self> {
        op("i", "IndexBackward0", &[self], || match listed {
            [(dim, mask)] if mask.dtype() == DType::Bool => {
                self.flatten(*dim, dim + mask.dim() - 1)?.masked_select(*dim, &mask.flatten_all()?)
            }
            &[(dim, ref index)] => {
                let own = self.shape();
                let shape = shape::join(&[&own[..dim], index.shape(), &own[dim + 1..]]);
                self.select_by(&self.wrapping_index_map(dim, index)?, dim)?.reshape(shape)
            }
            _ => Positions::of(listed, self.shape())?.read(self),
        })
    }
}

/// Positions in several dimensions at once.
struct Positions {
    /// Rising.
    dims: Dims,
    /// The coordinates in each of `dims`, as vectors of one length.
    lists: Vec<Tensor>,
    /// The shape that the positions take in the result.
    shape: Dims,
}

impl Positions {
    fn of(listed: &[(usize, Tensor)], sizes: &[usize]) -> Result<Self> {
        let (mut dims, mut indices) = (Dims::new(), vec![]);
        for &(first, ref subscript) in listed {
            if subscript.dtype() == DType::Bool {
                let chosen = subscript.nonzero()?;
                for axis in 0..subscript.dim() {
                    dims.push(first + axis);
                    indices.push(chosen.select(1, axis)?);
                }
            } else {
                dims.push(first);
                indices.push(subscript.counted_from_start(sizes[first])?);
            }
        }
        let shape = indices
            .iter()
            .try_fold(Dims::new(), |joint, index| shape::broadcast(&joint, index.shape()))?;
        let lists = indices.iter().map(|index| index.expand_to(&shape)?.flatten_all());
        Ok(Self { dims, lists: lists.collect::<Result<_>>()?, shape })
    }

    /// Where the positions' shape goes among the other dimensions.
    fn place(&self) -> usize {
        let are_adjacent = self.dims.windows(2).all(|pair| pair[0] + 1 == pair[1]);
        if are_adjacent { self.dims[0] } else { 0 }
    }

    fn read(&self, x: &Tensor) -> Result<Tensor> {
        let maps = self.dims.iter().zip(&self.lists).map(|(&dim, list)| x.index_map(dim, list));
        let (maps, others) =
            (maps.collect::<Result<Vec<_>>>()?, shape::others(x.dim(), &self.dims));
        let (place, sizes) = (self.place(), shape::pick(x.shape(), &others));
        let around = |middle: &[usize]| shape::join(&[&sizes[..place], middle, &sizes[place..]]);
        let Some(sparse) = x.as_sparse() else {
            let mut flat = self.lists[0].clone();
            for (&dim, list) in self.dims.iter().zip(&self.lists).skip(1) {
                flat = flat.mul(x.shape()[dim])?.add(list)?;
            }
            let order = shape::join(&[&others[..place], &self.dims, &others[place..]]);
            let merged = x.permuted(&order)?.flatten(place, place + self.dims.len() - 1)?;
            return merged.index_select(place, &flat)?.view_as(&around(&self.shape));
        };
        let (parts, rank) = (x.parts()?, sparse.pattern.rank());
        if place >= rank {
            let dims = self.dims.iter().map(|dim| dim + 1 - rank).collect();
            let in_values = Self { dims, lists: self.lists.clone(), shape: self.shape.clone() };
            return parts.map(|values| in_values.read(values))?.build();
        }
        let lists: Vec<_> = maps.iter().map(|map| map.sources().clone()).collect();
        let dense_dim = x.dim() - rank.max(self.dims[self.dims.len() - 1] + 1);
        let shape = around(&self.shape);
        parts
            .with_dense_dim(dense_dim)?
            .apply(|pattern| pattern.index(&self.dims, &lists, place))?
            .apply(|pattern| pattern.reshape(&shape[..shape.len() - dense_dim]))?
            .apply(|pattern| pattern.fit_to(x.layout().unblocked(), sparse.pattern.index_dtype()))?
            .build()
    }
}
