//! Deferring makes no program do much more work, or hold more memory.

use rushlight::optim::{Optimizer, Sgd};
use rushlight::{DType, Device, Result, Tensor, memory};

use super::{by_default, computations, leaf, normal, passes};
use crate::common::{device, flat, in_own_process};

const LEN: usize = 1 << 16;

#[test]
fn a_costly_result_that_is_read_often_is_stored() -> Result<()> {
    by_default(|| {
        let (x, index) = (normal([64, 64])?, Tensor::randint(0, 64, [1024], device())?);
        for result in [normal([LEN])?.tanh()?, x.index_select(0, &index)?.tanh()?] {
            let read = || (0..40).try_for_each(|_| result.sum_all().map(drop));
            let count = computations("tanh", read)?;
            assert!((1..=8).contains(&count), "{count} times");
        }
        Ok(())
    })
}

#[test]
fn backward_through_a_long_chain_repeats_each_op_a_few_times() -> Result<()> {
    by_default(|| {
        let x = leaf([LEN])?;
        let step = || (0..100).try_fold(x.clone(), |y, _| y.sin())?.sum_all()?.backward();
        let count = computations("sin", step)?;
        assert!(count <= 400, "{count} times");
        Ok(())
    })
}

#[test]
fn long_and_doubling_chains_compute_each_op_once() -> Result<()> {
    by_default(|| {
        let mut total = Tensor::zeros([LEN], DType::F32, device())?;
        let count = computations("add", || {
            (0..500).try_for_each(|_| total.add(1).map(|sum| total = sum))?;
            (0..100).try_for_each(|_| total.add(&total)?.mul(0.5).map(|mean| total = mean))?;
            total.compute().map(drop)
        })?;
        assert_eq!((count, flat(&total)[LEN - 1]), (600, 500.));
        Ok(())
    })
}

#[test]
fn small_tensors_are_never_deferred() -> Result<()> {
    by_default(|| {
        let x = leaf([LEN - 1])?;
        assert_eq!(passes(|| x.mul(&x)?.tanh()?.sum_all()?.backward())?, []);
        Ok(())
    })
}

#[test]
fn an_expression_keeps_the_values_that_it_saw() -> Result<()> {
    by_default(|| {
        let weight = Tensor::ones([LEN], DType::F32, device())?.requires_grad_(true)?;
        let before = weight.mul(3)?;
        Sgd::new([weight.clone()], 0.5).backward_step(&weight.sum_all()?)?;
        let after = weight.mul(3)?;
        weight.set_data(&weight.detach().mul(0)?)?;
        assert_eq!([before, after, weight].map(|x| flat(&x)[7]), [3., 1.5, 0.]);
        Ok(())
    })
}

#[test]
fn threads_that_read_one_expression_compute_it_once() -> Result<()> {
    by_default(|| {
        for _ in 0..20 {
            let x = normal([LEN])?;
            let (inner, expected) = (x.exp()?, flat(&x.exp()?.add(1)?));
            let (shared, start) = (inner.add(1)?, std::sync::Barrier::new(4));
            let read = || {
                start.wait();
                computations("add", || {
                    assert_eq!(flat(&shared), expected);
                    inner.compute().map(drop)
                })
            };
            let counts = std::thread::scope(|scope| {
                [0; 4].map(|_| scope.spawn(read)).map(|it| it.join().unwrap())
            });
            assert_eq!(counts.into_iter().sum::<Result<usize>>()?, 1);
        }
        Ok(())
    })
}

#[test]
fn a_result_holds_little_more_than_its_size() -> Result<()> {
    let fresh = |arrays: usize| Tensor::rand([arrays * LEN], DType::F32, Device::Cpu);
    let arrays = |bytes: usize| (bytes + 2 * LEN) / (4 * LEN);
    let keeps = |name: &str, peak: usize, make: &dyn Fn() -> Result<Tensor>| {
        memory::reset_peak();
        let result = make()?;
        let stats = memory::stats();
        assert!(arrays(stats.live_bytes) <= 1, "{name} keeps {} bytes", stats.live_bytes);
        assert!(arrays(stats.peak_bytes) <= peak, "{name} took {} bytes", stats.peak_bytes);
        result.compute().map(drop)
    };
    in_own_process(|| {
        by_default(|| {
            keeps("a slice", 41, &|| fresh(40)?.narrow(0, 5, LEN)?.mul(2))?;
            keeps("a large slice", 4, &|| fresh(3)?.narrow(0, 5, LEN)?.mul(2))?;
            keeps("some rows", 41, &|| {
                let rows = Tensor::arange(0, 256, DType::I64, Device::Cpu)?;
                fresh(40)?.reshape((-1, 256))?.index_select(0, &rows)
            })?;
            keeps("a sum", 3, &|| fresh(1)?.add(fresh(1)?))?;
            keeps("a chain", 5, &|| fresh(1)?.exp()?.mul(fresh(1)?.add(1)?)?.sub(fresh(1)?))?;
            keeps("a cast", 3, &|| {
                Tensor::rand([LEN], DType::F64, Device::Cpu)?.to_dtype(DType::F32)
            })?;
            keeps("a running total", 3, &|| {
                let mut total = fresh(1)?;
                for _ in 0..50 {
                    total = total.add(fresh(1)?)?;
                }
                Ok(total)
            })
        })
    })
}
