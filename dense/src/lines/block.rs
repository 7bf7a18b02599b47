//! A few lines as the rows or the columns of a matrix, and the folds and maps of a kernel on them.

use super::Lines;
use super::pass::{Pass, Plane};
use super::terms::{Merge, Sum, Terms};
use crate::memory::try_filled;
use crate::{Real, Result};

/// How lines become matrices whose rows are long enough for vectors.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Layout {
    /// Each line is a row.
    Rows,
    /// Each line is a column, or `run` of them.
    Columns,
    /// All rows are runs of one line.
    Runs,
    /// Short lines, transposed to columns.
    Short,
    /// A few long columns, transposed to rows.
    Narrow,
}

/// Some lines. A *slot* is a row or a column of their matrix that lies within one line, and a
/// *place* is a position along a line. A kernel has a vector for what it knows of the slots.
pub(super) struct Block<'a, T> {
    pub(super) lines: Lines,
    pub(super) layout: Layout,
    /// The first position and the count, in the dimensions `outer` and `inner`.
    pub(super) outer: [usize; 2],
    pub(super) inner: [usize; 2],
    pub(super) is_shared: bool,
    pub(super) out: Option<Plane<'a, T>>,
}

impl<'a, T: Real> Block<'a, T> {
    /// The rows and columns as they lie in an array, its step between rows, and where they start.
    pub(super) fn stored(&self) -> ([usize; 2], usize, usize) {
        let Lines { len, inner, run, .. } = self.lines;
        let (width, first) = (inner * run, (self.outer[0] * len * inner + self.inner[0]) * run);
        match self.layout {
            Layout::Rows | Layout::Short => ([self.outer[1], len * width], len * width, first),
            _ => ([self.outer[1] * len, self.inner[1] * run], width, first),
        }
    }

    pub(super) fn is_transposed(&self) -> bool {
        matches!(self.layout, Layout::Short | Layout::Narrow)
    }

    fn slots_are_rows(&self) -> bool {
        !matches!(self.layout, Layout::Columns | Layout::Short)
    }

    /// The neighbouring slots of one line.
    fn group(&self) -> usize {
        if self.layout == Layout::Runs { self.lines.len } else { self.lines.run }
    }

    pub(super) fn slots(&self) -> usize {
        self.outer[1] * self.inner[1] * self.group()
    }

    fn places(&self) -> usize {
        if self.layout == Layout::Runs { self.lines.run } else { self.lines.len }
    }

    /// `[slot, place]` as `[row, column]`.
    fn oriented(&self, [slot, place]: [usize; 2]) -> [usize; 2] {
        if self.slots_are_rows() { [slot, place] } else { [place, slot] }
    }

    pub(super) fn shape(&self) -> [usize; 2] {
        self.oriented([self.slots(), self.places()])
    }

    /// Gives `visit` the first slot of each line, and its number among all lines.
    #[inline(always)]
    pub(super) fn for_each_line(&self, mut visit: impl FnMut(usize, usize)) {
        let (group, step) = (self.group(), self.lines.inner);
        for inner in 0..self.inner[1] {
            let first = self.outer[0] * step + self.inner[0] + inner;
            for outer in 0..self.outer[1] {
                visit((inner * self.outer[1] + outer) * group, first + outer * step);
            }
        }
    }

    /// For each slot, its line's number in `all`.
    pub(super) fn read(&self, all: &[T]) -> Result<Vec<T>> {
        let (mut own, group) = (try_filled(T::ZERO, self.slots())?, self.group());
        match group {
            1 => self.for_each_line(|slot, line| own[slot] = all[line]),
            _ => self.for_each_line(|slot, line| own[slot..][..group].fill(all[line])),
        }
        Ok(own)
    }

    /// What [`map`](Self::map) has written.
    pub(super) fn written(&self) -> Plane<'a, T> {
        self.out.expect("the kernel has a result")
    }

    /// One element.
    #[inline(always)]
    pub(super) fn get(&self, plane: Plane<'a, T>, slot: usize, place: usize) -> T {
        // SAFETY: the element exists.
        unsafe { *self.element(plane, slot, place) }
    }

    /// Adds `term` to one element of the result.
    #[inline(always)]
    pub(super) fn add(&self, slot: usize, place: usize, term: T) {
        let element = self.element(self.written(), slot, place);
        // SAFETY: the element exists, and no pass is running.
        unsafe { *element = *element + term };
    }

    #[inline(always)]
    fn element(&self, plane: Plane<'a, T>, slot: usize, place: usize) -> *mut T {
        assert!(slot < self.slots() && place < self.places());
        let [row, column] = self.oriented([slot, place]);
        plane.at(row, column)
    }

    fn pass<'p, const N: usize, const R: usize, const C: usize>(
        &'p self,
        planes: [Plane<'a, T>; N],
        of_rows: [&'p [T]; R],
        of_columns: [&'p [T]; C],
    ) -> Pass<'p, T, N, R, C> {
        // SAFETY: a kernel has no planes but those of its block.
        unsafe { Pass::new(self.shape(), planes, of_rows, of_columns, self.is_shared) }
    }

    /// Sets each element of the result to a formula of the elements, their slot and their place.
    pub(super) fn map<const N: usize, const S: usize, const P: usize>(
        &self,
        planes: [Plane<'a, T>; N],
        of_slots: [&[T]; S],
        of_places: [&[T]; P],
        formula: impl Terms<T, N, S, P, 1>,
    ) {
        // SAFETY: the block's part of the result is its own.
        unsafe {
            match self.slots_are_rows() {
                true => self.pass(planes, of_slots, of_places).map(self.written(), formula),
                false => {
                    self.pass(planes, of_places, of_slots).map(self.written(), turned(formula))
                }
            }
        }
    }

    /// For each slot, the merges of `K` terms over its whole line.
    pub(super) fn fold<const N: usize, const S: usize, const P: usize, const K: usize>(
        &self,
        how: impl Merge,
        planes: [Plane<'a, T>; N],
        of_slots: [&[T]; S],
        of_places: [&[T]; P],
        terms: impl Terms<T, N, S, P, K>,
    ) -> Result<Vec<T>> {
        let mut totals = try_filled(how.start(), K * self.slots())?;
        match self.slots_are_rows() {
            true => self.pass(planes, of_slots, of_places).fold_rows(&mut totals, how, terms),
            false => {
                self.pass(planes, of_places, of_slots).fold_columns(&mut totals, how, turned(terms))
            }
        }?;
        if self.group() > 1 {
            totals.chunks_exact_mut(self.group()).for_each(|group| merge_group(group, how));
        }
        Ok(totals)
    }

    /// Adds `K` terms of each place, over all lines, to the vectors in `sums`.
    pub(super) fn sum_places<const N: usize, const S: usize, const K: usize>(
        &self,
        sums: &mut [T],
        planes: [Plane<'a, T>; N],
        of_slots: [&[T]; S],
        terms: impl Terms<T, N, S, 0, K>,
    ) -> Result<()> {
        match self.slots_are_rows() {
            true => self.pass(planes, of_slots, []).fold_columns(sums, Sum, terms),
            false => self.pass(planes, [], of_slots).fold_rows(sums, Sum, turned(terms)),
        }
    }
}

/// The same terms where slots are columns.
#[inline(always)]
fn turned<T, const N: usize, const S: usize, const P: usize, const K: usize>(
    terms: impl Terms<T, N, S, P, K>,
) -> impl Terms<T, N, P, S, K> {
    #[inline(always)]
    move |math, elements, of_place, of_slot| terms(math, elements, of_slot, of_place)
}

/// Sets all of `group` to their pairwise merge.
fn merge_group<T: Real>(group: &mut [T], how: impl Merge) {
    let mut rest = &mut *group;
    while rest.len() > 1 {
        let (kept, folded) = rest.split_at_mut(rest.len().div_ceil(2));
        kept.iter_mut().zip(folded).for_each(|(a, b)| *a = how.merge(*a, *b));
        rest = kept;
    }
    group.fill(group[0]);
}
