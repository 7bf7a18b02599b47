//! The values of a circuit, by carrying each place's nonzeros along.
//!
//! The matrix from the input to a place is a sum of *terms*: lists of entries whose values lie in
//! a register. Moving numbers only changes the lists, and that is done here, once. What is left for
//! each evaluation is a few products and sums of vectors.

use rushlight_dense::{IndexMap, Indices, MAX_ENTRIES, Offsets, Result};

use super::{Circuit, Pick, Step};
use crate::{Pattern, Plan, Transfer};

/// A place with more terms gets them merged. Each term costs an op for each factor on its way.
const MAX_TERMS: usize = 16;

/// The most numbers to compute for each one in the circuit or in its result. The lists take four
/// bytes for each.
const MAX_WORK: usize = 16;

/// Computes the values of a circuit's entries.
///
/// Register 0 holds a one, instruction `i` fills register `i + 1`, and the last has the values. A
/// register with a single number stands for any count of them.
pub struct Accumulation {
    /// The instructions, in order.
    pub instructions: Vec<Instruction>,
    /// For each register, the last instruction that reads it.
    pub last_reader: Vec<usize>,
}

/// Registers, each with its length.
type Registers = Vec<(usize, usize)>;

/// Fills a register from earlier ones.
pub enum Instruction {
    /// A register times the factors of a link, or those of them that a map lists.
    Scale(usize, usize, Option<IndexMap>),
    /// The sum of two registers.
    Add(usize, usize),
    /// The listed numbers of a register.
    Gather(usize, IndexMap),
    /// These registers, one after another, and then moved.
    Merge(Registers, Transfer),
}

impl Instruction {
    /// The registers that it reads.
    pub fn operands(&self) -> Vec<usize> {
        match self {
            Self::Scale(register, ..) | Self::Gather(register, _) => vec![*register],
            Self::Add(first, second) => vec![*first, *second],
            Self::Merge(parts, _) => parts.iter().map(|&(register, _)| register).collect(),
        }
    }
}

#[derive(Clone)]
struct Term {
    /// The row of each entry, unless each row has one.
    rows: Option<Indices>,
    columns: Indices,
    register: usize,
}

impl Term {
    fn len(&self) -> usize {
        self.columns.len()
    }

    fn listed_rows(&self) -> Result<Indices> {
        self.rows.clone().map_or_else(|| Indices::from_fn(self.len(), self.len(), |row| row), Ok)
    }
}

struct Compiler {
    inputs: usize,
    instructions: Vec<Instruction>,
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
        let mut compiler = Compiler { inputs, instructions: Vec::new(), budget };
        let mut places = vec![Vec::new(); self.sizes.len()];
        let columns = Indices::from_fn(inputs, inputs, |column| column)?;
        places[0].push(Term { rows: None, columns, register: 0 });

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
                    Step::Scale(_) => (compiler.scale(terms, number, size), size),
                };
            }
            terms.into_iter().for_each(|term| compiler.add(&mut places[link.to], term));
            if compiler.budget < 0 {
                return Ok(None);
            }
        }
        compiler.finish(&places[self.output], pattern)
    }
}

/// The rows and the columns of all `terms`, and their registers with their lengths.
fn entries(terms: &[Term], shape: &[usize]) -> Result<(Vec<Indices>, Registers)> {
    let rows = terms.iter().map(Term::listed_rows).collect::<Result<Vec<_>>>()?;
    let columns: Vec<_> = terms.iter().map(|term| term.columns.clone()).collect();
    let lists = vec![Indices::cat(&rows, shape[0])?, Indices::cat(&columns, shape[1])?];
    Ok((lists, terms.iter().map(|term| (term.register, term.len())).collect()))
}

impl Compiler {
    fn affords(&mut self, numbers: usize) -> bool {
        self.budget = self.budget.saturating_sub_unsigned(numbers);
        self.budget >= 0
    }

    fn emit(&mut self, instruction: Instruction) -> usize {
        self.instructions.push(instruction);
        self.instructions.len()
    }

    /// The `entries` of `term`, in these `rows`.
    fn picked(&mut self, term: &Term, entries: Indices, rows: Option<Indices>) -> Result<Term> {
        let columns = term.columns.pick(&entries)?;
        let register = match term.register {
            0 => 0,
            register => {
                self.emit(Instruction::Gather(register, IndexMap::new(entries, term.len())))
            }
        };
        Ok(Term { rows, columns, register })
    }

    fn add(&mut self, terms: &mut Vec<Term>, term: Term) {
        let is_alike = |other: &&mut Term| other.columns == term.columns && other.rows == term.rows;
        match terms.iter_mut().take(MAX_TERMS).find(is_alike) {
            Some(other) => {
                self.affords(term.len());
                other.register = self.emit(Instruction::Add(other.register, term.register));
            }
            None => terms.extend((term.len() > 0).then_some(term)),
        }
    }

    fn scale(&mut self, mut terms: Vec<Term>, link: usize, size: usize) -> Vec<Term> {
        for term in &mut terms {
            let rows = term.rows.clone().map(|rows| IndexMap::new(rows, size));
            self.affords(term.len());
            term.register = self.emit(Instruction::Scale(term.register, link, rows));
        }
        terms
    }

    /// The same sum with at most one term that lists its rows. That one is sorted and has no
    /// duplicates, which a gather would multiply.
    fn compact(&mut self, terms: Vec<Term>, size: usize) -> Result<Vec<Term>> {
        let is_crowded = terms.len() > MAX_TERMS;
        let (merged, mut kept): (Vec<_>, _) =
            terms.into_iter().partition(|term| is_crowded || term.rows.is_some());
        let (len, shape) = (merged.iter().map(Term::len).sum(), [size, self.inputs]);
        if len == 0 || !self.affords(len) {
            return Ok(kept);
        }
        let (lists, parts) = entries(&merged, &shape)?;
        let Plan { pattern, transfer } =
            Pattern::from_coordinates(lists, len, &shape).coalesce()?;
        let register = match (&parts[..], &transfer) {
            (&[(register, _)], Transfer::Same) => register,
            _ => self.emit(Instruction::Merge(parts, transfer)),
        };
        let (rows, columns) = (Some(pattern.coordinates(0)?), pattern.coordinates(1)?);
        kept.push(Term { rows, columns, register });
        Ok(kept)
    }

    /// The picked rows of the [compact](Self::compact) `terms`.
    fn gather(&mut self, terms: Vec<Term>, pick: &Pick) -> Result<Vec<Term>> {
        let (positions, mut picked) = (pick.positions()?, Vec::new());
        for term in &terms {
            if term.rows.is_none() && pick.is_total() {
                if self.affords(pick.len()) {
                    picked.push(self.picked(term, positions.clone(), None)?);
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
                picked.push(self.picked(term, entries, rows)?);
            }
        }
        Ok(picked)
    }

    fn sum(&mut self, mut terms: Vec<Term>, pick: &Pick) -> Result<Vec<Term>> {
        let positions = pick.positions()?;
        for term in &mut terms {
            let rows = positions.reordered(term.rows.as_ref())?;
            if pick.is_total() {
                term.rows = Some(rows);
                continue;
            }
            let at = rows.narrow();
            let kept = Indices::filter(rows.len(), |entry| at[entry] >= 0)?;
            let rows =
                Indices::from_fn(kept.len(), pick.bound(), |nth| at[kept.ints().at(nth)] as usize)?;
            *term = self.picked(term, kept, Some(rows))?;
        }
        Ok(terms)
    }

    fn finish(mut self, terms: &[Term], pattern: &Pattern) -> Result<Option<Accumulation>> {
        let (len, count) = (terms.iter().map(Term::len).sum(), pattern.entries());
        if !self.affords(len) {
            return Ok(None);
        }
        let (lists, parts) = entries(terms, pattern.shape())?;
        let map = IndexMap::new(pattern.locate(&lists, len)?, count);
        let groups = map.groups()?;
        let transfer = match (len == count && groups.offsets.longest() == Some(1), &groups.members)
        {
            (true, None) => Transfer::Same,
            (true, Some(members)) => Transfer::Gather(IndexMap::new(members.clone(), len)),
            (false, _) => Transfer::Sum(map.clone()),
        };
        let mut last_reader = vec![0; self.emit(Instruction::Merge(parts, transfer))];
        for (number, instruction) in self.instructions.iter().enumerate() {
            instruction.operands().into_iter().for_each(|register| last_reader[register] = number);
        }
        Ok(Some(Accumulation { instructions: self.instructions, last_reader }))
    }
}
