//! Training from several threads at once, on shared patterns and parameters.

use std::sync::Barrier;
use std::time::Duration;

use rayon::prelude::*;
use rushlight::nn::{self, ParamStore};
use rushlight::optim::{Adam, Optimizer, Sgd};
use rushlight::sparse::{self, Reduce};
use rushlight::{DType, Device, Generator, Layout, Result, Tensor, autograd, linalg};

use super::{assert_well_formed, effort, watched};
use crate::common::flat;

const CPU: Device = Device::Cpu;
const WORKERS: usize = 4;

/// Enough that kernels cut their work into tasks for the pool.
const NODES: usize = 2000;
const EDGES: usize = 20_000;
const WIDTH: usize = 40;

/// Who runs the workers.
#[derive(Clone, Copy, Debug)]
enum Crew {
    Threads,
    Pool(usize),
}

impl Crew {
    fn run<R: Send>(self, work: impl Fn(usize) -> Result<R> + Sync) -> Result<Vec<R>> {
        let (work, start) = (&work, &Barrier::new(WORKERS));
        match self {
            Self::Threads => std::thread::scope(|scope| {
                let spawn = |worker| {
                    scope.spawn(move || {
                        start.wait();
                        work(worker)
                    })
                };
                let threads: Vec<_> = (0..WORKERS).map(spawn).collect();
                threads.into_iter().map(|thread| thread.join().unwrap()).collect()
            }),
            Self::Pool(threads) => {
                let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
                pool.install(|| (0..WORKERS).into_par_iter().map(work).collect())
            }
        }
    }
}

/// Runs `test` with each crew, and fails on a deadlock.
fn with_every_crew(test: fn(Crew) -> Result<()>) {
    let outcome = watched(move |announce| {
        for _ in 0..effort() {
            for crew in [Crew::Threads, Crew::Pool(1), Crew::Pool(3)] {
                rushlight::manual_seed(0);
                announce(format!("{crew:?}"));
                test(crew).unwrap();
            }
        }
    });
    assert_eq!(outcome, Ok(()));
}

/// Always the same graph, on a pattern that has cached nothing. Its weights are small integers.
fn fresh_graph(layout: Layout) -> Result<Tensor> {
    Generator::new(0).scope(|| {
        let edges = Tensor::randint(0, NODES as i64, [2, EDGES], CPU)?;
        Tensor::sparse_coo(&edges, &integers(&[EDGES])?, [NODES, NODES])?.to_layout(layout)
    })
}

/// Their sums are exact in any order.
fn integers(shape: &[usize]) -> Result<Tensor> {
    Tensor::randint(1, 4, shape, CPU)?.to_dtype(DType::F64)
}

/// The weights of a model of its own after two steps on `graph`.
fn train(graph: &Tensor, seed: usize) -> Result<Vec<f64>> {
    Generator::new(seed as u64).scope(|| {
        let store = ParamStore::new(DType::F64, CPU);
        let conv = nn::GcnConv::new(&store, WIDTH, WIDTH)?;
        let mut optimizer = Adam::new(store.parameters(), 0.1);
        for _ in 0..2 {
            let x = Tensor::randn([NODES, WIDTH], DType::F64, CPU)?;
            let hidden = conv.forward(&x, &nn::gcn_norm(graph)?)?.dropout(0.5, true)?;
            let attention = sparse::softmax(&sparse::sampled_dot(graph, &hidden, &x)?, 1)?;
            let output = sparse::mm(&attention.t()?, &hidden, Reduce::Max)?;
            optimizer.backward_step(&output.square()?.mean_all()?)?;
        }
        Ok(store.parameters().iter().flat_map(flat).collect())
    })
}

#[test]
fn models_that_share_a_fresh_graph_learn_what_they_learn_alone() {
    with_every_crew(|crew| {
        for layout in [Layout::Coo, Layout::Csc] {
            let graph = fresh_graph(layout)?;
            let together = crew.run(|worker| train(&graph, worker % 2))?;
            let alone = [train(&fresh_graph(layout)?, 0)?, train(&fresh_graph(layout)?, 1)?];
            assert!(together.chunks(2).all(|pair| pair == alone) && alone[0] != alone[1]);
        }
        Ok(())
    });
}

#[test]
fn gradients_from_all_workers_add_up_in_shared_parameters() {
    with_every_crew(|crew| {
        for layout in [Layout::Coo, Layout::Csr, Layout::Bsc([2, 2])] {
            let x = integers(&[NODES, WIDTH])?;
            let leaves = || {
                [fresh_graph(layout).unwrap(), x.clone()].map(|it| it.requires_grad_(true).unwrap())
            };
            let loss = |[a, x]: &[Tensor; 2]| a.matmul(x)?.square()?.sum_all();
            let (shared, alone) = (leaves(), leaves());
            crew.run(|worker| {
                // One worker's grad mode must not reach another.
                assert!(!autograd::no_grad(|| loss(&shared))?.requires_grad());
                loss(&shared)?.mul(worker + 1)?.backward()
            })?;
            loss(&alone)?.mul((1..=WORKERS).sum::<usize>())?.backward()?;
            assert!(
                shared.map(|leaf| leaf.grad().unwrap()) == alone.map(|leaf| leaf.grad().unwrap())
            );
        }
        Ok(())
    });
}

#[test]
fn no_step_on_a_shared_parameter_is_lost() {
    const STEPS: usize = 5;
    with_every_crew(|crew| {
        for start in [fresh_graph(Layout::Coo)?, integers(&[NODES, WIDTH])?] {
            let weight = start.clone().requires_grad_(true)?;
            weight.sum_all()?.backward()?;
            crew.run(|_| {
                let mut optimizer = Sgd::new([&weight], 1.);
                (0..STEPS).try_for_each(|_| {
                    // A reader sees all of a step or none of it.
                    let moved = start.sub(weight.detach())?;
                    let moved = if moved.is_sparse() { moved.values()? } else { moved };
                    assert_eq!(moved.amax_all()?, moved.amin_all()?);
                    autograd::grad(&[weight.square()?.sum_all()?], &[&weight])?;
                    optimizer.step()
                })
            })?;
            assert!(start.sub(&weight)? == weight.grad().unwrap().mul(WORKERS * STEPS)?);
        }
        Ok(())
    });
}

#[test]
fn solves_share_a_fresh_pattern_and_its_factors() {
    with_every_crew(|crew| {
        let links = fresh_graph(Layout::Csr)?.i((..300, ..300))?;
        let a = sparse::set_diag(&links, 100.)?.requires_grad_(true)?;
        let b = integers(&[300])?;
        let solutions = crew.run(|_| linalg::solve(&a, &b))?;
        let factors = linalg::lu_factor(&a)?;
        let again = crew.run(|_| factors.solve(&b))?;
        assert!(solutions.iter().chain(&again).all(|x| x == &solutions[0]));
        rushlight::check::assert_close(&a.matmul(&solutions[0])?, &b)
    });
}

/// As when one thread prunes a model that others use. An op never mixes the two.
#[test]
fn an_op_sees_a_parameter_before_or_after_it_changes_its_pattern() -> Result<()> {
    rushlight::manual_seed(0);
    type Op = fn(&Tensor, &Tensor) -> Result<Tensor>;
    const OPS: [Op; 10] = [
        |a, x| a.matmul(x),
        |a, x| x.matmul(a),
        |a, x| a.mul(x),
        |a, x| a.add(x),
        |a, _| a.tanh(),
        |a, _| a.sum(0),
        |a, _| a.t(),
        |a, _| a.to_layout(Layout::Coo),
        |a, _| a.narrow(0, 1, 4),
        |a, x| nn::linear(x, a, None),
    ];
    let x = integers(&[8, 8])?;
    let forms = [x.clone(), x.tril(0)?.to_layout(Layout::Csr)?, x.triu(3)?.to_layout(Layout::Csc)?];
    let weight = forms[0].clone().requires_grad_(true)?;
    let read = |(at, op): (usize, &Op)| {
        let expected = forms.each_ref().map(|form| flat(&op(form, &x).unwrap()));
        for result in (0..300 * effort()).map(|_| op(&weight, &x).unwrap()) {
            assert_well_formed(&result);
            assert!(expected.contains(&flat(&result)), "op {at} gave {result}");
            let _may_fail = result.sum_all().and_then(|loss| loss.backward());
        }
    };
    std::thread::scope(|scope| {
        let reader = scope.spawn(|| OPS.iter().enumerate().for_each(read));
        for change in (0..).take_while(|_| !reader.is_finished()) {
            weight.set_data(&forms[change % forms.len()])?;
            // Now and then a backward must get through undisturbed.
            if change % 8 == 0 {
                std::thread::sleep(Duration::from_micros(100));
            }
        }
        Ok(())
    })
}
