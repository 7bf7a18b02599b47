//! Chebyshev polynomials of the Laplacian (Defferrard et al., 2016).

use rushlight_dense::ensure;

use super::adjacency::{Adjacency, EdgeForm};
use super::nodes::Nodes;
use super::norm::{check_degrees, inverse_or_zero, scaled_at_both_ends};
use crate::graph::Graph;
use crate::nn::{Init, ParamStore, linear};
use crate::options::options;
use crate::tensor::call;
use crate::{DType, Result, Tensor};

/// Each term is a parameter and a pass over the edges. Models use a few dozen at most.
const MAX_TERMS: usize = 4096;

/// A graph's Laplacian, where `A` has no self-loops and `D` holds the sums of the weights out of
/// each node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Laplacian {
    /// `I - D^-1/2 A D^-1/2`, PyG's `"sym"`.
    #[default]
    Symmetric,
    /// `I - D^-1 A`, PyG's `"rw"`.
    RandomWalk,
    /// `D - A`, PyG's `None`.
    Unnormalized,
}

options! {
    /// The options of [`ChebConv::new_with`].
    ChebConvOptions {
        /// Which Laplacian. Default: the symmetric one.
        normalization: Laplacian = Laplacian::Symmetric;
        /// The Laplacian's largest eigenvalue. Default: twice its largest entry.
        lambda_max(f64 => Some): Option<f64> = None;
        /// Whether to add a bias. Default: true.
        bias: bool = true;
    }
}

impl ChebConvOptions {
    /// The entries of `2 L / lambda_max - I`, in the order of `add_remaining_self_loops`.
    fn operator(&self, graph: &Graph, dtype: DType) -> Result<Tensor> {
        let is_weighted = graph.weights()?.is_some();
        let graph =
            graph.with_edge_attr(&graph.weights_or_ones(dtype.widened())?)?.remove_self_loops()?;
        let weights = graph.weights_or_ones(dtype.widened())?;
        let degrees = weights.sum_by(graph.sources(), 0)?;
        let (weights, diagonal) = match self.normalization {
            Laplacian::Symmetric => {
                if is_weighted {
                    check_degrees(&degrees)?;
                }
                (scaled_at_both_ends(&graph, &weights, &degrees)?, degrees.ones_like()?)
            }
            Laplacian::RandomWalk => (
                weights.mul(graph.at_sources(&inverse_or_zero(&degrees, 1.)?)?)?,
                degrees.ones_like()?,
            ),
            Laplacian::Unnormalized => (weights, degrees),
        };
        let entries = Tensor::cat(&[weights.neg()?, diagonal], 0)?;
        let scaled = match self.lambda_max {
            Some(lambda_max) => entries.mul(2. / lambda_max)?,
            None if graph.num_nodes() == 0 => entries,
            None => entries.mul(inverse_or_zero(&entries.amax(0)?, 1.)?)?,
        };
        let ones = Tensor::ones([graph.num_nodes()], scaled.dtype(), scaled.device())?;
        scaled.sub(ones.padded(0, graph.num_edges(), scaled.shape()[0])?)?.to_dtype(dtype)
    }
}

/// PyG's `ChebConv`: the sum over `k` of `lins.k` applied to the `k`th Chebyshev polynomial of the
/// scaled Laplacian, times `x`. Its parameters are `lins.0.weight` and so on, and `bias`.
#[derive(Clone, Debug)]
pub struct ChebConv {
    weights: Vec<Tensor>,
    bias: Option<Tensor>,
    options: ChebConvOptions,
}

impl ChebConv {
    /// A layer of 1 to 4,096 `terms`, PyG's `K`, which sees `terms - 1` hops.
    #[track_caller]
    pub fn new(
        store: &ParamStore,
        in_channels: usize,
        out_channels: usize,
        terms: usize,
    ) -> Result<Self> {
        Self::new_with(store, in_channels, out_channels, terms, ChebConvOptions::new())
    }

    /// [`new`](Self::new) with options.
    #[track_caller]
    pub fn new_with(
        store: &ParamStore,
        in_channels: usize,
        out_channels: usize,
        terms: usize,
        options: ChebConvOptions,
    ) -> Result<Self> {
        call("ChebConv::new", || {
            ensure!(
                (1..=MAX_TERMS).contains(&terms),
                Argument,
                "needs 1 to {MAX_TERMS} terms, got {terms}"
            );
            if let Some(given) = options.lambda_max {
                ensure!(
                    given > 0. && given.is_finite(),
                    Argument,
                    "lambda_max must be finite and above 0, got {given}"
                );
            }
            let shape = [out_channels, in_channels];
            let weight =
                |term| store.parameter(&format!("lins.{term}.weight"), shape, Init::XavierUniform);
            let weights = (0..terms).map(weight).collect::<Result<_>>()?;
            let bias = store.parameter_if(options.bias, "bias", out_channels, Init::Zeros)?;
            Ok(Self { weights, bias, options })
        })
    }

    /// From `[nodes, in_channels]` features of any layout to a dense `[nodes, out_channels]`.
    #[track_caller]
    pub fn forward(&self, x: &Tensor, adjacency: &impl Adjacency) -> Result<Tensor> {
        call("ChebConv", || {
            let edges = adjacency.form().given();
            Nodes::new(&x, edges)?;
            let graph = edges.graph()?;
            graph.check_one_kind()?;
            let mut output = linear(x, &self.weights[0], self.bias.as_ref())?;
            if self.weights.len() == 1 {
                return Ok(output);
            }
            let (options, dtype) = (&self.options, x.dtype());
            let lambda_max = options.lambda_max.map_or(0, f64::to_bits) as usize;
            let arguments = [options.normalization as usize, lambda_max, dtype as usize];
            let entries = graph
                .derived_weights("laplacian", &arguments, || options.operator(&graph, dtype))?;
            let operator =
                graph.without_edge_attr().add_remaining_self_loops()?.with_edge_attr(&entries)?;

            let (mut before, mut term) = (None, x.to_dense()?);
            for weight in &self.weights[1..] {
                let moved = operator.sum_of_sources(&term, None)?;
                let next =
                    before.map_or(Ok(moved.clone()), |before: Tensor| moved.mul(2)?.sub(before))?;
                output = output.add(linear(&next, weight, None)?)?;
                (before, term) = (Some(term), next);
            }
            Ok(output)
        })
    }
}
