//! Outputs whose parts several tasks write at once.

use std::marker::PhantomData;
use std::ops::Range;

/// A slice whose parts several tasks write at once.
#[derive(Clone, Copy)]
pub struct Disjoint<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: it only hands out parts, which `part` requires to be disjoint.
unsafe impl<T: Send> Sync for Disjoint<'_, T> {}

impl<'a, T> Disjoint<'a, T> {
    /// Takes over `slice`.
    pub fn new(slice: &'a mut [T]) -> Self {
        Self { start: slice.as_mut_ptr(), len: slice.len(), borrow: PhantomData }
    }

    /// The first element, for a library that writes a strided part.
    pub fn as_mut_ptr(&self) -> *mut T {
        self.start
    }

    /// The elements in `range`.
    ///
    /// # Safety
    /// No other part that is in use may overlap `range`.
    #[inline(always)]
    pub unsafe fn part(&self, range: Range<usize>) -> &'a mut [T] {
        assert!(range.start <= range.end && range.end <= self.len);
        // SAFETY: in bounds by the assertion, and exclusive by the caller's word.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(range.start), range.len()) }
    }

    /// Writes one element.
    ///
    /// # Safety
    /// No other task may use `position`.
    #[inline(always)]
    pub unsafe fn set(&self, position: usize, value: T) {
        // SAFETY: the caller's word.
        unsafe { self.part(position..position + 1)[0] = value }
    }
}

/// A rectangle of a row-major matrix whose parts several tasks write at once.
pub struct Grid<'a, T> {
    start: *mut T,
    shape: [usize; 2],
    pitch: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: a shared one only hands out parts, which `part` requires to be disjoint.
unsafe impl<T: Send> Sync for Grid<'_, T> {}

impl<'a, T> Grid<'a, T> {
    /// Takes over `matrix`, whose rows have this `width`.
    pub fn new(matrix: &'a mut [T], width: usize) -> Self {
        let shape = [matrix.len().checked_div(width).unwrap_or(0), width];
        Self { start: matrix.as_mut_ptr(), shape, pitch: width, borrow: PhantomData }
    }

    /// The number of rows and of columns.
    pub fn shape(&self) -> [usize; 2] {
        self.shape
    }

    /// The first element, and the elements from one row to the next.
    pub fn as_mut_ptr(&mut self) -> (*mut T, usize) {
        (self.start, self.pitch)
    }

    /// The elements in these `rows` and `columns`.
    ///
    /// # Safety
    /// No other part that is in use may overlap them.
    #[inline(always)]
    pub unsafe fn part(&self, rows: Range<usize>, columns: Range<usize>) -> Grid<'_, T> {
        assert!(rows.end <= self.shape[0] && columns.end <= self.shape[1]);
        let start = self.start.wrapping_add(rows.start * self.pitch + columns.start);
        Grid { start, shape: [rows.len(), columns.len()], pitch: self.pitch, borrow: PhantomData }
    }

    /// One row.
    #[inline(always)]
    pub fn row(&mut self, row: usize) -> &mut [T] {
        assert!(row < self.shape[0]);
        // SAFETY: in bounds by the assertion, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(row * self.pitch), self.shape[1]) }
    }

    /// All elements of a grid of whole rows.
    #[inline(always)]
    pub fn into_slice(self) -> &'a mut [T] {
        assert!(self.shape[1] == self.pitch);
        // SAFETY: the rows have no gaps, and they are ours alone.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.shape[0] * self.pitch) }
    }
}
