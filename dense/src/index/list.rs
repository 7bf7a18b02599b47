//! An immutable list of positions.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::Extent;
use super::copies::Copies;
use crate::{Answer, Array, DType, Device, Result, ensure, rule, threads};

/// The most entries of a sparse tensor or an index, so that kernels can count them in 32 bits.
pub const MAX_ENTRIES: usize = i32::MAX as usize;

/// Positions in 32 bits where they fit, else in 64. Cheap to clone.
///
/// Kernels trust what was once checked, so no one outside rushlight ever holds the buffer.
#[derive(Clone)]
pub struct Indices(pub(super) Arc<Copies>);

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
            DType::I64 => Self::Wide(array.as_slice()),
            other => unreachable!("{other} holds no positions"),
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
    #[inline]
    pub(crate) fn rank_of(self, value: usize) -> usize {
        match self {
            Self::Narrow(list) => list.partition_point(|&element| (element as usize) < value),
            Self::Wide(list) => list.partition_point(|&element| (element as usize) < value),
        }
    }

    /// The first position of the sorted part `begin..end` that holds at least `value`, or `end`.
    #[inline]
    pub fn search(self, begin: usize, end: usize, value: usize) -> usize {
        let part = match self {
            Self::Narrow(list) => Self::Narrow(&list[begin..end]),
            Self::Wide(list) => Self::Wide(&list[begin..end]),
        };
        begin + part.rank_of(value)
    }

    /// Among the segments that have these bounds, the one that holds `entry`.
    #[inline]
    pub fn segment_of(self, entry: usize) -> usize {
        self.rank_of(entry + 1) - 1
    }

    /// The position of `value` in the rising part `begin..end`, or [`Indices::NONE`].
    #[inline]
    pub fn find(self, begin: usize, end: usize, value: usize) -> usize {
        let position = self.search(begin, end, value);
        if position < end && self.at(position) == value { position } else { Indices::NONE }
    }

    /// The elements at `position` and after it, as a range.
    #[inline(always)]
    pub fn span(self, position: usize) -> Range<usize> {
        self.at(position)..self.at(position + 1)
    }
}

/// The position in `range` at which `compare` finds equality, or [`Indices::NONE`].
#[inline]
pub(super) fn bisect(mut range: Range<usize>, compare: impl Fn(usize) -> Ordering) -> usize {
    while !range.is_empty() {
        let middle = range.start.midpoint(range.end);
        match compare(middle) {
            Ordering::Less => range.start = middle + 1,
            Ordering::Equal => return middle,
            Ordering::Greater => range.end = middle,
        }
    }
    Indices::NONE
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

    pub(crate) fn from_array(array: Array) -> Self {
        Self(Arc::new(Copies::new(array)))
    }

    /// The positions below `len` for which `keep` holds, in order.
    pub fn filter(len: usize, keep: impl Fn(usize) -> bool + Sync) -> Result<Self> {
        let kept = Self::from_array(super::nonzero::filter(len, keep)?);
        Ok(kept.known_within(Extent::Below(len)).known_distinct().assume_sorted())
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

    /// The positions of a list that is [at home on the host](Self::to_host), for a loop.
    #[inline]
    #[track_caller]
    pub fn ints(&self) -> Ints<'_> {
        Ints::of(self.0.host())
    }

    /// The positions of a list whose bound fits in 32 bits, and that is at home on the host.
    #[inline]
    #[track_caller]
    pub fn narrow(&self) -> &[i32] {
        self.0.host().as_slice()
    }

    /// The positions of a list that is at home on the host, one by one.
    #[track_caller]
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
        let picked = self.rearranged(order.gather_rows(&self.beside(order)?)?);
        Ok(if self.is_known_sorted() && order.is_known_sorted() {
            picked.assume_sorted()
        } else {
            picked
        })
    }

    /// The list that gives this one when picked by the permutation `order`.
    pub fn unpick(&self, order: &Self) -> Result<Self> {
        order.scatter_rows(&self.beside(order)?).map(|placed| self.rearranged(placed))
    }

    /// The list in `array`, whose elements all come from this one.
    pub(crate) fn rearranged(&self, array: Array) -> Self {
        let needed = || (array.device() != Device::Cpu).then(|| self.extent());
        match self.0.facts.extent.get().copied().or_else(needed) {
            Some(extent) => Self::from_array(array).known_within(extent),
            None => Self::from_array(array),
        }
    }

    /// The permutation that undoes this one.
    pub fn inverse(&self) -> Result<Self> {
        Self::range(0..self.len(), self.home())?.unpick(self).map(Self::known_permutation)
    }

    /// Row `i` of the result is row `self[i]` of `x`.
    pub fn gather_rows(&self, x: &Array) -> Result<Array> {
        super::rows::gather(x, 0, self)
    }

    /// Row `self[i]` of the result is row `i` of `x`. The list must be a permutation.
    pub fn scatter_rows(&self, x: &Array) -> Result<Array> {
        self.assert_within(Extent::Below(self.len()));
        // No one checks a GPU's list, and a row that it leaves out must not stay stale.
        let is_sure = self.home() == Device::Cpu || self.0.facts.is_distinct.get() == Some(&true);
        let mut out =
            if is_sure { Array::empty } else { Array::zeros }(x.shape(), x.dtype(), x.device())?;
        super::rows::scatter(x, self, &mut out)?;
        Ok(out)
    }

    /// The list in 32 bits, which its elements fit in.
    pub fn narrowed(self) -> Result<Self> {
        match self.0.original.dtype() {
            DType::I32 => Ok(self),
            _ if self.home() == Device::Cpu => {
                self.0.original.to_dtype(DType::I32).map(Self::from_array)
            }
            _ => {
                let (list, extent) = (&self, self.extent());
                let extent = Extent::new(extent.bound().min(MAX_ENTRIES + 1), extent.has_none());
                Self::map(list.len(), extent, rule!([list], |nth| list.at(nth)))
            }
        }
    }

    /// The lists, one after another. Their elements are below `bound`.
    pub fn cat(lists: &[Self], bound: usize) -> Result<Self> {
        Self::check_len(lists.iter().map(Self::len).sum())?;
        let (device, dtype) = (Self::home_of(lists), Self::dtype_for(bound));
        let parts = lists.iter().map(|list| list.on(device)?.to_dtype(dtype));
        let all = Self::from_array(Array::cat(&parts.collect::<Result<Vec<_>>>()?, 0)?);
        if device == Device::Cpu {
            return Ok(all);
        }
        lists.iter().for_each(|list| list.assert_within(Extent::Below(bound)));
        Ok(all.known_within(Extent::Below(bound)))
    }

    /// Whether the lists have the same elements. Unlike `==`, it asks a GPU if need be.
    pub fn equals(&self, other: &Self) -> Result<bool> {
        let (own, len) = (self, self.len());
        if self.is(other)
            || len != other.len()
            || self.if_on_host().and(other.if_on_host()).is_some()
        {
            return Ok(self == other);
        }
        Ok(Answer::first(len, rule!([own, other], |nth| own.at(nth) != other.at(nth)))?.get()?
            == len)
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

/// Whether the host can see that the elements are equal. See [`Indices::equals`].
impl PartialEq for Indices {
    fn eq(&self, other: &Self) -> bool {
        let Some((own, other)) = self.if_on_host().zip(other.if_on_host()) else {
            return self.is(other);
        };
        match (own.ints(), other.ints()) {
            (Ints::Narrow(a), Ints::Narrow(b)) => std::ptr::eq(a, b) || a == b,
            _ => own.is(other) || own.iter().eq(other.iter()),
        }
    }
}
