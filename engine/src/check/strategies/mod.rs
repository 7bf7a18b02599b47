//! Random tensors for property tests with [`proptest`](mod@proptest). Needs the feature `proptest`.
//!
//! The tensors lean toward the awkward: no entries, empty rows, one full row, duplicates, unsorted
//! indices, stored zeros, ties, dimensions of length 0 and strided views. A failing one shrinks to
//! few rows, few entries, a simple layout and round numbers.
//!
//! ```
//! use proptest::prelude::*;
//! use rushlight::check::{self, strategies};
//!
//! proptest!(|((a, b) in strategies::matmul_pair(0..5, 0..5, 0..5))| {
//!     check::assert_close(&a.matmul(&b)?, &a.to_dense()?.matmul(&b.to_dense()?)?)?;
//! });
//! ```

mod draw;
mod recipe;
mod shrink;

use std::fmt::Debug;
use std::ops::Range;

use proptest::strategy::{NewTree, Strategy};
use proptest::test_runner::TestRunner;
#[doc(hidden)]
pub use shrink::Shrinker;

use crate::{DType, Device, Layout, Pattern, Tensor};

const SPARSE: [Layout; 5] =
    [Layout::Coo, Layout::Csr, Layout::Csc, Layout::Bsr([2, 3]), Layout::Bsc([3, 2])];

/// A strategy for a tensor, a pair of them or a pattern. Tensors are `F64` and on the CPU, and
/// hold numbers between -2 and 2, unless its methods say otherwise.
#[derive(Clone, Debug)]
#[must_use]
pub struct Tensors<V = Tensor> {
    settings: Settings,
    finish: fn(Vec<Tensor>) -> V,
}

#[derive(Clone, Debug)]
struct Settings {
    /// The sizes that the tensors' dimensions choose from.
    sizes: Vec<Range<usize>>,
    /// For each tensor, which of `sizes` each dimension has.
    shapes: Vec<Vec<usize>>,
    broadcasts: bool,
    layouts: Vec<Layout>,
    dense_dims: Range<usize>,
    values: Range<f64>,
    has_ties: bool,
    dtype: DType,
    device: Device,
}

impl<V> Tensors<V> {
    fn new(sizes: &[Range<usize>], shapes: Vec<Vec<usize>>, finish: fn(Vec<Tensor>) -> V) -> Self {
        let settings = Settings {
            sizes: sizes.to_vec(),
            shapes,
            broadcasts: false,
            layouts: [&[Layout::Strided; 2][..], &SPARSE].concat(),
            dense_dims: 0..usize::MAX,
            values: -2.0..2.0,
            has_ties: true,
            dtype: DType::F64,
            device: Device::Cpu,
        };
        Self { settings, finish }
    }

    /// The layouts to choose from; failures shrink toward the first. The size of a block is an upper
    /// limit: it is lowered until it tiles the matrix.
    pub fn layouts(mut self, layouts: impl IntoIterator<Item = Layout>) -> Self {
        self.settings.layouts = layouts.into_iter().collect();
        self
    }

    /// How many trailing dimensions of a sparse tensor may be dense.
    pub fn dense_dims(mut self, dense_dims: Range<usize>) -> Self {
        self.settings.dense_dims = dense_dims;
        self
    }

    /// The range of the stored numbers, after duplicates are added up. Integers are truncated.
    pub fn values(mut self, values: Range<f64>) -> Self {
        self.settings.values = values;
        self
    }

    /// Draws no stored zeros and no equal numbers, which are kinks of `relu`, `abs` and `amax`.
    /// Shrinking may still lead to them.
    pub fn without_ties(mut self) -> Self {
        self.settings.has_ties = false;
        self
    }

    /// The type of the elements.
    pub fn dtype(mut self, dtype: DType) -> Self {
        self.settings.dtype = dtype;
        self
    }

    /// Where the tensors live.
    pub fn device(mut self, device: Device) -> Self {
        self.settings.device = device;
        self
    }
}

impl<V: Debug> Strategy for Tensors<V> {
    type Tree = Shrinker<V>;
    type Value = V;

    fn new_tree(&self, runner: &mut TestRunner) -> NewTree<Self> {
        let case = self.settings.draw(runner.rng()).map_err(|error| error.to_string())?;
        Ok(Shrinker::new(Self { settings: self.settings.clone(), ..*self }, case))
    }
}

fn one(mut tensors: Vec<Tensor>) -> Tensor {
    tensors.remove(0)
}

fn two(mut tensors: Vec<Tensor>) -> (Tensor, Tensor) {
    (tensors.remove(0), tensors.remove(0))
}

/// A tensor of any layout, dense too, with a size from each range.
///
/// A sparse one may have dense dimensions, and a compressed one batch dimensions.
pub fn tensor<const N: usize>(sizes: [Range<usize>; N]) -> Tensors {
    Tensors::new(&sizes, vec![(0..N).collect()], one)
}

/// A dense tensor, which is often a transposed or strided view.
pub fn dense<const N: usize>(sizes: [Range<usize>; N]) -> Tensors {
    tensor(sizes).layouts([Layout::Strided])
}

/// A [`tensor`] in one of the five sparse layouts.
pub fn sparse_tensor<const N: usize>(sizes: [Range<usize>; N]) -> Tensors {
    tensor(sizes).layouts(SPARSE)
}

/// A matrix in one of the five sparse layouts, with two sparse dimensions.
pub fn sparse_matrix(rows: Range<usize>, columns: Range<usize>) -> Tensors {
    sparse_tensor([rows, columns]).dense_dims(0..1)
}

/// A matrix of any layout, dense too.
pub fn matrix(rows: Range<usize>, columns: Range<usize>) -> Tensors {
    tensor([rows, columns]).dense_dims(0..1)
}

/// The pattern of a [`sparse_tensor`] without dense dimensions. A dense layout gives a COO pattern.
pub fn pattern<const N: usize>(sizes: [Range<usize>; N]) -> Tensors<Pattern> {
    let finish = |tensors| {
        let tensor = one(tensors);
        let pattern = tensor.pattern().or_else(|_| tensor.to_layout(Layout::Coo)?.pattern());
        pattern.expect("every tensor has a COO form")
    };
    Tensors { settings: sparse_tensor(sizes).dense_dims(0..1).settings, finish }
}

/// Two tensors of one shape, each of any layout.
pub fn same_shape_pair<const N: usize>(sizes: [Range<usize>; N]) -> Tensors<(Tensor, Tensor)> {
    Tensors::new(&sizes, vec![(0..N).collect(); 2], two)
}

/// Two tensors that broadcast: each may have sizes of 1, and lack leading dimensions.
pub fn broadcast_pair<const N: usize>(sizes: [Range<usize>; N]) -> Tensors<(Tensor, Tensor)> {
    let mut pair = same_shape_pair(sizes);
    pair.settings.broadcasts = true;
    pair
}

/// Matrices of `m` x `k` and `k` x `n`, each of any layout.
pub fn matmul_pair(m: Range<usize>, k: Range<usize>, n: Range<usize>) -> Tensors<(Tensor, Tensor)> {
    Tensors::new(&[m, k, n], vec![vec![0, 1], vec![1, 2]], two).dense_dims(0..1)
}
