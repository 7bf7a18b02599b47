use std::thread;

use rushlight::nn::{self, BatchNorm, BatchNormOptions, Module};
use rushlight::optim::{Optimizer, Sgd};
use rushlight::{DType, Layout, Result, Tensor, autograd, sparse};

use super::store;
use crate::common::{device, flat, tensor};

#[test]
fn no_update_of_running_statistics_is_lost() -> Result<()> {
    let (options, x) = (BatchNormOptions::new().momentum(1e-4), tensor([[9.], [11.]]));
    let run = |threads: usize| -> Result<_> {
        let store = store();
        let layer = BatchNorm::new_with(&store, 1, options.clone())?;
        thread::scope(|scope| {
            for _ in 0..threads {
                scope.spawn(|| (0..8000 / threads).for_each(|_| drop(layer.forward(&x).unwrap())));
            }
        });
        assert_eq!(store.get("num_batches_tracked")?.item::<i64>()?, 8000);
        Ok([store.get("running_mean")?.item::<f64>()?, store.get("running_var")?.item()?])
    };
    let left = (1f64 - 1e-4).powi(8000);
    approx::assert_relative_eq!(&run(4)?[..], &[10. - 10. * left, 2. - left][..], epsilon = 1e-9);
    Ok(())
}

/// Each op gives zeros for a parameter whose elements are all equal, unless it mixes two steps.
#[test]
fn an_op_reads_a_parameter_once_while_another_thread_steps_it() -> Result<()> {
    type Op = fn(&Tensor) -> Result<Tensor>;
    let anywhere: [Op; 4] = [
        |p| p.var_all(),
        |p| p.sub(p),
        |p| Tensor::cat(&[p, p], 0)?.var_all(),
        |p| nn::mse_loss(p, p),
    ];
    let dense: [Op; 2] = [|p| p.std(1), |p| p.cdist(p, 1.)];
    let stored: [Op; 1] = [|p| sparse::softmax(p, 1)?.var_all()];
    for (layout, own) in [(Layout::Strided, &dense[..]), (Layout::Csr, &stored[..])] {
        let ones = Tensor::ones([4, 4], DType::F64, device())?.to_layout(layout)?;
        let p = ones.clone().requires_grad_(true)?;
        p.set_grad(&ones)?;
        let read = |(at, op): (usize, &Op)| {
            for _ in 0..400 {
                assert!(flat(&op(&p).unwrap()).iter().all(|&x| x == 0.), "op {at} on {layout}");
            }
        };
        thread::scope(|scope| {
            let reader = scope.spawn(|| anywhere.iter().chain(own).enumerate().for_each(read));
            let mut optimizer = Sgd::new([&p], 1.);
            (0..).take_while(|_| !reader.is_finished()).try_for_each(|_| optimizer.step())
        })?;
    }
    Ok(())
}

#[test]
fn backward_differentiates_the_version_that_forward_read() -> Result<()> {
    let p = tensor(1.).requires_grad_(true)?;
    let handle = p.clone();
    let square = autograd::CustomOp::new(
        "Square",
        move |inputs| {
            thread::scope(|scope| scope.spawn(|| handle.set_data(&tensor(5.))).join().unwrap())?;
            inputs[0].square()
        },
        |context| Ok([context.grad(0)?.mul(context.input(0)?)?.mul(2)?]),
    );
    let y = square.apply(&[&p])?;
    y.backward()?;
    assert_eq!([&y, &p.grad().unwrap(), &p].map(flat), [[1.], [2.], [5.]]);
    Ok(())
}
