//! The graph of an expression.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::memory::Readers;
use crate::pointwise::Formula;
use crate::{Array, DType, Device, Dims, Indices, Scalar, fault};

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
    pub(super) op_name: &'static str,
    pub(super) costs: Costs,
    pub(super) readers: Readers,
    /// Let go once there is a result.
    pub(super) op: Mutex<Option<Arc<Op>>>,
    pub(super) result: OnceLock<Array>,
    /// Held while the result is computed, so that it is computed once.
    pub(super) computing: Mutex<()>,
}

impl Node {
    pub(super) fn new(op: Op, shape: &[usize], dtype: DType, device: Device) -> Arc<Self> {
        Arc::new(Self {
            shape: Dims::from_slice(shape),
            dtype,
            device,
            op_name: fault::running_op(),
            costs: Costs::default(),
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
}

/// What is known of a node's worth.
#[derive(Default)]
pub(super) struct Costs {
    /// Whether what it holds is much smaller than its result, as for rows gathered along edges.
    pub(super) saves_memory: AtomicBool,
    /// Whether a pass has computed it, or another is sure to follow the first.
    pub(super) is_seen: AtomicBool,
    /// The time that computing it again has lost, in hundredths of a formula's unit of cost.
    pub(super) lost: AtomicU32,
}

impl Costs {
    pub(super) fn saves_memory(&self) -> bool {
        self.saves_memory.load(Relaxed)
    }

    /// Makes the first pass count as a repeat, unless storing would cost memory.
    pub(super) fn expect_another_read(&self) {
        self.is_seen.fetch_or(!self.saves_memory(), Relaxed);
    }

    /// Marks a node that was rewritten from one that saves memory.
    pub(super) fn inherit(&self, from: &Self) {
        self.saves_memory.store(from.saves_memory(), Relaxed);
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
