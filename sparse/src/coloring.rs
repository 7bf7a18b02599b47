//! Colours a pattern, so that a few products with vectors show all of a matrix's values.
//!
//! Columns that share no row can have one colour: the matrix times the vector that marks them shows
//! their entries side by side. Rows work likewise with the transpose.

use std::cmp::Reverse;

use rushlight_dense::memory::{try_filled, try_with_capacity};
use rushlight_dense::{IndexMap, Indices, Offsets, Result};

use crate::Pattern;

const UNCOLORED: i32 = -1;

/// Which products a [`Coloring`] may ask for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Products {
    /// Those with the matrix and with its transpose.
    Both,
    /// Those with the transpose.
    Transposed,
    /// Those with the matrix, which is symmetric.
    Symmetric,
}

/// The products to take, and where they show each entry.
pub struct Coloring {
    /// The colour of each column and of each row, or [`Indices::NONE`].
    pub lines: [Indices; 2],
    /// Lower colours are those of columns, and the others those of rows.
    pub of_columns: usize,
    /// For each colour, the numbers to read from its product.
    pub reads: Vec<IndexMap>,
    /// Gathers the entries from all that was read.
    pub order: IndexMap,
    /// The colour whose product shows each entry.
    pub of_entries: Indices,
}

/// Rows, each with the columns of its entries, or columns with their rows.
struct Lines {
    offsets: Offsets,
    crossings: Indices,
}

impl Lines {
    fn of(pattern: &Pattern, dim: usize) -> Result<Self> {
        let groups = pattern.positions_in(&[dim])?.groups()?.clone();
        let crossings = pattern.coordinates(1 - dim)?.reordered(groups.members.as_ref())?;
        Ok(Self { offsets: groups.offsets, crossings })
    }

    fn count(&self) -> usize {
        self.offsets.count()
    }

    fn at(&self, line: usize) -> impl ExactSizeIterator<Item = usize> {
        self.crossings.narrow()[self.offsets.span(line)].iter().map(|&other| other as usize)
    }

    /// The lines that have entries, the longest first.
    fn longest_first(&self) -> Result<Vec<usize>> {
        let mut order = try_with_capacity(self.count())?;
        order.extend((0..self.count()).filter(|&line| self.at(line).len() > 0));
        order.sort_by_cached_key(|&line| Reverse(self.at(line).len()));
        Ok(order)
    }

    /// Gives each `pending` line in turn the lowest colour that is free. `forbidden` gets a crossing
    /// line, the colours that meet it, the colours so far and the first one of the round.
    ///
    /// A round hands out 64 colours, so that the colours that meet a line are one word. The time
    /// then follows the entries, where a search of each line's neighbours would follow their square.
    fn color(
        &self,
        mut pending: Vec<usize>,
        crossing_count: usize,
        forbidden: impl Fn(usize, u64, &[i32], i32) -> u64,
    ) -> Result<Colors> {
        let (mut colors, mut count) = (try_filled(UNCOLORED, self.count())?, 0);
        let mut met = try_filled(0u64, crossing_count)?;
        while !pending.is_empty() {
            let first = count;
            met.fill(0);
            pending.retain(|&line| {
                let mut taken = 0;
                for other in self.at(line) {
                    taken |= forbidden(other, met[other], &colors, first);
                    if taken == u64::MAX {
                        return true;
                    }
                }
                let bit = taken.trailing_ones();
                self.at(line).for_each(|other| met[other] |= 1 << bit);
                colors[line] = first + bit as i32;
                count = count.max(colors[line] + 1);
                false
            });
        }
        Ok(Colors { of_lines: colors, count: count as usize })
    }
}

struct Colors {
    of_lines: Vec<i32>,
    count: usize,
}

impl Pattern {
    /// A colouring of this CSR pattern.
    pub fn coloring(&self, products: Products) -> Result<Coloring> {
        let rows = Lines::of(self, 0)?;
        let [of_columns, of_rows] = match products {
            Products::Symmetric => [star(&rows)?, rows.color(Vec::new(), 0, |_, _, _, _| 0)?],
            _ => both_ways(&rows, &Lines::of(self, 1)?, products)?,
        };
        let (count, len) = (of_columns.count + of_rows.count, self.entries());
        let ends = self.all_coordinates()?;
        let shown_at = |entry: usize| {
            let [row, column] = [0, 1].map(|dim| ends[dim].ints().at(entry));
            let own = of_columns.of_lines[column];
            match of_rows.of_lines[row] {
                UNCOLORED if products == Products::Symmetric && of_columns.of_lines[row] < own => {
                    (of_columns.of_lines[row] as usize, column)
                }
                UNCOLORED => (own as usize, row),
                color => (of_columns.count + color as usize, column),
            }
        };
        let &[height, width] = self.shape() else { unreachable!("a matrix has two dimensions") };
        let by_color = IndexMap::new(Indices::from_fn(len, count, |it| shown_at(it).0)?, count);
        let groups = by_color.groups()?;
        let places =
            Indices::from_fn(len, len, |entry| entry)?.reordered(groups.members.as_ref())?;
        let read = |color: usize| {
            let (entries, span) = (places.ints(), groups.offsets.span(color));
            let bound = if color < of_columns.count { height } else { width };
            let position = |nth| shown_at(entries.at(span.start + nth)).1;
            Ok(IndexMap::new(Indices::from_fn(span.len(), bound, position)?, bound))
        };
        let listed = |colors: &Colors, first: usize| {
            Indices::from_fn(colors.of_lines.len(), count, |line| match colors.of_lines[line] {
                UNCOLORED => Indices::NONE,
                color => first + color as usize,
            })
        };
        Ok(Coloring {
            lines: [listed(&of_columns, 0)?, listed(&of_rows, of_columns.count)?],
            of_columns: of_columns.count,
            reads: (0..count).map(read).collect::<Result<_>>()?,
            order: IndexMap::new(places.inverse()?, len),
            of_entries: by_color.sources().clone(),
        })
    }

    /// The CSR pattern with the entries of this square CSR one and those of its transpose.
    pub fn symmetrized(&self) -> Result<Self> {
        let mirrored = self.permute(&[1, 0])?.pattern.convert(self.layout(), false)?.pattern;
        Ok(self.union(&mirrored)?.pattern)
    }
}

/// A restricted star colouring: a line's neighbours of lower colours all differ, so each entry
/// shows in the product of its row's colour or its column's, whichever is lower.
fn star(lines: &Lines) -> Result<Colors> {
    lines.color(lines.longest_first()?, lines.count(), |neighbor, met, colors, first| match colors
        [neighbor]
    {
        UNCOLORED => met,
        color if color < first => 0,
        color => 1 << (color - first) | met & ((1 << (color - first)) - 1),
    })
}

/// The colours of the columns and of the rows. The longest rows are coloured themselves and count
/// for no column: none of them, all, or as many as promise the fewest colours.
fn both_ways(rows: &Lines, columns: &Lines, products: Products) -> Result<[Colors; 2]> {
    let (row_order, column_order) = (rows.longest_first()?, columns.longest_first()?);
    let split = |long: usize| {
        let of_rows =
            rows.color(row_order[..long].to_vec(), columns.count(), |_, met, _, _| met)?;
        let is_short = |row: usize| of_rows.of_lines[row] == UNCOLORED;
        let pending = column_order.iter().copied().filter(|&it| columns.at(it).any(is_short));
        let forbidden = |row, met, _: &[i32], _| if is_short(row) { met } else { 0 };
        Ok([columns.color(pending.collect(), rows.count(), forbidden)?, of_rows])
    };
    if products == Products::Transposed {
        return split(row_order.len());
    }

    // For each number of long rows, the colours that it surely needs.
    let (mut bounds, mut deepest) = (try_with_capacity(row_order.len() + 1)?, 0);
    let mut depths = try_filled(0, columns.count())?;
    for &row in &row_order {
        bounds.push((deepest + rows.at(row).len(), bounds.len()));
        for column in rows.at(row) {
            depths[column] += 1;
            deepest = deepest.max(depths[column]);
        }
    }
    bounds.push((deepest, bounds.len()));
    let best = *bounds.iter().min().expect("the last is always there");
    let mut fewest = split(best.1)?;
    let count = |colors: &[Colors; 2]| colors[0].count + colors[1].count;
    for (bound, long) in [bounds[0], bounds[row_order.len()]] {
        if long != best.1 && bound < count(&fewest) {
            fewest = std::cmp::min_by_key(fewest, split(long)?, count);
        }
    }
    Ok(fewest)
}
