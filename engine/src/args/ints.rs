//! Dimensions, positions and shapes, in any integer type.

use rushlight_dense::shape::MAX_SIZE;
use rushlight_dense::{Dims, bail, ensure, error};
use smallvec::{SmallVec, smallvec};

use crate::Result;

/// A dimension or a position: an `i32`, `i64`, `isize` or `usize`. Negative ones count from the end.
pub trait Int: Copy {
    #[doc(hidden)]
    fn widen(self) -> i128;
}

/// A shape or several dimensions: one [`Int`], or an array, slice, `Vec` or tuple of them.
///
/// `()` is the shape of a scalar, and a tuple may mix types, as in `(n, -1)`.
pub trait IntList {
    #[doc(hidden)]
    fn widen_all(&self) -> SmallVec<[i128; 4]>;
}

macro_rules! ints {
    ($($type:ty),*) => {$(
        impl Int for $type {
            fn widen(self) -> i128 {
                self as i128
            }
        }

        impl IntList for $type {
            fn widen_all(&self) -> SmallVec<[i128; 4]> {
                smallvec![self.widen()]
            }
        }
    )*};
}

ints!(i32, i64, isize, usize);

macro_rules! lists {
    ($($(#[$attribute:meta])* [$($generics:tt)*] $type:ty),*) => {$(
        $(#[$attribute])*
        impl<T: Int, $($generics)*> IntList for $type {
            fn widen_all(&self) -> SmallVec<[i128; 4]> {
                self.iter().map(|int| int.widen()).collect()
            }
        }
    )*};
}

lists!([] [T], [] Vec<T>, [const N: usize] [T; N], #[doc(hidden)] [const N: usize] SmallVec<[T; N]>);

impl<L: IntList + ?Sized> IntList for &L {
    fn widen_all(&self) -> SmallVec<[i128; 4]> {
        (**self).widen_all()
    }
}

macro_rules! tuples {
    ($(($($type:ident $field:tt),*))*) => {$(
        impl<$($type: Int),*> IntList for ($($type,)*) {
            fn widen_all(&self) -> SmallVec<[i128; 4]> {
                smallvec![$(self.$field.widen()),*]
            }
        }
    )*};
}

tuples! {
    () (A 0) (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
}

// Only for what was widened already: ops do arithmetic on the result without a check.
#[doc(hidden)]
impl Int for i128 {
    fn widen(self) -> i128 {
        self
    }
}

fn wrap(int: i128, size: usize) -> Option<usize> {
    let position = if int < 0 { int + size as i128 } else { int };
    usize::try_from(position).ok().filter(|&position| position < size)
}

/// `dim` as one of `rank` dimensions.
pub(crate) fn dim_of(dim: impl Int, rank: usize) -> Result<usize> {
    checked_dim(dim.widen(), rank)
}

fn checked_dim(dim: i128, rank: usize) -> Result<usize> {
    wrap(dim, rank)
        .ok_or_else(|| error!(Shape, "dimension {dim} is out of range for {rank} dimensions"))
}

/// `position` as one of `size` positions.
pub(crate) fn position_of(position: i128, size: usize) -> Result<usize> {
    wrap(position, size)
        .ok_or_else(|| error!(Index, "index {position} is out of range for size {size}"))
}

/// Distinct dimensions, in the order given.
pub(crate) fn dims_of(dims: impl IntList, rank: usize) -> Result<Dims> {
    checked_dims(&dims.widen_all(), rank)
}

fn checked_dims(dims: &[i128], rank: usize) -> Result<Dims> {
    let mut checked = Dims::new();
    for &dim in dims {
        let dim = checked_dim(dim, rank)?;
        ensure!(!checked.contains(&dim), Shape, "dimension {dim} is listed twice");
        checked.push(dim);
    }
    Ok(checked)
}

/// A shape in which every size is given.
pub(crate) fn shape_of(shape: impl IntList) -> Result<Dims> {
    checked_shape(&shape.widen_all())
}

fn checked_shape(shape: &[i128]) -> Result<Dims> {
    if let Some(size) = shape.iter().find(|size| !(0..=MAX_SIZE as i128).contains(size)) {
        bail!(Shape, "size {size} in shape {shape:?} is not between 0 and {MAX_SIZE}");
    }
    Ok(shape.iter().map(|&size| size as usize).collect())
}
