//! Peers that run in this process: our own dense ops, and candle's autograd.

use candle_core::Var;
use candle_nn::{AdamW, Module, Optimizer, ParamsAdamW};
use rushlight::autograd::{self, BackwardOptions};
use rushlight::{Result, Tensor, nn};

use crate::case::{Inputs, Step};
use crate::inputs::csr;
use crate::training::{DECAY, RATE};

pub fn dense_product(inputs: &Inputs) -> Result<Step> {
    let (a, x) = (csr(inputs, "a")?.to_dense()?, inputs["x"].clone());
    Ok(Box::new(move || a.matmul(&x)))
}

pub fn dense_layer(inputs: &Inputs) -> Result<Step> {
    let (mask, seed) = (csr(inputs, "a")?, inputs["y"].clone());
    let weight = mask.to_dense()?.requires_grad_(true)?;
    let x = inputs["x"].clone().requires_grad_(true)?;
    Ok(Box::new(move || {
        let (y, options) = (nn::linear(&x, &weight, None)?, BackwardOptions::new().gradient(&seed));
        autograd::grad_with(&[y], &[&weight, &x], options)?[0].sparse_mask(&mask)
    }))
}

fn variable(x: &Tensor) -> Result<Var> {
    Ok(Var::from_tensor(&x.to_candle()?.copy()?)?)
}

pub fn candle_mlp(inputs: &Inputs) -> Result<Step> {
    let (mut layers, mut variables) = (Vec::new(), Vec::new());
    for layer in 0..3 {
        let [weight, bias] =
            ["weight", "bias"].map(|name| variable(&inputs[&format!("weights.{layer}.{name}")]));
        let (weight, bias) = (weight?, bias?);
        layers.push(candle_nn::Linear::new(
            weight.as_tensor().clone(),
            Some(bias.as_tensor().clone()),
        ));
        variables.extend([weight, bias]);
    }
    let settings = ParamsAdamW { lr: RATE, weight_decay: 0., ..Default::default() };
    let mut optimizer = AdamW::new(variables.clone(), settings)?;
    let (x, labels) = (inputs["x"].to_candle()?, inputs["labels"].to_candle()?);
    Ok(Box::new(move || {
        let hidden = layers[1].forward(&layers[0].forward(&x)?.relu()?)?.relu()?;
        let loss = candle_nn::loss::cross_entropy(&layers[2].forward(&hidden)?, &labels)?;
        let mut gradients = loss.backward()?;
        // candle has only AdamW, so Adam's decay goes into the gradients.
        for variable in &variables {
            let gradient = gradients.remove(variable).expect("every weight is in the graph");
            gradients.insert(variable, (gradient + variable.detach() * DECAY)?);
        }
        optimizer.step(&gradients)?;
        Tensor::from_candle(&loss)
    }))
}

pub fn candle_adds(inputs: &Inputs) -> Result<Step> {
    let x = variable(&inputs["x"])?;
    Ok(Box::new(move || {
        let sum = (0..1000).try_fold(x.as_tensor().clone(), |sum, _| sum.add(&x))?;
        Tensor::from_candle(sum.sum_all()?.backward()?.get(&x).expect("x is in the graph"))
    }))
}
