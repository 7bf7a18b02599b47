//! Leaves, the only tensors that change.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, RwLock, RwLockWriteGuard};
use rushlight_dense::{Array, bail, ensure, error};
use rushlight_sparse::Pattern;

use super::{
    Body, Data, Edge, GradCell, Journal, Slot, Sparse, Tensor, call, is_inside_op, leaf_edge, pins,
};
use crate::Result;

pub(crate) struct Leaf {
    /// Unique in the process.
    id: u64,
    current: RwLock<Arc<Version>>,
    pub(crate) grad: Arc<GradCell>,
    /// A buffer never gets a gradient.
    is_buffer: bool,
    observers: Mutex<Vec<Weak<dyn PatternObserver>>>,
    /// Held from reading the data until it is set to a function of it.
    updating: Mutex<()>,
}

/// A leaf at one moment.
#[derive(Clone)]
pub(super) struct Version {
    pub(super) data: Data,
    /// Leads to the leaf's `AccumulateGrad` node, whose slot describes the data.
    pub(super) edge: Edge,
    /// A frozen leaf gets no gradient, but can still be set.
    frozen: bool,
}

/// Keeps something for each stored element of a leaf.
pub(crate) trait PatternObserver: Send + Sync {
    /// Moves to the leaf's new coalesced `pattern`, or to all elements if it has none.
    fn pattern_changed(&self, pattern: Option<&Pattern>) -> Result<()>;
}

impl Leaf {
    /// Shows `look` the version that this thread sees. It stays the same throughout an op.
    #[inline]
    pub(super) fn read<R>(&self, look: impl FnOnce(&Arc<Version>) -> R) -> R {
        if is_inside_op() { pins::inspect(self, look) } else { look(&self.latest()) }
    }

    pub(super) fn latest(&self) -> Arc<Version> {
        let shown = Journal::current().and_then(|journal| journal.shown(self.id));
        shown.unwrap_or_else(|| self.current.read().clone())
    }

    pub(super) fn version(&self) -> Arc<Version> {
        self.read(Arc::clone)
    }

    #[inline(never)]
    pub(super) fn inspect<R>(&self, look: impl FnOnce(&Data) -> R) -> R {
        self.read(|version| look(&version.data))
    }

    pub(super) fn edge(&self) -> Option<Edge> {
        self.inspect_edge(Edge::clone)
    }

    /// The edge to its `AccumulateGrad` node, also while it is frozen.
    pub(crate) fn accumulator(&self) -> Edge {
        self.read(|version| version.edge.clone())
    }

    #[inline(never)]
    pub(super) fn inspect_edge<R>(&self, look: impl FnOnce(&Edge) -> R) -> Option<R> {
        self.read(|version| (!version.frozen).then(|| look(&version.edge)))
    }

    /// Tells this leaf from all others. Leaves that are locked together are locked in this order.
    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    /// The name in its `ParamStore`.
    pub(crate) fn name(&self) -> Option<Arc<str>> {
        self.current.read().edge.node.note().parameter.clone()
    }

    /// Stops or restarts the gradients. Freezing drops the one that has collected.
    pub(crate) fn set_frozen(&self, frozen: bool) {
        Arc::make_mut(&mut self.lock().current).frozen = frozen;
        if frozen {
            self.grad.clear();
        }
    }

    /// Tells `observer` of each new pattern, for as long as it lives.
    pub(crate) fn add_observer(&self, observer: Weak<dyn PatternObserver>) {
        let mut observers = self.observers.lock();
        observers.retain(|observer| observer.strong_count() > 0);
        observers.push(observer);
    }

    /// Makes all who read or change the leaf wait. That includes ops on this thread.
    pub(crate) fn lock(&self) -> Locked<'_> {
        pins::forget(self.id);
        Locked { leaf: self, current: self.current.write() }
    }
}

/// A leaf that only its holder can read or change.
pub(crate) struct Locked<'a> {
    leaf: &'a Leaf,
    current: RwLockWriteGuard<'a, Arc<Version>>,
}

impl Locked<'_> {
    /// The gradient to step by, if there is one and the leaf is not frozen.
    pub(crate) fn grad(&self) -> Result<Option<Tensor>> {
        if self.current.frozen { Ok(None) } else { self.leaf.grad.trusted() }
    }

    /// The numbers to change: a dense tensor's, or a sparse one's coalesced values and their pattern.
    ///
    /// They can be written in place unless a graph or a running op still holds them.
    pub(crate) fn stored(&mut self) -> Result<(&mut Array, Option<&Pattern>)> {
        match &mut Arc::make_mut(&mut self.current).data {
            Data::Dense(array) => Ok((array.array_mut()?, None)),
            Data::Sparse(sparse) => {
                *sparse = sparse.clone().coalesced()?;
                let Sparse { pattern, values, .. } = sparse;
                Ok((values.array_mut()?, Some(pattern)))
            }
            Data::Number(_) => unreachable!("no op returns a plain number"),
        }
    }

    fn set(&mut self, data: Data) -> Result<()> {
        let Leaf { id, observers, grad, .. } = self.leaf;
        if let Some(journal) = Journal::current() {
            let old = journal.shown(*id).unwrap_or_else(|| self.current.clone());
            if journal.note(*id, &old, || Version { data: data.clone(), ..Version::clone(&old) }) {
                return Ok(());
            }
        }
        let (mut edge, slot) = (self.current.edge.clone(), Slot::of(&data));
        if !edge.slot().has_entries_of(&slot)? {
            let pattern = slot.coalesced_pattern()?;
            for observer in observers.lock().iter().filter_map(Weak::upgrade) {
                observer.pattern_changed(pattern.as_ref())?;
            }
            let successor = leaf_edge(&data, edge.node.note().parameter.clone());
            edge.node.retire(&successor.node);
            edge = successor;
            grad.clear();
        }
        *self.current = Arc::new(Version { data, edge, frozen: self.current.frozen });
        Ok(())
    }
}

impl Tensor {
    /// A new leaf with this tensor's data. A `name` shows in the printed graph.
    pub(crate) fn to_leaf(&self, name: Option<Arc<str>>, is_buffer: bool) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Ok(Self::with_body(self.data().into_owned().computed()?, |data| {
            let (edge, frozen) = (leaf_edge(&data, name), is_buffer || !data.dtype().is_float());
            Body::Leaf(Leaf {
                id: NEXT_ID.fetch_add(1, Relaxed),
                grad: GradCell::watching(&edge),
                current: RwLock::new(Arc::new(Version { data, edge, frozen })),
                is_buffer,
                observers: Mutex::default(),
                updating: Mutex::default(),
            })
        }))
    }

    /// The changeable part, if this is a leaf.
    pub(crate) fn as_leaf(&self) -> Option<&Leaf> {
        if let Body::Leaf(leaf) = &self.0.body { Some(leaf) } else { None }
    }

    /// The changeable part of a tensor that has to be a leaf.
    pub(crate) fn leaf(&self) -> Result<&Leaf> {
        self.as_leaf().ok_or_else(|| {
            error!(Autograd, "only a parameter or a leaf from `requires_grad_(true)` can change")
        })
    }

    /// Starts or stops tracking this floating-point tensor. It never cuts a graph.
    ///
    /// | This tensor | With `true` | With `false` |
    /// | --- | --- | --- |
    /// | An untracked value | A new leaf, which collects gradients | Itself |
    /// | A parameter or another leaf | Itself, no longer frozen | Itself, frozen and without a gradient |
    /// | A recorded result | Itself | An error: use [`detach`](Self::detach) |
    ///
    /// All clones of a leaf are that same leaf. A store's buffer counts as an untracked value.
    ///
    /// ```
    /// # use rushlight::{Device, Tensor};
    /// let x = Tensor::new([1f32, 2.], Device::Cpu)?.requires_grad_(true)?;
    /// x.mul(&x)?.sum_all()?.backward()?;
    /// assert_eq!(x.grad().unwrap().to_vec::<f32>()?, [2., 4.]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn requires_grad_(self, requires_grad: bool) -> Result<Self> {
        call("requires_grad_", || {
            let dtype = self.dtype();
            ensure!(
                !requires_grad || dtype.is_float(),
                DType,
                "only floating-point tensors have gradients, got {dtype}; use `to_dtype`"
            );
            match &self.0.body {
                Body::Leaf(leaf) if !leaf.is_buffer => leaf.set_frozen(!requires_grad),
                _ if self.requires_grad() == requires_grad => {}
                _ if requires_grad => return self.to_leaf(None, false),
                _ => bail!(
                    Autograd,
                    "only a leaf can be frozen; `detach` takes a result out of its graph"
                ),
            }
            Ok(self)
        })
    }

    /// Whether ops on this tensor are recorded.
    pub fn requires_grad(&self) -> bool {
        match &self.0.body {
            Body::Value { edge, .. } => edge.is_some(),
            Body::Leaf(leaf) => leaf.read(|version| !version.frozen),
        }
    }

    /// Whether no recorded op made this tensor.
    pub fn is_leaf(&self) -> bool {
        self.edge().is_none_or(|edge| edge.node.is_leaf())
    }

    /// The present values, outside any graph.
    pub fn detach(&self) -> Self {
        Self::constant(self.data().into_owned())
    }

    /// Gives a leaf, and all its clones, new values of the same shape, dtype and device.
    ///
    /// Graphs that exist keep the values that they saw. A new layout or pattern clears the
    /// gradient, and a backward through an older graph is then an error. An entry that leaves the
    /// pattern loses its optimizer state.
    #[track_caller]
    pub fn set_data(&self, values: &Self) -> Result<()> {
        call("set_data", || {
            let leaf = self.leaf()?;
            leaf.accumulator().slot().check_shape("the new data", values)?;
            let (dtype, given) = (self.dtype(), values.dtype());
            ensure!(dtype == given, DType, "the new data must be {dtype}, got {given}");
            self.device().expect_same(values.device())?;
            let data = values.data().into_owned().computed()?;
            leaf.lock().set(data)
        })
    }

    /// Sets a leaf to a function of its latest values. No update on another thread is lost.
    pub(crate) fn update_data(&self, update: impl FnOnce(&Self) -> Result<Self>) -> Result<()> {
        let leaf = self.leaf()?;
        let _updating = leaf.updating.lock();
        pins::forget(leaf.id);
        self.set_data(&update(&self.detach())?)
    }
}
