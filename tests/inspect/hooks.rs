use std::sync::{Arc, Mutex};

use rushlight::autograd::{self, BackwardOptions};
use rushlight::{Layout, Result};

use super::{grad, leaf, line_below};
use crate::common::{assert_fails, flat, tensor};

#[test]
fn hooks_see_the_complete_gradient_in_order() -> Result<()> {
    let (x, seen) = (leaf([1f64, 2.]), Arc::new(Mutex::new(Vec::new())));
    let y = x.mul(3)?;
    y.register_hook(|gradient| gradient.add(1).map(Some))?;
    let log = seen.clone();
    y.register_hook(move |gradient| {
        log.lock().unwrap().push(flat(gradient));
        Ok(None)
    })?;
    y.add(y.mul(4)?)?.sum_all()?.backward()?;
    assert_eq!(*seen.lock().unwrap(), [[6., 6.]]);
    assert_eq!(grad(&x), [18., 18.]);
    Ok(())
}

#[test]
fn a_hook_follows_its_leaf_until_it_is_removed() -> Result<()> {
    let a = tensor([[1f64, 0.], [0., 2.]]).to_layout(Layout::Csr)?.requires_grad_(true)?;
    let captured = Arc::new(tensor([[7f64, 8.], [9., 10.]]));
    let replacement = captured.clone();
    let handle = a.register_hook(move |_| Ok(Some((*replacement).clone())))?;
    a.sum_all()?.backward()?;
    assert_eq!((a.grad().unwrap().layout(), grad(&a)), (Layout::Csr, vec![7., 0., 0., 10.]));

    a.set_data(&tensor([[0f64, 1.], [0., 0.]]).to_layout(Layout::Coo)?)?;
    a.sum_all()?.backward()?;
    handle.remove();
    a.sum_all()?.backward()?;
    assert_eq!((grad(&a), Arc::strong_count(&captured)), (vec![0., 9., 0., 0.], 1));
    Ok(())
}

#[test]
fn ops_in_a_hook_are_the_users_own() -> Result<()> {
    let x = leaf([3f64]);
    x.register_hook(|gradient| gradient.sin().map(Some))?;
    let slope =
        autograd::grad_with(&[x.square()?], &[&x], BackwardOptions::new().create_graph(true))?;
    let node = slope[0].grad_fn().unwrap();
    assert_eq!((node.name(), node.location().unwrap().file()), ("SinBackward0", file!()));
    Ok(())
}

#[test]
fn a_failing_hook_is_named_and_changes_nothing() -> Result<()> {
    let (x, other, line) = (leaf([1f64, 2.]), leaf([1f64]), line_below(1));
    let handle = x.register_hook(|gradient| gradient.reshape([3]).map(Some))?;
    let backward = || x.mul(&other)?.sum_all()?.backward();
    assert_fails(backward(), &[&format!("backward: in the hook from {line}: reshape:")]);
    handle.remove();
    x.register_hook(|gradient| gradient.sum_all().map(Some))?;
    assert_fails(backward(), &["must have shape [2], got []"]);
    assert!(x.grad().is_none() && other.grad().is_none());
    assert_fails(x.detach().register_hook(|_| Ok(None)), &["register_hook", "does not require"]);
    Ok(())
}
