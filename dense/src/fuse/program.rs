//! An expression as a list of steps, which either device can run.

use std::sync::Arc;

use smallvec::SmallVec;

use super::node::{Expression, Input, Op};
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
    pub(super) op_names: Vec<&'static str>,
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

impl Program {
    /// The steps of `expression`, whose gathers all have `rows`, if those are given.
    pub(super) fn new(expression: &Expression, rows: Option<usize>) -> Self {
        let root = &expression.root().node;
        let (len, dtype, device) = (root.len(), root.dtype, root.device);
        let op_names = expression.ops().map(|(node, _)| node.op_name).collect();
        let mut program =
            Self { steps: Vec::new(), result: 0, len, width: 1, dtype, device, op_names };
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
}

/// The length of rows that lie evenly spaced in what `step` loads.
fn natural_width(step: &Step) -> usize {
    let Step::Load(array, _) = step else { return 1 };
    walk::count(&array.runs()[1..])
}
