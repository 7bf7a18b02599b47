use rushlight::nn::{Dropout, Init, Linear, Module};
use rushlight::optim::{Optimizer, Sgd};
use rushlight::{DType, Layout, Result, Tensor, manual_seed};

use super::store;
use crate::common::{LAYOUTS, assert_fails, device, flat, tensor};

#[test]
fn each_scope_has_its_own_mode() -> Result<()> {
    manual_seed(0);
    let store = store();
    let scopes = ["backbone", "backbone.block", "backbone2", "head"];
    let layers = scopes.map(|scope| Dropout::new(&store.scope(scope), 0.5).unwrap());
    let x = Tensor::ones([64], DType::F64, device())?;
    let dropping = || layers.each_ref().map(|layer| layer.forward(&x).unwrap() != x);

    store.scope("backbone").set_training(false);
    assert_eq!((dropping(), store.is_training()), ([false, false, true, true], true));
    assert!(!store.scope("backbone").scope("new").is_training());
    store.scope("backbone").scope("block").set_training(true);
    assert_eq!(dropping(), [false, true, true, true]);
    store.set_training(false);
    assert_eq!(dropping(), [false; 4]);
    store.scope("head").set_training(true);
    assert_eq!(dropping(), [false, false, false, true]);
    store.set_training(true);
    assert_eq!(dropping(), [true; 4]);
    Ok(())
}

#[test]
fn requires_grad_never_cuts_a_graph() -> Result<()> {
    manual_seed(0);
    let layer = Linear::new(&store(), 2, 1)?;
    let y = layer.forward(&tensor([[3., 4.]]))?;
    assert_fails(y.clone().requires_grad_(false), &["requires_grad_", "detach"]);
    y.requires_grad_(true)?.sum_all()?.backward()?;
    assert_eq!(flat(&layer.weight().grad().unwrap()), [3., 4.]);
    assert!(layer.weight().clone().requires_grad_(true)?.is(layer.weight()));
    Ok(())
}

#[test]
fn requires_grad_freezes_and_thaws_a_leaf() -> Result<()> {
    for layout in LAYOUTS.into_iter().chain([Layout::Strided]) {
        let (store, ones) = (store(), tensor([[1.; 2]; 2]).to_layout(layout)?);
        for p in [store.parameter_from("p", &ones)?, ones.clone().requires_grad_(true)?] {
            let other = tensor(0.).requires_grad_(true)?;
            let mut optimizer = Sgd::new([&p, &other], 1.);
            let loss = || p.sum_all()?.add(&other);
            loss()?.backward()?;
            p.clone().requires_grad_(false)?;
            optimizer.step()?;
            optimizer.backward_step(&loss()?)?;
            assert_eq!((flat(&p), flat(&other)), (vec![1.; 4], vec![-2.]));
            p.clone().requires_grad_(true)?;
            optimizer.backward_step(&loss()?)?;
            assert_eq!(flat(&p), [0.; 4]);
        }
    }
    Ok(())
}

#[test]
fn a_buffer_is_never_tracked() -> Result<()> {
    let store = store();
    store.parameter("weight", [1], Init::Ones)?;
    let buffer = store.buffer("mean", &tensor([1.]))?;
    assert!(buffer.clone().requires_grad_(true)?.requires_grad());
    store.unfreeze("")?;
    assert!(!buffer.requires_grad());
    Ok(())
}
