use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rushlight::autograd::{checkpoint, no_grad};
use rushlight::{DType, Generator, Layout, Result, Tensor, check, manual_seed};

use super::{grad, leaf};
use crate::common::{assert_fails, device, flat, tensor};

#[test]
fn gives_the_same_gradients_with_dropout_and_captured_tensors() -> Result<()> {
    let step = |checkpointed: bool| -> Result<_> {
        manual_seed(3);
        let random = || Tensor::randn([8, 8], DType::F64, device());
        let (x, w) = (random()?.requires_grad_(true)?, random()?.requires_grad_(true)?);
        let a = random()?.relu()?.to_layout(Layout::Csr)?.requires_grad_(true)?;
        // The closure gets to `w` directly, through a captured result, and through its input.
        let captured = [w.clone(), w.sin()?, a.clone()];
        let block = move |t: &[Tensor]| {
            let [w, sine, a] = &captured;
            a.matmul(&t[0].matmul(w)?.dropout(0.5, true)?)?.mul(sine)?.tanh()
        };
        let mut hidden = x.mul(&w)?;
        for _ in 0..2 {
            hidden = if checkpointed {
                checkpoint(block.clone(), &[hidden])?
            } else {
                block(&[hidden])?
            };
        }
        let (loss, saved) = (hidden.sum_all()?, hidden.graph().saved_bytes());
        loss.backward()?;
        Ok(([x, w, a].map(|leaf| leaf.grad().unwrap()), Generator::current(), saved))
    };
    let (plain, checkpointed) = (step(false)?, step(true)?);
    for (got, expected) in checkpointed.0.iter().zip(&plain.0) {
        check::assert_close(got, expected)?;
        assert!(got.layout() == expected.layout() && flat(got).iter().any(|&value| value != 0.));
    }
    assert_eq!(checkpointed.1, plain.1);
    assert!(checkpointed.2 < plain.2, "{} and {} bytes", checkpointed.2, plain.2);
    Ok(())
}

#[test]
fn nests_and_has_second_derivatives() -> Result<()> {
    rushlight::manual_seed(1);
    let f = |t: &[Tensor]| {
        let w = t[1].clone();
        let outer = move |t: &[Tensor]| {
            let w = w.clone();
            let inner = checkpoint(move |t| t[0].mul(&w)?.dropout(0.3, true)?.sin(), t)?;
            Ok([inner.mul(&t[0])?, t[0].clone(), t[0].detach().zeros_like()?])
        };
        checkpoint(outer, &t[..1])
    };
    let inputs = [tensor([0.5f64, -1., 2.]), tensor([0.3f64, 0.2, -0.7])];
    assert_eq!(check::gradcheck(f, &inputs)?.checked(), 6);
    assert_eq!(check::gradgradcheck(f, &inputs)?.kinks(), []);
    Ok(())
}

#[test]
fn hooks_run_once_and_unused_outputs_not_at_all() -> Result<()> {
    manual_seed(0);
    let (x, unused, calls) = (leaf([0f64]), leaf([0f64]), Arc::new(AtomicUsize::new(0)));
    let counter = calls.clone();
    x.register_hook(move |gradient| {
        counter.fetch_add(1, Relaxed);
        gradient.mul(2).map(Some)
    })?;
    let f = |t: &[Tensor]| Ok([t[0].exp()?, t[0].add(&t[1])?.sqrt()?]);
    checkpoint(f, &[&x, &unused])?[0].backward()?;
    assert_eq!((grad(&x), calls.load(Relaxed), unused.grad()), (vec![2.], 1, None));
    assert!(!no_grad(|| checkpoint(f, &[&x, &unused]))?[0].requires_grad());
    Ok(())
}

#[test]
fn backward_frees_the_closure() -> Result<()> {
    manual_seed(0);
    let factor = Arc::new(leaf([2f64]));
    let captured = factor.clone();
    let y = checkpoint(move |t| t[0].mul(&*captured), &[tensor([1f64])])?;
    assert_eq!(Arc::strong_count(&factor), 2);
    y.backward()?;
    assert_eq!(Arc::strong_count(&factor), 1);
    Ok(())
}

#[test]
fn a_change_before_backward_is_an_error_and_no_wrong_gradient() -> Result<()> {
    manual_seed(0);
    let (x, w) = (leaf([1f64]), leaf([2f64]));
    let captured = w.clone();
    let f = move |t: &[Tensor]| t[0].mul(&captured)?.square();
    let (first, second) = (checkpoint(f.clone(), &[&x])?, checkpoint(f, &[&x])?);
    x.set_data(&tensor([5f64]))?;
    first.backward()?;
    assert_eq!((grad(&x), grad(&w)), (vec![8.], vec![4.]));
    w.set_data(&tensor([3f64]))?;
    assert_fails(second.backward(), &["CheckpointBackward", "did not repeat"]);
    assert_fails(
        checkpoint(|t| t[0].reshape([2]), &[&x]),
        &["checkpoint: in its closure: reshape"],
    );
    Ok(())
}
