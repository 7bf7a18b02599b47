use std::cell::Cell;

use rushlight::check::{
    GradcheckOptions, gradcheck, gradcheck_with, gradgradcheck, gradgradcheck_with,
};
use rushlight::{DType, Layout, Result, Tensor, sparse};

use crate::common::{LAYOUTS, assert_fails, device, tensor};

pub fn modes() -> [GradcheckOptions; 2] {
    [GradcheckOptions::new(), GradcheckOptions::new().fast(true)]
}

#[test]
fn any_layout_and_several_outputs() -> Result<()> {
    rushlight::manual_seed(0);
    let dense = tensor([[0.5f64, 0., 0., 0.], [-1., 0.25, 0., 0.]]);
    let (x, rows) = (Tensor::randn([4, 3], DType::F64, device())?, tensor([1i64, 1]));
    let f = |t: &[Tensor]| {
        let picked = t[0].index_select(0, &t[2])?.sin()?;
        Ok(vec![t[0].matmul(&t[1])?.tanh()?, picked, t[1].argmax(0)?, t[1].clone()])
    };
    for (layout, options) in LAYOUTS.into_iter().flat_map(|layout| modes().map(|o| (layout, o))) {
        let a = dense.to_layout(layout)?;
        let report = gradcheck_with(f, &[&a, &x, &rows], options)?;
        assert_eq!((report.checked(), report.kinks().len()), (a.values()?.numel()? + 12, 0));
        assert_eq!(gradgradcheck_with(f, &[&a, &x, &rows], options)?.kinks(), []);
    }
    Ok(())
}

#[test]
fn empty_inputs_and_outputs() -> Result<()> {
    let f = |t: &[Tensor]| t[0].matmul(&t[1]);
    for ([m, k], options) in [[0, 2], [2, 0], [2, 2]].into_iter().zip(modes().into_iter().cycle()) {
        let a = sparse::zeros([m, k], Layout::Csr, DType::F64, device())?;
        let x = Tensor::ones([k, 3], DType::F64, device())?;
        assert_eq!(gradcheck_with(f, &[&a, &x], options)?.checked(), k * 3);
        gradgradcheck_with(f, &[&a, &x], options)?;
    }
    Ok(())
}

#[test]
fn random_numbers_are_replayed() -> Result<()> {
    rushlight::manual_seed(0);
    let x = Tensor::randn([20], DType::F64, device())?;
    let f = |t: &[Tensor]| t[0].dropout(0.5, true)?.square();
    assert_eq!(gradcheck(f, &[&x])?.checked(), 20);
    assert_eq!(gradgradcheck(f, &[&x])?.checked(), 40);
    Ok(())
}

#[test]
fn kinks_are_counted_and_are_no_failures() -> Result<()> {
    type Function = fn(&[Tensor]) -> Result<Tensor>;
    let x = tensor([[2f64, 0.], [-1., 2.]]);
    let cases: [(Function, &[[usize; 2]]); 6] = [
        (|t| t[0].relu(), &[[0, 1]]),
        (|t| t[0].abs(), &[[0, 1]]),
        (|t| t[0].amax_all(), &[[0, 0], [1, 1]]),
        (|t| t[0].to_layout(Layout::Csr), &[[0, 1]]),
        (|t| t[0].to_layout(Layout::Csr)?.to_dense(), &[[0, 1]]),
        (|t| t[0].add(1.)?.sqrt(), &[[1, 0]]),
    ];
    for (f, expected) in cases {
        let report = gradcheck(f, &[&x])?;
        let kinks: Vec<_> = report.kinks().iter().map(|kink| kink.coordinates()).collect();
        assert_eq!(kinks, expected, "{report}");
        assert_eq!(report.checked(), 4 - expected.len());
        gradcheck_with(f, &[&x], modes()[1])?;
        gradgradcheck(f, &[&x])?;
    }
    Ok(())
}

#[test]
fn nothing_but_kinks_is_a_failure() -> Result<()> {
    let relu = |t: &[Tensor]| t[0].relu();
    let zeros = tensor([0f64, 0.]);
    for options in modes() {
        let words = ["0 of 2", "kink in input 0 at [1]", "min_checked(0)"];
        assert_fails(gradcheck_with(relu, &[&zeros], options), &words);
        assert_eq!(gradcheck_with(relu, &[&zeros], options.min_checked(0))?.kinks().len(), 2);
        let nan = gradcheck_with(|t| t[0].log(), &[tensor([-1f64, -2.])], options);
        assert_fails(nan, &["no output is finite"]);
    }
    Ok(())
}

#[test]
fn a_failure_names_the_entry_the_numbers_and_the_path() -> Result<()> {
    let a = tensor([[0f64, 0., 3.], [0., 0., 0.]]).to_layout(Layout::Csc)?;
    let line = format!("MulBackward0 at {}:{}", file!(), line!() + 1);
    let half_cut = |t: &[Tensor]| t[1].mul(t[1].detach());
    for options in modes() {
        let words = ["gradcheck: wrong gradient for input 1 at [0, 2]", "3.000000e0", "6.000000e0"];
        let result = gradcheck_with(half_cut, &[&tensor(1f64), &a], options);
        assert_fails(result.clone(), &words);
        assert_fails(result, &["output 0 at [0, 2]", &line]);
    }
    assert_fails(gradcheck(|t| Ok(t[0].detach()), &[&a]), &["the graph is cut"]);
    Ok(())
}

#[test]
fn the_fast_mode_finds_one_wrong_entry_among_many() -> Result<()> {
    rushlight::manual_seed(0);
    let x = Tensor::randn([200, 100], DType::F64, device())?;
    let mut errors = vec![0f64; 20_000];
    errors[123 * 100 + 45] = 0.01;
    let (errors, runs) = (Tensor::from_vec(errors, [200, 100], device())?, Cell::new(0));
    let f = |t: &[Tensor]| {
        runs.set(runs.get() + 1);
        t[0].add(t[0].detach().mul(&errors)?)
    };
    assert_fails(gradcheck_with(f, &[&x], modes()[1]), &["at [123, 45]"]);
    assert!(runs.get() < 80, "{} runs", runs.get());
    assert_fails(gradcheck(f, &[&x]), &["20000 x 20000", "fast(true)"]);
    Ok(())
}

#[test]
fn misuse_is_explained() {
    let (x, exp) = (tensor([1f64]), |t: &[Tensor]| t[0].exp());
    assert_fails(gradcheck(exp, &[tensor([1f32])]), &["input 0 is", "to_dtype(DType::F64)"]);
    assert_fails(gradcheck(exp, &[tensor([1i64])]), &["no input is a float"]);
    assert_fails(gradcheck(|t| t[0].to_dtype(DType::F32), &[&x]), &["output 0 is"]);
    assert_fails(gradcheck_with(exp, &[&x], GradcheckOptions::new().eps(0.)), &["eps"]);
    let runs = Cell::new(0.);
    let stateful = |t: &[Tensor]| t[0].add(runs.replace(runs.get() + 1.));
    assert_fails(gradcheck(stateful, &[&x]), &["two runs"]);
}
