use std::sync::Arc;

use rushlight::io::Checkpoint;
use rushlight::nn::{BatchNorm, Init, Module, ParamStore};
use rushlight::optim::{Adam, Optimizer, ParamGroup, Schedule, Sgd};
use rushlight::{DType, ErrorKind, Layout, Result, Tasks, Tensor, autograd, manual_seed};

use super::{contents, pool, store};
use crate::common::{LAYOUTS, assert_fails, device, flat, tensor};

/// A store with `names` in this order, and an optimizer with a group for each.
fn model(store: ParamStore, names: [&str; 2]) -> Result<(ParamStore, Adam)> {
    let [first, second] = names.map(|name| store.parameter(name, [2], Init::Ones));
    Ok((store, Adam::new([first?], 0.1).group(ParamGroup::new([second?], 0.2))))
}

fn train((store, optimizer): &mut (ParamStore, Adam)) -> Result<Vec<(String, Vec<f64>)>> {
    let loss = store.get("q")?.square()?.sub(store.get("k")?.exp()?)?.sum_all()?;
    optimizer.backward_step(&loss)?;
    Ok(contents(store.state_dict()))
}

#[test]
fn optimizer_state_follows_names() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("run.safetensors");
    let scoped = |scope: &str| if scope.is_empty() { store() } else { store().scope(scope) };
    for [from, to] in [["", ""], ["old", "new.inner"], ["", "new"], ["old", ""]] {
        let mut saved = model(scoped(from), ["q", "k"])?;
        train(&mut saved)?;
        Checkpoint::new(&saved.0, &saved.1).save(&path)?;
        let mut rebuilt = model(scoped(to), ["k", "q"])?;
        Checkpoint::load(&path)?.restore(&rebuilt.0, &mut rebuilt.1)?;
        assert_eq!(rebuilt.1.learning_rates(), [0.2, 0.1]);
        assert_eq!(train(&mut rebuilt)?, train(&mut saved)?);
    }
    Ok(())
}

#[test]
fn the_state_of_other_parameters_or_groups_is_refused() -> Result<()> {
    let mut saved = model(store(), ["q", "k"])?;
    train(&mut saved)?;
    let mut state = saved.1.state_dict();
    let mut one_group = Adam::new(saved.0.parameters(), 0.1);
    assert_fails(one_group.load_state_dict(&state), &["group 0", "[0.1, 0.2]"]);

    let (_, mut other) = model(store(), ["q", "v"])?;
    assert_fails(other.load_state_dict(&state), &["missing [\"v\"]", "unexpected [\"k\"]"]);
    state.retain(|name, _| !name.ends_with("param_names"));
    other.load_state_dict(&state)?;
    assert_eq!(other.state_dict()["state.1.exp_avg"], state["state.1.exp_avg"]);
    Ok(())
}

#[test]
fn a_schedule_that_is_made_after_a_restore_goes_on_as_the_saved_one() -> Result<()> {
    let halving = |optimizer: &Adam| Schedule::step(optimizer, 1, 0.5);
    let (saved_store, mut saved) = model(store(), ["q", "k"])?;
    halving(&saved).apply(&mut saved, 1)?;
    let (store, mut resumed) = model(store(), ["k", "q"])?;
    Checkpoint::new(&saved_store, &saved).restore(&store, &mut resumed)?;
    halving(&resumed).apply(&mut resumed, 2)?;
    assert_eq!(resumed.learning_rates(), [0.05, 0.025]);
    // A later schedule starts from the present rates.
    halving(&resumed).apply(&mut resumed, 1)?;
    assert_eq!(resumed.learning_rates(), [0.025, 0.0125]);
    Ok(())
}

#[test]
fn an_entry_that_leaves_a_pattern_loses_its_state() -> Result<()> {
    let full = Tensor::ones([4, 4], DType::F64, device())?;
    let half = full.mul(tensor([[1.], [1.], [0.], [0.]]))?;
    for layout in LAYOUTS.into_iter().chain([Layout::Strided]) {
        let p = full.to_layout(layout)?.requires_grad_(true)?;
        let mut optimizer = Sgd::new([&p], 1.).momentum(0.5);
        optimizer.backward_step(&p.sum_all()?)?;

        p.set_data(&half.to_layout(if p.is_sparse() { layout } else { Layout::Csr })?)?;
        assert_eq!(optimizer.state_dict()["state.0.momentum_buffer"], half);
        p.set_data(&full.to_layout(layout)?.mul(0.)?)?;
        optimizer.backward_step(&p.mul(0.)?.sum_all()?)?;
        assert_eq!(p, half.mul(-0.5)?, "{layout}");
    }
    Ok(())
}

#[test]
fn a_step_that_runs_out_of_memory_changes_nothing() -> Result<()> {
    let huge = tensor(1.).expand([1usize << 44])?;
    let (first, second) = (tensor([1.]).requires_grad_(true)?, huge.clone().requires_grad_(true)?);
    let mut optimizer = Adam::new([&first, &second], 0.1);
    first.set_grad(&tensor([1.]))?;
    // Once before the first has any state, and once after.
    for _ in 0..2 {
        second.set_grad(&huge)?;
        let before = (flat(&first), contents(optimizer.state_dict()));
        assert_eq!(optimizer.step().unwrap_err().kind(), ErrorKind::OutOfMemory);
        assert_eq!((flat(&first), contents(optimizer.state_dict())), before);
        second.zero_grad();
        optimizer.step()?;
        assert_ne!(flat(&first), before.0);
    }
    Ok(())
}

#[test]
fn recomputation_updates_running_statistics_once() -> Result<()> {
    type Block = Arc<dyn Fn(&[Tensor]) -> Result<Tensor> + Send + Sync>;
    fn checkpointed(block: Block) -> Block {
        Arc::new(move |x| {
            let block = block.clone();
            autograd::checkpoint(move |x| block(x), x)
        })
    }
    fn in_a_task(block: Block) -> Block {
        Arc::new(move |x| {
            let tasks = Tasks::new();
            pool(1).install(|| tasks.run(0, || block(x)))
        })
    }
    manual_seed(0);
    let wrappers: [fn(Block) -> Block; 3] = [|block| block, checkpointed, in_a_task];
    for wrap in wrappers {
        let store = store();
        let layer = BatchNorm::new(&store, 1)?;
        let block = checkpointed(wrap(Arc::new(move |x| layer.forward(&x[0]))));
        block(&[tensor([[9.], [11.]])])?.sum_all()?.backward()?;
        assert_eq!(flat(&store.get("bias")?.grad().unwrap()), [2.]);
        assert_eq!(store.get("running_mean")?.item::<f64>()?, 1.);
        assert_eq!(store.get("num_batches_tracked")?.item::<i64>()?, 1);
    }
    Ok(())
}

#[test]
fn recomputation_sees_a_buffer_as_the_first_run_did() -> Result<()> {
    manual_seed(0);
    let (scale, x) = (store().buffer("scale", &tensor(1.))?, tensor(1.).requires_grad_(true)?);
    let captured = scale.clone();
    let double = move |x: &[Tensor]| {
        captured.set_data(&captured.mul(2)?)?;
        x[0].mul(&captured)
    };
    let y = autograd::checkpoint(double.clone(), &[autograd::checkpoint(double, &[&x])?])?;
    y.backward()?;
    assert_eq!([&y, &x.grad().unwrap(), &scale].map(flat), [[8.], [8.], [4.]]);
    Ok(())
}

#[test]
fn recomputation_repeats_its_masks_on_a_thread_without_a_seed() -> Result<()> {
    let x = tensor([1.; 64]).requires_grad_(true)?;
    let block = |x: &[Tensor]| {
        pool(1).install(|| Tensor::rand([1], DType::F32, device()))?;
        x[0].dropout(0.5, true)
    };
    let y = autograd::checkpoint(block, &[&x])?;
    y.sum_all()?.backward()?;
    assert_eq!(x.grad().unwrap(), y);
    Ok(())
}
