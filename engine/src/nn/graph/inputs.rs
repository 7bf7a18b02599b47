//! The forms in which layers take edges and features.

use std::fmt::Debug;

use crate::graph::Graph;
use crate::{Result, Tensor, sparse};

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
}

impl EdgeForm for Graph {
    fn given(&self) -> Given<'_> {
        Given::Graph(self)
    }

    fn side_by_side(list: &[&Self]) -> Result<Self> {
        Self::disjoint_union(list)
    }
}

impl EdgeForm for Tensor {
    fn given(&self) -> Given<'_> {
        Given::Matrix(self)
    }

    fn side_by_side(list: &[&Self]) -> Result<Self> {
        sparse::block_diag(list)
    }
}

/// A caller's edges.
#[derive(Clone, Copy, Debug)]
pub enum Given<'a> {
    Graph(&'a Graph),
    Matrix(&'a Tensor),
}
