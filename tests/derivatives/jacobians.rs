use rayon::prelude::*;
use rushlight::autograd::{self, CustomOp, SparseJacobian, checkpoint, sparse_jacobian};
use rushlight::sparse::{self, Reduce};
use rushlight::{DType, Layout, Result, Tensor, check, memory, nn};

use super::{Function, assert_same, assert_tight, checked_jacobian, curvature, random};
use crate::common::{LAYOUTS, assert_fails, device, flat, in_own_process, tensor};

fn matrix(layout: Layout) -> Result<Tensor> {
    let rows = [[1., 2., 0., 0.], [3., 4., 0., 0.], [0., 0., 5., 6.], [0., 0., 7., 8f64]];
    tensor(rows).to_layout(layout)
}

#[test]
fn patterns_of_dense_ops_are_tight() -> Result<()> {
    let (x, w) = (random(&[4, 3], 0)?, random(&[3, 5], 1)?);
    let (rows, index) = (tensor([2i64, 0, 2, 1]), tensor([[1i64, 0, 3], [1, 2, 3]]));
    let shift = CustomOp::new("Shift", |x| x[0].roll(1, 0), |on| Ok([on.grad(0)?.roll(-1, 0)?]));
    assert_tight(&|x| x.exp()?.mul(x.t()?.reshape((4, 3))?), &x)?;
    assert_tight(&|x| x.roll(1, 0)?.div(x.flip(1)?.square()?.add(1)?), &x)?;
    assert_tight(&|x| x.mul(x.sum_keepdim(1)?), &x)?;
    assert_tight(&|x| x.matmul(&w)?.tanh(), &x)?;
    assert_tight(&|x| x.matmul(&x.t()?), &x)?;
    assert_tight(&|x| x.index_select(0, &rows)?.sin(), &x)?;
    assert_tight(&|x| x.index_add(0, &rows, &x.square()?), &x)?;
    assert_tight(&|x| x.gather(0, &index), &x)?;
    assert_tight(&|x| x.zeros_like()?.scatter_add(0, &index, &x.exp()?), &x)?;
    assert_tight(&|x| Tensor::cat(&[x, &w.t()?, &x.cos()?], 0)?.pad([1, -1], 0), &x)?;
    assert_tight(&|x| x.split(2, 0)?[1].mul(x.floor()?.add(0.5)?.narrow(0, 0, 2)?), &x)?;
    assert_tight(&|x| x.softmax(1)?.add(x.log_softmax(0)?), &x)?;
    assert_tight(&|x| x.cumsum(0), &x)?;
    assert_tight(&|x| shift.apply(&[x]), &x)?;
    assert_tight(&|x| checkpoint(|x| x[0].softmax(1), &[x]), &x)?;
    assert_tight(&|x| x.to_dtype(DType::F32)?.to_dtype(DType::F64)?.i(1..), &x)?;
    assert_tight(&|x| x.detach().exp(), &x)
}

#[test]
fn patterns_of_sparse_products_are_tight() -> Result<()> {
    let (x, y) = (random(&[4, 3], 0)?, random(&[4, 3], 1)?);
    for layout in LAYOUTS {
        let a = matrix(layout)?;
        assert_tight(&|x| a.matmul(&x.square()?), &x)?;
        assert_tight(&|x| x.t()?.matmul(&a), &x)?;
        assert_tight(&|x| sparse::sampled_dot(&a, x, &x.exp()?), &x)?;
        assert_tight(&|a| a.matmul(&y), &a)?;
        assert_tight(&|a| a.matmul(&a.t()?), &a)?;
        assert_tight(&|a| sparse::softmax(&a.mul(0.1)?, 1), &a)?;
        assert_tight(&|a| a.square()?.sum(0), &a)?;
    }
    Ok(())
}

#[test]
fn every_candidate_counts() -> Result<()> {
    let (x, a) = (random(&[4, 3], 0)?, matrix(Layout::Csr)?);
    let entries =
        |f: Function<'_>, x| Ok::<_, rushlight::Error>(checked_jacobian(f, x)?.pattern().nnz());
    assert_eq!(entries(&|x| x.relu(), &x)?, 12);
    assert_eq!(entries(&|x| x.gt(0)?.where_cond(x, x.flip(0)?), &x)?, 24);
    assert_eq!(entries(&|x| x.amax(1), &x)?, 12);
    assert_eq!(entries(&|x| Ok(x.sort(1, false)?.0), &x)?, 36);
    assert_eq!(entries(&|x| Ok(x.topk(1, 0)?.0), &x)?, 12);
    assert_eq!(entries(&|x| sparse::mm(&a, x, Reduce::Max), &x)?, 24);
    assert_eq!(entries(&|a| sparse::reduce(a, 1, Reduce::Max), &a)?, 8);
    assert_eq!(entries(&|x| nn::max_pool1d(&x.t()?, 2), &x)?, 12);
    assert_eq!(entries(&|x| nn::avg_pool1d(&x.t()?, 2), &x)?, 12);
    Ok(())
}

#[test]
fn a_changed_structure_is_an_error() -> Result<()> {
    let x = random(&[4], 0)?;
    let shifted = |shift| move |x: &Tensor| x.roll(shift, 0)?.mul(x);
    let prepared = SparseJacobian::new(shifted(1), &x)?;
    assert_fails(prepared.at(shifted(2), &x), &["SparseJacobian::at", "gained the entry [0, 2]"]);
    assert_fails(prepared.at(|x| x.square(), &x), &["structure", "lost the entry [0, 3]"]);
    assert_fails(prepared.at(shifted(1), &random(&[5], 0)?), &["structure", "[5, 5]"]);

    // Other ops on the same pattern are no change.
    let other = |x: &Tensor| x.exp()?.add(x.roll(1, 0)?.sin()?);
    assert_same(&prepared.at(other, &x)?, &sparse_jacobian(other, &x)?.to_dense()?)?;

    let given = SparseJacobian::with_pattern(shifted(1), &x, prepared.pattern())?;
    assert_fails(given.at(shifted(2), &x), &["the given pattern lacks an entry"]);
    let small = SparseJacobian::with_pattern(|x| x.i(1..), &x, prepared.pattern());
    assert_fails(small, &["must have shape [3, 4]"]);
    assert_fails(sparse_jacobian(|x| x.gt(0), &x), &["sparse_jacobian", "bool"]);
    assert_fails(sparse_jacobian(|x| x.neg(), &tensor([1i64])), &["floating-point"]);
    Ok(())
}

#[test]
fn captured_values_may_change_and_get_gradients() -> Result<()> {
    let inputs = [random(&[4], 0)?, random(&[4], 1)?, matrix(Layout::Csr)?];
    let options = check::GradcheckOptions::new().forward(true);
    let bordered = |t: &[Tensor], u: &Tensor| {
        let inner = t[2].matmul(&u.mul(&t[1])?.sin()?)?.mul(u.i(0)?)?;
        Tensor::cat(&[inner, u.mul(&t[1])?.var_keepdim(0)?], 0)
    };
    let found = SparseJacobian::new(|u| bordered(&inputs, u), &inputs[0])?;
    let given =
        SparseJacobian::with_pattern(|u| bordered(&inputs, u), &inputs[0], found.pattern())?;
    for prepared in [found, given] {
        let matrix = |t: &[Tensor]| prepared.at(|u| bordered(t, u), &t[0]);
        check::gradcheck_with(matrix, &inputs, options)?;
        check::gradgradcheck_with(matrix, &inputs, options.fast(true))?;
        assert!(!matrix(&inputs)?.requires_grad());
    }
    Ok(())
}

#[test]
fn keeps_the_dtype_and_takes_empty_tensors_and_threads() -> Result<()> {
    for dtype in [DType::F16, DType::BF16, DType::F32] {
        let jacobian =
            sparse_jacobian(|x| curvature(&x.square()?), &tensor([1f64, 2.]).to_dtype(dtype)?)?;
        assert_eq!((jacobian.dtype(), flat(&jacobian)), (dtype, vec![-4., 4., 2., -8.]));
    }
    assert_eq!(sparse_jacobian(|x| x.sum_all(), &random(&[0], 0)?)?.shape(), [1, 0]);
    assert_eq!(sparse_jacobian(|x| x.i(..0), &random(&[3], 0)?)?.shape(), [0, 3]);
    let threaded = |x: &Tensor| {
        let parts = (0..3).into_par_iter().map(|row| x.i(row)?.exp());
        Tensor::cat(&parts.collect::<Result<Vec<_>>>()?, 0)
    };
    assert_tight(&threaded, &random(&[3, 2], 0)?)
}

#[test]
fn colours_are_few() -> Result<()> {
    let x = random(&[200], 0)?;
    let colors = |f: Function<'_>| Ok::<_, rushlight::Error>(checked_jacobian(f, &x)?.colors());
    assert_eq!(colors(&curvature)?, 3);
    assert_eq!(colors(&|x| x.reshape((2, 100))?.square()?.sum(1))?, 1);
    assert_eq!(colors(&|x| x.mul(x.i(0)?))?, 2);
    assert_eq!(colors(&|x| Tensor::cat(&[x.mul(x.i(0)?)?, x.var_keepdim(0)?], 0))?, 3);
    assert_eq!(colors(&|x| x.softmax(0))?, 200);
    let diagonal = SparseJacobian::new(|x| x.exp(), &x)?;
    assert_eq!(flat(&diagonal.entry_colors()?), [0.; 200]);
    Ok(())
}

#[test]
fn a_million_unknowns_with_a_dense_row_and_column() -> Result<()> {
    const N: usize = 1_000_000;
    if device() != rushlight::Device::Cpu {
        return colours_are_few();
    }
    in_own_process(|| {
        let x = random(&[N], 0)?;
        let f = |x: &Tensor| Tensor::cat(&[curvature(x)?.mul(x.i(0)?)?, x.var_keepdim(0)?], 0);
        let prepared = SparseJacobian::new(f, &x)?;
        assert_eq!((prepared.pattern().nnz(), prepared.colors()), (5 * N - 4, 5));
        let (v, jacobian) = (random(&[N], 1)?, prepared.at(f, &x)?);
        assert_same(&jacobian.matmul(&v)?, &autograd::jvp(|x| f(&x[0]), &[&x], &[&v])?.1)?;
        assert!(memory::stats().peak_bytes < 800 << 20, "{:?}", memory::stats());
        assert_fails(sparse_jacobian(|x| x.sub(x.mean_all()?), &x), &["more than the limit"]);
        Ok(())
    })
}
