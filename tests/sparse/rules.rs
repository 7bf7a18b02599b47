//! The rules that say what a sparse op gives, or that it refuses.

use rushlight::sparse::{self, Order, Reduce};
use rushlight::{Layout, Result, Tensor};

use crate::common::{LAYOUTS, assert_fails, flat, tensor};

fn sample(layout: Layout) -> Tensor {
    tensor([[1f64, 2., 0., 0.], [3., 4., 0., 0.]]).to_layout(layout).unwrap()
}

#[test]
fn an_op_that_would_fill_in_zeros_names_the_ways_out() -> Result<()> {
    for a in LAYOUTS.map(sample) {
        assert_fails(a.exp(), &["exp", "to_dense", "sparse::map_values"]);
        assert_fails(a.pow(0), &["pow", "to_dense"]);
        assert_fails(a.pow(-1.), &["pow", "to_dense"]);
        assert_fails(a.clamp(1, 2), &["clamp", "to_dense"]);
        assert_fails(a.eq(&a), &["eq", "to_dense"]);
        assert_fails(a.softmax(1), &["to_dense", "sparse::softmax"]);
        assert_fails(a.pad([1, 1], 2), &["pad", "0 only", "to_dense"]);
        assert_fails(a.gt(0)?.where_cond(&a, 1), &["where_cond", "to_dense"]);
        assert_fails(a.add(1), &["to_dense", "sparse::add"]);
        assert_fails(a.sub(tensor([1f64; 4])), &["to_dense", "sparse::add"]);
        assert_fails(
            sparse::add(&a, tensor([1f64; 3])),
            &["[2, 4]", "row vector [1, 4]", "column vector [2, 1]", "got [3]"],
        );
        assert_fails(sparse::softmax(&a.to_dense()?, 1), &["sparse::softmax", "to_layout"]);
    }
    Ok(())
}

#[test]
fn an_unstored_zero_stays_zero_whatever_it_meets() {
    for a in LAYOUTS.map(sample) {
        let hostile = tensor([1., 1., f64::NAN, 0.]);
        let stays =
            |result: Result<Tensor>| flat(&result.unwrap().narrow(1, 2, 2).unwrap()) == [0.; 4];
        assert!(
            stays(a.mul(f64::INFINITY))
                && stays(a.div(0))
                && stays(a.mul(&hostile))
                && stays(a.div(&hostile))
        );
        assert_eq!(flat(&a.matmul(&hostile).unwrap()), [3., 7.]);
    }
}

#[test]
fn stored_zeros_stay_until_they_are_pruned() -> Result<()> {
    for a in LAYOUTS.map(sample) {
        let zeros = a.sub(&a)?.relu()?.t()?.t()?;
        assert_eq!(zeros.pattern()?.coalesce()?, a.pattern()?);
        assert_eq!(sparse::prune(&zeros, 0.)?.nnz()?, 0);
    }
    Ok(())
}

#[test]
fn ties_with_unstored_zeros_share_the_gradient() -> Result<()> {
    for a in LAYOUTS.map(sample) {
        let a = a.sub(&a)?.requires_grad_(true)?;
        a.amax(1)?.sum_all()?.backward()?;
        assert_eq!(flat(&a.grad().unwrap().values()?), [0.25; 4]);

        a.zero_grad();
        sparse::reduce(&a, 1, Reduce::Max)?.sum_all()?.backward()?;
        assert_eq!(flat(&a.grad().unwrap()), [1., 0., 0., 0., 1., 0., 0., 0.]);
        assert_eq!(
            flat(&sparse::topk(&sparse::add(&a, 1)?, 1, 0)?),
            [1., 1., 0., 0., 0., 0., 0., 0.]
        );
    }
    Ok(())
}

#[test]
fn the_first_extreme_may_be_a_stored_zero_an_unstored_one_or_nan() -> Result<()> {
    let (rows, columns) = ([0i64, 0, 1, 1, 2, 2, 3, 3, 3, 3], [0, 1, 0, 3, 0, 3, 0, 1, 2, 3]);
    let values = tensor([-1., 0., -1., 0., 5., f64::NAN, -2., -1., -1., -2.]);
    let coo = Tensor::sparse_coo(&tensor([rows, columns]), &values, [6, 4])?;
    for layout in LAYOUTS {
        let a = coo.to_layout(layout)?;
        assert_eq!(a.argmax(1)?.to_vec::<i64>()?, [1, 1, 3, 1, 0, 0]);
        assert_eq!(a.neg()?.t()?.argmin(0)?.to_vec::<i64>()?, [1, 1, 3, 1, 0, 0]);
    }
    let last = i64::MAX - 1;
    let long = Tensor::sparse_coo(&tensor([[0, last]]), &tensor([-1f32, 1.]), [i64::MAX])?;
    assert_eq!([long.argmax(0)?.item::<i64>()?, long.abs()?.argmin(0)?.item()?], [last, 1]);
    Ok(())
}

#[test]
fn the_branch_that_is_not_taken_leaves_no_trace() -> Result<()> {
    for a in LAYOUTS.map(sample) {
        let chosen = a.gt(2)?.where_cond(0.1, a.masked_fill(&a.gt(2)?, 0)?.div(&a)?)?;
        assert_eq!(flat(&chosen), [1., 1., 0., 0., 0.1, 0.1, 0., 0.]);
        assert_eq!(flat(&a.lt(0)?.where_cond(f64::NAN, &a)?), flat(&a));
    }
    Ok(())
}

#[test]
fn operands_per_entry_come_in_any_order() {
    let operands = tensor([10f64, 20., 30., 40.]);
    for a in LAYOUTS.map(sample) {
        let added = |order| {
            flat(&sparse::add_nnz_with(&a, &operands, order).unwrap().narrow(1, 0, 2).unwrap())
        };
        assert_eq!(added(Order::RowMajor), [11., 22., 33., 44.]);
        assert_eq!(added(Order::ColumnMajor), [11., 32., 23., 44.]);
        assert_eq!(
            added(Order::Values),
            added(if a.layout() == Layout::Csc { Order::ColumnMajor } else { Order::RowMajor })
        );
        assert_fails(sparse::mul_nnz(&a, &tensor([1f64; 3])), &["4 entries", "[3]"]);
    }
}

#[test]
fn layouts_follow_the_first_operand_where_they_can() -> Result<()> {
    let [coo, csr, csc, bsr, bsc] = LAYOUTS.map(sample);
    let layouts = [csc.add(&coo), coo.mul(&csr), bsr.add(&bsc), bsr.add(&csr), bsc.mul(&coo)]
        .map(|sum| sum.unwrap().layout());
    assert_eq!(layouts, [Layout::Csc, Layout::Coo, bsr.layout(), Layout::Csr, Layout::Csc]);

    let batch = Tensor::stack(&[&csr, &csr], 0)?;
    assert_eq!(
        [batch.layout(), batch.sum(0)?.layout(), batch.sum(1)?.layout()],
        [Layout::Csr, Layout::Csr, Layout::Strided]
    );
    assert_eq!(Tensor::stack(&[&csr, &csr.tril(0)?], 0)?.layout(), Layout::Coo);
    assert_eq!(Tensor::stack(&[&coo, &coo], 0)?.sum(1)?.layout(), Layout::Coo);
    Ok(())
}

#[test]
fn linear_ops_keep_duplicates_and_their_order() -> Result<()> {
    let a =
        Tensor::sparse_coo(&tensor([[1i64, 0, 1], [0, 1, 0]]), &tensor([1f64, 2., 3.]), [2, 2])?;
    let result = a.add(&a)?.neg()?.div(2)?.t()?;
    assert_eq!(
        (flat(&result.raw_indices()?), flat(&result.raw_values()?)),
        (vec![0., 1., 0., 1., 0., 1.], vec![-1., -2., -3.])
    );
    assert_eq!(flat(&sparse::map_values(&a, |values| Ok(values.clone()))?.raw_values()?), [2., 4.]);
    Ok(())
}
