//! No safe call changes memory under rushlight, or brings unchecked positions to a kernel.

use std::panic::{AssertUnwindSafe, catch_unwind};

use candle_core::Var;
use rushlight::candle::CandleModule;
use rushlight::nn::Module;
use rushlight::{Result, Tensor, nn};
use rushlight_dense::{Array, Groups, IndexMap, Indices, Offsets};

use super::store;
use crate::common::{assert_fails, device, flat, tensor};

#[test]
fn labels_from_candle_stay_what_they_were() -> Result<()> {
    let theirs = Var::new(&[0i64, 0], &device().to_candle()?)?;
    let (labels, logits) = (Tensor::from_candle(&theirs)?, tensor([[5., 0.], [5., 0.]]));
    let before = nn::cross_entropy(&logits, &labels)?;
    theirs.set(&theirs.ones_like()?)?;
    assert_eq!(labels.to_vec::<i64>()?, [0, 0]);
    assert_eq!(nn::cross_entropy(&logits, &labels)?, before);
    Ok(())
}

#[test]
fn backward_sees_the_operand_that_forward_took_from_or_gave_to_candle() -> Result<()> {
    let theirs = Var::new(&[1., 2.], &device().to_candle()?)?;
    let (later, ours) = (theirs.affine(100., 0.)?, tensor([1., 2.]));
    let given = ours.to_candle()?;
    for operand in [Tensor::from_candle(&theirs)?, ours] {
        let w = tensor([1., 1.]).requires_grad_(true)?;
        let loss = w.mul(operand)?.sum_all()?;
        theirs.set(&later)?;
        given.slice_set(&later, 0, 0)?;
        loss.backward()?;
        assert_eq!(flat(&w.grad().unwrap()), [1., 2.]);
    }
    Ok(())
}

#[test]
fn a_candle_module_cannot_write_to_its_input() -> Result<()> {
    rushlight::manual_seed(1);
    let overwrite =
        |x: &candle_core::Tensor| x.slice_set(&x.zeros_like()?, 0, 0).map(|()| x.clone());
    let x = tensor([1., 2.]);
    let y = CandleModule::new(&store(), move |_| Ok(overwrite))?.forward(&x)?;
    assert_eq!([&x, &y].map(flat), [[1., 2.], [0., 0.]]);
    Ok(())
}

#[test]
fn lists_and_offsets_out_of_range_are_refused() -> Result<()> {
    for stray in [3, 1 << 32, usize::MAX - 1] {
        assert_fails(Indices::from_slice(&[0, stray], 3).map(drop), &["out of range"]);
    }
    for bounds in [[1, 2, 3], [0, 2, 1], [0, Indices::NONE, 1]] {
        assert_fails(Offsets::from_fn(2, |at| bounds[at]).map(drop), &["never fall"]);
    }
    let built = |list: [i32; 2]| Indices::build(2, |out| out.copy_from_slice(&list)).unwrap();
    let x = Array::from_slice(&[1f32, 2.])?.to_device(device())?;
    let groups = Groups { offsets: Offsets::from_fn(2, |at| at)?, members: Some(built([0, 2])) };
    let misuses: [&dyn Fn(); 8] = [
        &|| drop(IndexMap::new(Indices::from_slice(&[0, 2], 3).unwrap(), 2)),
        &|| drop(IndexMap::new(built([0, -1]), 2)),
        &|| drop(IndexMap::partial(built([0, -2]), 2)),
        &|| drop(IndexMap::injective(built([0, 2]), 2)),
        &|| drop(IndexMap::permutation(built([1, 2]))),
        &|| drop(IndexMap::grouped(built([0, 1]), groups.clone())),
        &|| drop(built([0, 2]).gather_rows(&x)),
        &|| drop(built([0, 2]).scatter_rows(&x)),
    ];
    for (at, misuse) in misuses.into_iter().enumerate() {
        assert!(catch_unwind(AssertUnwindSafe(misuse)).is_err(), "misuse {at}");
    }
    Ok(())
}

#[test]
fn a_position_listed_twice_is_never_written_by_two_tasks() -> Result<()> {
    let (list, x) = (Indices::from_slice(&[2, 0, 2], 3)?, Array::from_slice(&[1f32, 2., 4.])?);
    let x = x.to_device(device())?;
    assert_fails(list.scatter_rows(&x).map(drop), &["listed twice"]);
    for map in [IndexMap::injective(list.clone(), 3), IndexMap::permutation(list)] {
        assert_eq!(map.sum(&x, 0)?.to_vec::<f32>()?, [2., 0., 5.]);
    }
    Ok(())
}
