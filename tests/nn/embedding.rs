//! Tables, and their dense and row-sparse gradients.

use rushlight::nn::{self, Embedding, EmbeddingBag, EmbeddingBagOptions, EmbeddingOptions, Module};
use rushlight::optim::{Adam, Optimizer};
use rushlight::sparse::Reduce;
use rushlight::{Layout, Result, Tensor, check};

use super::fixtures::{Depth, compare, module};
use super::{new_store, random};
use crate::common::{assert_fails, flat, tensor};

#[test]
fn lookups_match_pytorch() {
    rushlight::manual_seed(0);
    for sparse in [false, true] {
        let options = || EmbeddingOptions::new().sparse(sparse);
        module("embedding", |store| Embedding::new_with(store, 5, 2, options()));
        module("embedding_padded", |store| {
            Embedding::new_with(store, 5, 2, options().padding_idx(1))
        });
    }
}

#[test]
fn bags_match_pytorch() {
    rushlight::manual_seed(0);
    for sparse in [false, true] {
        let options = || EmbeddingBagOptions::new().sparse(sparse);
        module("bag_matrix", |store| EmbeddingBag::new_with(store, 5, 2, options()));
        let padded = |mode| options().mode(mode).padding_idx(1);
        for (name, options) in [
            ("bag_sum", padded(Reduce::Sum)),
            ("bag_mean", padded(Reduce::Mean)),
            ("bag_max", padded(Reduce::Max)),
            ("bag_weighted", options().mode(Reduce::Sum).include_last_offset(true)),
        ] {
            compare(
                name,
                Depth::Whole,
                |store| EmbeddingBag::new_with(store, 5, 2, options),
                |layer, x| layer.forward_with(&x[0], Some(&x[1]), x.get(2)),
            );
        }
    }
}

#[test]
fn lookups_have_second_derivatives() -> Result<()> {
    rushlight::manual_seed(0);
    let indices = tensor([[2i64, 0], [2, 2]]);
    for sparse in [false, true] {
        let (rows, bags) =
            (EmbeddingOptions::new().sparse(sparse), EmbeddingBagOptions::new().sparse(sparse));
        let both = |table: &[Tensor]| {
            let bags = nn::embedding_bag_with(&indices, &table[0], None, None, bags.clone())?;
            nn::embedding_with(&indices, &table[0], rows.clone())?.mul(bags)
        };
        check::gradgradcheck(both, &[random([4, 2])])?;
    }
    Ok(())
}

#[test]
fn a_row_sparse_gradient_holds_only_the_rows_that_were_read() -> Result<()> {
    rushlight::manual_seed(0);
    let options = EmbeddingOptions::new().sparse(true).padding_idx(0);
    let table = Embedding::new_with(&new_store(), 100, 1, options)?;
    let sum = |indices| table.forward(&tensor(indices))?.sum_all();
    sum([7i32, 0, 3])?.add(sum([9, 7, 7])?)?.backward()?;
    let grad = table.weight().grad().unwrap();
    assert_eq!(grad.layout(), Layout::Coo);
    assert_eq!(
        (flat(&grad.indices()?), flat(&grad.values()?)),
        (vec![3., 7., 9.], vec![1., 3., 1.])
    );
    Ok(())
}

#[test]
fn a_batch_of_padding_changes_no_weight() -> Result<()> {
    rushlight::manual_seed(0);
    for sparse in [false, true] {
        let (store, options) = (new_store(), EmbeddingOptions::new().padding_idx(0).sparse(sparse));
        let table = Embedding::new_with(&store, 5, 1, options)?;
        let before = flat(table.weight());
        assert_eq!(
            before.iter().map(|&x| x == 0.).collect::<Vec<_>>(),
            [true, false, false, false, false]
        );
        let loss = table.forward(&tensor([0i64, 0, 0]))?.sum_all()?;
        Adam::new(store.parameters(), 0.1).backward_step(&loss)?;
        assert_eq!(flat(table.weight()), before);
    }
    Ok(())
}

#[test]
fn bags_without_indices_give_zeros() -> Result<()> {
    rushlight::manual_seed(0);
    let (table, none) = (random([3, 2]), tensor([0i64]).narrow(0, 0, 0)?);
    for mode in [Reduce::Sum, Reduce::Mean, Reduce::Max] {
        let options = EmbeddingBagOptions::new().mode(mode);
        let bags = nn::embedding_bag_with(&none, &table, Some(&tensor([0i64, 0])), None, options)?;
        assert_eq!(flat(&bags), [0.; 4]);
    }
    Ok(())
}

#[test]
fn bad_indices_and_offsets_are_named() {
    rushlight::manual_seed(0);
    let (table, indices) = (random([3, 2]), tensor([0i64, 2, 1]));
    assert_fails(nn::embedding(&tensor([0i64, 3]), &table), &["embedding", "index 3", "size 3"]);
    assert_fails(nn::embedding(&tensor([-1i64]), &table), &["index -1"]);
    assert_fails(nn::embedding(&tensor([0f32]), &table), &["i32 or i64"]);
    // The same indices are checked anew for another table.
    assert!(nn::embedding(&indices, &table).is_ok());
    assert_fails(nn::embedding(&indices, &random([2, 2])), &["index 2"]);
    assert_fails(
        Embedding::new_with(&new_store(), 3, 2, EmbeddingOptions::new().padding_idx(3)),
        &["padding_idx 3"],
    );

    let bag = |offsets: Tensor| nn::embedding_bag(&indices, &table, Some(&offsets));
    assert_fails(bag(tensor([1i64, 2])), &["embedding_bag", "from 0 to 3"]);
    assert_fails(bag(tensor([0i64, 2, 1])), &["bag 1 starts at 2 and ends at 1"]);
    assert_fails(bag(tensor([0i64, 4])), &["bag 1 starts at 4"]);
    assert_fails(nn::embedding_bag(&indices, &table, None), &["no offsets"]);
    let weighted = nn::embedding_bag_with(
        &indices,
        &table,
        Some(&tensor([0i64])),
        Some(&random(3)),
        EmbeddingBagOptions::new(),
    );
    assert_fails(weighted, &["mode Sum"]);
}
