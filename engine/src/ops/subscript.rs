//! Python's `x[...]`.

use std::ops::{Range, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive};

use rushlight_dense::{ensure, shape};

use crate::autograd::{call, op};
use crate::{DType, Int, Result, Tensor};

/// What [`Tensor::i`] takes for one dimension: an integer, a range, or a tensor of indices or bools.
pub trait Subscript {
    #[doc(hidden)]
    fn selector(self) -> Selector;
}

/// One [`Subscript`], or a tuple with one for each leading dimension.
pub trait Subscripts {
    #[doc(hidden)]
    fn selectors(self) -> Vec<Selector>;
}

#[doc(hidden)]
pub enum Selector {
    Position(i128),
    Run(i128, Option<i128>),
    Listed(Tensor),
}

/// The end of a range that includes `last`; none if that is the last position.
fn after(last: impl Int) -> Option<i128> {
    Some(last.widen() + 1).filter(|&end| end != 0)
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

subscripts! {
    [] i32, |position| Selector::Position(position.widen());
    [] i64, |position| Selector::Position(position.widen());
    [] isize, |position| Selector::Position(position.widen());
    [] usize, |position| Selector::Position(position.widen());
    [] RangeFull, |_| Selector::Run(0, None);
    [T: Int] Range<T>, |range| Selector::Run(range.start.widen(), Some(range.end.widen()));
    [T: Int] RangeFrom<T>, |range| Selector::Run(range.start.widen(), None);
    [T: Int] RangeTo<T>, |range| Selector::Run(0, Some(range.end.widen()));
    [T: Int] RangeInclusive<T>, |range| Selector::Run(range.start().widen(), after(*range.end()));
    [T: Int] RangeToInclusive<T>, |range| Selector::Run(0, after(range.end));
    [] &Tensor, |index| Selector::Listed(index.clone());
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
    /// One subscript may be a tensor: indices, whose shape takes the dimension's place, or a bool
    /// mask over as many dimensions as it has.
    ///
    /// ```
    /// # use rushlight::{Device, Tensor};
    /// let x = Tensor::new([[1i64, 2, 3], [4, 5, 6]], Device::Cpu)?;
    /// assert_eq!(x.i((.., 0..2))?.to_vec::<i64>()?, [1, 2, 4, 5]);
    /// assert_eq!(x.i((-1, 1..))?.to_vec::<i64>()?, [5, 6]);
    /// assert_eq!(x.i(&x.gt(4)?)?.to_vec::<i64>()?, [5, 6]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn i(&self, subscripts: impl Subscripts) -> Result<Self> {
        call("i", || {
            let selectors = subscripts.selectors();
            let listed =
                selectors.iter().filter(|selector| matches!(selector, Selector::Listed(_))).count();
            ensure!(
                listed <= 1,
                Argument,
                "only one subscript may be a tensor; use `index_select` or `gather`"
            );
            let (mut result, mut dim) = (self.clone(), 0);
            for selector in selectors {
                ensure!(
                    dim < result.dim(),
                    Shape,
                    "too many subscripts for shape {:?}",
                    self.shape()
                );
                let rest = result.dim() - dim;
                let (next, consumed) = result.subscript(dim, selector)?;
                (dim, result) = (next.dim() - (rest - consumed), next);
            }
            Ok(result)
        })
    }

    /// The result of one subscript at `dim`, and how many dimensions that stood for.
    fn subscript(&self, dim: usize, selector: Selector) -> Result<(Self, usize)> {
        let size = self.shape()[dim];
        match selector {
            Selector::Position(position) => Ok((self.select(dim, position)?, 1)),
            Selector::Run(0, None) => Ok((self.clone(), 1)),
            Selector::Run(start, end) => {
                let fit = |at: i128| {
                    (if at < 0 { at + size as i128 } else { at }).clamp(0, size as i128) as usize
                };
                Ok((
                    self.narrow(dim, fit(start), end.map_or(size, fit).saturating_sub(fit(start)))?,
                    1,
                ))
            }
            Selector::Listed(mask) if mask.dtype() == DType::Bool => {
                let fits = mask.dim() > 0 && self.shape()[dim..].starts_with(mask.shape());
                ensure!(
                    fits,
                    Shape,
                    "a mask of shape {:?} does not fit dimension {dim} of {:?}",
                    mask.shape(),
                    self.shape()
                );
                let select = || {
                    self.flatten(dim, dim + mask.dim() - 1)?
                        .masked_select(dim, &mask.flatten_all()?)
                };
                Ok((op("i", "IndexBackward0", &[self], select)?, mask.dim()))
            }
            Selector::Listed(index) => {
                let shape =
                    shape::join(&[&self.shape()[..dim], index.shape(), &self.shape()[dim + 1..]]);
                let select = || {
                    self.index_select(dim, &index.counted_from_start(size)?.flatten_all()?)?
                        .reshape(shape)
                };
                Ok((op("i", "IndexBackward0", &[self], select)?, 1))
            }
        }
    }
}
