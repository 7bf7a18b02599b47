//! A learning rate that falls on a plateau.

use rushlight::Result;
use rushlight::io::Checkpoint;
use rushlight::nn::{Init, ParamStore};
use rushlight::optim::{Optimizer, PlateauOptions, ReduceLrOnPlateau, Sgd};

use crate::common::{assert_fails, device, tensor};

const METRICS: [f64; 14] = [5., 4., 3.9, 3.95, 4., f64::NAN, 3., 3., 3.1, 6., 6., 6.2, 6., 6.];

/// The rate after each metric. Before the one at `stop`, all is saved, dropped and loaded.
fn rates(options: &PlateauOptions, metrics: &[f64], stop: usize) -> Result<Vec<f64>> {
    let store = ParamStore::new(rushlight::DType::F32, device());
    store.parameter("weight", 1, Init::Ones)?;
    let fresh = || ReduceLrOnPlateau::new_with(options.clone());
    let (mut optimizer, mut plateau) = (Sgd::new(store.parameters(), 1.), fresh()?);
    let (folder, mut rates) = (tempfile::tempdir()?, vec![]);
    for (epoch, &metric) in metrics.iter().enumerate() {
        if epoch == stop {
            let path = folder.path().join("run.safetensors");
            Checkpoint::new(&store, &optimizer).with("plateau", &plateau.state()?).save(&path)?;
            (optimizer, plateau) = (Sgd::new(store.parameters(), 1.), fresh()?);
            let checkpoint = Checkpoint::load(&path)?;
            checkpoint.restore(&store, &mut optimizer)?;
            plateau.load_state(&checkpoint.get("plateau")?)?;
        }
        plateau.step(&mut optimizer, metric)?;
        rates.extend(optimizer.learning_rates());
    }
    Ok(rates)
}

/// The expected rates are what PyTorch's `ReduceLROnPlateau` gives, in sixteenths.
#[test]
fn rates_are_pytorchs_wherever_the_run_resumes() -> Result<()> {
    let halving = || PlateauOptions::new().factor(0.5).patience(1);
    for (options, expected) in [
        (halving(), [16, 16, 16, 16, 8, 8, 8, 8, 4, 4, 2, 2, 1, 1]),
        (halving().threshold(0.05).cooldown(2), [16, 16, 16, 8, 8, 8, 8, 8, 4, 4, 4, 4, 2, 2]),
        (halving().maximize(true).min_lr(0.125), [16, 16, 8, 8, 4, 4, 2, 2, 2, 2, 2, 2, 2, 2]),
        (
            halving().relative(false).threshold(0.5).eps(0.2),
            [16, 16, 16, 8, 8, 4, 4, 4, 4, 4, 4, 4, 4, 4],
        ),
    ] {
        for stop in [0, 4, 5, 9] {
            assert_eq!(rates(&options, &METRICS, stop)?, expected.map(|n: u8| f64::from(n) / 16.));
        }
    }
    Ok(())
}

#[test]
fn a_negative_metric_can_stall_too() -> Result<()> {
    assert_eq!(rates(&PlateauOptions::new().patience(1), &[-2.; 3], 0)?, [1., 1., 0.1]);
    Ok(())
}

#[test]
fn bad_input_is_refused() {
    assert_fails(ReduceLrOnPlateau::new_with(PlateauOptions::new().factor(1.)), &["factor"]);
    assert_fails(ReduceLrOnPlateau::new().load_state(&tensor([1f64, -1., 0.])), &["`state`"]);
}
