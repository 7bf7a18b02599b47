//! The products of one span of a tile.

use std::cell::RefCell;
use std::ops::Range;

use smallvec::SmallVec;

use super::TILE;
use super::blocks::{Bits, Span};
use super::operands::padded;
use crate::Real;
use crate::matmul::{Ahead, Dots, Panel, Product, Rows};

/// The rows that will be needed soon. Each product fetches the last of these while it computes.
pub(super) type Upcoming = RefCell<SmallVec<[Ahead; 8]>>;

/// A span of a band, and the pairs of its tile.
pub(super) struct Piece<'a> {
    pub(super) span: Span,
    /// The span's keys among all.
    pub(super) keys: Range<usize>,
    /// How many of the span's queries exist.
    pub(super) count: usize,
    /// Whether the band has only [few](super::operands::FEW_QUERIES).
    pub(super) is_few: bool,
    pub(super) bits: &'a Bits,
    pub(super) upcoming: &'a Upcoming,
}

impl Piece<'_> {
    /// Has its products fetch the rows of `operands` that follow its own, unless they have other work
    /// or are too short to hide it.
    pub(super) fn look_ahead<T: Real>(&self, operands: [Panel<'_, T>; 2]) {
        let (mut upcoming, next) = (self.upcoming.borrow_mut(), self.keys.end);
        if upcoming.is_empty() && !self.is_few {
            upcoming.extend(operands.map(|x| Ahead::of(x.rows(next..next + TILE))));
        }
    }

    fn ahead(&self) -> [Ahead; 2] {
        [self.upcoming.borrow_mut().pop().unwrap_or(Ahead::NOTHING), Ahead::NOTHING]
    }

    /// Writes or `adds` to its place in `tile` the dot products of `rows` with the band's `columns`.
    ///
    /// # Safety
    /// `rows` is the start and pitch of a row for each key, as long as the columns are.
    pub(super) unsafe fn dots<T: Real>(
        &self,
        rows: (*const T, usize),
        columns: &[T],
        tile: &mut [T],
        adds: bool,
    ) {
        let (width, out) =
            (columns.len() / TILE, tile[self.span.corner()..TILE * TILE].as_mut_ptr());
        if self.is_few {
            let dots = Dots {
                sizes: [self.keys.len(), self.count, width],
                a: (rows.0, Rows::Even(rows.1)),
                b: (columns.as_ptr(), Rows::Even(padded(width))),
                out: (out, [TILE, 1]),
                start: adds.then_some((out.cast_const(), [TILE, 1])),
            };
            // SAFETY: the caller's word, and a span lies within its tile.
            return unsafe { dots.run() };
        }
        let product = Product {
            sizes: [self.keys.len(), self.span.queries.len(), width],
            a: (rows.0, Rows::Even(rows.1), 1),
            b: (columns[self.span.queries.start..].as_ptr(), Rows::Even(TILE)),
            out: (out, TILE),
            start: None,
        };
        // SAFETY: the caller's word, and a span lies within its tile.
        unsafe { product.adding(adds).run(self.ahead()) }
    }

    /// Adds to each of its queries' `sums` the `rows` of its keys, weighted by `tile`.
    ///
    /// # Safety
    /// `rows` is the start and pitch of a row for each key, as long as one of the tile's `sums`.
    pub(super) unsafe fn mix_keys<T: Real>(
        &self,
        tile: &[T],
        rows: (*const T, usize),
        sums: &mut [T],
    ) {
        let width = sums.len() / TILE;
        let product = Product {
            sizes: [self.count, width, self.keys.len()],
            a: (tile[self.span.corner()..TILE * TILE].as_ptr(), Rows::Even(1), TILE),
            b: (rows.0, Rows::Even(rows.1)),
            out: (sums[self.span.queries.start * width..].as_mut_ptr(), width),
            start: None,
        };
        // SAFETY: the caller's word, and a span lies within its tile.
        unsafe { product.adding(true).run(self.ahead()) }
    }

    /// Adds to each of its keys' rows of `out` the padded `rows` of its queries, weighted by `tile`.
    ///
    /// # Safety
    /// `out` is the start and pitch of all keys' rows of `width`, and no other task uses this piece's.
    pub(super) unsafe fn mix_queries<T: Real>(
        &self,
        tile: &[T],
        rows: &[T],
        (out, pitch): (*mut T, usize),
        width: usize,
    ) {
        let padded = rows.len() / TILE;
        let product = Product {
            sizes: [self.keys.len(), width, self.count],
            a: (tile[self.span.corner()..TILE * TILE].as_ptr(), Rows::Even(TILE), 1),
            b: (rows[self.span.queries.start * padded..].as_ptr(), Rows::Even(padded)),
            out: (out.wrapping_add(self.keys.start * pitch), pitch),
            start: None,
        };
        // SAFETY: the caller's word, and a span lies within its tile.
        unsafe { product.adding(true).run(self.ahead()) }
    }
}
