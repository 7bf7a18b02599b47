use std::cell::RefCell;
use std::collections::BTreeSet;

use proptest::prelude::*;
use rushlight::check::{self, strategies};
use rushlight::{DType, Layout, Result, Tensor};

use super::{for_all, runner, smallest_failure};
use crate::common::{device, flat};

fn traits(a: &Tensor) -> Result<Vec<String>> {
    let mut traits = vec![a.layout().to_string()];
    let mut note = |name: &str, holds: bool| traits.extend(holds.then(|| name.to_owned()));
    note("zero length", a.numel()? == 0);
    if !a.is_sparse() {
        note("strided view", !a.is_contiguous()? && a.storage_offset()? > 0);
        return Ok(traits);
    }
    let (nnz, distinct) = (a.nnz()?, a.coalesce()?.nnz()?);
    note("no entries", nnz == 0 && a.numel()? > 0);
    note("duplicates", distinct < nnz);
    note("unsorted", distinct == nnz && !a.is_coalesced());
    note("stored zero", flat(&a.values()?).contains(&0.));
    note("batch", a.batch_dim() > 0 && nnz > 0);
    note("dense dimension", a.dense_dim() > 0);
    note("oblong block", a.layout().block().is_some_and(|[height, width]| height != width));
    note("i32 indices", a.col_indices().is_ok_and(|indices| indices.dtype() == DType::I32));
    if let (Ok(counts), 2) = (a.pattern()?.row_counts(), a.dim() - a.dense_dim()) {
        let (counts, width) = (flat(&counts), a.shape()[1] as f64);
        note("empty and full rows", width > 2. && counts.contains(&0.) && counts.contains(&width));
    }
    Ok(traits)
}

#[test]
fn every_awkward_kind_of_tensor_is_drawn() {
    let seen = RefCell::new(BTreeSet::new());
    for_all(600, strategies::tensor([0..5, 0..5, 0..5]).device(device()), |a| {
        prop_assert_eq!((a.dim(), a.dtype(), a.device()), (3, DType::F64, device()));
        prop_assert!(flat(&a).iter().all(|value| value.abs() <= 2.));
        seen.borrow_mut().extend(traits(&a)?);
        Ok(())
    });
    assert_eq!(
        Vec::from_iter(seen.into_inner()).join(", "),
        "batch, dense dimension, duplicates, empty and full rows, i32 indices, no entries, \
         oblong block, sparse_bsc, sparse_bsr, sparse_coo, sparse_csc, sparse_csr, stored zero, \
         strided, strided view, unsorted, zero length"
    );
}

#[test]
fn settings_are_kept() {
    for dtype in [DType::U8, DType::I64, DType::BF16, DType::F32] {
        let strategy = strategies::sparse_tensor([2..4, 3..4]).values(3.0..9.0).dtype(dtype);
        for_all(40, strategy.layouts([Layout::Coo, Layout::Bsr([2, 2])]).device(device()), |a| {
            prop_assert!(a.dtype() == dtype && [[2, 3], [3, 3]].iter().any(|s| s == a.shape()));
            prop_assert!(matches!(a.layout(), Layout::Coo | Layout::Bsr([1 | 2, 1])));
            prop_assert!(flat(&a.values()?).iter().all(|value| (3.0..=9.0).contains(value)));
            Ok(())
        });
    }
    for_all(40, strategies::dense([0..4, 0..4]).without_ties(), |x| {
        prop_assert!(flat(&x).iter().all(|value| value.fract() != 0.));
        Ok(())
    });
    for_all(20, strategies::broadcast_pair([]).device(device()), |(a, b)| {
        prop_assert_eq!(flat(&a.mul(&b)?), [flat(&a)[0] * flat(&b)[0]]);
        Ok(())
    });
    for_all(10, strategies::pattern([1 << 40..1 << 41, 1..9]).layouts([Layout::Coo]), |pattern| {
        prop_assert!(pattern.shape()[0] >= 1 << 40);
        Ok(())
    });
}

#[test]
fn impossible_settings_are_refused() {
    let refusal = |strategy: strategies::Tensors| {
        strategy.new_tree(&mut runner(1)).err().expect("a refusal").to_string()
    };
    assert!(refusal(strategies::matrix(2..2, 0..3)).contains("empty"));
    assert!(refusal(strategies::matrix(0..2, 0..3).values(1.0..1.0)).contains("values"));
    assert!(refusal(strategies::matrix(0..2, 0..3).layouts([])).contains("none of"));
    for layout in [Layout::Strided, Layout::Csr] {
        let huge = strategies::matrix(1 << 40..1 << 41, 1..3).layouts([layout]);
        assert!(refusal(huge).contains("too large"));
    }
}

#[test]
fn a_failure_shrinks_to_its_cause() {
    let (_, a) = smallest_failure(strategies::sparse_matrix(0..20, 0..20), |a| {
        prop_assert!(flat(&a).iter().all(|&value| value > -0.7));
        Ok(())
    });
    assert_eq!((a.shape(), a.layout(), a.nnz().unwrap()), (&[1, 1][..], Layout::Coo, 1));
    assert_eq!(flat(&a)[0].fract(), 0.);

    let (_, a) = smallest_failure(strategies::sparse_matrix(3..20, 0..20), |a| {
        prop_assert_eq!(a.coalesce()?.nnz()?, a.nnz()?);
        Ok(())
    });
    assert_eq!((a.shape(), flat(&a.raw_values().unwrap())), (&[3, 1][..], vec![0.5, 0.5]));

    let (_, (a, b)) = smallest_failure(strategies::matmul_pair(0..9, 0..9, 0..9), |(a, b)| {
        prop_assert!(flat(&a.matmul(&b)?).iter().all(|&value| value == 0.));
        Ok(())
    });
    assert_eq!(
        (flat(&a), flat(&b), a.is_sparse(), b.is_sparse()),
        (vec![1.], vec![1.], false, false)
    );
}

#[test]
fn pairs_agree_with_their_dense_forms() {
    type Binary = fn(&Tensor, &Tensor) -> Result<Tensor>;
    let cases: [(_, Binary); 4] = [
        (strategies::matmul_pair(0..5, 0..5, 0..5), |a, b| a.matmul(b)),
        (strategies::same_shape_pair([0..4, 0..4, 0..4]), |a, b| a.sub(b)),
        (strategies::same_shape_pair([0..4, 0..4, 0..4]), |a, b| Tensor::stack(&[a, b], 1)),
        (strategies::broadcast_pair([0..4, 0..4, 0..4]), |a, b| a.mul(b)),
    ];
    for (pairs, op) in cases {
        for_all(100, pairs.device(device()), |(a, b)| {
            check::assert_close(&op(&a, &b)?, &op(&a.to_dense()?, &b.to_dense()?)?)?;
            let (f, fast) = (|t: &[Tensor]| op(&t[0], &t[1]), super::gradcheck::modes()[1]);
            prop_assert!(check::gradcheck_with(f, &[&a, &b], fast)?.kinks().is_empty());
            prop_assert!(check::gradgradcheck_with(f, &[&a, &b], fast)?.kinks().is_empty());
            Ok(())
        });
    }
}
