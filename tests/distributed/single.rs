//! A world of one rank, which every build has.

use rushlight::distributed::World;
use rushlight::io::Checkpoint;
use rushlight::sparse::Reduce;
use rushlight::{DType, Generator, Layout, Result};

use super::model::{Model, STEPS};
use crate::common::{assert_fails, flat, tensor};

fn numbers(model: &Model) -> Vec<Vec<f64>> {
    model.store.parameters().iter().map(flat).collect()
}

#[test]
fn one_rank_trains_like_a_plain_program() -> Result<()> {
    let (world, mut plain) = (World::single(), Model::new(DType::F32, 0)?);
    plain.dropout = 0.25;
    (0..STEPS).try_for_each(|step| plain.plain_step(step))?;

    let mut shared = Model::new(DType::F32, 0)?;
    shared.dropout = 0.25;
    world.broadcast_parameters(&shared.store)?;
    world.fork_generator();
    (0..STEPS).try_for_each(|step| shared.shared_step(&world, step))?;
    assert_eq!(numbers(&shared), numbers(&plain));
    assert_eq!((world.rank(), world.local_rank(), world.size(), world.bytes_sent()), (0, 0, 1, 0));
    Ok(())
}

#[test]
fn bad_arguments_are_refused() -> Result<()> {
    let (world, model, x) = (World::single(), Model::new(DType::F32, 0)?, tensor([[1f32, 2.]]));
    for weight in [-1., f64::NAN, f64::INFINITY] {
        assert_fails(
            world.average_gradients(&model.store, weight),
            &["average_gradients", "weight"],
        );
    }
    assert_fails(world.shard(&x, 2), &["shard", "2"]);
    assert_fails(world.broadcast(&x.to_layout(Layout::Csr)?), &["broadcast", "to_dense"]);
    assert_fails(
        world.all_reduce(&x.requires_grad_(true)?, Reduce::Sum),
        &["all_reduce", "detach"],
    );
    Ok(())
}

#[test]
fn checkpoints_pass_between_jobs_and_plain_programs() -> Result<()> {
    let (world, folder) = (World::single(), tempfile::tempdir()?);
    let path = folder.path().join("run.safetensors");
    let mut other = Model::new(DType::F32, 1)?;
    assert!(world.resume(&path, &other.store, &mut other.optimizer)?.is_none());

    let saved = Model::new(DType::F32, 0)?;
    let (checkpoint, generator) =
        (Checkpoint::new(&saved.store, &saved.optimizer), Generator::current());
    checkpoint.save(&path)?;
    rushlight::manual_seed(9);
    assert!(world.resume(&path, &other.store, &mut other.optimizer)?.is_some());
    assert_eq!((numbers(&other), Generator::current()), (numbers(&saved), generator));

    world.save_checkpoint(&checkpoint, &path)?;
    let mut plain = Model::new(DType::F32, 2)?;
    Checkpoint::load(&path)?.restore(&plain.store, &mut plain.optimizer)?;
    assert_eq!((numbers(&plain), Generator::current()), (numbers(&saved), generator));

    checkpoint.with("distributed.generators", &tensor([1i64])).save(&path)?;
    assert_fails(
        world.resume(&path, &other.store, &mut other.optimizer),
        &["resume", "[ranks, 2]"],
    );
    Ok(())
}

#[test]
fn a_world_smaller_than_the_launchers_is_refused() -> Result<()> {
    const EXPECTED: &str = "RUSHLIGHT_TEST_BLAMES";
    if let Ok(blamed) = std::env::var(EXPECTED) {
        let size = rushlight::distributed::run(|world| Ok(world.size()));
        match &blamed[..] {
            "nothing" => assert_eq!(size?, 1),
            name => assert_fails(size, &["distributed::run", name, "2 processes", "mpi"]),
        }
        return Ok(());
    }
    let name = std::thread::current().name().expect("tests run on named threads").to_owned();
    let settings = concat!(env!("CARGO_MANIFEST_DIR"), "/distributed/openmpi.conf");
    for (variables, blamed) in [
        (&[("OMPI_COMM_WORLD_SIZE", "2")][..], "OMPI_COMM_WORLD_SIZE"),
        (&[("PMI_SIZE", "2")], "PMI_SIZE"),
        (&[("SLURM_STEP_NUM_TASKS", "2"), ("SLURM_NTASKS", "2")], "SLURM_STEP_NUM_TASKS"),
        // A batch script that starts one process, directly or through `mpirun`.
        (&[("SLURM_NTASKS", "2")], "nothing"),
        (&[("SLURM_STEP_NUM_TASKS", "2"), ("OMPI_COMM_WORLD_SIZE", "1")], "nothing"),
    ] {
        let output = std::process::Command::new(std::env::current_exe()?)
            .args([&name, "--exact"])
            .envs(variables.iter().copied())
            .envs([(EXPECTED, blamed), ("OMPI_MCA_mca_base_param_files", settings)])
            .output()?;
        assert!(String::from_utf8_lossy(&output.stdout).contains(" 1 passed"), "{output:?}");
    }
    Ok(())
}
