//! `einsum` on every mix of layouts, against plain loops.

use std::collections::BTreeMap;

use rushlight::check::{GradcheckOptions, gradcheck_with};
use rushlight::{DType, Device, Layout, LayoutOptions, Result, Tensor};

use super::checks::assert_same;
use super::samples::{huge, numbers};
use crate::common::{assert_fails, device, flat, tensor};

fn shape_of(labels: &str) -> Vec<usize> {
    labels.bytes().map(|label| if label == b'j' { 4 } else { 2 + usize::from(label % 2) }).collect()
}

fn by_loops(inputs: &[&str], output: &str, operands: &[Tensor]) -> Result<Tensor> {
    let mut points = vec![BTreeMap::new()];
    for label in inputs.concat().chars().collect::<std::collections::BTreeSet<_>>() {
        let with = |point: BTreeMap<_, _>| {
            (0..shape_of(&label.to_string())[0])
                .map(move |at| point.clone().into_iter().chain([(label, at)]).collect())
        };
        points = points.into_iter().flat_map(with).collect();
    }
    let values: Vec<_> = operands.iter().map(flat).collect();
    let mut sums = vec![0.; shape_of(output).iter().product()];
    for point in points {
        let place = |labels: &str| {
            labels
                .chars()
                .zip(shape_of(labels))
                .fold(0, |at, (label, size)| at * size + point[&label])
        };
        sums[place(output)] +=
            inputs.iter().zip(&values).map(|(labels, x)| x[place(labels)]).product::<f64>();
    }
    Tensor::from_vec(sums, shape_of(output), device())
}

/// Dense, COO, compressed, or with a dense dimension.
fn in_form(x: &Tensor, form: usize) -> Result<Tensor> {
    match (form, x.dim()) {
        (0, _) | (_, 0) => Ok(x.clone()),
        (2, 2) => x.to_layout(Layout::Csc),
        (2, _) => x.to_layout_with(Layout::Coo, LayoutOptions::new().dense_dim(1)),
        _ => x.to_layout(Layout::Coo),
    }
}

#[test]
fn every_mix_of_layouts_agrees_with_loops() -> Result<()> {
    let equations = "ij->ji ii-> iji->ji ijk->ki i,i-> i,j->ji ,ij->i ij,j->i ij,i->ij ij,ji->i ij,jk->ki \
        ij,jk->ijk ij,kl->ljik bij,bjk->bik ijk,kl->lij ijk,jkl->li ijk,ik->kji i,ij,j-> ij,ik,jk->ij ij,ik,jk->i \
        ij,jk,kl->il ij,jk,ki-> ijk,jr,kr->ir ij,ihd,jhd->ijh ij,ik,kl,jl->ji i,ij,jk,kl,lm,m->k";
    for equation in equations.split(' ') {
        let (inputs, output) = equation.split_once("->").unwrap();
        let inputs: Vec<_> = inputs.split(',').collect();
        let holey = |(seed, labels): (usize, &&str)| numbers(&shape_of(labels), seed)?.clamp_min(0);
        let dense = inputs.iter().enumerate().map(holey).collect::<Result<Vec<_>>>()?;
        let (expected, mixes) =
            (by_loops(&inputs, output, &dense)?, 3usize.pow(inputs.len() as u32));
        for mix in (0..mixes).step_by(mixes / if device() == Device::Cpu { 30 } else { 2 } + 1) {
            let form = |(nth, x)| in_form(x, mix / 3usize.pow(nth as u32) % 3);
            let operands = dense.iter().enumerate().map(form).collect::<Result<Vec<_>>>()?;
            let run = |operands: &[Tensor]| Tensor::einsum(equation, operands);
            let check = || {
                let result = run(&operands)?;
                let masks = |(x, labels): (&Tensor, &&str)| {
                    x.sparse_dim() > 0 && labels.chars().all(|it| output.contains(it))
                };
                let is_sparse = operands.iter().zip(&inputs).any(masks);
                assert!(
                    result.is_sparse() == is_sparse || operands.iter().all(Tensor::is_sparse),
                    "{equation} {mix}"
                );
                assert_same(&result, &expected, DType::F64)?;
                gradcheck_with(run, &operands, GradcheckOptions::new().fast(true))
            };
            check().inspect_err(|_| eprintln!("{equation} in mix {mix}"))?;
        }
    }
    Ok(())
}

#[test]
fn outputs_may_be_implied_and_sizes_broadcast() -> Result<()> {
    let (a, b) = (numbers(&[2, 1, 3, 4], 0)?, numbers(&[5, 4, 2], 1)?);
    for a in [a.to_layout(Layout::Coo)?, a] {
        let product = a.to_dense()?.matmul(&b)?;
        assert_same(&Tensor::einsum("...ij, ...jk", &[&a, &b])?, &product, DType::F64)?;
        assert_same(
            &Tensor::einsum("...kj,...jA", &[&a, &b])?,
            &product.transpose(-1, -2)?,
            DType::F64,
        )?;
        assert_same(
            &Tensor::einsum("...ij,...jk->i", &[&a, &b])?,
            &product.sum([0, 1, 3])?,
            DType::F64,
        )?;
    }
    Ok(())
}

#[test]
fn no_intermediate_is_as_large_as_a_huge_matrix() -> Result<()> {
    let it = huge(Layout::Csr)?;
    let (a, x) = (&it.a, &it.slices(1, 2)?.contiguous()?);
    let total: f64 = a.sum_all()?.item()?;
    for (equation, operands, factor) in [
        ("ik,jk,ij->", vec![x, x, a], 0.5),
        ("ik,jk,jl,ij->il", vec![x, x, x, a], 0.5),
        ("ik,jl,ij->ijkl", vec![x, x, a], 1.),
    ] {
        let sum = Tensor::einsum(equation, &operands)?.sum_all()?;
        approx::assert_relative_eq!(sum.item::<f64>()?, factor * total, max_relative = 1e-10);
        sum.backward()?;
    }
    Ok(())
}

#[test]
fn faults_are_named() -> Result<()> {
    let a = tensor([[1., 2., 3.], [4., 5., 6.]]);
    assert_fails(Tensor::einsum("ij,jk", &[&a]), &["einsum", "2 operands, got 1"]);
    assert_fails(Tensor::einsum("ij,jk", &[&a, &a]), &["dimension 0 of operand 1", "[2, 3]"]);
    assert_fails(Tensor::einsum("ii", &[&a]), &["dimension 1"]);
    assert_fails(Tensor::einsum("ijk", &[&a]), &["does not fit"]);
    assert_fails(Tensor::einsum("ij->k", &[&a]), &["output"]);
    assert_fails(Tensor::einsum("ij->ii", &[&a]), &["once"]);
    assert_fails(Tensor::einsum("...é...", &[&a]), &["letters"]);
    assert_fails(Tensor::einsum("ij,ij", &[&a, &a.to_dtype(DType::F32)?]), &["f64", "f32"]);
    Ok(())
}
