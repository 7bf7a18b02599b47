//! Runs a program on its device, to store a node or to fold it.

use std::cell::Cell;
use std::sync::Arc;

use smallvec::SmallVec;

use super::node::{Expression, Input, Node, Op};
use super::program::{Folding, Program};
use super::{cpu, cuda};
use crate::pointwise::{self, Operand};
use crate::{Array, Backend, Result};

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
    /// Runs `pass`, which ends in the op `sink` if it is a fold, in sight of the observer.
    pub(super) fn observed(
        &self,
        sink: Option<&'static str>,
        pass: impl Fn() -> Result<Array>,
    ) -> Result<Array> {
        let Some(observer) = OBSERVER.get() else { return pass() };
        let mut result = None;
        let ops: Vec<_> = self.op_names.iter().copied().chain(sink).collect();
        observer(&ops, &mut || result = Some(pass()));
        result.expect("the observer runs the pass")
    }

    /// The result, in an array of `shape`.
    fn store(&self, shape: &[usize]) -> Result<Array> {
        let mut out = Array::empty(shape, self.dtype, self.device)?;
        match self.device.backend() {
            Backend::Cpu => cpu::store(self, &mut out),
            Backend::Cuda => cuda::store(self, &mut out)?,
        }
        Ok(out)
    }

    /// A row for each segment, in the widened dtype.
    pub(super) fn fold(&self, folding: &Folding<'_>) -> Result<Array> {
        let shape = [folding.segments.count(), folding.width];
        let mut out = Array::empty(&shape, self.dtype.widened(), self.device)?;
        match self.device.backend() {
            Backend::Cpu => cpu::fold(self, folding, &mut out)?,
            Backend::Cuda => cuda::fold(self, folding, &mut out)?,
        }
        Ok(out)
    }
}

impl Node {
    /// [`store`](Self::store) that leaves the nodes below as they are.
    pub(super) fn store_alone(self: &Arc<Self>) -> Result<&Array> {
        let _turn = self.computing.lock();
        let expression = Expression::of(self);
        let Some(op) = expression.root().op.as_deref() else {
            return Ok(self.result().expect("a node without an op has a result"));
        };
        let program = Program::new(&expression, None);
        let result = program.observed(None, || match expression.ops().count() {
            1 => self.compute_plainly(op),
            _ => program.store(&self.shape),
        })?;
        let result = self.result.get_or_init(|| result);
        self.op.lock().take();
        Ok(result)
    }

    /// Runs the kernel of an op whose inputs are all stored.
    fn compute_plainly(&self, op: &Op) -> Result<Array> {
        let (formula, compute, inputs) = match op {
            Op::Gather { table, list } => return list.gather_rows(table)?.reshape(&self.shape),
            Op::Map { formula, compute, inputs } => (formula, *compute, inputs),
        };
        let stored = |input: &Input| match input {
            Input::Node(node) => node.result().map(|x| x.reshape(&self.shape)).transpose(),
            _ => Ok(None),
        };
        let results = inputs.iter().map(stored).collect::<Result<SmallVec<[_; 3]>>>()?;
        let operands = inputs.iter().zip(&results).map(|pair| match pair {
            (Input::Number(number), _) => Operand::Scalar(*number),
            (Input::Stored(array), _) | (_, Some(array)) => Operand::Array(array),
            (Input::Node(_), None) => unreachable!("the inputs are stored"),
        });
        let out = Array::empty(&self.shape, self.dtype, self.device)?;
        pointwise::fill(out, formula, &operands.collect::<SmallVec<[_; 3]>>(), compute)
    }
}
