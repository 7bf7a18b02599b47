//! What fuses: no array with a wide row for each edge is ever allocated.

use rushlight::autograd::{BackwardOptions, grad_with};
use rushlight::graph::Graph;
use rushlight::nn::{self, ParamStore};
use rushlight::sparse::{self, Reduce};
use rushlight::{DType, Result, Tensor};
use rushlight_dense::memory::requested_bytes;

use super::{by_default, leaf, passes};
use crate::common::device;

const NODES: usize = 40;
const EDGES: usize = 4000;
const WIDTH: usize = 128;

/// Asserts that `program`, with its first and second gradients, allocates less in all than one
/// array of edges by width. The second run counts, as in a training loop.
fn assert_lean(name: &str, program: impl Fn(&Tensor, &Graph, [&Tensor; 2]) -> Result<Tensor>) {
    let run = || {
        let (ends, x) =
            (Tensor::randint(0, NODES as i64, [2, EDGES], device())?, leaf([NODES, WIDTH])?);
        let (graph, mut bytes) = (Graph::new(&ends, NODES)?, 0);
        for _ in 0..2 {
            let before = requested_bytes();
            let loss = program(&x, &graph, [&ends.i(0)?, &ends.i(1)?])?.square()?.sum_all()?;
            let slope = grad_with(&[loss], &[&x], BackwardOptions::new().create_graph(true))?;
            slope[0].square()?.sum_all()?.backward()?;
            bytes = (requested_bytes() - before) as usize;
        }
        assert!(bytes < EDGES * WIDTH * 4, "{name} took {bytes} bytes");
        Ok(())
    };
    by_default(run).unwrap();
}

fn zeros() -> Result<Tensor> {
    Tensor::zeros([NODES, WIDTH], DType::F32, device())
}

#[test]
fn each_way_to_combine_by_index() {
    let messages = |x: &Tensor, [sources, targets]: [&Tensor; 2]| {
        x.index_select(0, targets)?.add(x.i(sources)?)?.sigmoid()?.mul(x.index_select(0, sources)?)
    };
    let expanded = |index: &Tensor| index.unsqueeze(1)?.expand([EDGES, WIDTH]);
    assert_lean("index_add", |x, _, ends| zeros()?.index_add(0, ends[1], &messages(x, ends)?));
    assert_lean("scatter_add", |x, _, ends| {
        x.scatter_add(0, &expanded(ends[1])?, &messages(x, ends)?)
    });
    assert_lean("gather", |x, _, ends| x.gather(0, &expanded(ends[0])?)?.tanh()?.sum(0));
    assert_lean("index_put", |x, _, ends| x.index_put_with(&[ends[1]], messages(x, ends)?, true));
    for how in [Reduce::Sum, Reduce::Mean, Reduce::Max, Reduce::Min] {
        assert_lean("aggregate", |x, graph, ends| graph.aggregate(&messages(x, ends)?, how));
        assert_lean("scatter_reduce", |x, _, ends| {
            x.scatter_reduce(0, &expanded(ends[1])?, &messages(x, ends)?, how)
        });
    }
}

#[test]
fn views_casts_and_folds_within_a_row() {
    type Message = fn(&Tensor, &Tensor) -> Result<Tensor>;
    let messages: [(&str, Message); 9] = [
        ("a row's sum", |a, b| a.mul(a.mul(b)?.sum_keepdim(1)?.tanh()?)),
        ("heads", |a, b| a.reshape((-1, 2, 64))?.mul(b.reshape((-1, 2, 64))?.mean_keepdim(-1)?)),
        ("a mean of heads", |a, b| a.mul(b)?.reshape((-1, 2, 64))?.mean(1)),
        ("a transpose", |a, b| a.reshape((-1, 8, 16))?.transpose(1, 2)?.flatten(1, 2)?.mul(b)),
        ("slices", |a, b| a.narrow(1, 0, 64)?.mul(b.narrow(1, 64, 64)?.relu()?)),
        ("chunks", |a, b| a.add(b)?.chunk(2, 1).and_then(|parts| parts[0].mul(parts[1].silu()?))),
        ("casts", |a, b| {
            a.to_dtype(DType::BF16)?.mul(b.to_dtype(DType::F64)?)?.to_dtype(DType::F32)
        }),
        ("a mask", |a, b| a.gt(b)?.where_cond(a.square()?, b.clamp(-1, 1)?)),
        ("a norm", |a, b| a.sub(b)?.normalize(2., 1)),
    ];
    for (name, message) in messages {
        assert_lean(name, |x, graph, _| {
            graph.aggregate(&message(&graph.at_sources(x)?, &graph.at_targets(x)?)?, Reduce::Sum)
        });
    }
    assert_lean("a whole sum", |x, graph, _| {
        graph.at_sources(x)?.mul(graph.at_targets(x)?)?.mean_all()
    });
    assert_lean("a lookup", |x, graph, ends| {
        graph.aggregate(&nn::embedding(ends[0], x)?.tanh()?, Reduce::Sum)
    });
}

#[test]
fn the_values_of_a_sparse_tensor() -> Result<()> {
    let pairs = Tensor::arange(0, EDGES, DType::I64, device())?;
    let indices =
        Tensor::stack(&[pairs.div(100)?.floor()?.to_dtype(DType::I64)?, pairs.remainder(100)?], 0)?;
    let empty = Tensor::zeros((), DType::F32, device())?.expand([EDGES, WIDTH])?;
    let matrix = Tensor::sparse_coo(&indices, &empty, [NODES, 100, WIDTH])?;
    assert_lean("sparse values", |x, graph, _| {
        let values = matrix.with_values(&graph.at_sources(x)?)?.tanh()?.mul(2)?;
        sparse::map_values(&values, Tensor::sigmoid)?.sum(1)
    });
    Ok(())
}

#[test]
fn graph_layers() -> Result<()> {
    let store = ParamStore::new(DType::F32, device());
    rushlight::manual_seed(1);
    let attention = nn::Gatv2Conv::new(&store.scope("attention"), WIDTH, WIDTH)?;
    let gated = nn::ResGatedGraphConv::new(&store.scope("gated"), WIDTH, WIDTH)?;
    let (ends, x) =
        (Tensor::randint(0, NODES as i64, [2, EDGES], device())?, leaf([NODES, WIDTH])?);
    let graph = Graph::new(&ends, NODES)?;
    by_default(|| {
        let before = requested_bytes();
        gated.forward(&attention.forward(&x, &graph)?, &graph)?.square()?.sum_all()?.backward()?;
        assert!(((requested_bytes() - before) as usize) < EDGES * WIDTH * 4);
        Ok(())
    })
}

#[test]
fn a_chain_without_a_graph_is_one_pass() -> Result<()> {
    by_default(|| {
        let (a, b) = (super::normal([512, 256])?, super::normal([256])?);
        let chain = || a.mul(&b)?.add(1)?.tanh()?.sum_all().map(drop);
        assert_eq!(passes(chain)?, [("mul, add, tanh, sum_all".to_owned(), 1)]);
        Ok(())
    })
}

#[test]
fn an_index_is_checked_and_grouped_once() -> Result<()> {
    let (ends, x) = (Tensor::randint(0, 4, [2, EDGES], device())?, super::normal([4, 32])?);
    let step = || {
        let before = requested_bytes();
        let messages = x.index_select(0, &ends.i(0)?)?;
        let index = ends.i(1)?.unsqueeze(1)?.expand(messages.shape())?;
        x.index_add(0, &ends.i(1)?, &messages)?.scatter_add(0, &index, &messages)?.compute()?;
        Ok::<_, rushlight::Error>((requested_bytes() - before) as usize)
    };
    by_default(|| {
        let (first, second) = (step()?, step()?);
        assert!(first >= second + 3 * 4 * EDGES, "{first} and {second} bytes");
        Ok(())
    })
}
