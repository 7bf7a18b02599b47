use std::process::Command;
use std::thread;

use rushlight::candle::CandleModule;
use rushlight::nn::Linear;
use rushlight::{DType, Generator, Result, Tensor, manual_seed};

use super::{pool, store};
use crate::common::{device, flat, in_own_process};

fn draw() -> Vec<f64> {
    flat(&Tensor::rand([4], DType::F64, device()).unwrap())
}

#[test]
fn a_program_without_a_seed_draws_other_numbers_in_each_run() -> Result<()> {
    const MARK: &str = "RUSHLIGHT_TEST_DRAWS";
    if std::env::var_os(MARK).is_some() {
        println!("drew {:?}", draw());
        return Ok(());
    }
    let run = || -> Result<String> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args([thread::current().name().unwrap(), "--exact", "--nocapture"]).env(MARK, "1");
        let output = String::from_utf8(command.output()?.stdout).unwrap();
        Ok(output.split_once("drew ").unwrap().1.lines().next().unwrap().into())
    };
    assert_ne!(run()?, run()?);
    Ok(())
}

#[test]
fn a_seed_reaches_pools_and_loader_threads() -> Result<()> {
    in_own_process(|| {
        let pool = pool(4);
        let run = |seed| {
            manual_seed(seed);
            let layer = || flat(Linear::new(&store(), 2, 2).unwrap().weight());
            [pool.install(layer), pool.install(layer), thread::spawn(draw).join().unwrap(), draw()]
        };
        let (first, second) = (run(1), run(2));
        assert_eq!(first, run(1));
        let all = [first, second].concat();
        assert!(all.iter().enumerate().all(|(at, numbers)| !all[..at].contains(numbers)));
        Ok(())
    })
}

#[test]
fn a_thread_keeps_its_own_seed_whatever_others_seed_and_draw() {
    manual_seed(1);
    let first = draw();
    thread::spawn(|| manual_seed(2)).join().unwrap();
    thread::spawn(draw).join().unwrap();
    assert_eq!([first, draw()], Generator::new(1).scope(|| [draw(), draw()]));
}

#[test]
fn a_candle_module_starts_from_the_seed() -> Result<()> {
    let weights = |seed| {
        manual_seed(seed);
        let store = store();
        CandleModule::new(&store, |weights| candle_nn::linear(200, 10, weights))?;
        store.get("weight")
    };
    assert!(weights(1)? == weights(1)? && weights(1)? != weights(2)?);
    // Kaiming's normal distribution for a ReLU.
    approx::assert_relative_eq!(weights(1)?.std_all()?.item::<f64>()?, 0.1, max_relative = 0.1);
    Ok(())
}
