//! An expression as a list of steps, which either device can run.

use std::cell::Cell;
use std::sync::Arc;

use smallvec::SmallVec;

use super::node::{Expression, Input, Op};
use super::{cpu, cuda};
use crate::array::walk;
use crate::pointwise::Formula;
use crate::{Array, DType, Device, Fold, IndexMap, Indices, Result, Scalar, Segments};

/// Gives a value for each element, from the steps before it.
pub(super) enum Step {
    Number(Scalar),
    /// The elements of an array, or the rows of it that a list names.
    Load(Array, Option<Indices>),
    Apply {
        formula: &'static Formula,
        compute: DType,
        dtype: DType,
        arguments: SmallVec<[usize; 3]>,
    },
}

impl PartialEq for Step {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            // By their bits, which tell the two zeros apart.
            (Self::Number(a), Self::Number(b)) => {
                a == b && a.to_f64().to_bits() == b.to_f64().to_bits()
            }
            (Self::Load(a, a_list), Self::Load(b, b_list)) => {
                Arc::ptr_eq(a.source(), b.source())
                    && (a.offset(), a.runs()) == (b.offset(), b.runs())
                    && match (a_list, b_list) {
                        (Some(a), Some(b)) => a.is(b),
                        (a, b) => a.is_none() && b.is_none(),
                    }
            }
            (
                Self::Apply { formula, compute, dtype, arguments },
                Self::Apply { formula: f, compute: c, dtype: d, arguments: a },
            ) => std::ptr::eq(*formula, *f) && (compute, dtype, arguments) == (c, d, a),
            _ => false,
        }
    }
}

pub(super) struct Program {
    pub(super) steps: Vec<Step>,
    /// The step whose values are the result.
    pub(super) result: usize,
    pub(super) len: usize,
    /// The elements are taken as rows of this many. Lists name such rows.
    pub(super) width: usize,
    pub(super) dtype: DType,
    pub(super) device: Device,
    makers: Vec<&'static str>,
}

/// How a pass folds its elements: as rows of `width`, taken in the order of the map's groups.
pub(super) struct Folding<'a> {
    pub(super) segments: Segments,
    pub(super) map: Option<&'a IndexMap>,
    pub(super) width: usize,
    pub(super) fold: Fold,
}

impl Folding<'_> {
    pub(super) fn members(&self) -> Result<Option<&Indices>> {
        Ok(self.map.map(IndexMap::groups).transpose()?.and_then(|groups| groups.members.as_ref()))
    }
}

/// Is given the ops of each pass, and runs the pass.
pub type Observer = fn(ops: &[&'static str], pass: &mut dyn FnMut());

thread_local! {
    static OBSERVER: Cell<Option<Observer>> = const { Cell::new(None) };
}

/// Sets who sees the passes that this thread runs.
pub fn observe(observer: Option<Observer>) {
    OBSERVER.set(observer);
}

impl Program {
    /// The steps of `expression`, whose gathers all have `rows`, if those are given.
    pub(super) fn new(expression: &Expression, rows: Option<usize>) -> Self {
        let root = &expression.root().node;
        let (len, dtype, device) = (root.len(), root.dtype, root.device);
        let makers = expression.ops().map(|(node, _)| node.maker).collect();
        let mut program =
            Self { steps: Vec::new(), result: 0, len, width: 1, dtype, device, makers };
        let mut steps = Vec::new();
        for visit in &expression.0 {
            let step = match visit.op.as_deref() {
                None => Step::Load(visit.node.result().expect("it has no op").clone(), None),
                Some(Op::Gather { table, list }) => Step::Load(table.clone(), Some(list.clone())),
                Some(&Op::Map { formula, compute, ref inputs }) => {
                    let mut below = visit.below.iter().map(|&place| steps[place]);
                    let argument = |input: &Input| match input {
                        Input::Number(number) => program.add(Step::Number(*number)),
                        Input::Stored(array) => program.add(Step::Load(array.clone(), None)),
                        Input::Node(_) => below.next().expect("one for each node"),
                    };
                    let arguments = inputs.iter().map(argument).collect();
                    Step::Apply { formula, compute, dtype: visit.node.dtype, arguments }
                }
            };
            program.result = program.add(step);
            steps.push(program.result);
        }
        program.width = match rows.or(expression.gathered_rows()) {
            Some(rows) => len / rows,
            None => program.steps.iter().map(natural_width).max().unwrap_or(1),
        };
        program
    }

    /// The number of `step`, which is new unless an equal one is there.
    fn add(&mut self, step: Step) -> usize {
        self.steps.iter().position(|known| *known == step).unwrap_or_else(|| {
            self.steps.push(step);
            self.steps.len() - 1
        })
    }

    /// Runs `pass`, which ends in the op `sink` if it is a fold, in sight of the observer.
    pub(super) fn observed(
        &self,
        sink: Option<&'static str>,
        pass: impl Fn() -> Result<Array>,
    ) -> Result<Array> {
        let Some(observer) = OBSERVER.get() else { return pass() };
        let mut result = None;
        let ops: Vec<_> = self.makers.iter().copied().chain(sink).collect();
        observer(&ops, &mut || result = Some(pass()));
        result.expect("the observer runs the pass")
    }

    /// The result, in an array of `shape`.
    pub(super) fn store(&self, shape: &[usize]) -> Result<Array> {
        let mut out = Array::empty(shape, self.dtype, self.device)?;
        match self.device {
            Device::Cpu => cpu::store(self, &mut out),
            _ => cuda::store(self, &mut out)?,
        }
        Ok(out)
    }

    /// A row for each segment, in the widened dtype.
    pub(super) fn fold(&self, folding: &Folding<'_>) -> Result<Array> {
        let shape = [folding.segments.count(), folding.width];
        let mut out = Array::empty(&shape, self.dtype.widened(), self.device)?;
        match self.device {
            Device::Cpu => cpu::fold(self, folding, &mut out)?,
            _ => cuda::fold(self, folding, &mut out)?,
        }
        Ok(out)
    }
}

/// The length of rows that lie evenly spaced in what `step` loads.
fn natural_width(step: &Step) -> usize {
    let Step::Load(array, _) = step else { return 1 };
    walk::count(&array.runs()[1..])
}
