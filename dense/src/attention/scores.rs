//! The masked scores of one band of queries, a span of a tile at a time.
//!
//! A tile has a row for each key and a lane for each query, so a softmax never folds a vector.

use std::ops::Range;

use super::blocks::{Bits, Span, spans};
use super::operands::FEW_QUERIES;
use super::piece::{Piece, Upcoming};
use super::{Attention, Inputs, Sizes, TILE, draw_position};
use crate::Real;
use crate::copy::transpose;
use crate::matmul::{Ahead, Batch, LANES, Panel};
use crate::simd::vectorized;

/// A number for each query of a band, in groups.
pub(super) type Line<T> = [[T; LANES]; TILE / LANES];

/// The rows of the tile in `memory` that hold these `keys`.
#[inline(always)]
pub(super) fn lines<'a, T>(memory: &'a mut [T], keys: &Range<usize>) -> &'a mut [Line<T>] {
    &mut memory.as_chunks_mut().0.as_chunks_mut().0[keys.clone()]
}

impl Span {
    /// The groups of a [`Line`] that hold its queries.
    pub(super) fn groups(&self) -> Range<usize> {
        self.queries.start / LANES..self.queries.end / LANES
    }

    /// Where it starts in its tile.
    pub(super) fn corner(&self) -> usize {
        self.keys.start * TILE + self.queries.start
    }
}

/// Up to a tile's queries of one matrix.
pub(super) struct Band<'a, T> {
    attention: &'a Attention,
    inputs: &'a Inputs,
    matrix: usize,
    pub(super) queries: Range<usize>,
    offsets: Option<Panel<'a, T>>,
    upcoming: Upcoming,
}

/// Up to this many keys, all operands of two matrices fit the L2 cache.
const FEW_KEYS: usize = 256;

impl<'a, T: Real> Band<'a, T> {
    pub(super) fn new(attention: &'a Attention, inputs: &'a Inputs, at: [usize; 2]) -> Self {
        let [matrix, band] = at;
        let queries = band * TILE..inputs.sizes().queries.min((band + 1) * TILE);
        let offsets = inputs.offsets.as_ref().map(|offsets| Batch::new(offsets).at(matrix));
        Self { attention, inputs, matrix, queries, offsets, upcoming: Upcoming::default() }
    }

    /// Has the products of this band fetch the rows of the next, or of the next matrix if those are
    /// small. `rows` gives them for a matrix.
    pub(super) fn look_ahead<const N: usize>(
        &self,
        rows: impl Fn(usize, Range<usize>) -> [Ahead; N],
    ) {
        let Sizes { matrices, queries, keys, .. } = self.inputs.sizes();
        let (matrix, first) = match self.queries.end {
            _ if keys <= FEW_KEYS => (self.matrix + 1, self.queries.start),
            end if end == queries => (self.matrix + 1, 0),
            end => (self.matrix, end),
        };
        if matrix < matrices {
            self.upcoming.borrow_mut().extend(rows(matrix, first..first + TILE));
        }
    }

    /// Visits what is not masked in the tiles of these `columns`, in order.
    pub(super) fn for_each_piece(&self, columns: Range<usize>, visit: &mut dyn FnMut(&Piece<'_>)) {
        let (Attention { is_causal, blocks, allowed, .. }, band) =
            (self.attention, self.queries.start / TILE);
        let end = if *is_causal { columns.end.min(band + 1) } else { columns.end };
        let (columns, all_keys) = (columns.start.min(end)..end, self.inputs.sizes().keys);
        let mut tile = |(column, bits): (usize, &Bits)| {
            let keys = column * TILE..all_keys.min((column + 1) * TILE);
            let mut bits = bits.map(|word| word & self.everyone());
            bits[keys.len()..].fill(0);
            if *is_causal && column == band {
                (0..TILE).for_each(|key| bits[key] &= u64::MAX << key);
            }
            for mask in allowed {
                let mask =
                    Batch::new(mask).at(self.matrix).part(self.queries.clone(), keys.clone());
                restrict(&mut bits, mask);
            }
            for span in spans(&bits) {
                let keys = keys.start + span.keys.start..keys.start + span.keys.end;
                let count = span.queries.end.min(self.queries.len()) - span.queries.start;
                let (is_few, upcoming) = (self.queries.len() <= FEW_QUERIES, &self.upcoming);
                let piece = Piece { span, keys, count, is_few, bits: &bits, upcoming };
                if self.offsets_of(&piece).is_none_or(allows_any) {
                    visit(&piece);
                }
            }
        };
        match blocks {
            Some(blocks) => {
                blocks.tiles((self.matrix, self.inputs.batch()), band, columns).for_each(tile);
            }
            None => columns.for_each(|column| tile((column, &[u64::MAX; TILE]))),
        }
    }

    /// The bits of the queries that exist.
    fn everyone(&self) -> u64 {
        u64::MAX >> (TILE - self.queries.len())
    }

    fn offsets_of(&self, piece: &Piece<'_>) -> Option<Panel<'a, T>> {
        let first = self.queries.start + piece.span.queries.start;
        Some(self.offsets?.part(first..first + piece.count, piece.keys.clone()))
    }

    /// Writes the scores of `piece` to its place in `tile`, with minus infinity where it is masked.
    ///
    /// # Safety
    /// As for [`Piece::dots`].
    pub(super) unsafe fn scores(
        &self,
        piece: &Piece<'_>,
        keys: (*const T, usize),
        columns: &[T],
        tile: &mut [T],
    ) {
        let Piece { span, bits, .. } = piece;
        if let Some(offsets) = self.offsets_of(piece) {
            write_transposed(offsets, span, tile);
        }
        // SAFETY: the caller's word.
        unsafe { piece.dots(keys, columns, tile, self.offsets.is_some()) };
        let wanted = self.everyone() >> span.queries.start << span.queries.start;
        let wanted = wanted & (u64::MAX >> (TILE - span.queries.end));
        vectorized(
            #[inline(always)]
            || {
                for (line, word) in lines(tile, &span.keys).iter_mut().zip(&bits[span.keys.clone()])
                {
                    if word & wanted == wanted {
                        continue;
                    }
                    for group in span.groups() {
                        let (word, scores) = ((word >> (group * LANES)) as u32, line[group]);
                        line[group] = std::array::from_fn(|lane| match word & (1 << lane) {
                            0 => T::LOWEST,
                            _ => scores[lane],
                        });
                    }
                }
            },
        );
    }

    /// With dropout, writes what it multiplies the weights of `piece` by to their place in `tile`.
    pub(super) fn dropout<'t>(
        &self,
        piece: &Piece<'_>,
        tile: &'t mut [T],
    ) -> Option<&'t [Line<T>]> {
        let ((stream, p), sizes) = (self.attention.dropout?, self.inputs.sizes());
        let pair = [self.matrix, self.queries.start, piece.keys.start / 2 * 2];
        let keys = &piece.span.keys;
        let rows = &mut tile[keys.start / 2 * 2 * TILE..keys.end.next_multiple_of(2) * TILE];
        stream.dropout_factors(draw_position([sizes.queries, sizes.keys], pair), p, rows);
        Some(lines(tile, keys))
    }
}

/// Whether any of the `offsets` leaves its pair a weight.
fn allows_any<T: Real>(offsets: Panel<'_, T>) -> bool {
    let Panel { memory, shape: [rows, columns], strides: [pitch, step] } = offsets;
    (0..if pitch == 0 { 1 } else { rows }).any(|row| match step {
        1 => memory[row * pitch..][..columns].iter().fold(false, |any, &x| any | (x != T::LOWEST)),
        _ => (0..columns).any(|column| memory[row * pitch + column * step] != T::LOWEST),
    })
}

/// Writes the `[queries, keys]` of `offsets` to the place of `span` in `tile`.
fn write_transposed<T: Real>(offsets: Panel<'_, T>, span: &Span, tile: &mut [T]) {
    let Panel { memory, shape: shape @ [queries, _], strides: [pitch, step] } = offsets;
    for (key, line) in lines(tile, &span.keys).iter_mut().enumerate() {
        let line = &mut line.as_flattened_mut()[span.queries.clone()];
        line[queries..].fill(T::ZERO);
        match (pitch, step) {
            (0, _) => line.fill(memory[key * step]),
            (_, 1) => {}
            _ => (0..queries).for_each(|query| line[query] = memory[query * pitch + key * step]),
        }
    }
    if pitch != 0 && step == 1 {
        transpose((memory, pitch), shape, (&mut tile[span.corner()..], TILE));
    }
}

/// Clears the bits of the pairs at which the bool `mask`, `[queries, keys]`, is false.
fn restrict(bits: &mut Bits, mask: Panel<'_, u8>) {
    let Panel { memory, shape: [queries, keys], strides: [pitch, step] } = mask;
    if pitch == 0 {
        return (0..keys).for_each(|key| bits[key] *= u64::from(memory[key * step] != 0));
    }
    // Eight queries make a byte for each key, in loops over bytes that are vectorised.
    let mut bytes = [[0u8; TILE]; TILE / 8];
    for query in 0..queries {
        let (bytes, row) = (&mut bytes[query / 8][..keys], &memory[query * pitch..]);
        match step {
            1 => bytes
                .iter_mut()
                .zip(row)
                .for_each(|(byte, &x)| *byte |= u8::from(x != 0) << (query % 8)),
            _ => (0..keys)
                .for_each(|key| bytes[key] |= u8::from(row[key * step] != 0) << (query % 8)),
        }
    }
    for (key, word) in bits.iter_mut().enumerate() {
        *word &= u64::from_le_bytes(std::array::from_fn(|byte| bytes[byte][key]));
    }
}
