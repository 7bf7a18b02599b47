//! Samplers and loaders on graphs.

use rushlight::graph::{Graph, HeteroGraph};
use rushlight::sample::{self, ALL, HeteroSampler, NeighborSampler, SamplerOptions};
use rushlight::sparse::Reduce;
use rushlight::{DType, Generator, Layout, Result, Tensor};

use super::{assert_shares, assert_uniform, pairs};
use crate::common::{assert_fails, device, flat, tensor};

fn ids(count: usize) -> Tensor {
    Tensor::arange(0, count, DType::I64, device()).unwrap()
}

/// Random edges, each with its id as its attribute.
fn random_graph([sources, targets]: [usize; 2], edges: usize) -> Result<Graph> {
    let ends = |count: usize| Tensor::randint(0, count as i64, edges, device());
    let edge_index =
        Generator::new(3).scope(|| Tensor::stack(&[ends(sources)?, ends(targets)?], 0))?;
    let graph = match sources == targets {
        true => Graph::new(&edge_index, sources),
        false => Graph::bipartite(&edge_index, sources, targets),
    };
    graph?.with_edge_attr(&ids(edges))
}

/// Edges into node 0 from each of the others, with these weights.
fn star(weights: &Tensor) -> Result<Graph> {
    let sources = ids(weights.size(0)?).add(1)?;
    let edge_index = Tensor::stack(&[&sources, &sources.zeros_like()?], 0)?;
    Graph::new(&edge_index, sources.size(0)? + 1)?.with_edge_attr(weights)
}

/// Asserts that `part` has the `edges` of `whole`, between these sources and targets.
fn assert_is_part(part: &Graph, whole: &Graph, edges: &Tensor, nodes: [&Tensor; 2]) -> Result<()> {
    let ends = Tensor::stack(&[part.at_sources(nodes[0])?, part.at_targets(nodes[1])?], 0)?;
    assert_eq!(ends, whole.edge_index()?.i((.., edges))?);
    assert_eq!((part.edge_attr(), part.is_bipartite()), (Some(edges), whole.is_bipartite()));
    Ok(())
}

#[test]
fn a_batch_has_real_edges_up_to_the_fanouts() -> Result<()> {
    rushlight::manual_seed(0);
    // Nodes are numbered in a table, in a hash table, and first in one and then in the other.
    for (nodes, seeds) in [(60, 5), (20_000, 5), (20_000, 200)] {
        let graph = random_graph([nodes; 2], 5 * nodes)?;
        let x = ids(nodes).add(1)?.unsqueeze(1)?.to_layout(Layout::Csr)?;
        let batch =
            NeighborSampler::new(&graph, &[4, 2])?.with_features(&x)?.sample(&ids(seeds))?;
        let (part, nodes) = (batch.graph(), batch.nodes());
        assert_is_part(part, &graph, batch.edges(), [nodes; 2])?;
        assert_eq!((nodes.i(..seeds)?, batch.batch_size()), (ids(seeds), seeds));
        assert_eq!(flat(batch.features().unwrap()), flat(&nodes.add(1)?));
        for list in [nodes, batch.edges()] {
            assert_eq!(list.unique()?.shape(), list.shape());
        }
        let ends = part.edge_index()?;
        let first_hop = ends.i((0, &ends.i(1)?.lt(seeds)?))?.amax_all()?;
        let place = ids(part.num_nodes());
        let fanouts = place.lt(seeds)?.where_cond(4, place.le(first_hop)?.mul(2)?)?;
        assert_eq!(part.in_degrees()?, graph.in_degrees()?.i(nodes)?.minimum(fanouts)?);
    }
    Ok(())
}

#[test]
fn all_neighbours_give_the_whole_graphs_result() -> Result<()> {
    let (graph, seeds) = (random_graph([50; 2], 150)?, tensor([7i32, 3, 49, 3]));
    let model = |graph: &Graph, x: &Tensor| {
        (0..2).try_fold(x.clone(), |x, _| {
            graph.aggregate(&graph.at_sources(&x)?, Reduce::Sum)?.add(x)
        })
    };
    let batch = NeighborSampler::new(&graph, &[ALL, ALL])?.sample(&seeds)?;
    assert_eq!(model(batch.graph(), batch.nodes())?.i(..4)?, model(&graph, &ids(50))?.i(&seeds)?);
    Ok(())
}

#[test]
fn draws_follow_weights_with_and_without_replacement() -> Result<()> {
    rushlight::manual_seed(0);
    let seeds = Tensor::zeros(4000, DType::I64, device())?;
    let draw = |weights: &[f64], fanout: usize, options: SamplerOptions| {
        let graph = star(&tensor(weights.to_vec()))?;
        NeighborSampler::new_with(&graph, &[fanout], options)?
            .sample(&seeds)?
            .edges()
            .reshape((4000, -1))
    };
    let (weighted, replace) =
        (SamplerOptions::new().weighted(true), SamplerOptions::new().replace(true));
    assert_uniform(pairs(&draw(&[1., 9.], 2, replace)?), &[[0, 0], [0, 1], [1, 0], [1, 1]]);
    let drawn = draw(&[1., 0., 3.], 2, weighted.clone().replace(true))?;
    assert_shares(pairs(&drawn), &[([0, 0], 1.), ([0, 2], 3.), ([2, 0], 3.), ([2, 2], 9.)]);
    let drawn = draw(&[1., 2., 0., 3.], 2, weighted.clone())?.sort(1, false)?.0;
    assert_shares(pairs(&drawn), &[([0, 1], 9.), ([0, 3], 16.), ([1, 3], 35.)]);
    // A heavy edge neither stalls the draw nor drowns the others' differences.
    let drawn = draw(&[1., 1e300, 3.], 2, weighted.clone())?;
    assert_shares(pairs(&drawn), &[([1, 0], 1.), ([1, 2], 3.)]);
    assert_eq!(draw(&[1., 0., 3.], 5, weighted.clone())?.shape(), [4000, 2]);
    assert_fails(draw(&[1., -2.], 1, weighted), &["edge 1", "-2", "at least 0"]);
    Ok(())
}

#[test]
fn a_large_fanout_at_a_hub_draws_different_edges() -> Result<()> {
    rushlight::manual_seed(0);
    let hub = star(&Tensor::ones(4000, DType::F32, device())?)?;
    for (weighted, fanout) in [(false, 2000), (false, 400), (true, 2000)] {
        let sampler =
            NeighborSampler::new_with(&hub, &[fanout], SamplerOptions::new().weighted(weighted))?;
        let edges = sampler.sample(&ids(1))?.edges().unique()?;
        assert_eq!(edges.shape(), [fanout]);
        let (early, half) = (flat(&edges.lt(2000)?.sum_all()?)[0], fanout as f64 / 2.);
        assert!((early - half).abs() < 3. * half.sqrt());
    }
    Ok(())
}

#[test]
fn an_epoch_depends_on_the_seed_alone() -> Result<()> {
    let sampler = NeighborSampler::new(&random_graph([3000; 2], 60_000)?, &[10, 5])?;
    let epoch = |seed, threads, skipped| -> Result<Vec<_>> {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| {
            let loader = Generator::new(seed).scope(|| sampler.node_batches(&ids(1000), 300))?;
            assert_eq!(loader.len(), 4);
            let batches = loader.shuffle(true).skip(skipped);
            batches
                .map(|batch| batch.map(|it| [it.seeds(), it.input_ids(), it.edges()].map(flat)))
                .collect()
        })
    };
    let first = epoch(0, 1, 0)?;
    assert!(
        epoch(0, 3, 0)? == first && epoch(0, 2, 2)? == first[2..] && epoch(1, 1, 0)?[0] != first[0]
    );
    let mut seeds: Vec<_> = first.iter().flat_map(|[seeds, ..]| seeds.clone()).collect();
    assert!(!seeds.is_sorted() && first.iter().all(|[seeds, places, _]| seeds == places));
    seeds.sort_by(f64::total_cmp);
    assert_eq!(seeds, flat(&ids(1000)));
    assert_eq!(sampler.node_batches(&ids(1000), 300)?.drop_last(true).count(), 3);
    assert_eq!(sampler.node_batches(&ids(0), 300)?.count(), 0);
    Ok(())
}

#[test]
fn learned_features_are_read_after_each_step() -> Result<()> {
    let x = Tensor::zeros([50, 1], DType::F32, device())?.requires_grad_(true)?;
    let sampler = NeighborSampler::new(&random_graph([50; 2], 200)?, &[2])?;
    let loader =
        |sampler: &NeighborSampler| Generator::new(0).scope(|| sampler.node_batches(&ids(50), 5));
    let (here, ahead) = (loader(&sampler.clone().with_features(&x)?)?, loader(&sampler)?);
    for (step, (batch, twin)) in here.zip(ahead).enumerate() {
        let (batch, twin) = (batch?, twin?);
        assert_eq!(batch.edges(), twin.edges());
        let mean = batch.features().unwrap().mean_all()?;
        assert!(mean.requires_grad() && flat(&mean) == [step as f64]);
        x.set_data(&x.detach().add(1)?)?;
    }
    Ok(())
}

#[test]
fn link_batches_label_edges_and_pairs_that_are_none() -> Result<()> {
    rushlight::manual_seed(0);
    let graph = random_graph([20; 2], 200)?;
    let (links, counts) = (graph.edge_index()?, graph.without_edge_attr().adjacency()?.to_dense()?);
    for batch in NeighborSampler::new(&graph, &[2])?.link_batches(&links, 64, 1.5)?.shuffle(true) {
        let batch = batch?;
        let (ends, size) = (batch.nodes().i(batch.edge_label_index())?, batch.batch_size());
        assert_eq!(ends.shape(), [2, size * 5 / 2]);
        assert!(
            &ends.i((.., ..size))? == batch.seeds()
                && &links.i((.., batch.input_ids()))? == batch.seeds()
        );
        assert_eq!(&counts.i((&ends.i(1)?, &ends.i(0)?))?.sign()?, batch.edge_label());
        assert_is_part(batch.graph(), &graph, batch.edges(), [batch.nodes(); 2])?;
    }
    Ok(())
}

#[test]
fn sampling_crosses_kinds_of_node() -> Result<()> {
    rushlight::manual_seed(0);
    let (likes, liked) = (("user", "likes", "item"), ("item", "liked_by", "user"));
    let edges = random_graph([30, 40], 300)?;
    let shop = HeteroGraph::new()
        .with_features("user", &ids(30))?
        .with_features("aside", &ids(3))?
        .with_graph(likes, &edges)?
        .with_graph(liked, &edges.reverse()?)?
        .with_graph(("user", "knows", "user"), &random_graph([30; 2], 50)?)?;
    let sampler = HeteroSampler::new(&shop, &[3, ALL])?.with_fanouts(liked, &[0, 1])?;
    let by_nodes = sampler.node_batches("item", &ids(4), 4)?.next().unwrap()?;
    let by_links = sampler.link_batches(likes, &edges.edge_index()?, 5, 1.)?.next().unwrap()?;
    for batch in [&by_nodes, &by_links] {
        for (relation, part) in batch.graph().graphs() {
            let nodes = [&relation.source, &relation.target].map(|kind| &batch.nodes()[kind]);
            assert_is_part(part, shop.graph(relation)?, &batch.edges()[relation], nodes)?;
            assert!(part.num_edges() > 0);
        }
        assert_eq!(batch.graph().features()["user"], batch.nodes()["user"]);
        assert_eq!(batch.graph().num_nodes("aside")?, 0);
    }
    let degrees = |relation| by_nodes.graph().graph(relation)?.in_degrees();
    assert_eq!(degrees(likes)?.i(..4)?, edges.in_degrees()?.i(..4)?.clamp_max(3)?);
    assert_eq!(flat(&degrees(liked)?.amax_all()?), [1.]);
    for (end, kind) in ["user", "item"].into_iter().enumerate() {
        let local = by_links.edge_label_index().i((end, ..5))?;
        assert_eq!(by_links.nodes()[kind].i(&local)?, edges.edge_index()?.i((end, ..5))?);
    }
    assert_fails(sampler.sample("usr", &ids(1)), &["usr", "user"]);
    assert_fails(
        sampler.link_batches(liked, &tensor([[0i64], [35]]), 1, 0.),
        &["35", "out of range"],
    );
    Ok(())
}

#[test]
fn small_graphs_come_once_each_with_their_positions() -> Result<()> {
    rushlight::manual_seed(0);
    let small =
        |nodes| Ok((Tensor::ones([nodes, 1], DType::I64, device())?, random_graph([nodes; 2], 2)?));
    let mut graphs = (1..=10).map(small).collect::<Result<Vec<_>>>()?;
    let owners: Vec<_> =
        (0..10).map(|at| graphs[at].0.i((.., 0))?.mul(at)).collect::<Result<_>>()?;
    let mut order = vec![];
    for batch in sample::graph_batches(&graphs, 4)?.shuffle(true) {
        let batch = batch?;
        let chosen = batch.input_ids();
        assert_eq!(batch.collate(&owners)?, chosen.i(batch.batch())?);
        assert_fails(batch.collate(&owners[1..]), &["10 graphs", "got 9"]);
        assert_eq!(flat(&batch.pool(batch.features(), Reduce::Sum)?), flat(&chosen.add(1)?));
        assert_eq!(batch.graph().num_edges(), 2 * batch.num_graphs());
        order.extend(chosen.to_vec::<i64>()?);
    }
    assert!(!order.is_sorted() && order.len() == 10 && (0..10).all(|at| order.contains(&at)));

    graphs[5].0 = graphs[0].0.clone();
    let mut loader = sample::graph_batches(&graphs, 4)?;
    assert_fails(loader.nth(1).unwrap(), &["graph_batches", "graph 5", "[4, 5, 6, 7]"]);
    assert_eq!(loader.next().unwrap()?.num_graphs(), 2);
    Ok(())
}

#[test]
fn bad_input_is_refused() -> Result<()> {
    rushlight::manual_seed(1);
    let sampler = NeighborSampler::new(&random_graph([5; 2], 9)?, &[2])?;
    assert_fails(sampler.node_batches(&ids(6), 2), &["node_batches", "5", "out of range"]);
    assert_fails(sampler.node_batches(&ids(5), 0), &["batch size"]);
    assert_fails(sampler.link_batches(&ids(3), 2, 1.), &["[2, links]"]);
    assert_fails(sampler.with_features(&ids(4)), &["5 nodes", "[4]"]);
    assert_fails(NeighborSampler::new(&random_graph([2, 3], 1)?, &[1]), &["HeteroSampler"]);
    assert_fails(HeteroSampler::new(&HeteroGraph::new(), &[1]), &["with_graph"]);
    Ok(())
}
