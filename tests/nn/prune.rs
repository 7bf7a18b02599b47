//! Pruning and regrowing.

use rushlight::nn::{self, BatchNorm, Linear, Module, PruneOptions};
use rushlight::optim::{Adam, Optimizer};
use rushlight::{DType, Layout, Result, Tensor, sparse};

use super::{new_store, random};
use crate::common::{assert_fails, flat, tensor};

const BLOCKS: Layout = Layout::Bsr([2, 2]);

fn weight() -> Result<Tensor> {
    let rows = [[1., -8., 2., 2.], [3., 0.5, 2., -2.], [0., 0., -6., 1.], [7., 0., 1., 5.]];
    tensor(rows).requires_grad_(true)
}

/// Whether each position is stored.
fn stored(weight: &Tensor) -> Result<Tensor> {
    Tensor::ones_on(&weight.pattern()?, DType::F64)?.to_dense()?.gt(0)
}

#[test]
fn pruning_keeps_the_largest_elements_in_any_layout() -> Result<()> {
    for layout in [Layout::Strided, Layout::Coo, Layout::Csr, Layout::Csc] {
        let weight = weight()?.detach().to_layout(layout)?.requires_grad_(true)?;
        nn::prune(&weight, 0.75)?;
        assert_eq!(weight.layout(), if layout == Layout::Strided { Layout::Csr } else { layout });
        let expected = [[0., -8., 0., 0.], [0.; 4], [0., 0., -6., 0.], [7., 0., 0., 5.]];
        assert_eq!((weight.nnz()?, weight.to_dense()?), (4, tensor(expected)));
        nn::prune(&weight, 0.5)?;
        assert_eq!(weight.nnz()?, 4);
        nn::prune(&weight, 1.)?;
        assert_eq!(weight.nnz()?, 0);
    }
    let kernel = weight()?.detach().reshape([2, 2, 2, 2])?.requires_grad_(true)?;
    nn::prune(&kernel, 0.875)?;
    assert_eq!((kernel.layout(), flat(&kernel.values()?)), (Layout::Coo, vec![-8., 7.]));
    Ok(())
}

#[test]
fn whole_blocks_keep_their_layout() -> Result<()> {
    let weight = weight()?;
    nn::prune_with(&weight, 0.5, PruneOptions::new().block([2, 2]))?;
    assert_eq!(weight.layout(), BLOCKS);
    assert_eq!(flat(&weight.values()?), [1., -8., 3., 0.5, -6., 1., 1., 5.]);

    let first = sparse::select_entries(&weight, &tensor([true, false]))?;
    assert_eq!((first.layout(), flat(&first.values()?)), (BLOCKS, vec![1., -8., 3., 0.5]));
    first.sum_all()?.backward()?;
    assert_eq!(flat(&weight.grad().unwrap().values()?), [1., 1., 1., 1., 0., 0., 0., 0.]);

    nn::prune(&weight, 0.75)?;
    assert_eq!((weight.layout(), flat(&weight.values()?)), (BLOCKS, vec![-6., 1., 1., 5.]));
    Ok(())
}

#[test]
fn a_store_prunes_its_chosen_matrices_each_or_together() -> Result<()> {
    for (global, counts) in [(false, [8, 8]), (true, [13, 3])] {
        let (store, values) = (new_store(), weight()?);
        let large = store.parameter_from("a.weight", &values.mul(13)?)?;
        let small = store.parameter_from("b.weight", &values)?;
        let spared = [("a.bias", values.select(0, 0)?), ("head", values)];
        let spared = spared.map(|(name, values)| store.parameter_from(name, &values).unwrap());
        store.prune_with(|name| name.contains('.'), 0.5, PruneOptions::new().global(global))?;
        assert_eq!([large.nnz()?, small.nnz()?], counts);
        assert!(!spared.iter().any(Tensor::is_sparse));
    }
    Ok(())
}

#[test]
fn a_refused_pruning_changes_nothing() -> Result<()> {
    rushlight::manual_seed(0);
    let store = new_store();
    let even = store.parameter_from("even", &weight()?)?;
    store.parameter_from("odd", &random([4, 3]))?;
    let blocks = |side| PruneOptions::new().block([side; 2]);
    assert_fails(store.prune_with(|_| true, 0.5, blocks(2)), &["odd", "[4, 3]", "2 x 2"]);
    assert_fails(nn::prune_with(&even, 0.5, blocks(0)), &["0 x 0"]);
    assert_fails(store.prune(|name| name == "none", 0.5), &["named_parameters"]);
    for sparsity in [-0.1, 90., f64::NAN] {
        assert_fails(nn::prune(&even, sparsity), &["prune", "from 0 to 1"]);
    }
    assert_fails(nn::prune(&even.detach(), 0.5), &["leaf"]);
    assert_fails(nn::regrow(&[&even], 0.5, || even.sum_all()), &["regrow", "sparse"]);
    assert_fails(store.regrow(0.5, || even.sum_all()), &["prune"]);
    assert!(!even.is_sparse());

    nn::prune(&even, 0.5)?;
    let (before, early) = (even.detach(), even.sum_all()?);
    assert_fails(store.regrow(0.5, || Ok(early)), &["even", "closure"]);
    assert_fails(store.regrow(0.5, || even.sum_all()?.mul(f64::NAN)), &["even", "finite"]);
    assert_eq!(stored(&even)?, stored(&before)?);
    Ok(())
}

#[test]
fn regrowth_follows_the_dense_gradient_and_keeps_the_optimizer_right() -> Result<()> {
    rushlight::manual_seed(0);
    for side in [1, 2] {
        let store = new_store();
        let layer = Linear::new(&store.scope("layer"), 12, 8)?;
        let norm = BatchNorm::new(&store.scope("norm"), 8)?;
        let (weight, x, target) = (layer.weight(), random([5, 12]), random([5, 8]));
        let loss = |y: Tensor| nn::mse_loss(&norm.forward(&y)?.add(&y)?, &target);
        let options = PruneOptions::new();
        nn::prune_with(weight, 0.75, if side == 1 { options } else { options.block([side; 2]) })?;
        let mut optimizer = Adam::new([weight.clone()], 0.01);
        optimizer.backward_step(&loss(layer.forward(&x)?)?)?;

        let dense = weight.detach().to_dense()?.requires_grad_(true)?;
        loss(nn::linear(&x, &dense, layer.bias())?)?.backward()?;
        let (old, state, moments) = (weight.detach(), store.state_dict(), optimizer.state_dict());
        let bias_grad = layer.bias().unwrap().grad();
        store.regrow(1. / 3., || loss(layer.forward(&x)?))?;

        assert_eq!((weight.layout(), weight.nnz()?), (old.layout(), old.nnz()?));
        let (was, is) = (stored(&old)?, stored(weight)?);
        let by_cell =
            |x: &Tensor| x.abs()?.reshape([8 / side, side, 12 / side, side])?.mean([1, 3]);
        let among = |sizes: &Tensor, mask: Tensor| -> Result<Tensor> {
            let mask = by_cell(&mask.to_dtype(DType::F64)?)?.gt(0)?.flatten_all()?;
            by_cell(sizes)?.flatten_all()?.masked_select(0, &mask)
        };
        let exceeds = |a: Tensor, b: Tensor| a.amin_all()?.gt(b.amax_all()?)?.item::<bool>();
        let (grad, both) = (dense.grad().unwrap(), is.logical_and(&was)?);
        let grown = among(&grad, is.gt(&was)?)?;
        assert_eq!(grown.numel()?, old.nnz()? / 3);
        assert!(exceeds(grown, among(&grad, is.logical_or(&was)?.logical_not()?)?)?);
        assert!(exceeds(among(&dense, both.clone())?, among(&dense, was.gt(&is)?)?)?);
        assert_eq!(weight.to_dense()?, dense.mul(&both)?);

        let moved = optimizer.state_dict();
        let moments: Vec<_> = moments.iter().filter(|(_, moment)| moment.is_sparse()).collect();
        assert_eq!(moments.len(), 2);
        for (name, moment) in moments {
            assert_eq!(
                (stored(&moved[name])?, moved[name].to_dense()?),
                (is.clone(), moment.to_dense()?.mul(&both)?)
            );
        }
        assert_eq!(store.get("norm.running_mean")?, state["norm.running_mean"]);
        assert_eq!(layer.bias().unwrap().grad(), bias_grad);
        optimizer.backward_step(&loss(layer.forward(&x)?)?)?;
        assert!(weight.values()?.ne(0)?.all_all()?.item::<bool>()?);
    }
    Ok(())
}
