//! The values of a circuit, by carrying each place's nonzeros along.
//!
//! The matrix from the input to a place is a sum of *terms*: lists of entries whose values lie in
//! a register. Moving numbers only changes the lists, and that is done here, once. What is left for
//! each evaluation is a few products and sums of vectors.

use rushlight_dense::{IndexMap, Indices, MAX_ENTRIES, Offsets, Result, is_sorted};

use super::Arithmetic::{Add, Mask, Multiply};
use super::program::{ONE, Program};
use super::{Accumulation, Circuit, Instruction, Pick, Step};
use crate::Pattern;

/// A place with more terms gets them merged. Each term costs an op for each move on its way.
const MAX_TERMS: usize = 16;

/// The most numbers to compute for each one in the circuit or in its result. The lists take four
/// bytes for each.
const MAX_WORK: usize = 16;

#[derive(Clone)]
struct Term {
    /// The row of each entry, unless each row has one.
    rows: Option<Indices>,
    columns: Indices,
    register: usize,
    /// A register with a factor for each row, by which the values are yet to be multiplied. A run of
    /// elementwise ops so costs the rows, and not the entries.
    factors: usize,
    is_negated: bool,
}

impl Term {
    fn new(rows: Option<Indices>, columns: Indices, register: usize) -> Self {
        Self { rows, columns, register, factors: ONE, is_negated: false }
    }

    fn negated(self) -> Self {
        Self { is_negated: !self.is_negated, ..self }
    }

    fn len(&self) -> usize {
        self.columns.len()
    }

    fn listed_rows(&self) -> Result<Indices> {
        self.rows.clone().map_or_else(|| Indices::from_fn(self.len(), self.len(), |row| row), Ok)
    }
}

struct Compiler {
    inputs: usize,
    program: Program,
    /// How many more numbers may be computed. Once that is negative, all terms are dropped.
    budget: isize,
}

impl Circuit {
    /// The way to the values on `pattern`, which covers the circuit's, if all links are exact and
    /// it is cheaper than running the whole circuit `sweeps` times.
    pub fn accumulation(&self, pattern: &Pattern, sweeps: usize) -> Result<Option<Accumulation>> {
        if self.links.iter().any(|link| !link.is_exact) || pattern.entries() == 0 {
            return Ok(None);
        }
        let (inputs, mut readers) = (self.sizes[0], self.readers());
        let size = self.sizes.iter().sum::<usize>();
        let budget = size.saturating_mul(sweeps).min(MAX_WORK * (size + pattern.entries()));
        let budget = (budget + pattern.entries()).min(MAX_ENTRIES) as isize;
        let mut compiler = Compiler { inputs, program: Program::default(), budget };
        let mut places = vec![Vec::new(); self.sizes.len()];
        let columns = Indices::from_fn(inputs, inputs, |column| column)?;
        places[0].push(Term::new(None, columns, ONE));

        for (number, link) in self.links.iter().enumerate() {
            let mut size = self.sizes[link.from];
            let mut terms = std::mem::take(&mut places[link.from]);
            if terms.len() > MAX_TERMS || matches!(link.steps.first(), Some(Step::Gather(_))) {
                terms = compiler.compact(terms, size)?;
            }
            readers[link.from] -= 1;
            if readers[link.from] > 0 {
                places[link.from].clone_from(&terms);
            }
            for (nth, step) in link.steps.iter().enumerate() {
                if nth > 0 && matches!(step, Step::Gather(_)) {
                    terms = compiler.compact(terms, size)?;
                }
                (terms, size) = match step {
                    Step::Gather(pick) => (compiler.gather(terms, pick)?, pick.len()),
                    Step::Sum(pick) => (compiler.sum(terms, pick)?, pick.bound()),
                    Step::Scale(_) => (compiler.scale(terms, number), size),
                    Step::Mask(_) => (compiler.mask(terms, number, size), size),
                    Step::Negate => (terms.into_iter().map(Term::negated).collect(), size),
                };
            }
            terms.into_iter().for_each(|term| compiler.add(&mut places[link.to], term, size));
            if compiler.budget < 0 {
                return Ok(None);
            }
        }
        compiler.finish(std::mem::take(&mut places[self.output]), pattern)
    }
}

/// The rows and the columns of all `terms` in a matrix of this `shape`.
fn coordinates(terms: &[Term], shape: &[usize]) -> Result<Vec<Indices>> {
    let rows = terms.iter().map(Term::listed_rows).collect::<Result<Vec<_>>>()?;
    let columns: Vec<_> = terms.iter().map(|term| term.columns.clone()).collect();
    Ok(vec![Indices::cat(&rows, shape[0])?, Indices::cat(&columns, shape[1])?])
}

impl Compiler {
    fn affords(&mut self, numbers: usize) -> bool {
        self.budget = self.budget.saturating_sub_unsigned(numbers);
        self.budget >= 0
    }

    /// For each entry of `term`, its row's number in a `register` of length `size`.
    fn by_entry(&mut self, register: usize, size: usize, term: &Term) -> usize {
        term.rows.as_ref().map_or(register, |rows| self.program.gather(register, size, rows))
    }

    /// Multiplies the values of a `term` of a place of `size` rows by its factors.
    fn settle(&mut self, term: &mut Term, size: usize) {
        if term.factors != ONE {
            self.affords(term.len());
            let factors = self.by_entry(std::mem::replace(&mut term.factors, ONE), size, term);
            term.register = self.program.compute(Multiply(factors, term.register));
        }
    }

    /// The `entries` of the settled `term`, in these `rows`.
    fn picked(&mut self, term: &Term, entries: &Indices, rows: Option<Indices>) -> Result<Term> {
        let register = self.program.gather(term.register, term.len(), entries);
        Ok(Term { rows, columns: term.columns.pick(entries)?, register, ..*term })
    }

    fn add(&mut self, terms: &mut Vec<Term>, mut term: Term, size: usize) {
        let is_alike = |other: &&mut Term| other.columns == term.columns && other.rows == term.rows;
        let Some(other) = terms.iter_mut().take(MAX_TERMS).find(is_alike) else {
            return terms.extend((term.len() > 0).then_some(term));
        };
        let negates = other.is_negated != term.is_negated;
        let (total, addend) = if other.register == term.register {
            (&mut other.factors, term.factors)
        } else {
            self.affords(term.len());
            self.settle(other, size);
            self.settle(&mut term, size);
            (&mut other.register, term.register)
        };
        let addend = self.program.negate_if(negates, addend);
        *total = self.program.compute(Add(*total, addend));
    }

    fn scale(&mut self, mut terms: Vec<Term>, link: usize) -> Vec<Term> {
        let factors = self.program.emit(Instruction::Factors(link));
        for term in &mut terms {
            term.factors = self.program.compute(Multiply(factors, term.factors));
        }
        terms
    }

    fn mask(&mut self, mut terms: Vec<Term>, link: usize, size: usize) -> Vec<Term> {
        let factors = self.program.emit(Instruction::Factors(link));
        for term in &mut terms {
            self.affords(term.len());
            self.settle(term, size);
            let factors = self.by_entry(factors, size, term);
            term.register = self.program.compute(Mask(factors, term.register));
        }
        terms
    }

    /// The register in which each value of the `terms` is added to its place among `targets`.
    fn merge(&mut self, terms: Vec<Term>, size: usize, targets: IndexMap) -> Result<usize> {
        let part = |mut term: Term| {
            self.settle(&mut term, size);
            (self.program.negate_if(term.is_negated, term.register), term.len())
        };
        let parts: Vec<_> = terms.into_iter().map(part).collect();
        self.program.merge(&parts, targets)
    }

    /// The same sum in few terms. Those that list their rows are sorted and share no entry, which a
    /// gather would multiply.
    fn compact(&mut self, terms: Vec<Term>, size: usize) -> Result<Vec<Term>> {
        let is_crowded = terms.len() > MAX_TERMS;
        let (merged, mut kept): (Vec<_>, _) =
            terms.into_iter().partition(|term| is_crowded || term.rows.is_some());
        let (len, shape) = (merged.iter().map(Term::len).sum(), [size, self.inputs]);
        if len == 0 || !self.affords(len) {
            return Ok(kept);
        }
        let lists = coordinates(&merged, &shape)?;
        let pattern = Pattern::from_coordinates(lists.clone(), len, &shape).coalesce()?.pattern;
        let is_in_order =
            |term: &Term| term.rows.iter().all(|it| is_sorted(&[it], it.len(), false));
        if !is_crowded && pattern.entries() == len && merged.iter().all(is_in_order) {
            kept.extend(merged);
            return Ok(kept);
        }
        let targets = IndexMap::new(pattern.locate(&lists, len)?, pattern.entries());
        let register = self.merge(merged, size, targets)?;
        kept.push(Term::new(Some(pattern.coordinates(0)?), pattern.coordinates(1)?, register));
        Ok(kept)
    }

    /// The picked rows of the [compact](Self::compact) `terms`.
    fn gather(&mut self, terms: Vec<Term>, pick: &Pick) -> Result<Vec<Term>> {
        let (positions, mut picked) = (pick.positions()?, Vec::new());
        for mut term in terms {
            self.settle(&mut term, pick.bound());
            if term.rows.is_none() && pick.is_total() {
                if self.affords(pick.len()) {
                    picked.push(self.picked(&term, &positions, None)?);
                }
                continue;
            }
            let (offsets, at) =
                (Offsets::counting(&term.listed_rows()?, pick.bound())?, positions.ints());
            let span = |row: usize| match at.at(row) {
                Indices::NONE => 0..0,
                source => offsets.span(source),
            };
            let lengths = (0..pick.len()).map(|row| span(row).len());
            if self.affords(lengths.clone().sum()) {
                let has_one_each = lengths.clone().all(|len| len == 1);
                let rows = Offsets::from_lengths(lengths)?;
                let entries = rows.build_list(|row, out| {
                    out.iter_mut().zip(span(row)).for_each(|(out, entry)| *out = entry as i32);
                })?;
                let rows = (!has_one_each).then(|| rows.segment_of_each_entry()).transpose()?;
                picked.push(self.picked(&term, &entries, rows)?);
            }
        }
        Ok(picked)
    }

    fn sum(&mut self, mut terms: Vec<Term>, pick: &Pick) -> Result<Vec<Term>> {
        let positions = pick.positions()?;
        for term in &mut terms {
            self.settle(term, pick.len());
            let rows = positions.reordered(term.rows.as_ref())?;
            if pick.is_total() {
                term.rows = Some(rows);
                continue;
            }
            let at = rows.narrow();
            let kept = Indices::filter(rows.len(), |entry| at[entry] >= 0)?;
            let rows =
                Indices::from_fn(kept.len(), pick.bound(), |nth| at[kept.ints().at(nth)] as usize)?;
            *term = self.picked(term, &kept, Some(rows))?;
        }
        Ok(terms)
    }

    fn finish(mut self, terms: Vec<Term>, pattern: &Pattern) -> Result<Option<Accumulation>> {
        let len = terms.iter().map(Term::len).sum();
        if len == 0 || !self.affords(len) {
            return Ok(None);
        }
        let targets = pattern.locate(&coordinates(&terms, pattern.shape())?, len)?;
        self.merge(terms, pattern.shape()[0], IndexMap::new(targets, pattern.entries()))?;
        Ok(Some(self.program.finish()))
    }
}
