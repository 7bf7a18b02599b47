//! Arithmetic on shapes.

use smallvec::{SmallVec, smallvec};

use crate::{Result, bail, error};

/// A shape, strides, or a list of dimensions.
pub type Dims = SmallVec<[usize; INLINE]>;

/// More dimensions need an allocation.
const INLINE: usize = 4;

/// The largest size of a dimension, and the most elements of a dense array.
pub const MAX_SIZE: usize = isize::MAX as usize;

/// The number of elements in `shape`, if it is at most [`MAX_SIZE`].
///
/// The sizes that aren't zero must keep that limit too, so any part of an array's shape can be
/// multiplied out without a check.
#[inline]
pub fn count(shape: &[usize]) -> Result<usize> {
    let bound = shape.iter().try_fold(1usize, |bound, &size| bound.checked_mul(size.max(1)));
    match bound {
        Some(bound) if bound <= MAX_SIZE => Ok(shape.iter().product()),
        _ => Err(error!(OutOfMemory, "shape {shape:?} has too many elements to count in 63 bits")),
    }
}

/// `a == b` without its call of `memcmp`, which shows in the time of a tiny op.
#[inline]
pub fn equal(a: &[usize], b: &[usize]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a == b)
}

/// `Dims::from_slice` without its call of `memcpy`, for the same reason.
#[inline]
pub fn copy(dims: &[usize]) -> Dims {
    if dims.len() > INLINE {
        return spilled_copy(dims);
    }
    let inline = std::array::from_fn(|dim| dims.get(dim).copied().unwrap_or(0));
    Dims::from_buf_and_len(inline, dims.len())
}

/// `dims.clone()`, which would copy them one by one.
#[inline(always)]
pub(crate) fn cloned(dims: &Dims) -> Dims {
    match dims.spilled() {
        true => spilled_copy(dims),
        // SAFETY: it owns no memory, and its items are `Copy`.
        false => unsafe { std::ptr::read(dims) },
    }
}

#[cold]
fn spilled_copy(dims: &[usize]) -> Dims {
    Dims::from_slice(dims)
}

/// The strides of a contiguous array of this shape.
#[inline]
pub fn row_major_strides(shape: &[usize]) -> Dims {
    let (mut strides, mut step) = (copy(shape), 1usize);
    for stride in strides.iter_mut().rev() {
        (*stride, step) = (step, step.wrapping_mul((*stride).max(1)));
    }
    strides
}

/// The shape that `a` and `b` both expand to, by NumPy's rules.
pub fn broadcast(a: &[usize], b: &[usize]) -> Result<Dims> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = copy(long);
    for (size, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        match (*size, other) {
            (1, _) => *size = other,
            _ if other == 1 || other == *size => {}
            _ => bail!(Shape, "shapes {a:?} and {b:?} don't broadcast: {size} is not {other} or 1"),
        }
    }
    Ok(shape)
}

/// Fails unless `from` becomes `to` by new leading dimensions and by growing sizes of 1.
pub fn check_expands(from: &[usize], to: &[usize]) -> Result<()> {
    match broadcast(from, to) {
        Ok(joint) if &joint[..] == to => Ok(()),
        _ => bail!(Shape, "shape {from:?} does not broadcast to {to:?}: only a size of 1 can grow"),
    }
}

/// The parts, one after another.
pub fn join(parts: &[&[usize]]) -> Dims {
    let mut joined = Dims::new();
    parts.iter().for_each(|part| part.iter().for_each(|&size| joined.push(size)));
    joined
}

/// `shape` with another size at `dim`.
pub fn resized(shape: &[usize], dim: usize, size: usize) -> Dims {
    join(&[&shape[..dim], &[size], &shape[dim + 1..]])
}

/// The items of `list` at `positions`.
pub fn pick(list: &[usize], positions: &[usize]) -> Dims {
    positions.iter().map(|&position| list[position]).collect()
}

/// The permutation that undoes `order`.
pub fn inverse(order: &[usize]) -> Dims {
    let mut inverse = Dims::from_slice(order);
    order.iter().enumerate().for_each(|(new, &old)| inverse[old] = new);
    inverse
}

/// The dimensions below `rank` that are not in `dims`.
pub fn others(rank: usize, dims: &[usize]) -> Dims {
    (0..rank).filter(|dim| !dims.contains(dim)).collect()
}

/// An array's shape as the elements before `dim`, along it, and after it.
pub fn around(shape: &[usize], dim: usize) -> [usize; 3] {
    [shape[..dim].iter().product(), shape[dim], shape[dim + 1..].iter().product()]
}

/// The coordinates of the element at row-major `position` in `shape`.
pub fn unravel(mut position: usize, shape: &[usize]) -> Dims {
    let mut coordinates: Dims = smallvec![0; shape.len()];
    for (coordinate, &size) in coordinates.iter_mut().zip(shape).rev() {
        (position, *coordinate) = (position / size, position % size);
    }
    coordinates
}
