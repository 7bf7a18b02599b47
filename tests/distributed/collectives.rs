//! Each call on several ranks, against values that every rank can work out alone.

use rushlight::distributed::{self, World};
use rushlight::nn::{BatchNorm, Init, Module, ParamStore};
use rushlight::sparse::{self, Reduce};
use rushlight::{DType, Device, Layout, Result, Tensor};

use super::job::on_ranks;
use crate::common::{assert_fails, device, flat, tensor};

/// A gradient with `value` in these rows.
fn rows_of(parameter: &Tensor, rows: &[i64], value: f64) -> Result<Tensor> {
    let values =
        Tensor::full([rows.len(), parameter.size(1)?], value, parameter.dtype(), device())?;
    Tensor::sparse_coo(
        &Tensor::from_slice(rows, [1, rows.len()], device())?,
        &values,
        parameter.shape(),
    )
}

#[test]
fn all_ranks_get_the_running_statistics_of_one_with_samples() {
    on_ranks(&[3], |world| {
        let store = ParamStore::new(DType::F64, device());
        let norm = BatchNorm::new(&store.scope("norm"), 1)?;
        if world.rank() > 0 {
            norm.forward(&tensor([[9f64], [11.]]).mul(world.rank())?)?.sum_all()?.backward()?;
        }
        world.average_gradients(&store, world.rank())?;
        let state = store.state_dict();
        assert_eq!(flat(&state["norm.running_mean"]), [1.]);
        assert_eq!(flat(&state["norm.num_batches_tracked"]), [1.]);
        Ok(())
    });
}

#[test]
fn ranks_without_a_seed_draw_alike() {
    on_ranks(&[2], |world| {
        let own = Tensor::randn([4], DType::F64, device())?;
        assert_eq!(flat(&world.broadcast(&own)?), flat(&own));
        Ok(())
    });
}

#[test]
fn metrics_are_reduced() {
    on_ranks(&[1, 2, 3], |world| {
        let (rank, size) = (world.rank() as f64, world.size() as f64);
        assert_eq!(world.local_rank(), world.rank());
        let (own, sum) = (tensor([[rank], [-1.]]), size * (size - 1.) / 2.);
        assert_eq!(flat(&world.all_reduce(&own, Reduce::Sum)?), [sum, -size]);
        assert_eq!(flat(&world.all_reduce(&own, Reduce::Mean)?), [sum / size, -1.]);
        assert_eq!(flat(&world.all_reduce(&own, Reduce::Max)?), [size - 1., -1.]);
        assert_eq!(flat(&world.all_reduce(&own.t()?, Reduce::Min)?), [0., -1.]);
        assert_eq!(flat(&world.broadcast(&own)?), [0., -1.]);

        let total = world.all_reduce(&tensor(200u8), Reduce::Sum)?;
        assert_eq!((total.dim(), total.item::<f64>()?), (0, 200. * size));
        assert!(world.all_reduce(&tensor(rank + 1. == size), Reduce::Max)?.item::<bool>()?);
        assert_eq!(world.all_reduce(&own.narrow(0, 0, 0)?, Reduce::Max)?.shape(), [0, 1]);
        assert_fails(distributed::run(|_| Ok(())), &["distributed::run", "once"]);
        Ok(())
    });
}

#[test]
fn shards_cover_a_batch_and_streams_differ() {
    on_ranks(&[3], |world| {
        let shard = |len: i64| world.shard(&Tensor::arange(0, len, DType::I64, device())?, -1);
        let expected: [&[f64]; 3] = [&[0., 1., 2.], &[3., 4.], &[5., 6.]];
        assert_eq!(flat(&shard(7)?), expected[world.rank()]);
        assert_eq!(shard(2)?.size(0)?, [1, 1, 0][world.rank()]);

        rushlight::manual_seed(5);
        world.fork_generator();
        let own = Tensor::rand([4], DType::F64, device())?;
        let extremes = [Reduce::Max, Reduce::Min].map(|reduce| world.all_reduce(&own, reduce));
        for extreme in extremes {
            let holders = world.all_reduce(&own.eq(extreme?)?, Reduce::Sum)?;
            assert_eq!(flat(&holders), [1.; 4]);
        }
        Ok(())
    });
}

#[test]
fn buffers_and_duplicate_entries_are_broadcast() {
    on_ranks(&[2], |world| {
        let (store, rank) = (ParamStore::new(DType::F32, device()), world.rank() as i64);
        let seen = store.buffer("seen", &tensor([7 + rank]))?;
        let indices = tensor([[[2i64, 0, 2]], [[0, 0, 2]]][world.rank()]);
        let weight = Tensor::sparse_coo(&indices, &tensor([1f32, 2., 3.]), [3])?;
        let weight = store.parameter_from("weight", &weight)?;
        world.broadcast_parameters(&store)?;
        assert_eq!((flat(&seen), flat(&weight)), (vec![7.], vec![2., 0., 4.]));
        Ok(())
    });
}

#[test]
fn gradients_of_unlike_forms_are_averaged() {
    on_ranks(&[3], |world| {
        for dtype in [DType::F16, DType::BF16, DType::F32, DType::F64] {
            let store = ParamStore::new(dtype, device());
            let [mixed, rows, ignored] = ["mixed", "rows", "ignored"]
                .map(|name| store.parameter(name, [3, 1], Init::Zeros).unwrap());
            let diagonal = sparse::eye(2, Layout::Csr, dtype, device())?;
            let sparse = store.parameter_from("sparse", &diagonal)?;
            match world.rank() {
                0 => {
                    mixed.set_grad(&mixed.full_like(4)?)?;
                    // Three times this is beyond f16.
                    sparse.set_grad(&diagonal.mul(32768)?)?;
                    rows.set_grad(&rows_of(&rows, &[2, 2], 2.)?)?;
                }
                1 => {
                    mixed.set_grad(&rows_of(&mixed, &[1], 8.)?)?;
                    rows.set_grad(&rows_of(&rows, &[2, 0], 4.)?)?;
                }
                _ => {
                    for parameter in [&mixed, &rows, &ignored] {
                        parameter.set_grad(&parameter.full_like(f64::NAN)?)?;
                    }
                }
            }
            world.average_gradients(&store, [3, 1, 0][world.rank()])?;

            let [mixed, rows, sparse] = [mixed, rows, sparse].map(|one| one.grad().unwrap());
            assert_eq!((mixed.layout(), flat(&mixed)), (Layout::Strided, vec![3., 5., 3.]));
            assert_eq!((rows.nnz()?, rows.dtype(), flat(&rows)), (2, dtype, vec![1., 0., 4.]));
            assert_eq!((sparse.layout(), flat(&sparse.values()?)), (Layout::Csr, vec![24576.; 2]));
            assert!(ignored.grad().is_none());

            world.average_gradients(&store, 0)?;
            assert!(store.parameters().iter().all(|parameter| parameter.grad().is_none()));
        }
        Ok(())
    });
}

/// Sends a tensor that repeats 251 numbers, a period that divides no bucket.
fn sends_whole(world: &World, periods: usize) -> Result<()> {
    let period = Tensor::arange(0, 251, DType::U8, Device::Cpu)?;
    let own = |holder: usize| period.mul(u8::from(world.rank() == holder))?.expand([periods, 251]);
    let check = |got: Tensor| {
        assert_eq!(got.shape(), [periods, 251]);
        // In parts, since a reduction takes 8 bytes for each element.
        for part in got.split(1 << 14, 0)? {
            assert!(!part.ne(&period)?.amax([0, 1])?.item::<bool>()?);
        }
        Ok(())
    };
    world.broadcast(&own(0)?).and_then(check)?;
    world.all_reduce(&own(1)?, Reduce::Max).and_then(check)
}

#[test]
fn a_tensor_spans_buckets() {
    on_ranks(&[3], |world| sends_whole(world, 140_000));
}

#[test]
#[ignore = "needs 10 GiB of memory"]
fn a_tensor_has_more_than_2_to_the_31_elements() {
    on_ranks(&[2], |world| sends_whole(world, (1 << 31) / 251 + 1));
}

/// The figures of `docs/distributed.md`.
#[test]
fn only_values_and_touched_rows_are_sent() {
    on_ranks(&[2, 3], |world| {
        let bytes_per_step = |values: Tensor, gradient: &dyn Fn(&Tensor) -> Result<Tensor>| {
            let store = ParamStore::new(DType::F32, device());
            let parameter = store.parameter_from("weight", &values)?;
            parameter.set_grad(&gradient(&parameter.detach())?)?;
            let before = world.bytes_sent();
            world.average_gradients(&store, 1).map(|()| world.bytes_sent() - before)
        };
        let ones = |shape: [usize; 2]| Tensor::ones(shape, DType::F32, device());
        let band =
            ones([1000, 1000])?.mul(Tensor::arange(0, 1000, DType::I64, device())?.lt(10)?)?;
        let touched: Vec<_> = (0..256).map(|row| row * 3 + world.rank() as i64).collect();
        let sent = [
            bytes_per_step(ones([1000, 1000])?, &|weight| Ok(weight.clone()))?,
            bytes_per_step(band.to_layout(Layout::Csr)?, &|weight| Ok(weight.clone()))?,
            bytes_per_step(ones([100_000, 64])?, &|table| rows_of(table, &touched, 1.))?,
        ];
        let expected = [[4_000_024, 40_024, 67_608], [5_333_392, 53_392, 135_216]];
        assert_eq!(sent, expected[world.size() - 2]);
        Ok(())
    });
}
