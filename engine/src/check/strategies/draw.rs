//! Drawing a random case, with a taste for the awkward.

use std::collections::BTreeMap;
use std::ops::Range;

use proptest::prelude::RngExt;
use proptest::test_runner::TestRng;
use rushlight_dense::{ensure, shape};

use super::Settings;
use super::recipe::{Case, Position, Recipe, positions};
use crate::{Layout, Result};

/// The most positions that a tensor's entries are drawn from. It keeps huge sparse shapes cheap.
const MAX_CANDIDATES: usize = 4096;

/// The most numbers or pointers that a tensor may need. Each is drawn and shrunk on its own.
const MAX_STORED: usize = 1 << 22;

impl Settings {
    pub(super) fn draw(&self, rng: &mut TestRng) -> Result<Case> {
        let Self { sizes, values, .. } = self;
        ensure!(!sizes.iter().any(Range::is_empty), Argument, "a range in {sizes:?} is empty");
        ensure!(
            !values.is_empty() && (values.end - values.start).is_finite(),
            Argument,
            "the range of values must be finite and not empty, got {values:?}"
        );
        let sizes: Vec<usize> = sizes.iter().map(|range| draw_size(range, rng)).collect();
        let recipes = self.shapes.iter().map(|dims| self.draw_recipe(dims, &sizes, rng));
        let case = Case { recipes: recipes.collect::<Result<_>>()?, sizes };
        self.build(&case).map(|_| case)
    }

    /// How many dimensions may come before the dense ones, in `layout` with `dims` dimensions.
    pub(super) fn ranks(&self, layout: Layout, dims: usize) -> Vec<usize> {
        let least = match layout {
            Layout::Strided => return vec![0],
            Layout::Coo => dims.min(1),
            _ => 2,
        };
        (least..=dims).filter(|rank| self.dense_dims.contains(&(dims - rank))).collect()
    }

    fn draw_recipe(&self, dims: &[usize], sizes: &[usize], rng: &mut TestRng) -> Result<Recipe> {
        let layouts_for = |dims: usize| -> Vec<Layout> {
            let fits = |layout: &Layout| !self.ranks(*layout, dims).is_empty();
            self.layouts.iter().copied().filter(fits).collect()
        };
        let mut dims: Vec<_> = dims.iter().copied().map(Some).collect();
        if self.broadcasts {
            dims.iter_mut().for_each(|dim| *dim = dim.filter(|_| rng.random_bool(0.7)));
            while dims.first() == Some(&None)
                && !layouts_for(dims.len() - 1).is_empty()
                && rng.random_bool(0.5)
            {
                dims.remove(0);
            }
        }
        let layouts = layouts_for(dims.len());
        ensure!(
            !layouts.is_empty(),
            Layout,
            "none of {:?} can hold {} dimensions with {:?} dense ones",
            self.layouts,
            dims.len(),
            self.dense_dims
        );
        let layout = *pick(&layouts, rng);
        let mut recipe = Recipe {
            rank: *pick(&self.ranks(layout, dims.len()), rng),
            dims,
            layout,
            entries: Vec::new(),
            values: BTreeMap::new(),
            is_view: rng.random_bool(0.3),
            has_short_indices: rng.random_bool(0.5) && sizes.iter().all(|&size| size < 1 << 31),
        };
        let shape = recipe.shape(sizes);
        let count = |sizes: &[usize]| {
            sizes.iter().fold(1usize, |all, &size| all.saturating_mul(size.max(1)))
        };
        let (leading, dense_shape) = shape.split_at(recipe.rank);
        let (lines, block) = match leading.split_last_chunk::<2>() {
            Some((batch, matrix)) if layout.is_compressed() => {
                let limit = layout.block().unwrap_or([1, 1]);
                let block = [0, 1].map(|axis| limit[axis].min(matrix[axis]));
                (count(batch).saturating_mul(matrix[layout.axes()[0]].max(1)), count(&block))
            }
            _ => (0, 1),
        };
        let entries = count(leading).min(block.saturating_mul(MAX_CANDIDATES));
        ensure!(
            lines.max(count(dense_shape).saturating_mul(entries)) <= MAX_STORED,
            Argument,
            "a {layout} tensor of shape {shape:?} is too large to draw; use smaller sizes, or only \
             `Layout::Coo` without dense dimensions"
        );
        if layout != Layout::Strided {
            recipe.entries = draw_entries(&shape[..recipe.rank], rng);
        }
        if layout == Layout::Coo && rng.random_bool(0.6) {
            disorder(&mut recipe.entries, rng);
        }
        let round_share = if self.has_ties { *pick(&[0., 0., 0.2, 1.], rng) } else { 0. };
        for position in recipe.storage(&shape)?.1 {
            let value = rng.random_range(self.values.clone());
            let is_round = rng.random_bool(round_share) && self.values.contains(&value.trunc());
            // Adding zero turns a negative zero into a plain one.
            recipe.values.insert(position, if is_round { value.trunc() + 0. } else { value });
        }
        Ok(recipe)
    }
}

fn pick<'a, T>(choices: &'a [T], rng: &mut TestRng) -> &'a T {
    &choices[rng.random_range(0..choices.len())]
}

/// A size of 0 leaves little to test, so it is drawn less often than the others.
fn draw_size(range: &Range<usize>, rng: &mut TestRng) -> usize {
    match rng.random_range(range.clone()) {
        0 if rng.random_bool(0.6) => rng.random_range(range.clone()),
        size => size,
    }
}

/// Sorted positions without duplicates.
fn draw_entries(shape: &[usize], rng: &mut TestRng) -> Vec<Position> {
    let anywhere = |rng: &mut TestRng| -> Position {
        shape.iter().map(|&size| rng.random_range(0..size)).collect()
    };
    if shape.contains(&0) {
        return Vec::new();
    }
    let mut entries: Vec<Position> = match shape::count(shape) {
        Ok(..=MAX_CANDIDATES) => positions(shape).collect(),
        _ => (0..MAX_CANDIDATES).map(|_| anywhere(rng)).collect(),
    };
    let density = *pick(&[0., 0.15, 0.3, 0.3, 0.5, 0.5, 0.5, 0.8, 0.8, 1.], rng);
    entries.retain(|_| rng.random_bool(density));
    if !shape.is_empty() {
        let (through, dim) = (anywhere(rng), rng.random_range(0..shape.len()));
        match rng.random_range(0..5) {
            0 if shape[dim] > 1 => entries.retain(|entry| entry[dim] != through[dim]),
            1 => entries.extend(
                (0..shape[dim].min(MAX_CANDIDATES))
                    .map(|index| shape::resized(&through, dim, index).to_vec()),
            ),
            _ => {}
        }
    }
    entries.sort();
    entries.dedup();
    entries
}

/// Repeats some entries, and most times shuffles them all.
fn disorder(entries: &mut Vec<Position>, rng: &mut TestRng) {
    for _ in 0..rng.random_range(0..=entries.len()) {
        entries.push(pick(entries, rng).clone());
    }
    entries.sort();
    if rng.random_bool(0.7) {
        for last in 1..entries.len() {
            entries.swap(last, rng.random_range(0..=last));
        }
    }
}
