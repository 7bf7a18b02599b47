//! The tensor handle: data, and its place in the graph.
//!
//! A tensor points at a node, and a node saves tensors, so the two are one layer. It calls no op.

mod data;
mod grad;
mod journal;
mod leaf;
mod operand;
mod outputs;
mod pattern;
mod pins;
mod reads;
mod record;
mod stored;

use std::ops::Deref;
use std::sync::{Arc, OnceLock};

pub(crate) use data::{Data, Sparse};
pub(crate) use grad::GradCell;
pub(crate) use journal::Journal;
use leaf::Version;
pub(crate) use leaf::{Leaf, Locked, PatternObserver};
pub use operand::Operand;
pub(crate) use operand::tensors;
pub use outputs::Outputs;
pub use pattern::Pattern;
pub(crate) use pattern::dense_argument;
pub(crate) use reads::Reads;
pub use record::anomaly::AnomalyOptions;
pub(crate) use record::*;
use rushlight_dense::{Array, Dims, Indices, Lazy, bail, shape};

use crate::{DType, Device, Layout, Result, Scalar};

/// An n-dimensional array of numbers, dense or sparse, that can record how it was computed.
///
/// A tensor is a value: no op writes into one. Clones are cheap and share the data. Only a leaf
/// made by [`requires_grad_`](Self::requires_grad_) changes, through an optimizer or
/// [`set_data`](Self::set_data), and all its clones see that.
///
/// | Family | Start at |
/// | --- | --- |
/// | New tensors | [`new`](Self::new), [`zeros`](Self::zeros), [`arange`](Self::arange), [`randn`](Self::randn) |
/// | New sparse tensors | [`sparse_coo`](Self::sparse_coo), [`sparse_csr`](Self::sparse_csr), [`from_pattern`](Self::from_pattern) |
/// | Converting | [`to_layout`](Self::to_layout), [`to_dtype`](Self::to_dtype), [`to_device`](Self::to_device) |
/// | Reading | [`to_vec`](Self::to_vec), [`item`](Self::item), [`values`](Self::values), [`pattern`](Self::pattern) |
/// | Elementwise | [`add`](Self::add), [`sqrt`](Self::sqrt), [`relu`](Self::relu), [`clamp`](Self::clamp), [`where_cond`](Self::where_cond) |
/// | Reductions | [`sum`](Self::sum), [`argmax`](Self::argmax), [`softmax`](Self::softmax), [`sort`](Self::sort), [`unique`](Self::unique) |
/// | Products | [`matmul`](Self::matmul), [`cdist`](Self::cdist) |
/// | Shapes | [`reshape`](Self::reshape), [`cat`](Self::cat), [`repeat`](Self::repeat), [`pad`](Self::pad), [`tril`](Self::tril) |
/// | Indexing | [`i`](Self::i), [`narrow`](Self::narrow), [`index_select`](Self::index_select), [`masked_fill`](Self::masked_fill) |
/// | Gradients | [`requires_grad_`](Self::requires_grad_), [`backward`](Self::backward), [`graph`](Self::graph) |
///
/// # Operators
///
/// `+`, `-`, `*` and `/` give a `Result`, and take one on either side of a tensor. A number on the
/// left is an `f64` or an `i32`. `==` is PyTorch's `torch.equal`: one `bool`, for equal shapes and
/// numbers in any layouts. [`eq`](Self::eq) compares each element.
///
/// ```
/// # use rushlight::{Device, Tensor};
/// let x = Tensor::new([1f32, 2.], Device::Cpu)?;
/// let y = (&x * &x + &x - (1. / &x)?)?;
/// assert!(y == Tensor::new([1f32, 5.5], Device::Cpu)?);
/// assert_eq!(y.to_string(), "tensor([1.0000, 5.5000])");
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Clone)]
pub struct Tensor(Arc<Inner>);

struct Inner {
    shape: Dims,
    dtype: DType,
    device: Device,
    body: Body,
}

enum Body {
    Value { data: Data, edge: Option<Edge>, retained_grad: OnceLock<Arc<GradCell>> },
    Leaf(Leaf),
}

/// A tensor's contents at one moment.
pub(crate) struct Contents<'a>(Held<'a>);

enum Held<'a> {
    Value(&'a Data),
    Leaf(Arc<Version>),
}

impl Deref for Contents<'_> {
    type Target = Data;

    #[inline]
    fn deref(&self) -> &Data {
        match &self.0 {
            Held::Value(data) => data,
            Held::Leaf(version) => &version.data,
        }
    }
}

impl Contents<'_> {
    #[inline]
    pub(crate) fn into_owned(self) -> Data {
        Data::clone(&self)
    }
}

impl Tensor {
    #[inline(always)]
    fn with_body(data: Data, body: impl FnOnce(Data) -> Body) -> Self {
        let (shape, dtype, device) = (data.shape(), data.dtype(), data.device());
        Self(Arc::new(Inner { shape, dtype, device, body: body(data) }))
    }

    /// A tensor whose gradient goes to `edge`.
    pub(crate) fn with_edge(data: Data, edge: Option<Edge>) -> Self {
        Self::with_body(data, |data| Body::Value { data, edge, retained_grad: OnceLock::new() })
    }

    /// A tensor outside any graph.
    pub(crate) fn constant(data: impl Into<Data>) -> Self {
        Self::with_edge(data.into(), None)
    }

    /// A list as a user's `I64` vector.
    pub(crate) fn of_ids(ids: &Indices, device: Device) -> Result<Self> {
        ids.export(DType::I64, device).map(Self::constant)
    }

    /// A plain number as an operand. No op returns one.
    pub(crate) fn number(number: Scalar) -> Self {
        Self::constant(Data::Number(number))
    }

    /// The present contents.
    #[inline]
    pub(crate) fn data(&self) -> Contents<'_> {
        Contents(match &self.0.body {
            Body::Value { data, .. } => Held::Value(data),
            Body::Leaf(leaf) => Held::Leaf(leaf.version()),
        })
    }

    /// The elements of a dense tensor, computed now if they were deferred.
    pub(crate) fn array(&self) -> Result<Array> {
        match &*self.data() {
            Data::Dense(array) => array.array(),
            _ => self.dense()?.array(),
        }
    }

    /// The elements of a dense tensor. For a sparse one, the error of an op that needs them all.
    pub(crate) fn dense(&self) -> Result<Lazy> {
        match &*self.data() {
            Data::Dense(array) => Ok(array.clone()),
            &Data::Number(number) => {
                Array::full(&[], number, number.dtype(), Device::Cpu).map(Lazy::from)
            }
            Data::Sparse(sparse) => bail!(
                Layout,
                "needs a dense tensor, got a {} one of shape {:?}; use `to_dense`",
                sparse.pattern.layout(),
                self.shape()
            ),
        }
    }

    /// The contents, if they are sparse.
    pub(crate) fn as_sparse(&self) -> Option<Sparse> {
        self.inspect(
            |data| if let Data::Sparse(sparse) = data { Some(sparse.clone()) } else { None },
        )
    }

    /// The contents of a sparse tensor. For a dense one, the error of an op that needs a pattern.
    pub(crate) fn expect_sparse(&self) -> Result<Sparse> {
        match self.as_sparse() {
            Some(sparse) => Ok(sparse),
            None => bail!(Layout, "needs a sparse tensor, got a dense one; use `to_layout`"),
        }
    }

    /// The number, if this is a plain number given as an operand.
    #[inline]
    pub(crate) fn as_number(&self) -> Option<Scalar> {
        match self.0.body {
            Body::Value { data: Data::Number(number), .. } => Some(number),
            _ => None,
        }
    }

    /// This operand as a tensor: a plain number becomes a scalar of `dtype` on `device`.
    pub(crate) fn or_scalar(&self, dtype: DType, device: Device) -> Result<Self> {
        let Some(number) = self.as_number() else { return Ok(self.clone()) };
        Array::full(&[], number, dtype, device).map(Self::constant)
    }

    #[inline]
    fn inspect<R>(&self, look: impl FnOnce(&Data) -> R) -> R {
        match &self.0.body {
            Body::Value { data, .. } => look(data),
            Body::Leaf(leaf) => leaf.inspect(look),
        }
    }

    /// Where this tensor's gradient goes, if it needs one.
    #[inline]
    pub(crate) fn edge(&self) -> Option<Edge> {
        match &self.0.body {
            Body::Value { edge, .. } => edge.clone(),
            Body::Leaf(leaf) => leaf.edge(),
        }
    }

    /// The edge of a result that an op has recorded.
    #[inline]
    pub(crate) fn recorded_edge(&self) -> Option<&Edge> {
        if let Body::Value { edge, .. } = &self.0.body { edge.as_ref() } else { None }
    }

    /// Whether `edge` is where this tensor's gradient goes.
    #[inline]
    pub(crate) fn has_edge(&self, edge: Option<&Edge>) -> bool {
        let place = |edge: &Edge| (Arc::as_ptr(&edge.node), edge.output);
        edge.map(place)
            == match &self.0.body {
                Body::Value { edge, .. } => edge.as_ref().map(place),
                Body::Leaf(leaf) => leaf.inspect_edge(place),
            }
    }

    /// [`array`](Self::array) that gives up this handle. If it was the only one, nothing else holds
    /// the array, which can then be written in place.
    pub(crate) fn into_array(self) -> Result<Array> {
        self.array()
    }

    /// The elements of a dense tensor outside any graph, if nothing else can see them change.
    #[inline]
    pub(crate) fn writable_array(&mut self) -> Option<&mut Array> {
        match &mut Arc::get_mut(&mut self.0)?.body {
            Body::Value { data: Data::Dense(array), edge: None, .. } => array.writable(),
            _ => None,
        }
    }

    /// The contents of a sparse tensor outside any graph, if this is its only handle.
    pub(crate) fn own_sparse(&mut self) -> Option<&mut Sparse> {
        match &mut Arc::get_mut(&mut self.0)?.body {
            Body::Value { data: Data::Sparse(sparse), edge: None, .. } => Some(sparse),
            _ => None,
        }
    }

    /// Whether both are handles of the very same tensor, like Python's `is`.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// The size of each dimension.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    /// The number of dimensions: batch, sparse and dense ones together.
    #[inline]
    pub fn dim(&self) -> usize {
        self.shape().len()
    }

    /// The size of one dimension, which may count from the end.
    pub fn size(&self, dim: impl crate::Int) -> Result<usize> {
        let dim = crate::args::dim_of(dim, self.dim()).map_err(|error| error.in_op("size"))?;
        Ok(self.shape()[dim])
    }

    /// The number of elements, stored or not. A sparse tensor may have too many to count.
    pub fn numel(&self) -> Result<usize> {
        if self.shape().contains(&0) {
            return Ok(0);
        }
        shape::count(self.shape()).map_err(|error| error.in_op("numel"))
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    /// Where the elements live.
    #[inline]
    pub fn device(&self) -> Device {
        self.0.device
    }

    /// How the elements are stored.
    pub fn layout(&self) -> Layout {
        self.inspect(Data::layout)
    }

    /// Whether the layout is any of the five sparse ones.
    #[inline]
    pub fn is_sparse(&self) -> bool {
        self.inspect(|data| matches!(data, Data::Sparse(_)))
    }
}

impl AsRef<Self> for Tensor {
    fn as_ref(&self) -> &Self {
        self
    }
}
