//! One convolution for each relation.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use rushlight_dense::{ensure, error};

use super::{
    Appnp, ChebConv, EdgeConv, GatConv, Gatv2Conv, GcnConv, GinConv, GineConv, ResGatedGraphConv,
    SageConv, TransformerConv,
};
use crate::graph::{Graph, HeteroGraph, Relation};
use crate::maps::try_map_of;
use crate::nn::ParamStore;
use crate::ops::Reduce;
use crate::options::options;
use crate::tensor::call;
use crate::{Error, Result, Tensor};

/// A graph layer as [`HeteroConv`] runs it. Closures with the arguments of `convolve` are such too.
pub trait GraphModule: Send + Sync {
    /// A row for each target. For one kind of node, `sources` and `targets` are the same tensor.
    fn convolve(&self, sources: &Tensor, targets: &Tensor, graph: &Graph) -> Result<Tensor>;

    /// Whether it joins source `i` to target `i`, which makes no sense between two kinds of node.
    fn adds_self_loops(&self) -> bool {
        false
    }
}

impl<F: Fn(&Tensor, &Tensor, &Graph) -> Result<Tensor> + Send + Sync> GraphModule for F {
    fn convolve(&self, sources: &Tensor, targets: &Tensor, graph: &Graph) -> Result<Tensor> {
        self(sources, targets, graph)
    }
}

macro_rules! graph_modules {
    ($($layer:ty),+: |$sources:ident, $targets:pat_param| $x:expr $(, $loops:item)?) => {
        graph_modules!(@each [$($layer)+] {
            fn convolve(&self, $sources: &Tensor, $targets: &Tensor, graph: &Graph) -> Result<Tensor> {
                self.forward($x, graph)
            }
            $($loops)?
        });
    };
    (@each [$($layer:ty)+] $body:tt) => { $(impl GraphModule for $layer $body)+ };
}

graph_modules!(Appnp, ChebConv, GcnConv: |sources, _| sources);
graph_modules!(
    EdgeConv, GinConv, GineConv, ResGatedGraphConv, SageConv, TransformerConv:
    |sources, targets| (sources, targets)
);
graph_modules!(
    GatConv, Gatv2Conv: |sources, targets| (sources, targets),
    fn adds_self_loops(&self) -> bool {
        self.options.adds_self_loops()
    }
);

impl fmt::Debug for dyn GraphModule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("GraphModule")
    }
}

options! {
    /// The options of [`HeteroConv::new_with`].
    HeteroConvOptions {
        /// How the results for one kind of node are combined. Default: the sum.
        aggr: Reduce = Reduce::Sum;
        /// Whether they are set side by side instead, in the order of the layers. Default: false.
        concat: bool = false;
    }
}

/// PyG's `HeteroConv`: runs a layer on each relation, and combines the results for each kind of target.
///
/// ```
/// # use rushlight::{DType, Device, Tensor, graph::{Graph, HeteroGraph}};
/// # use rushlight::nn::{HeteroConv, ParamStore, SageConv};
/// let likes = Graph::bipartite(&Tensor::new([[0i64, 2], [4, 1]], Device::Cpu)?, 3, 5)?;
/// let shop = HeteroGraph::new()
///     .with_features("user", &Tensor::randn([3, 8], DType::F32, Device::Cpu)?)?
///     .with_features("item", &Tensor::randn([5, 6], DType::F32, Device::Cpu)?)?
///     .with_graph(("user", "likes", "item"), &likes)?;
///
/// let conv = HeteroConv::new(&ParamStore::new(DType::F32, Device::Cpu))
///     .with(("user", "likes", "item"), |store| SageConv::new(store, (8, 6), 2))?;
/// assert_eq!(conv.forward(shop.features(), &shop)?["item"].shape(), [5, 2]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct HeteroConv {
    store: ParamStore,
    layers: Vec<(Relation, Arc<dyn GraphModule>)>,
    options: HeteroConvOptions,
}

impl HeteroConv {
    /// A layer without any relation, which adds the results up.
    pub fn new(store: &ParamStore) -> Self {
        Self::new_with(store, HeteroConvOptions::new())
    }

    /// [`new`](Self::new) with options.
    pub fn new_with(store: &ParamStore, options: HeteroConvOptions) -> Self {
        Self { store: store.clone(), layers: Vec::new(), options }
    }

    /// Adds the layer that `build` makes for `relation`. It gets PyG's scope,
    /// `convs.<source___name___target>`.
    #[track_caller]
    pub fn with<L: GraphModule + 'static>(
        mut self,
        relation: impl Into<Relation>,
        build: impl FnOnce(&ParamStore) -> Result<L>,
    ) -> Result<Self> {
        let relation = relation.into();
        let Relation { source, name, target } = &relation;
        let key = format!("<{source}___{name}___{target}>").replace('.', "#");
        let layer = build(&self.store.scope("convs").scope(key))?;
        call("HeteroConv::with", || {
            ensure!(
                self.layers.iter().all(|layer| layer.0 != relation),
                Argument,
                "{relation} has a layer already"
            );
            ensure!(
                source == target || !layer.adds_self_loops(),
                Argument,
                "{relation} joins two kinds of node, so its layer needs `add_self_loops(false)`"
            );
            Ok(())
        })?;
        self.layers.push((relation, Arc::new(layer)));
        Ok(self)
    }

    /// From the features `x` of each kind of node to new ones for each kind that is the target of
    /// a layer. `x` is a map, or pairs such as `[("user", &users), ("item", &items)]`. `graph` must
    /// have each layer's relation, if only without edges.
    #[track_caller]
    pub fn forward(
        &self,
        x: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<Tensor>)>,
        graph: &HeteroGraph,
    ) -> Result<BTreeMap<String, Tensor>> {
        let mut features = BTreeMap::new();
        for (kind, x) in x {
            let kind = kind.as_ref();
            if features.insert(kind.to_owned(), x.as_ref().clone()).is_some() {
                return Err(error!(Argument, "{kind:?} has features twice").in_op("HeteroConv"));
            }
        }
        self.convolve(&features, graph)
    }

    #[track_caller]
    fn convolve(
        &self,
        x: &BTreeMap<String, Tensor>,
        graph: &HeteroGraph,
    ) -> Result<BTreeMap<String, Tensor>> {
        let mut results = BTreeMap::<String, Vec<Tensor>>::new();
        for (relation, layer) in &self.layers {
            let features = |kind: &String| {
                x.get(kind).ok_or_else(|| {
                    error!(Argument, "{kind:?} has no features; only {:?} have", x.keys())
                })
            };
            let run = || {
                layer.convolve(
                    features(&relation.source)?,
                    features(&relation.target)?,
                    graph.graph(relation)?,
                )
            };
            let blame = |error: Error| {
                error.reworded(format!("for {relation}: {error}")).in_op("HeteroConv")
            };
            results.entry(relation.target.clone()).or_default().push(run().map_err(blame)?);
        }
        call("HeteroConv", || {
            try_map_of(
                results
                    .into_iter()
                    .map(|(kind, rows)| self.combine(&kind, &rows).map(|rows| (kind, rows))),
            )
        })
    }

    fn combine(&self, kind: &str, results: &[Tensor]) -> Result<Tensor> {
        if self.options.concat {
            return Tensor::cat(results, -1);
        }
        let shapes: Vec<_> = results.iter().map(Tensor::shape).collect();
        ensure!(
            shapes.iter().all(|shape| *shape == shapes[0]),
            Shape,
            "the layers into {kind:?} give shapes {shapes:?}; give them one width, or use `concat(true)`"
        );
        match self.options.aggr {
            Reduce::Sum => {
                results[1..].iter().try_fold(results[0].clone(), |sum, next| sum.add(next))
            }
            Reduce::Mean => Tensor::stack(results, 0)?.mean(0),
            Reduce::Max => Tensor::stack(results, 0)?.amax(0),
            Reduce::Min => Tensor::stack(results, 0)?.amin(0),
        }
    }
}
