//! The forms in which layers take edges.

use std::fmt::{self, Debug};

use rushlight_dense::{bail, ensure};

use super::biased;
use crate::graph::Graph;
use crate::nn::linear;
use crate::nn::linear::check_features;
use crate::nn::weights::check_shape;
use crate::tensor::is_grad_enabled;
use crate::{DType, Device, Layout, Result, Tensor, sparse};

/// The edges that a layer takes: a [`Graph`], or a sparse `[targets, sources]` [`Tensor`].
pub trait Adjacency {
    /// `Graph` or `Tensor`. Results that lie on the edges have this type too.
    type Form: EdgeForm;

    #[doc(hidden)]
    fn form(&self) -> &Self::Form;
}

impl<T: AsRef<Tensor>> Adjacency for T {
    type Form = Tensor;

    fn form(&self) -> &Tensor {
        self.as_ref()
    }
}

impl Adjacency for Graph {
    type Form = Self;

    fn form(&self) -> &Self {
        self
    }
}

impl Adjacency for &Graph {
    type Form = Graph;

    fn form(&self) -> &Graph {
        self
    }
}

/// What `Graph` and `Tensor` each do in their own way.
pub trait EdgeForm: Clone + Debug {
    fn given(&self) -> Given<'_>;

    fn side_by_side(list: &[&Self]) -> Result<Self>;

    /// `graph`, which was made from these edges, in their form.
    fn like(&self, graph: &Graph) -> Result<Self>;
}

impl EdgeForm for Graph {
    fn given(&self) -> Given<'_> {
        Given::Graph(self)
    }

    fn side_by_side(list: &[&Self]) -> Result<Self> {
        Self::disjoint_union(list)
    }

    fn like(&self, graph: &Graph) -> Result<Self> {
        Ok(graph.clone())
    }
}

impl EdgeForm for Tensor {
    fn given(&self) -> Given<'_> {
        Given::Matrix(self)
    }

    fn side_by_side(list: &[&Self]) -> Result<Self> {
        sparse::block_diag(list)
    }

    fn like(&self, graph: &Graph) -> Result<Self> {
        graph.adjacency_like(self)
    }
}

/// A caller's edges.
#[derive(Clone, Copy, Debug)]
pub enum Given<'a> {
    Graph(&'a Graph),
    Matrix(&'a Tensor),
}

impl Given<'_> {
    pub(super) fn device(self) -> Device {
        match self {
            Self::Graph(graph) => graph.device(),
            Self::Matrix(matrix) => matrix.device(),
        }
    }

    /// The number of sources, and that of targets.
    pub(super) fn counts(self) -> Result<[usize; 2]> {
        let matrix = match self {
            Self::Graph(graph) => return Ok([graph.num_sources(), graph.num_targets()]),
            Self::Matrix(matrix) => matrix,
        };
        let holds_ids = !matrix.is_sparse() && matches!(matrix.dtype(), DType::I32 | DType::I64);
        match *matrix.shape() {
            ref given @ ([2, _] | [_, 2]) if holds_ids => bail!(
                Shape,
                "got dense integers of shape {given:?}, like an edge_index, in place of the graph; \
                 use `Graph::new(&edge_index, num_nodes)`, or `to_layout` if it is a matrix"
            ),
            [targets, sources, ..] => Ok([sources, targets]),
            ref given => bail!(Shape, "the adjacency must be [targets, sources], got {given:?}"),
        }
    }

    pub(super) fn is_bipartite(self) -> bool {
        match self {
            Self::Graph(graph) => graph.is_bipartite(),
            Self::Matrix(matrix) => matrix.shape().first() != matrix.shape().get(1),
        }
    }

    /// Fails for a matrix without just one number for each edge.
    pub(super) fn check_weighted(self) -> Result<()> {
        self.counts()?;
        let Self::Matrix(matrix) = self else { return Ok(()) };
        let given = matrix.shape();
        ensure!(given.len() == 2, Shape, "the adjacency must be [targets, sources], got {given:?}");
        Ok(())
    }

    /// The edges, for a layer that ignores their attributes or gives repeats equal gradients.
    pub(super) fn graph(self) -> Result<Graph> {
        match self {
            Self::Graph(graph) => Ok(graph.clone()),
            Self::Matrix(matrix) if matrix.is_sparse() => Graph::of_entries(matrix),
            Self::Matrix(matrix) => Graph::of_entries(&matrix.to_layout(Layout::Coo)?),
        }
    }

    /// Fails for a matrix that can't take a gradient for each repeat of an edge.
    pub(super) fn check_gradient_of_repeats(self) -> Result<()> {
        match self {
            Self::Matrix(matrix) if matrix.is_sparse() => matrix.check_gradient_of_repeats(),
            _ => Ok(()),
        }
    }

    /// The edges with `[edges, edge_dim]` attributes of `dtype`, or bare without an `edge_dim`.
    pub(super) fn with_features(self, edge_dim: Option<usize>, dtype: DType) -> Result<Graph> {
        let graph = self.graph()?;
        let Some(edge_dim) = edge_dim else { return Ok(graph.without_edge_attr()) };
        self.check_gradient_of_repeats()?;
        match graph.edge_attr().map(|attr| (attr, &attr.shape()[1..])) {
            Some((attr, [])) if edge_dim == 1 => {
                graph.with_edge_attr(&attr.unsqueeze(1)?.to_dtype(dtype)?)
            }
            Some((attr, &[given])) if given == edge_dim => {
                graph.with_edge_attr(&attr.to_dtype(dtype)?)
            }
            _ => bail!(
                Shape,
                "the layer reads {edge_dim} features of each edge, so it needs [edges, {edge_dim}] \
                 in `Graph::with_edge_attr` or a matrix [targets, sources, {edge_dim}], got {self}"
            ),
        }
    }

    /// For each target, the weighted sum of its sources' rows of `x`, plus `bias`.
    pub(super) fn times(self, x: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        self.check_weighted()?;
        match (self, bias) {
            (Self::Graph(graph), _) => graph.sum_of_sources(x, bias),
            (Self::Matrix(matrix), Some(bias)) => bias.addmm(&matrix.to_dtype(x.dtype())?, x),
            (Self::Matrix(matrix), None) => matrix.to_dtype(x.dtype())?.matmul(x),
        }
    }

    /// `adjacency @ x @ weight.t() + bias`, in the order that moves fewer numbers along the edges.
    pub(super) fn convolve(
        self,
        x: &Tensor,
        weight: &Tensor,
        bias: Option<&Tensor>,
    ) -> Result<Tensor> {
        check_features(x, weight)?;
        check_shape("the bias", bias, &weight.shape()[..1])?;
        // A product is repeated backward only if its dense operand needs a gradient.
        let cost = |width: usize, tracked: bool| width << u8::from(tracked && is_grad_enabled());
        let gathers_first =
            cost(weight.shape()[1], x.requires_grad()) < cost(weight.shape()[0], true);
        // With far fewer targets than sources, the dense product is what gathering first shrinks.
        let [sources, targets] = self.counts()?;
        if !x.is_sparse() && (gathers_first || targets <= sources / 2) {
            return linear(&self.times(x, None)?, weight, bias);
        }
        let messages = linear(x, weight, None)?;
        if x.is_half() {
            biased(self.times(&messages, None)?, bias)
        } else {
            self.times(&messages, bias)
        }
    }
}

impl fmt::Display for Given<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Graph(graph) => graph.fmt(f),
            Self::Matrix(matrix) => {
                write!(f, "a matrix [targets, sources] of shape {:?}", matrix.shape())
            }
        }
    }
}
