//! The graph of an expression.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::policy::{self, Account};
use super::program::Program;
use super::readers::Readers;
use crate::pointwise::{self, Formula, Operand};
use crate::{Array, DType, Device, Dims, Indices, Result, Scalar, cuda};

/// An argument of a formula, with as many elements as its result.
#[derive(Clone)]
pub(super) enum Input {
    Number(Scalar),
    Stored(Array),
    Node(Arc<Node>),
}

#[expect(clippy::large_enum_variant, reason = "it lies behind an `Arc`")]
pub(super) enum Op {
    /// Stored inputs have the node's shape.
    Map { formula: &'static Formula, compute: DType, inputs: SmallVec<[Input; 3]> },
    /// Row `i` is row `list[i]` of the table, or zeros.
    Gather { table: Array, list: Indices },
}

/// A contiguous result that may not be computed yet.
pub(super) struct Node {
    pub(super) shape: Dims,
    pub(super) dtype: DType,
    pub(super) device: Device,
    /// The user's op or the node of backward that made it.
    pub(super) maker: &'static str,
    pub(super) account: Account,
    pub(super) readers: Readers,
    /// Let go once there is a result.
    op: Mutex<Option<Arc<Op>>>,
    result: OnceLock<Array>,
    /// Held while the result is computed, so that it is computed once.
    computing: Mutex<()>,
}

impl Node {
    pub(super) fn new(op: Op, shape: &[usize], dtype: DType, device: Device) -> Arc<Self> {
        Arc::new(Self {
            shape: Dims::from_slice(shape),
            dtype,
            device,
            maker: cuda::running_op(),
            account: Account::default(),
            readers: Readers::default(),
            op: Mutex::new(Some(Arc::new(op))),
            result: OnceLock::new(),
            computing: Mutex::new(()),
        })
    }

    pub(super) fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub(super) fn bytes(&self) -> usize {
        self.len().saturating_mul(self.dtype.size_in_bytes())
    }

    pub(super) fn result(&self) -> Option<&Array> {
        self.result.get()
    }

    /// The result, computed now if need be.
    pub(super) fn store(self: &Arc<Self>) -> Result<&Array> {
        if self.result().is_none() {
            policy::prepare_pass(self, None, true)?;
        }
        self.store_alone()
    }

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

/// A node as a walk found it.
pub(super) struct Visit {
    pub(super) node: Arc<Node>,
    /// `None` if it had a result.
    pub(super) op: Option<Arc<Op>>,
    /// The places in the walk of the nodes among the inputs, in their order.
    pub(super) below: SmallVec<[usize; 3]>,
}

impl Visit {
    /// The stored arrays that the node itself holds.
    pub(super) fn arrays(&self) -> impl Iterator<Item = &Array> {
        let (inputs, other) = match self.op.as_deref() {
            Some(Op::Map { inputs, .. }) => (&inputs[..], None),
            Some(Op::Gather { table, .. }) => (&[][..], Some(table)),
            None => (&[][..], self.node.result()),
        };
        let stored = inputs.iter().filter_map(|input| match input {
            Input::Stored(array) => Some(array),
            _ => None,
        });
        stored.chain(other)
    }
}

/// The nodes of an expression at one moment, each once and after its inputs. Another thread may
/// store any of them meanwhile.
pub(super) struct Expression(pub(super) Vec<Visit>);

impl Expression {
    pub(super) fn of(root: &Arc<Node>) -> Self {
        let mut expression = Self(Vec::new());
        expression.visit(root);
        expression
    }

    /// The policy bounds the number of nodes, and so this search and the recursion.
    fn visit(&mut self, node: &Arc<Node>) -> usize {
        if let Some(place) = self.0.iter().rposition(|seen| Arc::ptr_eq(&seen.node, node)) {
            return place;
        }
        let (op, mut below) = (node.op.lock().clone(), SmallVec::new());
        if let Some(Op::Map { inputs, .. }) = op.as_deref() {
            for input in inputs {
                if let Input::Node(input) = input {
                    below.push(self.visit(input));
                }
            }
        }
        self.0.push(Visit { node: node.clone(), op, below });
        self.0.len() - 1
    }

    pub(super) fn root(&self) -> &Visit {
        &self.0[self.0.len() - 1]
    }

    /// The nodes that are still to be computed.
    pub(super) fn ops(&self) -> impl Iterator<Item = (&Arc<Node>, &Op)> {
        self.0.iter().filter_map(|visit| Some((&visit.node, visit.op.as_deref()?)))
    }

    /// An array for each buffer that the expression holds.
    pub(super) fn arrays(&self) -> Vec<&Array> {
        let mut arrays: Vec<_> = self.0.iter().flat_map(Visit::arrays).collect();
        arrays.sort_unstable_by_key(|array| Arc::as_ptr(array.source()));
        arrays.dedup_by_key(|array| Arc::as_ptr(array.source()));
        arrays
    }

    /// The rows of the first gather, if there is one.
    pub(super) fn gathered_rows(&self) -> Option<usize> {
        self.ops().find_map(|(_, op)| match op {
            Op::Gather { list, .. } => Some(list.len()),
            Op::Map { .. } => None,
        })
    }
}
