//! Against what `record.py` saw PyTorch do.

use std::collections::BTreeMap;

use rushlight::optim::{Optimizer, Schedule, Sgd};
use rushlight::{DType, Layout, Result, Tensor};

use super::{OPTIMIZERS, assert_near, leaf, look_up, loss, start};
use crate::common::{LAYOUTS, device, flat};

fn recorded(name: &str) -> Vec<f64> {
    let all: BTreeMap<String, Vec<f64>> =
        serde_json::from_str(include_str!("recorded.json")).unwrap();
    all[name].clone()
}

#[test]
fn twenty_steps_match_in_every_layout() -> Result<()> {
    for (name, make) in OPTIMIZERS {
        for layout in LAYOUTS.into_iter().chain([Layout::Strided]) {
            for (dtype, tolerance) in [(DType::F64, 1e-12), (DType::F32, 1e-5)] {
                let weight = leaf(start().to_dtype(dtype)?.to_layout(layout)?);
                let mut optimizer = make(&weight);
                (0..20).try_for_each(|step| optimizer.backward_step(&loss(&weight, step)?))?;
                assert_eq!(weight.layout(), layout);
                assert_near(&flat(&weight), &recorded(name), tolerance, name);
            }
        }
    }
    Ok(())
}

#[test]
fn twenty_row_sparse_steps_match() -> Result<()> {
    for (name, make) in
        OPTIMIZERS.into_iter().filter(|(name, _)| ["sgd", "adam", "adagrad"].contains(name))
    {
        let table = leaf(start());
        let mut optimizer = make(&table);
        for step in 0..20 {
            optimizer.backward_step(&loss(&look_up(&table, &[step % 3, 0, step % 2])?, step)?)?;
            assert!(table.grad().unwrap().is_sparse());
        }
        assert_near(&flat(&table), &recorded(&format!("{name} rows")), 1e-12, name);
    }
    Ok(())
}

#[test]
fn a_parameter_of_many_tasks_matches_in_every_copy() -> Result<()> {
    for (name, make) in OPTIMIZERS.into_iter().filter(|(name, _)| *name == "adam tuned") {
        let weight = leaf(start().repeat([1100, 1])?);
        let mut optimizer = make(&weight);
        (0..20).try_for_each(|step| optimizer.backward_step(&loss(&weight, step)?))?;
        assert_near(&flat(&weight), &recorded(name).repeat(1100), 1e-12, name);
    }
    Ok(())
}

#[test]
fn a_half_precision_step_is_the_rounded_f32_step() -> Result<()> {
    for (name, make) in OPTIMIZERS {
        for half in [DType::F16, DType::BF16] {
            let [narrow, wide] = [half, DType::F32].map(|dtype| {
                let weight = leaf(start().to_dtype(dtype)?);
                weight.set_grad(&start().flip(0)?)?;
                make(&weight).step()?;
                weight.to_dtype(half)
            });
            assert_eq!(flat(&narrow?), flat(&wide?), "{name}");
        }
    }
    Ok(())
}

#[test]
fn schedules_match() -> Result<()> {
    let mut optimizer = Sgd::new([leaf(Tensor::zeros([1], DType::F32, device())?)], 0.1);
    let schedules = [
        ("step", Schedule::step(&optimizer, 3, 0.5)),
        ("cosine", Schedule::cosine(&optimizer, 8, 0.01)),
        ("warm cosine", Schedule::cosine(&optimizer, 5, 0.).warmup(3, 0.25)),
    ];
    for (name, schedule) in schedules {
        for (time, rate) in recorded(name).into_iter().enumerate() {
            schedule.apply(&mut optimizer, time)?;
            assert_near(&optimizer.learning_rates(), &[rate], 1e-15, name);
        }
    }
    Ok(())
}
