//! Nearest-neighbour and radius graphs.

use rushlight::graph::{self, Graph, KnnOptions, RadiusOptions};
use rushlight::{DType, Result, Tensor};

use crate::common::{assert_fails, device, flat, tensor};

/// For each point, the squared distances and ids of its cloud's points, in order.
fn by_brute_force(points: &Tensor, batch: &Tensor) -> Result<Vec<Vec<(i64, i64)>>> {
    let gaps = points.unsqueeze(0)?.sub(points.unsqueeze(1)?)?.square()?.sum(2)?.to_vec::<i64>()?;
    let clouds = batch.to_vec::<i64>()?;
    let ranked = |(row, cloud): (&[i64], &i64)| {
        let pairs = row.iter().copied().zip(0..);
        let mut near: Vec<_> = pairs.filter(|&(_, id)| clouds[id as usize] == *cloud).collect();
        near.sort();
        near
    };
    Ok(gaps.chunks(clouds.len()).zip(&clouds).map(ranked).collect())
}

fn assert_joins(graph: Graph, ranked: &[Vec<(i64, i64)>], count: usize, reach: i64, loops: bool) {
    let (mut sources, mut targets) = (vec![], vec![]);
    for (near, target) in ranked.iter().zip(0..) {
        let admitted = near.iter().filter(|&&(gap, id)| gap < reach && (loops || id != target));
        sources.extend(admitted.take(count).map(|&(_, id)| id));
        targets.resize(sources.len(), target);
    }
    assert_eq!((graph.num_nodes(), graph.device()), (ranked.len(), device()));
    assert!(graph.edge_index().unwrap().to_vec::<i64>().unwrap() == [sources, targets].concat());
}

/// Small whole coordinates make distances exact, and give many ties and equal points.
#[test]
fn searches_are_exact_in_any_dimension() -> Result<()> {
    rushlight::manual_seed(0);
    for (width, extent, r, dtype) in [
        (1, 4, 1, DType::F64),
        (2, 30, 3, DType::F32),
        (3, 8, 2, DType::F16),
        (20, 3, 4, DType::I64),
    ] {
        let points = Tensor::randint(0, extent, [400, width], device())?;
        // Clouds of about 300, 70, 25 and a few points, mixed.
        let batch = Tensor::randint(0, 100, 400, device())?.unsqueeze(1)?;
        let batch = batch.ge(tensor([75i64, 93, 99]))?.sum(1)?.mul(7)?;
        let ranked = by_brute_force(&points, &batch)?;
        let (points, batch) = (points.to_dtype(dtype)?, Some(&batch));
        for (k, loops) in [(0, false), (1, false), (9, true), (80, false)] {
            let nearest = graph::knn_with(&points, k, batch, KnnOptions::new().loops(loops))?;
            assert_joins(nearest, &ranked, k, i64::MAX, loops);
            let options = RadiusOptions::new().max_num_neighbors(k).loops(loops);
            assert_joins(
                graph::radius_with(&points, r as f64, batch, options)?,
                &ranked,
                k,
                r * r,
                loops,
            );
        }
        assert_joins(graph::radius(&points, r as f64, batch)?, &ranked, usize::MAX, r * r, false);
    }
    Ok(())
}

#[test]
fn neither_scale_nor_offset_loses_neighbours() -> Result<()> {
    let line = tensor([[0f32], [4.], [3.], [9.]]);
    for points in [line.mul(1e30)?, line.mul(1e-30)?, line.add(1e7)?] {
        assert_eq!(flat(&graph::knn(&points, 1, None)?.edge_index()?.i(0)?), [2., 2., 1., 1.]);
    }
    Ok(())
}

#[test]
fn a_hundred_thousand_points_may_all_be_equal() -> Result<()> {
    let points = Tensor::ones([100_000, 3], DType::F32, device())?;
    let capped = RadiusOptions::new().max_num_neighbors(2);
    for graph in [graph::knn(&points, 2, None)?, graph::radius_with(&points, 1., None, capped)?] {
        assert_eq!(flat(&graph.out_degrees()?.i(..4)?), [99_999., 99_999., 2., 0.]);
    }
    assert_fails(graph::radius(&points, 1., None), &["pairs", "max_num_neighbors"]);
    Ok(())
}

#[test]
fn bad_points_are_refused() -> Result<()> {
    let points = tensor([[0f32, 1.], [2., 3.]]);
    assert_eq!(graph::knn(&points.i(..0)?, 3, None)?.num_edges(), 0);
    assert_fails(
        graph::knn(&tensor([[0f32], [f32::NAN]]), 1, None),
        &["graph::knn", "point 1", "NaN"],
    );
    assert_fails(graph::knn(&points.unsqueeze(0)?, 1, None), &["[n, coordinates]", "`batch`"]);
    assert_fails(graph::knn(&points, 1, Some(&tensor([0i64]))), &["`batch`", "[2, 2]", "[1]"]);
    assert_fails(graph::knn(&points, 1, Some(&tensor([0f32, 1.]))), &["i32 or i64"]);
    assert_fails(graph::radius(&points, f64::NAN, None), &["radius", "NaN"]);
    Ok(())
}
