//! Calls each op with arguments that make no sense. It may fail, but not panic, abort or hang.
//!
//! Arguments that are all random seldom pass an op's first check. So each case changes a few
//! arguments of an earlier call that succeeded.

use std::sync::Arc;

use proptest::prelude::RngExt;
use rushlight::autograd::BackwardOptions;
use rushlight::{Result, Tensor};

use super::arguments::{Arguments, Pool};
use super::calls::{self, Call};
use super::{assert_well_formed, effort, pick, rng_for, watched};

const CASES: usize = 100;

/// The most draws of plain arguments that it may take to find some that an op accepts.
const SEARCH: usize = 50_000;

/// Takes the first and second derivatives of `result`.
fn differentiate(result: &Tensor, x: &Arguments) -> Result<()> {
    let seed = result.detach();
    result.backward_with(BackwardOptions::new().gradient(&seed).create_graph(x.flag))?;
    for leaf in [&x.a, &x.b, &x.c] {
        let Some(grad) = leaf.grad() else { continue };
        assert_eq!((grad.shape(), grad.dtype()), (leaf.shape(), leaf.dtype()));
        assert_eq!(grad.layout(), leaf.layout());
        assert_well_formed(&grad);
        if grad.requires_grad() {
            grad.sum_all()?.backward_with(BackwardOptions::new().retain_graph(true))?;
        }
    }
    Ok(())
}

fn attack(name: &str, call: Call, pool: &Pool, announce: &dyn Fn(String)) {
    let rng = &mut rng_for(name);
    announce(format!("{name} with plain arguments"));
    let plain = (0..SEARCH).map(|_| Arguments::plain(pool, rng));
    let mut accepted: Vec<_> = plain.filter(|x| call(&x.tracked()).is_ok()).take(3).collect();
    let found = accepted.len();
    assert!(found > 0, "no arguments were accepted");
    for _ in 0..CASES * effort() {
        let mut arguments = pick(&accepted, rng).clone();
        announce(format!("{name} after changing {arguments}"));
        for _ in 0..rng.random_range(1..5) {
            arguments.change(pool, rng);
        }
        announce(format!("{name} with {arguments}"));
        let x = arguments.tracked();
        let Ok(results) = call(&x) else { continue };
        for result in results.iter().take(3) {
            assert_well_formed(result);
            let _may_fail = differentiate(result, &x);
        }
        accepted.push(arguments);
    }
    println!("{} of {} cases accepted by {name:?}", accepted.len() - found, CASES * effort());
}

fn attack_all(calls: &'static [(&str, Call)]) -> Result<()> {
    let pool = Arc::new(Pool::new()?);
    let fault = |&(name, call): &(&'static str, Call)| {
        let pool = pool.clone();
        watched(move |announce| attack(name, call, &pool, announce)).err()
    };
    let faults: Vec<_> = calls.iter().filter_map(fault).collect();
    assert!(faults.is_empty(), "{faults:#?}");
    Ok(())
}

macro_rules! families {
    ($($test:ident $calls:ident)*) => {$(
        #[test]
        fn $test() -> Result<()> {
            attack_all(calls::$calls)
        }
    )*};
}

families! {
    methods METHODS other_methods OTHER_METHODS constructors CONSTRUCTORS sparse SPARSE
    graph_tools GRAPH_TOOLS
    linalg LINALG autograd AUTOGRAD check CHECK io IO
}

#[test]
fn equality_does_not_depend_on_the_layouts() -> Result<()> {
    let pool = Pool::new()?;
    for a in pool.small() {
        for b in pool.small().filter(|b| b.shape() == a.shape()) {
            assert_eq!(a == b, a.to_dense()? == b.to_dense()?, "{a}\n{b}");
        }
    }
    Ok(())
}
