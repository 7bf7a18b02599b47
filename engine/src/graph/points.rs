//! Graphs that join points which lie close together.

use rushlight_dense::{IndexMap, ensure};
use rushlight_sparse::Neighborhood;

use super::Graph;
use crate::options::options;
use crate::tensor::call;
use crate::{Device, Result, Tensor};

options! {
    /// The options of [`knn_with`].
    KnnOptions {
        /// Whether a point counts among its own neighbours. Default: false.
        loops: bool = false;
    }
}

options! {
    /// The options of [`radius_with`].
    RadiusOptions {
        /// Whether a point counts among its own neighbours. Default: false.
        loops: bool = false;
        /// Keeps only so many of the nearest. Default: all, where PyG keeps any 32.
        max_num_neighbors: usize = usize::MAX;
    }
}

/// The graph with an edge to each of `points`, `[n, coordinates]`, from its `k` nearest others, or
/// from all if there are fewer. With `batch`, which names each point's cloud in any order, edges
/// stay inside the clouds.
///
/// The search is exact, by Euclidean distance. Edges go target by target, nearest first, and ties
/// go to the lowest index.
///
/// ```
/// # use rushlight::{Device, Tensor, graph};
/// let points = Tensor::new([[0f32, 0.], [0., 1.], [5., 0.]], Device::Cpu)?;
/// assert_eq!(graph::knn(&points, 1, None)?.edge_index()?.to_vec::<i64>()?, [1, 0, 0, 0, 1, 2]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn knn(points: &Tensor, k: usize, batch: Option<&Tensor>) -> Result<Graph> {
    knn_with(points, k, batch, KnnOptions::new())
}

/// [`knn`] with options.
#[track_caller]
pub fn knn_with(
    points: &Tensor,
    k: usize,
    batch: Option<&Tensor>,
    KnnOptions { loops }: KnnOptions,
) -> Result<Graph> {
    call("graph::knn", || {
        join(points, batch, Neighborhood { count: k, radius: f64::INFINITY, loops })
    })
}

/// Like [`knn`], with an edge from each other point that is nearer than `r`.
#[track_caller]
pub fn radius(points: &Tensor, r: f64, batch: Option<&Tensor>) -> Result<Graph> {
    radius_with(points, r, batch, RadiusOptions::new())
}

/// [`radius`] with options.
#[track_caller]
pub fn radius_with(
    points: &Tensor,
    r: f64,
    batch: Option<&Tensor>,
    RadiusOptions { loops, max_num_neighbors }: RadiusOptions,
) -> Result<Graph> {
    call("graph::radius", || {
        ensure!(r >= 0., Argument, "the radius must be at least 0, got {r}");
        join(points, batch, Neighborhood { count: max_num_neighbors, radius: r, loops })
    })
}

fn join(points: &Tensor, batch: Option<&Tensor>, neighborhood: Neighborhood) -> Result<Graph> {
    let given = points.shape();
    ensure!(
        given.len() == 2 && given[1] > 0,
        Shape,
        "the points must be [n, coordinates], got {given:?}; `reshape` them, and name each one's \
         cloud in `batch`"
    );
    let clouds = batch.map(|batch| super::padding::labels_of(batch, points)).transpose()?;
    let on_host = points.array()?.to_device(Device::Cpu)?;
    let (offsets, sources) = neighborhood.search(&on_host, clouds.as_deref())?;
    let (offsets, sources) =
        (offsets.to_device(points.device())?, sources.to_device(points.device())?);
    let targets = IndexMap::new(offsets.segment_of_each_entry()?, given[0]);
    Graph::from_maps(IndexMap::new(sources, given[0]), targets, points.device())
}
