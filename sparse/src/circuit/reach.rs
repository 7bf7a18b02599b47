//! The pattern of a circuit: which inputs reach each output.
//!
//! Each number has the *set* of inputs that reach it. Numbers share sets, and a union names a large
//! set without copying it. So a sum that is broadcast and summed again, as in a variance, costs its
//! numbers and not their square.

use std::ops::Range;
use std::rc::Rc;

use rushlight_dense::memory::{try_filled, try_reserve};
use rushlight_dense::{DType, Indices, Offsets, Result};

use super::{Circuit, Step};
use crate::pattern::Storage;
use crate::{Layout, Pattern};

/// A union copies the members of a set up to this size. More take memory, and fewer leave more
/// sets to be opened at the end.
const COPIED: usize = 16;

/// A union with more members is opened at once, since every output may reach it.
const OPENED: usize = 1024;

/// An input's number stands for the set of that input alone. Larger ones stand for unions.
type Set = u32;
const EMPTY: Set = Set::MAX;

/// Sets on their way into a place.
struct Share {
    sets: Rc<Vec<Set>>,
    /// Where each one goes, unless that is its own position.
    rows: Option<Indices>,
}

impl Circuit {
    /// The CSR pattern, `[outputs, inputs]`.
    pub fn pattern(&self) -> Result<Pattern> {
        self.sizes.iter().try_for_each(|&size| Indices::check_len(size))?;
        let (mut unions, mut readers) = (Unions::new(self.sizes[0])?, self.readers());
        let mut places: Vec<Vec<Share>> = self.sizes.iter().map(|_| Vec::new()).collect();
        let mut inputs = try_filled(0, self.sizes[0])?;
        inputs.iter_mut().zip(0..).for_each(|(set, input)| *set = input);
        places[0].push(Share { sets: Rc::new(inputs), rows: None });

        for link in &self.links {
            let mut size = self.sizes[link.from];
            let sets = unions.join(std::mem::take(&mut places[link.from]), size)?;
            readers[link.from] -= 1;
            if readers[link.from] > 0 {
                places[link.from].push(Share { sets: sets.clone(), rows: None });
            }
            let mut share = Share { sets, rows: None };
            for step in &link.steps {
                let (Step::Gather(pick) | Step::Sum(pick)) = step else { continue };
                let (sets, positions) = (unions.join(vec![share], size)?, pick.positions()?);
                (share, size) = match step {
                    Step::Sum(_) => (Share { sets, rows: Some(positions) }, pick.bound()),
                    _ => (Share { sets: gather(&sets, &positions)?, rows: None }, pick.len()),
                };
            }
            places[link.to].push(share);
        }
        let outputs = std::mem::take(&mut places[self.output]);
        let outputs = unions.join(outputs, self.sizes[self.output])?;
        unions.pattern(&outputs)
    }
}

fn gather(sets: &[Set], positions: &Indices) -> Result<Rc<Vec<Set>>> {
    let mut picked = try_filled(EMPTY, positions.len())?;
    for (picked, &position) in picked.iter_mut().zip(positions.narrow()) {
        *picked = sets.get(position as usize).copied().unwrap_or(EMPTY);
    }
    Ok(Rc::new(picked))
}

impl Share {
    fn for_each(&self, mut visit: impl FnMut(usize, Set)) {
        let rows = self.rows.as_ref().map(Indices::narrow);
        for (position, &set) in self.sets.iter().enumerate() {
            let row = rows.map_or(position as i32, |rows| rows[position]);
            if set != EMPTY && row >= 0 {
                visit(row as usize, set);
            }
        }
    }
}

struct Unions {
    inputs: usize,
    /// Where each union's members start, and where the last one's end.
    starts: Vec<usize>,
    members: Vec<Set>,
    /// For each union, a number of inputs that it surely has.
    least: Vec<u32>,
    /// For each set, the last visit that came upon it.
    seen: Vec<usize>,
    visit: usize,
    unopened: Vec<Set>,
}

impl Unions {
    fn new(inputs: usize) -> Result<Self> {
        let (starts, seen) = (vec![0], try_filled(0, inputs)?);
        let (members, least, unopened) = Default::default();
        Ok(Self { inputs, starts, members, least, seen, visit: 0, unopened })
    }

    /// Where the members of `set` are, if it is a union.
    fn span(&self, set: Set) -> Option<Range<usize>> {
        let union = (set as usize).checked_sub(self.inputs)?;
        Some(self.starts[union]..self.starts[union + 1])
    }

    fn least(&self, set: Set) -> usize {
        (set as usize).checked_sub(self.inputs).map_or(1, |union| self.least[union] as usize)
    }

    fn is_new(&mut self, set: Set) -> bool {
        std::mem::replace(&mut self.seen[set as usize], self.visit) != self.visit
    }

    /// For each of `size` numbers, the union of what the `shares` bring it.
    fn join(&mut self, shares: Vec<Share>, size: usize) -> Result<Rc<Vec<Set>>> {
        if let Some(first) = shares.first()
            && shares.iter().all(|it| it.rows.is_none() && Rc::ptr_eq(&it.sets, &first.sets))
        {
            return Ok(first.sets.clone());
        }
        let mut ends = try_filled(0, size + 1)?;
        shares.iter().for_each(|share| share.for_each(|row, _| ends[row + 1] += 1));
        (0..size).for_each(|row| ends[row + 1] += ends[row]);
        let mut parts = try_filled(EMPTY, ends[size])?;
        for share in shares {
            share.for_each(|row, set| {
                parts[ends[row]] = set;
                ends[row] += 1;
            });
        }
        let (mut sets, mut start) = (try_filled(EMPTY, size)?, 0);
        for (set, &end) in sets.iter_mut().zip(&ends) {
            *set = match parts[std::mem::replace(&mut start, end)..end] {
                [] => EMPTY,
                [only] => only,
                ref parts => self.union(parts)?,
            };
        }
        Ok(Rc::new(sets))
    }

    fn union(&mut self, parts: &[Set]) -> Result<Set> {
        let (start, mut largest) = (self.members.len(), (0, EMPTY));
        self.visit += 1;
        for &part in parts {
            try_reserve(&mut self.members, COPIED)?;
            let copied = self.span(part).filter(|span| span.len() <= COPIED);
            largest = largest.max((copied.as_ref().map_or(1, Range::len), part));
            for at in copied.clone().unwrap_or(0..1) {
                let member = if copied.is_some() { self.members[at] } else { part };
                if self.is_new(member) {
                    self.members.push(member);
                }
            }
        }
        if self.members.len() - start == largest.0 {
            self.members.truncate(start);
            return Ok(largest.1);
        }
        if self.members.len() - start > OPENED {
            let mut inputs = Vec::new();
            self.unopened.extend(self.members.drain(start..));
            self.open(&mut inputs)?;
            try_reserve(&mut self.members, inputs.len())?;
            self.members.extend(inputs);
        }
        let members = &self.members[start..];
        let own = members.iter().filter(|&&member| (member as usize) < self.inputs).count();
        let least = members.iter().fold(own, |least, &member| least.max(self.least(member)));
        let set = self.seen.len();
        Indices::check_len(set)?;
        try_reserve(&mut self.starts, 1).and(try_reserve(&mut self.least, 1))?;
        try_reserve(&mut self.seen, 1)?;
        self.starts.push(self.members.len());
        self.least.push(least as u32);
        self.seen.push(0);
        Ok(set as Set)
    }

    /// Adds the inputs in the `unopened` sets to `inputs`, each once.
    fn open(&mut self, inputs: &mut Vec<Set>) -> Result<()> {
        self.visit += 1;
        while let Some(set) = self.unopened.pop() {
            match (self.is_new(set), self.span(set)) {
                (false, _) => {}
                (true, Some(span)) => self.unopened.extend(&self.members[span]),
                (true, None) => try_reserve(inputs, 1).map(|()| inputs.push(set))?,
            }
        }
        Ok(())
    }

    fn pattern(&mut self, rows: &[Set]) -> Result<Pattern> {
        // A dense matrix that can't be held fails now, and not after minutes.
        let least = rows.iter().filter(|&&set| set != EMPTY).map(|&set| self.least(set)).sum();
        Indices::check_len(least)?;
        let (mut columns, mut lengths) = (Vec::new(), try_filled(0, rows.len())?);
        try_reserve(&mut columns, least)?;
        for (&set, len) in rows.iter().zip(&mut lengths).filter(|(set, _)| **set != EMPTY) {
            let start = columns.len();
            self.unopened.push(set);
            self.open(&mut columns)?;
            Indices::check_len(columns.len())?;
            columns[start..].sort_unstable();
            *len = columns.len() - start;
        }
        let offsets = Offsets::from_lengths(lengths.into_iter())?;
        let plain = Indices::from_fn(columns.len(), self.inputs, |at| columns[at] as usize)?;
        let storage = Storage::Compressed { nnz: plain.len(), offsets, plain };
        Ok(Pattern::new(Layout::Csr, [rows.len(), self.inputs][..].into(), DType::I64, storage))
    }
}
