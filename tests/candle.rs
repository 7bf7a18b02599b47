//! The bridge to candle.

use candle_core::Var;
use candle_nn::{VarBuilder, VarMap};
use rushlight::candle::CandleModule;
use rushlight::nn::{Linear, Module, ParamStore};
use rushlight::{DType, Layout, Result, Tensor, autograd};
use rushlight_dense::Array;

use crate::common::{assert_fails, device, flat, tensor};

#[test]
fn views_are_copied_in_both_directions() -> Result<()> {
    let variable = Var::new(&[[1f32, 2., 3.], [4., 5., 6.]], &device().to_candle()?)?;
    let ours = Tensor::from_candle(&variable.narrow(1, 1, 2)?.t()?)?;
    assert_eq!((ours.device(), flat(&ours)), (device(), vec![2., 5., 3., 6.]));
    let back = Tensor::from_candle(&variable)?.t()?.expand([2, 3, 2])?.to_candle()?;
    variable.set(&variable.affine(2., 0.)?)?;
    assert_eq!(flat(&ours), [2., 5., 3., 6.]);
    assert_eq!(back.to_vec3::<f32>()?[1], [[1., 4.], [2., 5.], [3., 6.]]);
    Ok(())
}

#[test]
fn views_are_shared_on_request() -> Result<()> {
    let theirs = candle_core::Tensor::new(&[[1f32, 2., 3.], [4., 5., 6.]], &device().to_candle()?)?;
    // SAFETY: nothing writes to `theirs`.
    let ours = unsafe { Tensor::from_candle_shared(&theirs.narrow(1, 1, 2)?.t()?) }?;
    assert_eq!((ours.strides()?, flat(&ours)), (vec![1, 3], vec![2., 5., 3., 6.]));
    assert_eq!(flat(&ours.storage()?), [1., 2., 3., 4., 5., 6.]);
    // SAFETY: nor to `back`.
    let back = unsafe { tensor([[1f32, 2.], [3., 4.]]).t()?.to_candle_shared() }?;
    assert_eq!(
        (back.stride(), back.to_vec2::<f32>()?),
        (&[1, 2][..], vec![vec![1., 3.], vec![2., 4.]])
    );
    Ok(())
}

#[test]
fn every_dtype_and_shape_survives_a_round_trip() -> Result<()> {
    use DType::*;
    let all =
        Tensor::from_slice(&(0..9000).map(|i| i % 7).collect::<Vec<i32>>(), [90, 100], device())?;
    for dtype in [U8, I32, I64, F16, BF16, F32, F64] {
        let x = all.to_dtype(dtype)?;
        for view in [x.narrow(0, 3, 2)?, x.narrow(1, 5, 3)?, x.narrow(1, 0, 0)?, x.i((2, 3))?, x] {
            let back = Tensor::from_candle(&view.to_candle()?)?;
            assert_eq!(
                (back.shape(), back.dtype(), flat(&back)),
                (view.shape(), dtype, flat(&view))
            );
        }
    }
    assert_eq!(tensor([true, false]).to_candle()?.to_vec1::<u8>()?, [1, 0]);
    let unsigned = candle_core::Tensor::new(&[u32::MAX], &device().to_candle()?)?;
    assert_eq!(Tensor::from_candle(&unsigned)?.to_vec::<i64>()?, [i64::from(u32::MAX)]);
    assert_fails(all.to_layout(Layout::Csr)?.to_candle(), &["to_candle", "to_dense"]);
    Ok(())
}

#[test]
fn a_shared_buffer_is_neither_written_nor_recycled() -> Result<()> {
    let filled = |value: i32| Array::full(&[50_001], value.into(), DType::F32, device());
    let mut ours = filled(1)?;
    // SAFETY: nothing writes to `theirs`.
    let theirs = unsafe { ours.to_candle_shared() }?;
    assert!(!ours.is_writable() && ours.stamp().is_none());
    drop(ours);
    let _next = filled(2)?;
    assert_eq!(theirs.to_vec1::<f32>()?, [1.; 50_001]);
    Ok(())
}

#[test]
fn a_store_loads_from_a_var_builder() -> Result<()> {
    rushlight::manual_seed(0);
    let variables = VarMap::new();
    let weights =
        VarBuilder::from_varmap(&variables, candle_core::DType::F32, &candle_core::Device::Cpu);
    let theirs = candle_nn::linear(3, 2, weights.pp("layer"))?;
    let load = |scope: &str, inputs: usize| {
        let store = ParamStore::new(DType::F64, device());
        let layer = Linear::new(&store.scope(scope), inputs, 2)?;
        store.load_var_builder(&weights).map(|()| layer)
    };
    assert_eq!(flat(load("layer", 3)?.weight()), flat(&Tensor::from_candle(theirs.weight())?));
    assert_fails(load("other", 3), &["load_var_builder", "missing", "other.weight"]);
    assert_fails(load("layer", 4), &["load_var_builder", "layer.weight"]);
    Ok(())
}

#[test]
fn a_module_is_one_node_with_the_gradients_of_our_own_layer() -> Result<()> {
    rushlight::manual_seed(0);
    let [theirs, ours] = [0, 1].map(|_| ParamStore::new(DType::F64, device()));
    let wrapped = CandleModule::new(&theirs, |weights| candle_nn::linear(3, 2, weights))?;
    let own = Linear::new(&ours, 3, 2)?;
    theirs.load_state_dict(&ours.state_dict())?;
    let x = tensor([[1f64, 2., 3.], [-1., 0., 5.]]).requires_grad_(true)?;
    assert_eq!(wrapped.forward(&x)?.grad_fn().unwrap().name(), "CandleModuleBackward");

    let gradients = |layer: &dyn Module, store: &ParamStore| {
        let loss = layer.forward(&x)?.square()?.sum_all()?;
        autograd::grad(&[&loss], &[&x, &store.get("weight")?, &store.get("bias")?])
    };
    for (got, expected) in gradients(&wrapped, &theirs)?.iter().zip(&gradients(&own, &ours)?) {
        approx::assert_relative_eq!(&flat(got)[..], &flat(expected)[..], max_relative = 1e-12);
    }
    let twice = autograd::BackwardOptions::new().create_graph(true);
    let loss = wrapped.forward(&x)?.sum_all()?;
    assert_fails(autograd::grad_with(&[&loss], &[&x], twice), &["create_graph"]);
    Ok(())
}

#[test]
fn a_gradient_that_candle_drops_is_an_error() -> Result<()> {
    rushlight::manual_seed(1);
    let store = ParamStore::new(DType::F32, device());
    let softmax = CandleModule::new(&store, |_| Ok(candle_nn::ops::softmax_last_dim))?;
    let y = softmax.forward(&tensor([[1f32, 2.]]).requires_grad_(true)?)?;
    assert_fails(y.sum_all()?.backward(), &["no gradient for the input"]);
    Ok(())
}
