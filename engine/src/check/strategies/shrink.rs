//! Shrinking a failing case: try each edit that makes it simpler, and keep those that still fail.

use std::fmt::Debug;
use std::mem::take;
use std::ops::Range;

use proptest::strategy::ValueTree;

use super::recipe::{Case, Position, Recipe};
use super::{Settings, Tensors};
use crate::Layout;

/// The most runs of one length that are tried. More would shrink large cases further, and slower.
const MAX_RUNS: usize = 16;

/// The [`ValueTree`] of [`Tensors`].
pub struct Shrinker<V> {
    strategy: Tensors<V>,
    current: Case,
    /// The simplest case known to fail.
    failing: Case,
    /// The edit to try next. It wraps around, since one edit can open the way for an earlier one.
    next: usize,
    /// How many edits of `failing` were tried.
    tried: usize,
}

impl<V> Shrinker<V> {
    pub(super) fn new(strategy: Tensors<V>, case: Case) -> Self {
        Self { strategy, current: case.clone(), failing: case, next: 0, tried: 0 }
    }

    /// Moves to the next simpler case. If there is none, it moves back to the failing one.
    fn advance(&mut self) -> bool {
        let settings = &self.strategy.settings;
        let edits = edits(&self.failing, settings);
        self.current = self.failing.clone();
        while self.tried < edits.len() {
            self.next %= edits.len();
            edits[self.next](&mut self.current);
            (self.next, self.tried) = (self.next + 1, self.tried + 1);
            if self.current != self.failing {
                return true;
            }
        }
        false
    }
}

impl<V: Debug> ValueTree for Shrinker<V> {
    type Value = V;

    fn current(&self) -> V {
        let tensors = self.strategy.settings.build(&self.current);
        (self.strategy.finish)(tensors.expect("this case or a larger one was built when drawn"))
    }

    fn simplify(&mut self) -> bool {
        if self.current != self.failing {
            self.failing = self.current.clone();
            (self.next, self.tried) = (self.next - 1, 0);
        }
        self.advance()
    }

    fn complicate(&mut self) -> bool {
        let was_edited = self.current != self.failing;
        if was_edited {
            self.advance();
        }
        was_edited
    }
}

type Edit<'a> = Box<dyn Fn(&mut Case) + 'a>;

/// Runs within `0..len` of at most `longest`, halving in length down to single ones.
fn runs(len: usize, longest: usize) -> impl Iterator<Item = Range<usize>> {
    let lengths = std::iter::successors(Some(longest), |length| Some(length / 2));
    lengths.take_while(|&length| length > 0).flat_map(move |length| {
        let ends = (length..=len).rev().step_by(length).take(MAX_RUNS);
        ends.map(move |end| end - length..end)
    })
}

/// The edits that remove the most come first.
fn edits<'a>(case: &Case, settings: &'a Settings) -> Vec<Edit<'a>> {
    let mut edits: Vec<Edit<'a>> = Vec::new();
    for (dim, (&size, range)) in case.sizes.iter().zip(&settings.sizes).enumerate() {
        for run in runs(size, size - range.start) {
            edits.push(Box::new(move |case| case.remove_slices(dim, &run)));
        }
    }
    for (index, recipe) in case.recipes.iter().enumerate() {
        for edit in recipe.edits(&recipe.shape(&case.sizes), settings) {
            edits.push(Box::new(move |case| edit(&mut case.recipes[index])));
        }
    }
    edits
}

impl Case {
    /// Cuts `run` out of each dimension that has size number `dim`.
    fn remove_slices(&mut self, dim: usize, run: &Range<usize>) {
        self.sizes[dim] -= run.len();
        for Recipe { dims, entries, values, .. } in &mut self.recipes {
            let close_gap = |mut position: Position| {
                for (index, _) in
                    position.iter_mut().zip(&*dims).filter(|pair| *pair.1 == Some(dim))
                {
                    if run.contains(index) {
                        return None;
                    }
                    *index -= if *index < run.start { 0 } else { run.len() };
                }
                Some(position)
            };
            *entries = take(entries).into_iter().filter_map(close_gap).collect();
            let moved = |(position, value)| Some((close_gap(position)?, value));
            *values = take(values).into_iter().filter_map(moved).collect();
        }
    }
}

type RecipeEdit<'a> = Box<dyn Fn(&mut Recipe) + 'a>;

impl Recipe {
    fn edits<'a>(&self, shape: &[usize], settings: &'a Settings) -> Vec<RecipeEdit<'a>> {
        let mut edits: Vec<RecipeEdit<'a>> = vec![
            Box::new(|recipe| recipe.is_view = false),
            Box::new(|recipe| recipe.has_short_indices = false),
            Box::new(|recipe| {
                recipe.entries.sort();
                recipe.entries.dedup();
            }),
        ];
        let is_small = rushlight_dense::shape::count(shape).is_ok_and(|count| count <= 1 << 16);
        for &layout in settings.layouts.iter().take_while(|&&layout| layout != self.layout) {
            if layout == Layout::Strided && is_small {
                edits.push(Box::new(move |recipe| {
                    (recipe.layout, recipe.rank, recipe.entries) = (layout, 0, Vec::new());
                }));
            } else if layout == Layout::Coo || self.layout.is_compressed() && layout.is_compressed()
            {
                let keeps_rank = settings.ranks(layout, shape.len()).contains(&self.rank);
                edits.extend(
                    keeps_rank.then(|| -> RecipeEdit<'a> {
                        Box::new(move |recipe| recipe.layout = layout)
                    }),
                );
            }
        }
        for run in runs(self.entries.len(), self.entries.len()) {
            edits.push(Box::new(move |recipe| drop(recipe.entries.drain(run.clone()))));
        }
        for run in runs(self.values.len(), self.values.len()) {
            edits.push(Box::new(move |recipe| {
                let mut indices = 0..;
                recipe.values.retain(|_, _| indices.next().is_some_and(|at| !run.contains(&at)));
            }));
        }
        for scale in [1., 10., 1000.] {
            edits.push(Box::new(move |recipe| {
                for value in recipe.values.values_mut() {
                    let rounded = (*value * scale).round() / scale + 0.;
                    *value = if settings.values.contains(&rounded) { rounded } else { *value };
                }
            }));
        }
        edits
    }
}
