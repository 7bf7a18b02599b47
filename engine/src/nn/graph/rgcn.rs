//! Relational graph convolution (Schlichtkrull et al., 2018).

use rushlight_dense::{Indices, bail, ensure};

use super::adjacency::{Adjacency, EdgeForm};
use super::biased;
use super::nodes::{Channels, Features, Nodes};
use crate::nn::linear::widened_for;
use crate::nn::{Init, ParamStore, linear};
use crate::ops::Reduce;
use crate::options::options;
use crate::tensor::call;
use crate::{Result, Tensor};

options! {
    /// The options of [`RgcnConv::new_with`].
    RgcnConvOptions {
        /// Makes each relation's matrix a mixture of this many shared ones.
        num_bases(usize => Some): Option<usize> = None;
        /// Makes each relation's matrix block-diagonal, with this many blocks.
        num_blocks(usize => Some): Option<usize> = None;
        /// How the neighbours within one relation are combined. Default: the mean.
        aggr: Reduce = Reduce::Mean;
        /// Whether to add a linear map of the target's own features. Default: true.
        root_weight: bool = true;
        /// Whether to add a bias. Default: true.
        bias: bool = true;
    }
}

/// PyG's `RGCNConv`: for each relation, the neighbours' mean times that relation's `weight`; the
/// sum of those; and the target's features times `root`, plus `bias`. With bases it also has `comp`.
///
/// Only the pairs of a relation and a target that have an edge cost time and memory. For nodes
/// without features, give it [`sparse::eye`](crate::sparse::eye).
#[derive(Clone, Debug)]
pub struct RgcnConv {
    weight: Tensor,
    comp: Option<Tensor>,
    root: Option<Tensor>,
    bias: Option<Tensor>,
    /// The relations, and the rows and columns of the matrix of each.
    shape: [usize; 3],
    options: RgcnConvOptions,
}

impl RgcnConv {
    /// A layer with a whole matrix for each relation.
    #[track_caller]
    pub fn new(
        store: &ParamStore,
        in_channels: impl Channels,
        out_channels: usize,
        num_relations: usize,
    ) -> Result<Self> {
        Self::new_with(store, in_channels, out_channels, num_relations, RgcnConvOptions::new())
    }

    /// [`new`](Self::new) with options.
    #[track_caller]
    pub fn new_with(
        store: &ParamStore,
        in_channels: impl Channels,
        out_channels: usize,
        num_relations: usize,
        options: RgcnConvOptions,
    ) -> Result<Self> {
        call("RgcnConv::new", || {
            ensure!(num_relations > 0, Argument, "needs at least one relation");
            Indices::check_len(num_relations)?;
            let [inputs, own] = in_channels.widths();
            let sizes = match (options.num_bases, options.num_blocks) {
                (Some(_), Some(_)) => bail!(Argument, "takes num_bases or num_blocks, not both"),
                (Some(0), None) => bail!(Argument, "needs at least one basis"),
                (bases, None) => vec![bases.unwrap_or(num_relations), inputs, out_channels],
                (None, Some(blocks)) => {
                    ensure!(
                        blocks > 0
                            && [inputs, out_channels]
                                .iter()
                                .all(|size| size.is_multiple_of(blocks)),
                        Argument,
                        "{blocks} blocks can't split both {inputs} and {out_channels} channels"
                    );
                    vec![num_relations, blocks, inputs / blocks, out_channels / blocks]
                }
            };
            let glorot = |name, sizes: &[usize]| {
                let fans = sizes.iter().rev().take(2).map(|&size| size as f64).sum();
                store.parameter(name, sizes, Init::glorot(fans))
            };
            Ok(Self {
                weight: glorot("weight", &sizes)?,
                comp: options
                    .num_bases
                    .map(|bases| glorot("comp", &[num_relations, bases]))
                    .transpose()?,
                root: options
                    .root_weight
                    .then(|| glorot("root", &[own, out_channels]))
                    .transpose()?,
                bias: store.parameter_if(options.bias, "bias", out_channels, Init::Zeros)?,
                shape: [num_relations, inputs, out_channels],
                options,
            })
        })
    }

    /// A dense `[targets, out_channels]`. `edge_type` has each edge's relation, as `I32` or `I64`,
    /// in the order of [`Graph::from_adjacency`](crate::graph::Graph::from_adjacency) for a matrix.
    /// The edges' attributes don't count.
    #[track_caller]
    pub fn forward(
        &self,
        x: impl Features,
        adjacency: &impl Adjacency,
        edge_type: &Tensor,
    ) -> Result<Tensor> {
        call("RgcnConv", || {
            let (edges, [relations, inputs, _]) = (adjacency.form().given(), self.shape);
            let (nodes, graph) = (Nodes::new(&x, edges)?, edges.graph()?);
            let (x, given) = (nodes.sources, edge_type.shape());
            ensure!(
                x.shape()[1] == inputs,
                Shape,
                "the layer takes {inputs} features, got shape {:?}",
                x.shape()
            );
            ensure!(given.len() == 1, Shape, "edge_type must be a vector, got shape {given:?}");
            graph.check_rows("edge_type", edge_type, graph.num_edges(), "edges")?;

            let slots = graph.slots(edge_type, relations)?;
            let gathered = match self.options.aggr {
                Reduce::Sum => slots.graph.sum_of_sources(x, None)?,
                Reduce::Mean => slots.graph.averaging(x.dtype())?.sum_of_sources(x, None)?,
                extreme => slots.graph.propagate(&x.to_dense()?, extreme)?,
            };
            let rows = gathered.widen()?.split_with_sizes(&slots.counts, 0)?;
            let matrices = self.matrices(x)?.split(1, 0)?;
            let messages = rows
                .iter()
                .zip(&matrices)
                .map(|(rows, matrix)| transform(rows, &matrix.squeeze(0)?));
            let output = Tensor::cat(&messages.collect::<Result<Vec<_>>>()?, 0)?
                .sum_by(&slots.targets, 0)?
                .to_dtype(x.dtype())?;
            match &self.root {
                Some(root) => {
                    output.add(linear(&nodes.targets()?, &root.t()?, self.bias.as_ref())?)
                }
                None => biased(output, self.bias.as_ref()),
            }
        })
    }

    /// Each relation's matrix, or its blocks, in the dtype in which `x` is multiplied.
    fn matrices(&self, x: &Tensor) -> Result<Tensor> {
        let weight = widened_for(x, &self.weight)?.to_dense()?;
        let Some(comp) = &self.comp else { return Ok(weight) };
        comp.widen()?.matmul(&weight.flatten(1, 2)?)?.reshape(self.shape)
    }
}

/// `rows` times a `matrix`, or times the block-diagonal one of `[blocks, inputs, outputs]`.
fn transform(rows: &Tensor, matrix: &Tensor) -> Result<Tensor> {
    let &[blocks, inputs, _] = matrix.shape() else { return rows.matmul(matrix) };
    let by_block = rows.to_dense()?.reshape([rows.shape()[0], blocks, inputs])?.transpose(0, 1)?;
    by_block.matmul(matrix)?.transpose(0, 1)?.flatten(1, 2)
}
