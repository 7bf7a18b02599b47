//! Groups, clipping, and settings that are refused.

use rushlight::nn::{Init, ParamStore};
use rushlight::optim::{self, Adagrad, Adam, ClipOptions, Optimizer, ParamGroup, Schedule, Sgd};
use rushlight::{DType, Result, Tensor, autograd};

use super::{assert_near, leaf, look_up, start};
use crate::common::{LAYOUTS, assert_fails, device, flat, tensor};

#[test]
fn each_group_has_its_own_rate_and_decay() -> Result<()> {
    let [a, b, c] = [(); 3].map(|()| leaf(tensor([4f64])));
    let mut optimizer = Sgd::new([&a], 1.)
        .group(ParamGroup::new([&b], 1.))
        .group(ParamGroup::new([&c], 1.).weight_decay(0.))
        .weight_decay(0.25);
    optimizer.set_learning_rates(&[1., 0.5, 0.25])?;
    let mut model = || Tensor::cat(&[&a, &b, &c], 0)?.sum_all();
    assert_eq!(flat(&autograd::no_grad(|| optimizer.step_with(&mut model))?), [12.]);
    assert_eq!([a, b, c].map(|x| flat(&x)[0]), [2., 3., 3.75]);
    assert_fails(optimizer.set_learning_rates(&[1.]), &["3 groups"]);
    Ok(())
}

#[test]
fn frozen_unused_and_infinite_parameters_stay() -> Result<()> {
    let store = ParamStore::new(DType::F64, device());
    let frozen = store.parameter("frozen", [1], Init::Ones)?;
    let unused = store.parameter("unused", [1], Init::Ones)?;
    let mask = store.parameter_from("mask", &tensor([f64::NEG_INFINITY]))?;
    frozen.add(&mask)?.sum_all()?.backward()?;
    store.freeze("frozen")?;
    Adam::new(store.parameters(), 0.1).step()?;
    assert_eq!([frozen, unused, mask].map(|x| flat(&x)[0]), [1., 1., f64::NEG_INFINITY]);
    Ok(())
}

#[test]
fn a_bad_setting_fails_the_step_before_any_change() -> Result<()> {
    let w = leaf(start());
    w.sum_all()?.backward()?;
    let refused =
        |optimizer: &mut dyn Optimizer, word| assert_fails(optimizer.step(), &["::step", word]);
    refused(&mut Sgd::new([&w], -1.), "learning rate");
    refused(&mut Sgd::new([&w], 1.).nesterov(true), "Nesterov");
    refused(&mut Sgd::new([&w], 1.).weight_decay(f64::NAN), "weight decay");
    refused(&mut Adam::new([&w], 1.).betas(0.9, 1.), "beta");
    refused(&mut Adagrad::new([&w], 1.).eps(-1.), "eps");
    refused(&mut Adam::new([&w, &w], 1.), "twice");
    refused(&mut Adam::new([&w, &w.mul(2)?], 1.), "parameter 1");
    refused(&mut Adam::new([&w, &start()], 1.), "requires_grad_");
    refused(&mut Adam::new([&w; 0], 1.), "no parameters");
    refused(&mut Adam::new([&w], 1.).group(ParamGroup::new([leaf(start())], f64::INFINITY)), "inf");
    assert_eq!(flat(&w), flat(&start()));

    let mut optimizer = Sgd::new([&w], 1.);
    assert_fails(Schedule::step(&optimizer, 0, 0.5).apply(&mut optimizer, 0), &["step_size"]);
    assert_fails(
        Schedule::constant(&optimizer).warmup(2, 3.).apply(&mut optimizer, 0),
        &["start_factor"],
    );
    assert_fails(optim::clip_grad_norm([&w], f64::NAN), &["max_norm"]);
    assert_fails(optim::clip_grad_value([&w], -1.), &["clip_value"]);
    Ok(())
}

#[test]
fn clipping_sees_all_gradients_as_one_vector_and_keeps_their_layouts() -> Result<()> {
    for layout in LAYOUTS {
        let (dense, table) = (leaf(tensor([1f64])), leaf(tensor([[1f64], [1.]])));
        let sparse = leaf(tensor([[1f64, 0.], [0., 0.]]).to_layout(layout)?);
        let all = [&dense, &table, &sparse, &leaf(start())];
        dense.set_grad(&tensor([-6f64]))?;
        look_up(&table, &[1, 1])?.sum_all()?.backward()?;
        sparse.set_grad(&tensor([[3f64, 0.], [0., 0.]]))?;
        let gradients =
            || all[..3].iter().flat_map(|x| flat(&x.grad().unwrap())).collect::<Vec<_>>();

        let largest = ClipOptions::new().norm_type(f64::INFINITY);
        assert_eq!(flat(&optim::clip_grad_norm_with(all, 6.5, largest)?), [6.]);
        assert_eq!(flat(&optim::clip_grad_norm(all, 3.5)?), [7.]);
        assert_near(&gradients(), &[-3., 0., 1., 1.5, 0., 0., 0.], 1e-6, "norm");
        optim::clip_grad_value(all, 0.5)?;
        assert_eq!(gradients(), [-0.5, 0., 0.5, 0.5, 0., 0., 0.]);
        assert!(table.grad().unwrap().is_sparse() && sparse.grad().unwrap().layout() == layout);
    }
    Ok(())
}

#[test]
fn clipping_survives_gradients_whose_squares_overflow() -> Result<()> {
    let x = leaf(tensor([0f32, 0.]));
    x.set_grad(&tensor([3e30f32, 4e30]))?;
    optim::clip_grad_norm([&x], 5.)?;
    assert_near(&flat(&x.grad().unwrap()), &[3., 4.], 1e-5, "f32");
    Ok(())
}

#[test]
fn clipping_can_refuse_an_infinite_norm() -> Result<()> {
    let (x, options) = (leaf(tensor([0f32, 0.])), ClipOptions::new().error_if_nonfinite(true));
    x.set_grad(&tensor([f32::INFINITY, 4.]))?;
    assert_fails(optim::clip_grad_norm_with([&x], 1., options), &["norm is inf"]);
    assert_eq!(flat(&x.grad().unwrap()), [f64::INFINITY, 4.]);
    Ok(())
}
