//! Large linear maps that are made of small steps: their patterns, and a way to their values.
//!
//! A [`Circuit`] has *places*, each a flat list of numbers, and *links* that add a linear function
//! of one place to another. A link is a few [`Step`]s, which say where numbers go.

mod program;
mod reach;
mod step;
mod terms;

pub use program::{Accumulation, Arithmetic, Instruction};
pub use step::{Pick, Selection, Step};

/// A linear map from place 0 to the place `output`.
#[derive(Default, PartialEq)]
pub struct Circuit {
    /// How many numbers each place has.
    pub sizes: Vec<usize>,
    /// All links into a place come before all links out of it.
    pub links: Vec<Link>,
    /// The place of the result.
    pub output: usize,
}

/// Adds a linear function of one place to another.
#[derive(PartialEq)]
pub struct Link {
    /// The place that it reads.
    pub from: usize,
    /// The place that it adds to.
    pub to: usize,
    /// What happens on the way.
    pub steps: Vec<Step>,
    /// Whether the steps are the function. If not, they only cover its entries.
    pub is_exact: bool,
}

impl Link {
    /// The transpose, which runs the other way.
    pub fn t(self) -> Self {
        let steps = self.steps.into_iter().rev().map(Step::t).collect();
        Self { from: self.to, to: self.from, steps, ..self }
    }
}

impl Circuit {
    /// How often each place is read, by links or as the result.
    fn readers(&self) -> Vec<usize> {
        let mut readers = vec![0; self.sizes.len()];
        self.links.iter().for_each(|link| readers[link.from] += 1);
        readers[self.output] += 1;
        readers
    }
}
