//! Modes, generators and graphs under rayon's work stealing.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{self, yield_now};

use rayon::prelude::*;
use rushlight::autograd::{self, is_grad_enabled, no_grad};
use rushlight::nn::{Linear, Module};
use rushlight::optim::{Optimizer, Sgd};
use rushlight::{DType, Generator, Result, Tasks, Tensor, manual_seed};

use super::{pool, store};
use crate::common::{assert_fails, device, flat, tensor};

fn randn(shape: [usize; 2]) -> Result<Tensor> {
    Tensor::randn(shape, DType::F64, device())
}

/// Waits in a `join` whose other half ends only after this thread has stolen `stolen`.
fn steal<R: Send>(stolen: impl FnOnce() -> R + Send) -> R {
    let (taken, done) = (AtomicBool::new(false), AtomicBool::new(false));
    let until = |flag: &AtomicBool| {
        while !flag.load(SeqCst) {
            yield_now();
        }
    };
    let waiter = thread::current().id();
    let offered = || {
        assert_eq!(thread::current().id(), waiter);
        let result = stolen();
        done.store(true, SeqCst);
        result
    };
    let other_half = || {
        taken.store(true, SeqCst);
        rayon::join(|| until(&done), offered).1
    };
    rayon::join(|| until(&taken), other_half).1
}

#[test]
fn a_stolen_task_neither_sees_nor_changes_the_waiting_ones_state() {
    let stolen = || {
        manual_seed(2);
        let x = tensor([0.]).requires_grad_(true).unwrap();
        x.sqrt().and_then(|y| y.backward()).is_ok()
    };
    pool(2).install(|| {
        manual_seed(1);
        for _ in 0..3 {
            assert!(no_grad(|| steal(stolen) && steal(stolen) && !is_grad_enabled()));
            assert!(autograd::detect_anomaly(|| steal(stolen)));
            let mut generator = Generator::new(3);
            assert!(generator.scope(|| steal(stolen)));
            assert_eq!([generator, Generator::current()], [3, 1].map(Generator::new));
        }
    });
}

#[test]
fn folds_that_evaluate_in_parallel_learn_what_they_learn_alone() -> Result<()> {
    let fold = |seed: u64| -> Result<Vec<f64>> {
        manual_seed(seed);
        let store = store();
        let (layer, x) = (Linear::new(&store, 4, 1)?, randn([16, 4])?);
        let mut optimizer = Sgd::new(store.parameters(), 0.1);
        let mut losses = Vec::new();
        for _ in 0..4 {
            optimizer
                .backward_step(&layer.forward(&x.dropout(0.5, true)?)?.square()?.mean_all()?)?;
            let row_loss = |row: usize| layer.forward(&x.narrow(0, row, 1)?)?.item::<f64>();
            losses.extend(no_grad(|| {
                (0..16).into_par_iter().map(row_loss).collect::<Result<Vec<_>>>()
            })?);
        }
        Ok(losses)
    };
    let run = |threads| pool(threads).install(|| (0..32).into_par_iter().map(fold).collect());
    let [alone, together]: [Result<Vec<_>>; 2] = [1, 8].map(run);
    assert_eq!(together?, alone?);
    Ok(())
}

#[test]
fn tasks_get_the_mode_and_numbers_of_their_own_for_any_thread_count() -> Result<()> {
    let w = tensor([1.; 32]).requires_grad_(true)?;
    let run = |threads| {
        manual_seed(0);
        let tasks = no_grad(Tasks::new);
        let task = |index| tasks.run(index, || w.dropout(0.5, true));
        pool(threads).install(|| (0..16).into_par_iter().map(task).collect::<Result<Vec<_>>>())
    };
    let results = run(4)?;
    assert!(results.iter().all(|result| !result.requires_grad()));
    assert!(results.iter().enumerate().all(|(at, result)| !results[..at].contains(result)));
    assert_eq!(results, run(1)?);
    let draws = [(); 2].map(|()| Tasks::new().run(0, || randn([1, 1]).unwrap()));
    assert_ne!(draws[0], draws[1]);
    Ok(())
}

#[test]
fn a_task_under_no_grad_is_told_so() {
    let x = tensor(1.).requires_grad_(true).unwrap();
    let result = pool(1).install(|| no_grad(|| rayon::join(|| x.exp()?.backward(), || ()).0));
    assert_fails(result, &["rayon task", "no_grad", "Tasks::run"]);
}

#[test]
fn gradient_bits_do_not_depend_on_when_or_where_nodes_were_recorded() -> Result<()> {
    manual_seed(0);
    let (w, x) = (randn([6, 6])?.requires_grad_(true)?, randn([24, 6])?);
    type Part<'a> = &'a (dyn Fn(usize) -> Tensor + Sync);
    let gradient = |parts: &dyn Fn(Part<'_>) -> Vec<Tensor>| {
        let shared = w.tanh()?;
        let part = |row| x.narrow(0, row, 1)?.matmul(&shared)?.sin()?.matmul(&w)?.sum_all();
        let loss = Tensor::stack(&parts(&|row| part(row).unwrap()), 0)?.sum_all()?;
        autograd::grad(&[loss], &[&w]).map(|gradients| flat(&gradients[0]))
    };
    let expected = gradient(&|part| (0..24).map(part).collect())?;
    let backwards = gradient(&|part| {
        let parts: Vec<_> = (0..24).rev().map(part).collect();
        parts.into_iter().rev().collect()
    })?;
    assert_eq!(backwards, expected);
    let pool = pool(4);
    for _ in 0..10 {
        let found = gradient(&|part| pool.install(|| (0..24).into_par_iter().map(part).collect()))?;
        assert_eq!(found, expected);
    }
    Ok(())
}
