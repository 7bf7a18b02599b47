//! Ranks that disagree get an error, and one that fails ends the job. None hangs.

use rushlight::io::Checkpoint;
use rushlight::nn::ParamStore;
use rushlight::sparse::Reduce;
use rushlight::{DType, Error, ErrorKind, Layout, Result, Tensor};

use super::job::{as_rank, fails, on_ranks, succeeds};
use super::model::Model;
use crate::common::{assert_fails, device, flat, tensor};

fn store_of(dtype: DType, named: &[(&str, &Tensor)]) -> Result<ParamStore> {
    let store = ParamStore::new(dtype, device());
    named.iter().try_for_each(|(name, values)| store.parameter_from(name, values).map(drop))?;
    Ok(store)
}

#[test]
fn stores_that_differ_are_an_error_on_every_rank() {
    on_ranks(&[2, 3], |world| {
        let is_odd_one = world.rank() + 1 == world.size();
        let dense = tensor([[1f32, 0.], [0., 1.]]).mul(world.rank() + 1)?;
        let (csr, moved) = (dense.to_layout(Layout::Csr)?, dense.flip(0)?.to_layout(Layout::Csr)?);
        let with = |named: &[(&str, &Tensor)]| store_of(DType::F32, named);
        let usual = [("a", &dense), ("b", &csr)];
        let frozen = with(&usual)?;
        frozen.freeze("a")?;
        let cases = [
            (with(&[("a", &dense), ("c", &csr)])?, "\"c\""),
            (with(&[("b", &csr), ("a", &dense)])?, "\"b\""),
            (with(&[("a", &dense)])?, "nothing more"),
            (with(&[("a", &dense.reshape([4])?), ("b", &csr)])?, "[4]"),
            (with(&[("a", &dense), ("b", &moved)])?, "2 entries in pattern"),
            (with(&[("a", &dense), ("b", &dense.to_layout(Layout::Csc)?)])?, "Csc"),
            (store_of(DType::F64, &usual)?, "f64"),
            (frozen, "takes no gradient"),
        ];
        let culprit = format!("rank {} has", world.size() - 1);
        for (odd, word) in cases {
            let store = if is_odd_one { odd } else { with(&usual)? };
            assert_fails(
                world.broadcast_parameters(&store),
                &["broadcast_parameters", &culprit, word],
            );
            assert_fails(
                world.average_gradients(&store, 1),
                &["average_gradients", &culprit, word],
            );
            assert_eq!(flat(&store.get("a")?), flat(&dense));
        }

        // A pattern may change while training, but only on all ranks.
        let store = with(&usual)?;
        world.broadcast_parameters(&store)?;
        if is_odd_one {
            store.get("b")?.set_data(&moved)?;
        }
        assert_fails(world.average_gradients(&store, 1), &["\"b\"", "pattern"]);
        store.get("b")?.set_data(&moved)?;
        world.average_gradients(&store, 1)
    });
}

#[test]
fn calls_that_differ_are_an_error_on_every_rank() {
    on_ranks(&[2], |world| {
        let (rank, x) = (world.rank(), tensor([1f32, 2.]));
        let unlike =
            if rank == 0 { world.broadcast(&x) } else { world.all_reduce(&x, Reduce::Sum) };
        assert_fails(unlike, &["rank 0 is at broadcast", "rank 1 is at all_reduce"]);
        assert_fails(world.broadcast(&x.narrow(0, 0, rank + 1)?), &["f32 [1]", "f32 [2]"]);
        assert_fails(world.all_reduce(&x, [Reduce::Sum, Reduce::Max][rank]), &["Sum", "Max"]);
        let store = store_of(DType::F32, &[("x", &x)])?;
        assert_fails(world.average_gradients(&store, [1, -1][rank]), &["weight", "-1"]);
        // The ranks are still in step.
        assert_eq!(flat(&world.all_reduce(&x, Reduce::Sum)?), [2., 4.]);
        Ok(())
    });
}

#[test]
fn trouble_with_a_checkpoint_is_an_error_on_every_rank() -> Result<()> {
    as_rank(|world, folder| {
        let Model { store, mut optimizer, .. } = Model::new(DType::F32, world.rank() as u64)?;
        let checkpoint = Checkpoint::new(&store, &optimizer);
        let nowhere = format!("{folder}/missing/run.safetensors");
        assert_fails(world.save_checkpoint(&checkpoint, nowhere), &["save_checkpoint", "missing"]);

        // As on machines that share no file system.
        let own = format!("{folder}/{}.safetensors", world.rank());
        world.save_checkpoint(&checkpoint, &own)?;
        assert_fails(world.resume(&own, &store, &mut optimizer), &["rank 1 has no checkpoint"]);
        checkpoint.save(&own)?;
        assert_fails(world.resume(&own, &store, &mut optimizer), &["rank 1 has a checkpoint"]);
        Ok(())
    });
    succeeds(2, tempfile::tempdir()?.path().to_str().unwrap());
    Ok(())
}

#[test]
fn a_rank_that_fails_ends_the_job() {
    as_rank(|world, fault| match (world.rank(), fault) {
        (1, "error") => Err(Error::new(ErrorKind::Io, "the disk is full")),
        (1, "panic") => panic!("a bug"),
        (1, _) => Ok(()),
        _ => world.all_reduce(&tensor(1f32), Reduce::Sum).map(drop),
    });
    fails(3, "error", 1, &["rank 1 of 3 ends the job: the disk is full"]);
    fails(2, "panic", 1, &["a bug", "rank 1 of 2 ends the job: it panicked"]);
    fails(2, "return", 1, &["rank 0 is at all_reduce, but rank 1 is at the end of the job"]);
}
