//! Grows a sample from its seeds, hop by hop along all relations. Both samplers are this.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use rushlight_dense::{IndexMap, Indices, bail, ensure};
use rushlight_sparse::sampling::{Hop, Neighbors, Numbering};

use super::{HeteroBatch, LinkBatch, Loader};
use crate::graph::{Graph, HeteroGraph, Relation, draw_negatives, link_labels, share_of};
use crate::maps::{map_of, try_map_of};
use crate::options::{check_amount, options};
use crate::random::next_stream;
use crate::tensor::call;
use crate::{Device, Result, Tensor};

options! {
    /// The options of [`NeighborSampler::new_with`](super::NeighborSampler::new_with) and
    /// [`HeteroSampler::new_with`](super::HeteroSampler::new_with).
    SamplerOptions {
        /// Whether an edge can be drawn again, so that every node with edges gets the whole
        /// fan-out. Default: false.
        replace: bool = false;
        /// Whether an edge is as likely as its attribute, a vector of weights. One of weight 0 is
        /// never drawn. Default: false.
        weighted: bool = false;
    }
}

#[derive(Clone)]
pub(super) struct Expansion {
    pub(super) graph: HeteroGraph,
    routes: BTreeMap<Relation, Route>,
    replace: bool,
    device: Device,
}

/// What is drawn along one relation.
#[derive(Clone)]
struct Route {
    incoming: Arc<Neighbors>,
    fanouts: Vec<usize>,
}

/// The nodes of each kind in a sample.
type Nodes<'a> = BTreeMap<&'a str, Numbering>;

/// A relation's edges in a sample, hop by hop: their old ids, new sources and new targets.
type Drawn = [Vec<Indices>; 3];

impl Expansion {
    pub(super) fn new(
        graph: &HeteroGraph,
        fanouts: &[usize],
        options: SamplerOptions,
    ) -> Result<Self> {
        let Some(device) = graph.graphs().values().next().map(Graph::device) else {
            bail!(Argument, "the graph has no relation; use `with_graph`");
        };
        let route = |(relation, edges): (&Relation, &Graph)| {
            let incoming = Arc::new(edges.incoming(options.weighted)?);
            Ok((relation.clone(), Route { incoming, fanouts: fanouts.to_vec() }))
        };
        let routes = try_map_of(graph.graphs().iter().map(route))?;
        Ok(Self { graph: graph.clone(), routes, replace: options.replace, device })
    }

    pub(super) fn with_fanouts(mut self, relation: &Relation, fanouts: &[usize]) -> Result<Self> {
        self.graph.graph(relation)?;
        self.routes.entry(relation.clone()).and_modify(|route| route.fanouts = fanouts.to_vec());
        Ok(self)
    }

    fn is_tracked(&self) -> bool {
        self.graph.features().values().any(Tensor::requires_grad)
            || self.graph.graphs().values().any(Graph::is_tracked)
    }

    #[track_caller]
    pub(super) fn sample(&self, kind: &str, seeds: &Tensor) -> Result<HeteroBatch> {
        call("sample", || {
            let seeds = seeds.ids(self.graph.num_nodes(kind)?, self.device)?;
            self.around(kind, &seeds, &Indices::range(0..seeds.len(), self.device)?)
        })
    }

    #[track_caller]
    pub(super) fn node_batches<B: Send + 'static>(
        &self,
        kind: &str,
        seeds: &Tensor,
        batch_size: usize,
        wrap: fn(HeteroBatch) -> B,
    ) -> Result<Loader<B>> {
        call("node_batches", || {
            let seeds = seeds.ids_on_host(self.graph.num_nodes(kind)?, self.device)?;
            let (kind, own) = (kind.to_owned(), self.clone());
            Loader::new(seeds.len(), batch_size, self.is_tracked(), move |chosen| {
                call("node_batches", || own.around(&kind, &seeds, chosen).map(wrap))
            })
        })
    }

    #[track_caller]
    pub(super) fn link_batches<B: Send + 'static>(
        &self,
        relation: &Relation,
        links: &Tensor,
        batch_size: usize,
        ratio: f64,
        wrap: fn(HeteroBatch) -> B,
    ) -> Result<Loader<LinkBatch<B>>> {
        call("link_batches", || {
            check_amount("neg_sampling_ratio", ratio)?;
            let (graph, given) = (self.graph.graph(relation)?, links.shape());
            ensure!(matches!(given, [2, _]), Shape, "the links must be [2, links], got {given:?}");
            let (counts, device) = ([graph.num_sources(), graph.num_targets()], self.device);
            let [sources, targets] = ends_of(links, counts, device)?;
            let known = (ratio > 0.).then(|| graph.links(true)).transpose()?;
            let (relation, own) = (relation.clone(), self.clone());
            let make = move |chosen: &Indices| {
                let (mut pairs, count) =
                    ([sources.pick(chosen)?, targets.pick(chosen)?], chosen.len());
                let seeds = stacked(&pairs, device)?;
                if let Some(known) = &known {
                    let drawn = draw_negatives(
                        known,
                        share_of(count, ratio),
                        "lower `neg_sampling_ratio`",
                    )?;
                    for (end, negative) in
                        ends_of(&drawn, counts, Device::Cpu)?.into_iter().enumerate()
                    {
                        pairs[end] = Indices::cat(&[pairs[end].clone(), negative], counts[end])?;
                    }
                }
                let mut nodes = own.no_nodes()?;
                for (ids, kind) in pairs.iter_mut().zip([&relation.source, &relation.target]) {
                    *ids = of_kind(&mut nodes, kind).number(ids)?;
                }
                Ok(LinkBatch {
                    around: wrap(own.grow(nodes, seeds, chosen)?),
                    edge_label_index: stacked(&pairs, device)?,
                    edge_label: link_labels(count, pairs[0].len() - count, device)?,
                })
            };
            Loader::new(given[1], batch_size, self.is_tracked(), move |chosen| {
                call("link_batches", || make(chosen))
            })
        })
    }

    fn no_nodes(&self) -> Result<Nodes<'_>> {
        let counts = self.graph.node_counts().iter();
        try_map_of(
            counts.map(|(kind, &count)| Ok((kind.as_str(), Numbering::empty(count, self.device)?))),
        )
    }

    /// The batch of the `chosen` ones of `seeds`.
    fn around(&self, kind: &str, seeds: &Indices, chosen: &Indices) -> Result<HeteroBatch> {
        let (mut nodes, seeds) = (self.no_nodes()?, seeds.pick(chosen)?);
        *of_kind(&mut nodes, kind) =
            Numbering::new(&seeds, self.graph.num_nodes(kind)?, self.device)?;
        self.grow(nodes, Tensor::of_ids(&seeds, self.device)?, chosen)
    }

    fn grow(&self, mut nodes: Nodes<'_>, seeds: Tensor, chosen: &Indices) -> Result<HeteroBatch> {
        let drawn = self.draw(&mut nodes)?;
        let (mut graph, mut node_ids, mut edge_ids) =
            (HeteroGraph::new(), BTreeMap::new(), BTreeMap::new());
        for (&kind, numbering) in &nodes {
            let ids = numbering.list()?;
            node_ids.insert(kind.to_owned(), Tensor::of_ids(&ids, self.device)?);
            if let Some(x) = self.graph.features().get(kind) {
                let rows = x.select_by(&IndexMap::new(ids, x.shape()[0]), 0)?;
                graph = graph.with_features(kind, &rows)?;
            }
        }
        for ((relation, whole), [edges, sources, targets]) in self.graph.graphs().iter().zip(drawn)
        {
            let counts =
                [&relation.source, &relation.target].map(|kind| nodes[kind.as_str()].count());
            let edges = Indices::cat(&edges, whole.num_edges())?;
            let ends = [Indices::cat(&sources, counts[0])?, Indices::cat(&targets, counts[1])?];
            graph = graph.with_graph(relation, &whole.renumbered(&edges, ends, counts)?)?;
            edge_ids.insert(relation.clone(), Tensor::of_ids(&edges, self.device)?);
        }
        let input_ids = Tensor::of_ids(chosen, self.device)?;
        Ok(HeteroBatch { graph, nodes: node_ids, edges: edge_ids, seeds, input_ids })
    }

    /// The edges of each relation. Their sources join `nodes`.
    fn draw(&self, nodes: &mut Nodes<'_>) -> Result<Vec<Drawn>> {
        let none = Indices::from_slice(&[], 0)?;
        let mut drawn = vec![[(); 3].map(|()| vec![none.clone()]); self.routes.len()];
        let mut frontiers = map_of(nodes.keys().map(|&kind| (kind, 0..0)));
        for hop in 0..self.routes.values().map(|route| route.fanouts.len()).max().unwrap_or(0) {
            for (kind, frontier) in &mut frontiers {
                *frontier = frontier.end..nodes[kind].count();
            }
            for ((relation, route), lists) in self.routes.iter().zip(&mut drawn) {
                let Some(&fanout) = route.fanouts.get(hop) else { continue };
                let frontier = &frontiers[relation.target.as_str()];
                let (ids, first) =
                    (nodes[relation.target.as_str()].nodes(frontier.clone())?, frontier.start);
                let numbering = of_kind(nodes, &relation.source);
                let Hop { offsets, edges, sources } =
                    route.incoming.hop(&ids, fanout, self.replace, next_stream(), numbering)?;
                lists[0].push(edges);
                lists[1].push(sources);
                lists[2].push(offsets.segment_of_each_entry()?.shifted(first, frontier.end)?);
            }
        }
        Ok(drawn)
    }
}

fn of_kind<'a>(nodes: &'a mut Nodes<'_>, kind: &str) -> &'a mut Numbering {
    nodes.get_mut(kind).expect("the graph has this kind")
}

fn ends_of(pairs: &Tensor, counts: [usize; 2], device: Device) -> Result<[Indices; 2]> {
    let end = |end: usize| pairs.select(0, end)?.ids_on_host(counts[end], device);
    Ok([end(0)?, end(1)?])
}

fn stacked([sources, targets]: &[Indices; 2], device: Device) -> Result<Tensor> {
    Tensor::stack(&[Tensor::of_ids(sources, device)?, Tensor::of_ids(targets, device)?], 0)
}

impl fmt::Debug for Expansion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fanouts =
            self.routes.iter().map(|(relation, route)| (relation.to_string(), &route.fanouts));
        f.debug_map().entries(fanouts).finish()
    }
}
