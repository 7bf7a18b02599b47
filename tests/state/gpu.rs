//! A bad index, which a GPU finds only after its op has returned.

use rushlight::optim::{Adam, Optimizer, clip_grad_norm};
use rushlight::{DType, Device, Result, Tensor, nn};

use super::contents;
use crate::common::{assert_fails, flat};

const GPU: Device = Device::Cuda(0);
const WORDS: [&str; 2] = ["index 7", "out of range"];

type Loss = fn(&Tensor, &Tensor) -> Result<Tensor>;

const LOSSES: [Loss; 4] = [
    |w, index| nn::cross_entropy(w, index),
    |w, index| w.index_select(0, index)?.sum_all(),
    |w, index| w.gather(1, &index.unsqueeze(1)?)?.sum_all(),
    |w, index| nn::embedding(index, w)?.sum_all(),
];

#[test]
fn no_step_applies_after_a_bad_index_and_each_use_of_it_is_an_error() -> Result<()> {
    for loss in LOSSES {
        let w = Tensor::ones([2, 2], DType::F32, GPU)?.requires_grad_(true)?;
        let (bad, mut optimizer) = (Tensor::new([0i64, 7], GPU)?, Adam::new([&w], 0.1));
        let before = contents(optimizer.state_dict());
        for _ in 0..2 {
            assert_fails(optimizer.backward_step(&loss(&w, &bad)?), &WORDS);
            assert_fails(optimizer.step(), &WORDS);

            let printed = loss(&w, &bad)?;
            assert!([(); 2].iter().all(|()| printed.to_string().contains(WORDS[0])));
            assert_fails(printed.item::<f32>(), &WORDS);
            assert_fails(optimizer.backward_step(&printed), &WORDS);

            let read = loss(&w, &bad)?;
            read.backward()?;
            assert_fails(read.item::<f32>(), &WORDS);
            clip_grad_norm([&w], 1.)?;
            assert_fails(optimizer.step(), &WORDS);
        }
        assert_eq!((flat(&w), contents(optimizer.state_dict())), (vec![1.; 4], before));
        optimizer.backward_step(&loss(&w, &Tensor::new([0i64, 1], GPU)?)?)?;
        assert_ne!(flat(&w), [1.; 4]);
    }
    Ok(())
}
