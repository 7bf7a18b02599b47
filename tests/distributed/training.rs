//! Whole runs. Each rank leaves its results in a file, for the test to compare.

use std::path::{Path, PathBuf};
use std::process::Command;

use rushlight::distributed::World;
use rushlight::io::Checkpoint;
use rushlight::{DType, Generator, Result};

use super::job::{as_rank, fails, succeeds};
use super::model::{Model, STEPS};
use crate::common::{flat, tensor};

fn result_file(folder: impl AsRef<Path>, rank: usize) -> PathBuf {
    folder.as_ref().join(format!("rank{rank}.safetensors"))
}

/// A rank's own model, optimizer and generator.
fn leave_result(world: &World, model: &Model, folder: &str) -> Result<()> {
    Checkpoint::new(&model.store, &model.optimizer).save(result_file(folder, world.rank()))
}

fn results(folder: &Path, ranks: usize) -> Vec<Vec<u8>> {
    (0..ranks).map(|rank| std::fs::read(result_file(folder, rank)).unwrap()).collect()
}

fn distance(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| (a - b).abs()).max_by(f64::total_cmp).unwrap()
}

fn ranks_match_one_process(dtype: DType, tolerance: f64) -> Result<()> {
    as_rank(|world, folder| {
        let mut model = Model::new(dtype, world.rank() as u64)?;
        world.broadcast_parameters(&model.store)?;
        (0..STEPS).try_for_each(|step| model.shared_step(world, step))?;
        // Then nothing in the files may differ.
        rushlight::manual_seed(0);
        leave_result(world, &model, folder)
    });
    let mut plain = Model::new(dtype, 0)?;
    let start = plain.store.state_dict();
    (0..STEPS).try_for_each(|step| plain.plain_step(step))?;

    for ranks in [2, 3] {
        let folder = tempfile::tempdir()?;
        succeeds(ranks, folder.path().to_str().unwrap());
        let files = results(folder.path(), ranks);
        assert!(files.iter().all(|file| *file == files[0]), "the ranks' bits differ");

        let (shared, mut worst) = (Checkpoint::load(result_file(&folder, 0))?, 0f64);
        for (name, expected) in plain.store.named_parameters() {
            let got = &shared.model()[&name];
            assert_eq!(got.layout(), expected.layout());
            let moved = distance(&flat(got), &flat(&start[&name]));
            assert!(if name == "unused" { moved == 0. } else { moved > 0.01 }, "{name}: {moved}");
            let error = distance(&flat(got), &flat(&expected));
            assert!(error <= tolerance, "{name} is off by {error:e} on {ranks} ranks");
            worst = worst.max(error);
        }
        println!("{dtype}, {ranks} ranks: identical bits, within {worst:.1e} of one process");
    }
    Ok(())
}

#[test]
fn ranks_match_one_process_in_f64() -> Result<()> {
    ranks_match_one_process(DType::F64, 1e-13)
}

#[test]
fn ranks_match_one_process_in_f32() -> Result<()> {
    ranks_match_one_process(DType::F32, 1e-5)
}

/// Saves after every fifth step. If the folder holds a file `doomed`, the last rank is killed.
fn train_with_checkpoints(world: &World, folder: &str) -> Result<()> {
    let path = Path::new(folder).join("run.safetensors");
    let mut model = Model::new(DType::F32, 0)?;
    model.dropout = 0.25;
    world.broadcast_parameters(&model.store)?;
    world.fork_generator();
    let first = match world.resume(&path, &model.store, &mut model.optimizer)? {
        Some(checkpoint) => checkpoint.get("steps")?.item::<i64>()? as usize,
        None => 0,
    };
    std::fs::write(Path::new(folder).join(format!("began{}", world.rank())), first.to_string())?;
    for step in first..STEPS {
        let is_doomed =
            world.rank() + 1 == world.size() && Path::new(folder).join("doomed").exists();
        if is_doomed && step == 13 {
            Command::new("sh")
                .args(["-c", &format!("kill -KILL {}", std::process::id())])
                .status()?;
        }
        model.shared_step(world, step)?;
        // The ranks draw unequally often.
        Generator::current()
            .with_offset(Generator::current().offset() + world.rank() as u64)
            .install();
        if (step + 1) % 5 == 0 {
            let checkpoint = Checkpoint::new(&model.store, &model.optimizer);
            world.save_checkpoint(&checkpoint.with("steps", &tensor(step as i64 + 1)), &path)?;
        }
    }
    leave_result(world, &model, folder)
}

#[test]
fn a_job_resumes_after_a_rank_is_killed() -> Result<()> {
    as_rank(train_with_checkpoints);
    for ranks in [2, 3] {
        let (whole, broken) = (tempfile::tempdir()?, tempfile::tempdir()?);
        succeeds(ranks, whole.path().to_str().unwrap());

        let (folder, doomed) = (broken.path().to_str().unwrap(), broken.path().join("doomed"));
        std::fs::write(&doomed, "")?;
        fails(ranks, folder, 128 + 9, &[]);
        std::fs::remove_file(doomed)?;
        succeeds(ranks, folder);

        assert_eq!(std::fs::read_to_string(broken.path().join("began1"))?, "10");
        assert!(results(broken.path(), ranks) == results(whole.path(), ranks));
        println!("{ranks} ranks: killed after 13 steps, resumed from 10, ended on the same bits");
    }
    Ok(())
}

#[test]
fn a_larger_job_resumes_with_a_stream_for_each_rank() -> Result<()> {
    as_rank(train_with_checkpoints);
    let folder = tempfile::tempdir()?;
    succeeds(2, folder.path().to_str().unwrap());
    let before = results(folder.path(), 2);
    succeeds(3, folder.path().to_str().unwrap());
    assert!(results(folder.path(), 2) == before);

    let (mut model, mut seeds) = (Model::new(DType::F32, 0)?, std::collections::BTreeSet::new());
    for rank in 0..3 {
        Checkpoint::load(result_file(&folder, rank))?
            .restore(&model.store, &mut model.optimizer)?;
        seeds.insert(Generator::current().seed());
    }
    assert_eq!(seeds.len(), 3);
    Ok(())
}
