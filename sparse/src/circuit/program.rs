//! Programs on vectors, in which nothing is computed twice.

use std::collections::HashMap;

use rushlight_dense::{IndexMap, Indices, Result};

use crate::Matrix;

/// The register that holds a one.
pub(super) const ONE: usize = 0;

/// A gather is compared with this many earlier ones of its register.
const REMEMBERED: usize = 16;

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

/// Fills a register from earlier ones.
pub enum Instruction {
    /// The factors of a link.
    Factors(usize),
    /// Number by number.
    Arithmetic(Arithmetic),
    /// The listed numbers of a register.
    Gather(usize, IndexMap),
    /// Registers with these lengths, one after another.
    Join(Vec<(usize, usize)>),
    /// A matrix of ones times a register.
    Sum(usize, Matrix),
}

/// A function of the numbers at one position of some registers.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Arithmetic {
    /// The negative.
    Negate(usize),
    /// The sum.
    Add(usize, usize),
    /// The product.
    Multiply(usize, usize),
    /// The product, or zero where the first is.
    Mask(usize, usize),
}

impl Instruction {
    /// The registers that it reads.
    pub fn operands(&self) -> Vec<usize> {
        use Arithmetic::{Add, Mask, Multiply, Negate};
        match *self {
            Self::Factors(_) => Vec::new(),
            Self::Arithmetic(Negate(a)) | Self::Gather(a, _) | Self::Sum(a, _) => vec![a],
            Self::Arithmetic(Add(a, b) | Multiply(a, b) | Mask(a, b)) => vec![a, b],
            Self::Join(ref parts) => parts.iter().map(|&(register, _)| register).collect(),
        }
    }
}

/// Each method gives the register of its result.
#[derive(Default)]
pub(super) struct Program {
    instructions: Vec<Instruction>,
    computed: HashMap<Arithmetic, usize>,
    /// For a register, the lists by which it was gathered, and the results.
    gathered: HashMap<usize, Vec<(Indices, usize)>>,
}

impl Program {
    pub fn emit(&mut self, instruction: Instruction) -> usize {
        self.instructions.push(instruction);
        self.instructions.len()
    }

    pub fn compute(&mut self, formula: Arithmetic) -> usize {
        if let Arithmetic::Multiply(ONE, other) | Arithmetic::Multiply(other, ONE) = formula {
            return other;
        }
        *self.computed.entry(formula).or_insert_with(|| {
            self.instructions.push(Instruction::Arithmetic(formula));
            self.instructions.len()
        })
    }

    pub fn negate_if(&mut self, negates: bool, register: usize) -> usize {
        if negates { self.compute(Arithmetic::Negate(register)) } else { register }
    }

    /// The numbers at `positions` of a `register` of length `len`.
    pub fn gather(&mut self, register: usize, len: usize, positions: &Indices) -> usize {
        if register == ONE {
            return ONE;
        }
        let earlier = self.gathered.entry(register).or_default();
        if let Some((_, result)) =
            earlier.iter().rev().take(REMEMBERED).find(|it| it.0 == *positions)
        {
            return *result;
        }
        earlier.push((positions.clone(), self.instructions.len() + 1));
        self.emit(Instruction::Gather(register, IndexMap::new(positions.clone(), len)))
    }

    /// Adds each number of the `parts`, which are registers with their lengths, to the position that
    /// `targets` has for it.
    pub fn merge(&mut self, parts: &[(usize, usize)], targets: IndexMap) -> Result<usize> {
        // A register that comes again, as a flow does at both ends of its edge, is copied once.
        let (mut distinct, mut starts, mut len) = (Vec::new(), HashMap::new(), 0);
        for &part in parts {
            starts.entry(part).or_insert_with(|| {
                distinct.push(part);
                len += part.1;
                len - part.1
            });
        }
        let sources = Indices::build(targets.targets(), |out| {
            let sources = parts.iter().flat_map(|part| (starts[part]..).take(part.1));
            out.iter_mut().zip(sources).for_each(|(out, source)| *out = source as i32);
        })?;
        let (joined, groups) = (self.emit(Instruction::Join(distinct)), targets.groups()?);
        if targets.targets() == targets.bound() && groups.offsets.longest() == Some(1) {
            return Ok(self.gather(joined, len, &sources.reordered(groups.members.as_ref())?));
        }
        Ok(self
            .emit(Instruction::Sum(joined, Matrix::of_maps(targets, IndexMap::new(sources, len)))))
    }

    pub fn finish(self) -> Accumulation {
        let mut last_reader = vec![0; self.instructions.len() + 1];
        for (number, instruction) in self.instructions.iter().enumerate() {
            instruction.operands().into_iter().for_each(|register| last_reader[register] = number);
        }
        Accumulation { instructions: self.instructions, last_reader }
    }
}
