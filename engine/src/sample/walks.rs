//! Random walks.

use rushlight_dense::ensure;
use rushlight_sparse::sampling::Bias;

use crate::graph::Graph;
use crate::options::options;
use crate::random::next_stream;
use crate::tensor::call;
use crate::{Result, Tensor};

options! {
    /// The options of [`random_walks_with`].
    WalkOptions {
        /// Whether an edge is as likely as its attribute, a vector of weights. Default: false.
        weighted: bool = false;
        /// As in node2vec, a step back to the node before is `1 / p` times as likely. Default: 1.
        p: f64 = 1.;
        /// A step to a node to which that one has no edge is `1 / q` times as likely. Default: 1.
        q: f64 = 1.;
    }
}

/// For each of `starts`, the nodes of a walk along `steps` random edges, as `I64` of shape
/// `[starts, steps + 1]`. A walk stays at a node that no edge leaves.
///
/// ```
/// # use rushlight::{Device, Tensor, graph::Graph, sample};
/// # rushlight::manual_seed(0);
/// let path = Graph::new(&Tensor::new([[0i64, 1], [1, 2]], Device::Cpu)?, 3)?;
/// let walks = sample::random_walks(&path, &Tensor::new([0i64], Device::Cpu)?, 3)?;
/// assert_eq!(walks.to_vec::<i64>()?, [0, 1, 2, 2]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn random_walks(graph: &Graph, starts: &Tensor, steps: usize) -> Result<Tensor> {
    random_walks_with(graph, starts, steps, WalkOptions::new())
}

/// [`random_walks`] with options. Weights are sorted in each call, so ask for many walks at once.
#[track_caller]
pub fn random_walks_with(
    graph: &Graph,
    starts: &Tensor,
    steps: usize,
    WalkOptions { weighted, p, q }: WalkOptions,
) -> Result<Tensor> {
    call("sample::random_walks", || {
        graph.check_one_kind()?;
        let is_valid = |divisor: f64| divisor > 0. && divisor.is_finite();
        ensure!(
            is_valid(p) && is_valid(q),
            Argument,
            "p and q must be finite and above 0, got {p} and {q}"
        );
        let starts = starts.ids_on_host(graph.num_nodes(), graph.device())?;
        let factors = [p, 1., q].map(|divisor| p.min(q).min(1.) / divisor);
        let links = (factors != [1.; 3]).then(|| graph.links(true)).transpose()?;
        let bias = links.map(|links| Bias { links, factors });
        let walks =
            graph.outgoing(weighted)?.walk(starts.narrow(), steps, bias.as_ref(), next_stream())?;
        walks.to_device(graph.device()).map(Tensor::constant)
    })
}
