//! Chooses the order of the contractions.

use std::iter::zip;

use super::contract::Term;
use super::{Set, set_of};

/// Up to this many terms every order is tried. Beyond, the cheapest step is taken.
const EXHAUSTIVE: usize = 5;

/// The multiplications that writing an element counts as, and that merging two entries does.
const WRITE: f64 = 4.;
const MERGE: f64 = 16.;

/// What the cost of a term depends on. A dense one has one entry and no sparse labels.
#[derive(Clone, Copy)]
struct Estimate {
    sparse: Set,
    dense: Set,
    entries: f64,
}

/// The labels that at least one term has, two, three and four. A step takes at most three.
type Tally = [Set; 4];

fn tallied([one, two, three, four]: Tally, term: &Estimate) -> Tally {
    let own = term.sparse | term.dense;
    [one | own, two | one & own, three | two & own, four | three & own]
}

/// The terms to contract next: two, or a sparse one and the two dense ones that it samples.
pub(super) fn next_step(terms: &[Term], kept: Set, sizes: &[usize]) -> Vec<usize> {
    if terms.len() == 2 {
        return vec![0, 1];
    }
    let estimate = |term: &Term| {
        let pattern = term.tensor.as_sparse().map(|sparse| sparse.pattern);
        let (rank, entries) = pattern.map_or((0, 1), |pattern| (pattern.rank(), pattern.entries()));
        let (sparse, dense) = term.labels.split_at(rank);
        Estimate { sparse: set_of(sparse), dense: set_of(dense), entries: entries as f64 }
    };
    Planner { kept, sizes }.best(&terms.iter().map(estimate).collect::<Vec<_>>()).1
}

struct Planner<'a> {
    kept: Set,
    sizes: &'a [usize],
}

impl Planner<'_> {
    fn size(&self, mut set: Set) -> f64 {
        let mut size = 1.;
        while set != 0 {
            size *= self.sizes[set.trailing_zeros() as usize] as f64;
            set &= set - 1;
        }
        size
    }

    /// The least cost, and the first step of an order that has it.
    fn best(&self, terms: &[Estimate]) -> (f64, Vec<usize>) {
        let mut best = (0., Vec::new());
        let in_all = terms.iter().fold(Tally::default(), tallied);
        let mut consider = |step: &[usize]| {
            let in_step = step.iter().map(|&nth| &terms[nth]).fold(Tally::default(), tallied);
            let needed = zip(in_all, in_step).fold(self.kept, |set, (all, own)| set | all & !own);
            let (work, result) = match *step {
                [s, x, y] => match self.sampled([terms[s], terms[x], terms[y]], needed) {
                    Some(outcome) => outcome,
                    None => return,
                },
                _ => self.pair(terms[step[0]], terms[step[1]], needed),
            };
            let mut cost = work + WRITE * result.entries * self.size(result.dense);
            if terms.len() <= EXHAUSTIVE {
                let rest = (0..terms.len()).filter(|nth| !step.contains(nth)).map(|nth| terms[nth]);
                cost += self.best(&rest.chain([result]).collect::<Vec<_>>()).0;
            }
            if best.1.is_empty() || cost < best.0 {
                best = (cost, step.to_vec());
            }
        };
        let sparse = Vec::from_iter((0..terms.len()).filter(|&s| terms[s].sparse != 0));
        for (x, y) in (0..terms.len()).flat_map(|y| (0..y).map(move |x| (x, y))) {
            consider(&[x, y]);
            if terms[x].sparse | terms[y].sparse == 0 {
                sparse.iter().for_each(|&s| consider(&[s, x, y]));
            }
        }
        best
    }

    /// The work and the result.
    fn pair(&self, a: Estimate, b: Estimate, needed: Set) -> (f64, Estimate) {
        let (sparse, dense) = (a.sparse | b.sparse, a.dense | b.dense);
        if a.sparse == 0 || b.sparse == 0 {
            let product =
                Estimate { sparse, dense: dense & !sparse, entries: a.entries * b.entries };
            return (product.entries * self.size(product.dense), self.summed(product, needed));
        }
        let [left, right] = [a, b].map(|term| term.entries * self.size(term.dense));
        let entries = left * right / self.size((a.sparse | a.dense) & (b.sparse | b.dense)).max(1.);
        let product = Estimate { sparse: sparse | dense, dense: 0, entries };
        (MERGE * (left + right + entries), self.summed(product, needed))
    }

    /// The same for dot products at the entries of `s`, if the terms have that form.
    fn sampled(&self, [s, x, y]: [Estimate; 3], needed: Set) -> Option<(f64, Estimate)> {
        let inner = x.dense & !s.sparse;
        let fits =
            s.dense == 0 && inner != 0 && inner == y.dense & !s.sparse && inner & needed == 0;
        fits.then(|| (s.entries * self.size(inner), self.summed(s, needed)))
    }

    fn summed(&self, term: Estimate, needed: Set) -> Estimate {
        let (sparse, dense) = (term.sparse & needed, term.dense & needed);
        match sparse != term.sparse && sparse.count_ones() <= 1 {
            true => Estimate { sparse: 0, dense: dense | sparse, entries: 1. },
            false => Estimate { sparse, dense, entries: term.entries.min(self.size(sparse)) },
        }
    }
}
