//! An immutable list of positions.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::Extent;
use super::residence::Residence;
use crate::{Array, DType, Device, Result, ensure, threads};

/// The most entries of a sparse tensor or an index, so that kernels can count them in 32 bits.
pub const MAX_ENTRIES: usize = i32::MAX as usize;

/// Positions in 32 bits where they fit, else in 64. Cheap to clone.
///
/// Kernels trust what was once checked, so no one outside rushlight ever holds the buffer.
#[derive(Clone)]
pub struct Indices(pub(super) Arc<Residence>);

/// The elements of an integer array, for loops that take both widths.
#[derive(Clone, Copy, PartialEq)]
pub enum Ints<'a> {
    /// 32 bits each.
    Narrow(&'a [i32]),
    /// 64 bits each.
    Wide(&'a [i64]),
}

impl<'a> Ints<'a> {
    /// The elements of a contiguous `I32` or `I64` array on the CPU.
    #[inline]
    pub fn of(array: &'a Array) -> Self {
        match array.dtype() {
            DType::I32 => Self::Narrow(array.as_slice()),
            _ => Self::Wide(array.as_slice()),
        }
    }

    /// The element at `position`, with its sign.
    #[inline(always)]
    pub fn signed(self, position: usize) -> i64 {
        match self {
            Self::Narrow(list) => list[position].into(),
            Self::Wide(list) => list[position],
        }
    }

    /// The element at `position`. A negative one comes out above every valid size.
    #[inline(always)]
    pub fn at(self, position: usize) -> usize {
        self.signed(position) as usize
    }

    /// How many elements of a sorted list are below `value`.
    pub fn rank_of(self, value: usize) -> usize {
        match self {
            Self::Narrow(list) => list.partition_point(|&element| (element as usize) < value),
            Self::Wide(list) => list.partition_point(|&element| (element as usize) < value),
        }
    }

    /// The elements at `position` and after it, as a range.
    #[inline(always)]
    pub fn span(self, position: usize) -> Range<usize> {
        self.at(position)..self.at(position + 1)
    }
}

impl Indices {
    /// Stands for "no position".
    pub const NONE: usize = usize::MAX;

    /// Fails if a list of `len` entries would be beyond [`MAX_ENTRIES`].
    pub fn check_len(len: usize) -> Result<()> {
        ensure!(
            len <= MAX_ENTRIES,
            OutOfMemory,
            "{len} entries are more than the limit of {MAX_ENTRIES}"
        );
        Ok(())
    }

    /// The dtype of a list whose elements are below `bound`.
    pub fn dtype_for(bound: usize) -> DType {
        if bound <= MAX_ENTRIES + 1 { DType::I32 } else { DType::I64 }
    }

    /// The list of `element(0)` to `element(len - 1)`. Fails unless each is below `bound` or
    /// [`NONE`](Self::NONE).
    pub fn from_fn(
        len: usize,
        bound: usize,
        element: impl Fn(usize) -> usize + Sync,
    ) -> Result<Self> {
        Self::check_len(len)?;
        let mut array = Array::empty(&[len], Self::dtype_for(bound), Device::Cpu)?;
        let [has_none, has_stray] = match array.dtype() {
            DType::I32 => fill(array.as_mut_slice(), bound, element, |position| position as i32),
            _ => fill(array.as_mut_slice(), bound, element, |position| position as i64),
        };
        ensure!(!has_stray, Index, "a position is out of range for size {bound}");
        Ok(Self::from_array(array).known_within(Extent::new(bound, has_none)))
    }

    /// A copy of `list`, whose elements are below `bound` or [`NONE`](Self::NONE).
    pub fn from_slice(list: &[usize], bound: usize) -> Result<Self> {
        Self::from_fn(list.len(), bound, |position| list[position])
    }

    /// A list of 32-bit positions, all of which `write` sets.
    pub fn build(len: usize, write: impl FnOnce(&mut [i32])) -> Result<Self> {
        Self::check_len(len)?;
        let mut array = Array::empty(&[len], DType::I32, Device::Cpu)?;
        write(array.as_mut_slice());
        Ok(Self::from_array(array))
    }

    pub(super) fn from_array(array: Array) -> Self {
        Self(Arc::new(Residence::new(array)))
    }

    /// The positions below `len` for which `keep` holds, in order.
    pub fn filter(len: usize, keep: impl Fn(usize) -> bool + Sync) -> Result<Self> {
        let kept = Self::from_array(super::search::filter(len, keep)?);
        Ok(kept.known_within(Extent::Below(len)).known_distinct())
    }

    /// Whether both are handles of one list.
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// The number of positions.
    #[inline]
    pub fn len(&self) -> usize {
        self.0.original.shape()[0]
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The positions, for a loop.
    #[inline]
    pub fn ints(&self) -> Ints<'_> {
        Ints::of(self.0.host())
    }

    /// The positions of a list whose bound fits in 32 bits.
    #[inline]
    pub fn narrow(&self) -> &[i32] {
        self.0.host().as_slice()
    }

    /// The positions, one by one.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = usize> + ExactSizeIterator + '_ {
        let ints = self.ints();
        (0..self.len()).map(move |position| ints.at(position))
    }

    /// A part of the list, without a copy.
    pub fn slice(&self, range: Range<usize>) -> Self {
        self.rearranged(self.0.original.narrow(0, range.start, range.len()))
    }

    /// The elements at the positions in `order`.
    pub fn pick(&self, order: &Self) -> Result<Self> {
        order.assert_within(Extent::Below(self.len()));
        order.gather_rows(&self.beside(order)?).map(|picked| self.rearranged(picked))
    }

    /// The list that gives this one when picked by the permutation `order`.
    pub fn unpick(&self, order: &Self) -> Result<Self> {
        order.scatter_rows(&self.beside(order)?).map(|placed| self.rearranged(placed))
    }

    /// The list in `array`, whose elements all come from this one.
    pub(super) fn rearranged(&self, array: Array) -> Self {
        match self.0.facts.extent.get() {
            Some(&extent) => Self::from_array(array).known_within(extent),
            None => Self::from_array(array),
        }
    }

    /// The permutation that undoes this one.
    pub fn inverse(&self) -> Result<Self> {
        Self::from_fn(self.len(), self.len(), |position| position)?
            .unpick(self)
            .map(Self::known_permutation)
    }

    /// Row `i` of the result is row `self[i]` of `x`.
    pub fn gather_rows(&self, x: &Array) -> Result<Array> {
        super::rows::gather(x, 0, self)
    }

    /// Row `self[i]` of the result is row `i` of `x`. The list must be a permutation.
    pub fn scatter_rows(&self, x: &Array) -> Result<Array> {
        self.assert_within(Extent::Below(self.len()));
        let mut out = Array::empty(x.shape(), x.dtype(), x.device())?;
        super::rows::scatter(x, self, &mut out)?;
        Ok(out)
    }

    /// The list in 32 bits, which its elements fit in.
    pub fn narrowed(self) -> Result<Self> {
        match self.0.original.dtype() {
            DType::I32 => Ok(self),
            _ => self.0.original.to_dtype(DType::I32).map(Self::from_array),
        }
    }

    /// The lists, one after another. Their elements are below `bound`.
    pub fn cat(lists: &[Self], bound: usize) -> Result<Self> {
        Self::check_len(lists.iter().map(Self::len).sum())?;
        let parts = lists
            .iter()
            .map(|list| list.on(Device::Cpu)?.to_dtype(Self::dtype_for(bound)))
            .collect::<Result<Vec<_>>>()?;
        Array::cat(&parts, 0).map(Self::from_array)
    }

    /// The elements in `order`, or as they are without one.
    pub fn reordered(&self, order: Option<&Self>) -> Result<Self> {
        order.map_or_else(|| Ok(self.clone()), |order| self.pick(order))
    }

    /// A copy that a user may have.
    pub fn export(&self, dtype: DType, device: Device) -> Result<Array> {
        let list = self.on(device)?;
        if dtype == list.dtype() { list.copy() } else { list.to_dtype(dtype) }
    }
}

/// Sets `out` to the elements. Tells whether any is `NONE`, and whether any other is not below `bound`.
#[inline(always)]
fn fill<T: Send>(
    out: &mut [T],
    bound: usize,
    element: impl Fn(usize) -> usize + Sync,
    store: impl Fn(usize) -> T + Sync,
) -> [bool; 2] {
    let (found, bound) = ([false; 2].map(AtomicBool::new), bound.min(isize::MAX as usize));
    threads::for_each_chunk(out, threads::GRAIN, |start, chunk| {
        // Only sign bits are gathered, since that vectorises.
        let (mut negative, mut stray) = (0, 0);
        for (position, out) in (start..).zip(chunk) {
            let element = element(position);
            let next = element.wrapping_add(1);
            (negative, stray) = (negative | element, stray | next | bound.wrapping_sub(next));
            *out = store(element);
        }
        for (found, signs) in found.iter().zip([negative, stray]) {
            if signs.cast_signed() < 0 {
                found.store(true, Relaxed);
            }
        }
    });
    found.map(AtomicBool::into_inner)
}

impl PartialEq for Indices {
    fn eq(&self, other: &Self) -> bool {
        match (self.ints(), other.ints()) {
            (Ints::Narrow(a), Ints::Narrow(b)) => std::ptr::eq(a, b) || a == b,
            _ => Arc::ptr_eq(&self.0, &other.0) || self.iter().eq(other.iter()),
        }
    }
}
