use rushlight::autograd::{
    AnomalyOptions, BackwardOptions, CustomOp, checkpoint, detect_anomaly, detect_anomaly_with,
    grad_with,
};
use rushlight::{DType, Result, Tensor};

use super::{grad, leaf, line_below};
use crate::common::{LAYOUTS, assert_fails, tensor};

#[test]
fn names_the_node_the_entry_and_the_forward_line() -> Result<()> {
    for layout in LAYOUTS {
        let a = tensor([[5f64, 5.], [1., 5.]]).to_layout(layout)?.requires_grad_(true)?;
        let (shifted, line) = (rushlight::sparse::add(&a, -1)?, line_below(1));
        let loss = shifted.sqrt()?.sum_all()?;
        let words = ["SqrtBackward0: computed inf at [1, 0] of a gradient of shape [2, 2]", &line];
        assert_fails(detect_anomaly(|| loss.backward()), &words);
        assert!(a.grad().is_none());
    }
    Ok(())
}

#[test]
fn is_off_outside_and_passes_finite_gradients() -> Result<()> {
    let x = leaf([0f64, 4.]);
    detect_anomaly(|| x.square()?.sum_all()?.backward())?;
    x.sqrt()?.sum_all()?.backward()?;
    assert_eq!(grad(&x), [f64::INFINITY, 8.25]);
    Ok(())
}

#[test]
fn sees_seeds_hooks_and_overflow() -> Result<()> {
    let x = leaf([1f32]);
    let seeded = BackwardOptions::new().gradient(&tensor([f32::NAN]));
    assert_fails(
        detect_anomaly(|| x.exp()?.backward_with(seeded)),
        &["received NaN", "the given gradient"],
    );
    let twice = x.mul(3e38)?.add(x.mul(3e38)?)?;
    assert_fails(detect_anomaly(|| twice.backward()), &["AccumulateGrad", "received inf"]);
    let half = tensor([1f32]).to_dtype(DType::F16)?.requires_grad_(true)?;
    let scaled = half.to_dtype(DType::F32)?.mul(1e6)?;
    assert_fails(detect_anomaly(|| scaled.backward()), &["received inf", "converting"]);
    x.register_hook(|gradient| gradient.div(0).map(Some))?;
    assert_fails(detect_anomaly(|| x.exp()?.backward()), &["received inf", "hook"]);
    Ok(())
}

#[test]
fn second_order_and_checkpoints_point_at_the_users_line() -> Result<()> {
    rushlight::manual_seed(0);
    let (x, line) = (leaf([0f64]), line_below(1));
    let f = |inputs: &[Tensor]| inputs[0].pow(1.5);
    let slope = grad_with(
        &[f(std::slice::from_ref(&x))?],
        &[&x],
        BackwardOptions::new().create_graph(true),
    )?;
    assert_fails(detect_anomaly(|| slope[0].backward()), &["PowBackward0", &line]);

    let line = line_below(1);
    let root = checkpoint(|inputs| inputs[0].sqrt(), &[&x])?;
    assert_fails(detect_anomaly(|| root.backward()), &["SqrtBackward0", &line]);
    Ok(())
}

#[test]
fn can_stop_at_the_forward_op_that_makes_a_nan() -> Result<()> {
    let watched = |body: &dyn Fn() -> Result<Tensor>| {
        detect_anomaly_with(body, AnomalyOptions::new().forward(true))
    };
    for layout in LAYOUTS.into_iter().chain([rushlight::Layout::Strided]) {
        let (a, line) = (tensor([[5f64, 5.], [-1., 5.]]).to_layout(layout)?, line_below(1));
        let f = || a.mul(2)?.sqrt()?.sum_all();
        assert_fails(watched(&f), &["sqrt: made NaN at [1, 0] of a result of shape [2, 2]", &line]);
        assert!(detect_anomaly(f)?.item::<f64>()?.is_nan());
    }

    // Neither an infinity nor a NaN that came with the data is made by an op.
    let data = tensor([f64::NAN, 0.]);
    watched(&|| data.log()?.masked_fill(&data.isnan()?, 0))?;
    assert_fails(watched(&|| data.i(1)?.log()?.mul(0)), &["mul: made NaN"]);

    let broken = CustomOp::new("Broken", |_| Ok(tensor(f64::NAN)), |_| Ok([None::<Tensor>]));
    assert_fails(watched(&|| broken.apply(&[tensor(1f64)])), &["Broken: made NaN"]);
    let x = leaf([0f64]);
    let backward = || x.sqrt()?.mul(0)?.backward().map(|()| x.clone());
    assert_fails(watched(&backward), &["SqrtBackward0: computed NaN"]);
    Ok(())
}
