//! Programs that deferring could slow down, beside themselves with every result stored.

use rushlight::nn::{self, Module, ParamStore};
use rushlight::optim::{Optimizer, Sgd};
use rushlight::{DType, Result, Tensor};
use rushlight_dense::fuse;

use crate::case::{Case, Inputs, Mode, Prepare, Step, Work, named};
use crate::inputs::normal;

type Program = fn(&Tensor) -> Result<Tensor>;

fn read_often(x: &Tensor) -> Result<Tensor> {
    let result = x.detach().tanh()?.exp()?;
    (0..30).try_fold(result.sum_all()?, |total, _| total.add(result.sum_all()?))
}

fn rows_read_often(x: &Tensor) -> Result<Tensor> {
    let rows = Tensor::arange(0, x.shape()[0], DType::I64, x.device())?.mul(7)?.remainder(64)?;
    read_often(&x.narrow(0, 0, 64)?.mul(1)?.index_select(0, &rows)?)
}

fn running_total(x: &Tensor) -> Result<Tensor> {
    let x = x.detach();
    (0..1000).try_fold(x.clone(), |total, _| total.add(&x))
}

fn doubling(x: &Tensor) -> Result<Tensor> {
    gradient(x, (0..100).try_fold(x.clone(), |y, _| y.add(&y)?.mul(0.5))?)
}

fn costly_chain(x: &Tensor) -> Result<Tensor> {
    gradient(x, (0..30).try_fold(x.clone(), |y, _| y.sin())?)
}

fn stepped_while_held(x: &Tensor) -> Result<Tensor> {
    let (a, b) = (x.detach().requires_grad_(true)?, x.detach().requires_grad_(true)?);
    let (mut optimizer, mut held) = (Sgd::new([a.clone(), b.clone()], 0.1), Vec::new());
    for _ in 0..5 {
        held.push(a.mul(&b)?);
        optimizer.backward_step(&held[held.len() - 1].sum_all()?)?;
    }
    held.into_iter().try_fold(x.detach(), |total, product| total.add(product))
}

fn residual_block(x: &Tensor) -> Result<Tensor> {
    rushlight::manual_seed(0);
    let (store, width) = (ParamStore::new(DType::F32, x.device()), x.shape()[1]);
    let norm = nn::LayerNorm::new(&store.scope("norm"), width)?;
    let linear = nn::Linear::new(&store.scope("linear"), width, width)?;
    let block =
        |y: Tensor, _| y.add(linear.forward(&norm.forward(&y)?)?.gelu()?.dropout(0.1, true)?);
    gradient(x, (0..3).try_fold(x.clone(), block)?)
}

fn gradient(x: &Tensor, y: Tensor) -> Result<Tensor> {
    Ok(rushlight::autograd::grad(&[y.square()?.sum_all()?], &[x])?.remove(0))
}

fn prepare(inputs: &Inputs, mode: fuse::Mode, program: Program) -> Result<Step> {
    let x = inputs["x"].clone().requires_grad_(true)?;
    Ok(Box::new(move || mode.scope(|| program(&x))))
}

pub fn cases() -> Vec<Case> {
    macro_rules! both_ways {
        ($($program:ident),*) => {
            [$((
                stringify!($program),
                (|inputs| prepare(inputs, fuse::Mode::Auto, $program)) as Prepare,
                (|inputs| prepare(inputs, fuse::Mode::Never, $program)) as Prepare,
            )),*]
        };
    }
    let programs = both_ways!(
        read_often,
        rows_read_often,
        running_total,
        doubling,
        costly_chain,
        stepped_while_held,
        residual_block
    );
    let mut cases = Vec::new();
    for (name, ours, stored) in programs {
        let work = Work::new("Deferred, beside stored", "", Mode::Steady, ours);
        let work = Work { peer: None, rival: Some(("nothing deferred", stored)), ..work };
        for rows in [512, 16_384] {
            let input = format!("{}, {rows} x 128", name.replace('_', " "));
            cases.push(work.on(input, move || Ok(named([("x", normal([rows, 128])?)]))));
        }
    }
    cases
}
