//! What optimizers keep, and what they leave alone.

use rushlight::optim::{Adam, Optimizer, Sgd};
use rushlight::{DType, Layout, Result, Tensor, memory};

use super::{OPTIMIZERS, leaf, look_up, loss, start};
use crate::common::{LAYOUTS, assert_fails, device, flat, in_own_process, tensor};

#[test]
fn a_resumed_run_gives_the_same_bits() -> Result<()> {
    for (name, make) in OPTIMIZERS {
        for layout in [Layout::Strided, Layout::Csc] {
            let weight = leaf(start().to_layout(layout)?);
            let mut optimizer = make(&weight);
            (0..3).try_for_each(|step| optimizer.backward_step(&loss(&weight, step)?))?;
            optimizer.set_learning_rate(0.03)?;
            let (copy, saved) = (leaf(weight.detach()), optimizer.state_dict());
            (3..6).try_for_each(|step| optimizer.backward_step(&loss(&weight, step)?))?;

            let mut resumed = make(&copy);
            resumed.load_state_dict(&saved)?;
            (3..6).try_for_each(|step| resumed.backward_step(&loss(&copy, step)?))?;
            assert_eq!(flat(&copy), flat(&weight), "{name}");
        }
    }
    Ok(())
}

#[test]
fn a_failing_load_names_every_fault_and_changes_nothing() -> Result<()> {
    let weight = leaf(start());
    let mut optimizer = Adam::new([&weight], 0.1);
    optimizer.backward_step(&loss(&weight, 0)?)?;
    let contents = |optimizer: &Adam| optimizer.state_dict().values().map(flat).collect::<Vec<_>>();
    let (before, mut state) = (contents(&optimizer), optimizer.state_dict());

    state.insert("state.0.step".into(), tensor(7i64));
    state.insert("param_groups.0.lr".into(), tensor(f64::NAN));
    assert_fails(optimizer.load_state_dict(&state), &["learning rate", "NaN"]);
    state.insert("state.0.exp_avg".into(), tensor([1f64]));
    state.insert("other".into(), tensor(1f64));
    state.remove("state.0.exp_avg_sq");
    let faults = ["must have shape [4, 2]", "exp_avg_sq\" is missing", "\"other\" is unexpected"];
    assert_fails(optimizer.load_state_dict(&state), &faults);
    assert_eq!(contents(&optimizer), before);
    Ok(())
}

#[test]
fn surviving_entries_keep_their_state_through_pruning_and_regrowth() -> Result<()> {
    for layout in [Layout::Coo, Layout::Csr, Layout::Csc] {
        let weight = leaf(tensor([[1f64, 1.], [1., 1.]]));
        let mut optimizer = Sgd::new([&weight], 0.1).momentum(0.5);
        let mut velocity_after = |values: [[f64; 2]; 2], layout| -> Result<Vec<f64>> {
            weight.set_data(&tensor(values).to_layout(layout)?)?;
            optimizer.backward_step(&weight.mul(tensor([[8f64, 16.], [24., 32.]]))?.sum_all()?)?;
            Ok(flat(&optimizer.state_dict()["state.0.momentum_buffer"]))
        };
        assert_eq!(velocity_after([[1., 1.], [1., 1.]], Layout::Strided)?, [8., 16., 24., 32.]);
        assert_eq!(velocity_after([[0., 1.], [1., 0.]], layout)?, [0., 24., 36., 0.]);
        assert_eq!(velocity_after([[1., 0.], [1., 0.]], layout)?, [8., 0., 42., 0.]);
        assert_eq!(
            velocity_after([[1., 0.], [1., 0.]], Layout::Bsc([2, 2]))?,
            [12., 16., 45., 32.]
        );
        assert_eq!(velocity_after([[1., 1.], [1., 1.]], Layout::Strided)?, [14., 24., 46.5, 48.]);
    }
    Ok(())
}

#[test]
fn a_row_sparse_step_leaves_other_rows_alone() -> Result<()> {
    for (name, make) in OPTIMIZERS {
        let table = leaf(start());
        let mut optimizer = make(&table);
        optimizer.backward_step(&loss(&look_up(&table, &[1])?, 0)?)?;
        let before = flat(&table);
        optimizer.backward_step(&loss(&look_up(&table, &[])?, 0)?)?;
        optimizer.backward_step(&loss(&look_up(&table, &[3])?, 0)?)?;
        assert_eq!(flat(&table)[..6], before[..6], "{name}");
        assert_ne!(flat(&table)[6..], before[6..], "{name}");
    }
    Ok(())
}

#[test]
fn a_row_sparse_step_copies_no_table() -> Result<()> {
    in_own_process(|| {
        let table = leaf(Tensor::zeros([1 << 14, 16], DType::F32, device())?);
        let mut optimizer = Adam::new([&table], 0.1);
        let mut step = || optimizer.backward_step(&look_up(&table, &[5, 9000])?.sum_all()?);
        step()?;
        memory::reset_peak();
        let before = memory::stats().live_bytes;
        step()?;
        assert!(memory::stats().peak_bytes - before < 1 << 16);
        Ok(())
    })
}

#[test]
fn a_thousand_steps_on_a_sparse_weight_keep_nnz_and_memory() -> Result<()> {
    in_own_process(|| {
        for layout in LAYOUTS {
            let weight = leaf(Tensor::eye(8, DType::F32, device())?.to_layout(layout)?);
            let x = Tensor::ones([8, 2], DType::F32, device())?;
            let mut optimizer = Sgd::new([&weight], 0.01).momentum(0.9);
            let mut footprint_after = |steps| -> Result<_> {
                for _ in 0..steps {
                    optimizer.backward_step(&weight.matmul(&x)?.square()?.mean_all()?)?;
                }
                let counts = (memory::live_nodes(), memory::live_patterns());
                Ok((weight.nnz()?, memory::stats().live_bytes, counts))
            };
            assert_eq!(footprint_after(2)?, footprint_after(998)?);
            assert!(flat(&weight.matmul(&x)?).iter().all(|y| y.abs() < 1e-4));
        }
        Ok(())
    })
}

#[test]
fn a_graph_keeps_the_values_that_it_saw() -> Result<()> {
    let weight = leaf(tensor([3f64]));
    let earlier = weight.square()?.sum_all()?;
    let mut optimizer = Sgd::new([&weight], 1.);
    optimizer.backward_step(&weight.sum_all()?)?;
    optimizer.zero_grad();
    earlier.backward()?;
    assert_eq!((flat(&weight), flat(&weight.grad().unwrap())), (vec![2.], vec![6.]));
    Ok(())
}

#[test]
fn duplicates_are_one_variable() -> Result<()> {
    let weight = leaf(Tensor::sparse_coo(&tensor([[1i64, 0, 1]]), &tensor([1f64, 2., 3.]), [3])?);
    let mut optimizer = Sgd::new([&weight], 0.5).momentum(0.5);
    (0..2).try_for_each(|_| optimizer.backward_step(&weight.sum_all()?))?;
    assert_eq!(flat(&weight), [0.75, 2.75, 0.]);
    Ok(())
}

#[test]
fn listed_rows_of_many_tasks_step_like_dense_ones() -> Result<()> {
    let values = Tensor::arange(0, 18_000, DType::F64, device())?.reshape([6000, 3])?;
    let rows: Vec<i64> = (0..6000).rev().step_by(2).collect();
    let (listed, dense) = (leaf(values.clone()), leaf(values));
    let picked = dense.index_select(0, &Tensor::from_slice(&rows, -1, device())?)?;
    Sgd::new([&listed], 0.1).momentum(0.5).backward_step(&loss(&look_up(&listed, &rows)?, 0)?)?;
    Sgd::new([&dense], 0.1).momentum(0.5).backward_step(&loss(&picked, 0)?)?;
    assert_eq!(flat(&listed), flat(&dense));
    Ok(())
}

#[test]
fn f32_parameters_collect_steps_too_small_for_their_bf16_compute() -> Result<()> {
    let weight = leaf(tensor([1f32]));
    let mut optimizer = Sgd::new([&weight], 1. / 4096.);
    (0..4).try_for_each(|_| optimizer.backward_step(&weight.to_dtype(DType::BF16)?.sum_all()?))?;
    assert_eq!(flat(&weight), [1. - 1. / 1024.]);
    Ok(())
}
