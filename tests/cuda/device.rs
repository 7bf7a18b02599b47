use rushlight::nn::{self, GcnConv, ParamStore};
use rushlight::optim::{Adam, Optimizer, ParamGroup};
use rushlight::sparse::{self, Reduce};
use rushlight::{DType, Device, ErrorKind, Generator, Layout, Result, Tensor, memory};
use rushlight_dense::driver::loaded_kernels;
use rushlight_dense::memory::requested_bytes;
use rushlight_dense::{Offsets, Segments, Split};

use super::compare::*;
use super::counts::Counts;
use crate::common::{assert_fails, flat, in_own_process};

#[test]
fn missing_memory_and_missing_or_mixed_devices_are_errors() -> Result<()> {
    let error = Tensor::zeros([1usize << 42], DType::F32, GPU).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutOfMemory);
    assert_fails::<()>(Err(error), &["out of memory", "cuda:0"]);
    assert_fails(Tensor::zeros([1], DType::F32, Device::Cuda(99)), &["cuda:99", "not available"]);

    let here = whole(&[2, 2], DType::F32);
    let there = here.to_device(GPU)?;
    let mixed = [
        here.add(&there),
        there.matmul(&here),
        here.to_layout(Layout::Csr)?.matmul(&there),
        there.to_layout(Layout::Coo)?.mul(&here),
        there.index_select(0, &positions(1, 2)),
        Tensor::cat(&[&here, &there], 0),
    ];
    mixed.into_iter().for_each(|result| assert_fails(result, &["different devices", "to_device"]));

    memory::empty_cache();
    assert_eq!(flat(&there.add(0)?), flat(&here));
    Ok(())
}

#[test]
fn an_index_out_of_range_fails_the_next_read_and_no_later_one() -> Result<()> {
    let x = whole(&[3, 3], DType::F32).to_device(GPU)?;
    for stray in [3, -1, 1 << 32, i64::MIN] {
        let index = Tensor::new([0, stray, 2], GPU)?;
        let ops: [(&str, &dyn Fn() -> Result<Tensor>); 4] = [
            ("index_select", &|| x.index_select(0, &index)),
            ("index_add", &|| x.index_add(1, &index, &x)),
            ("gather", &|| x.gather(1, &index.unsqueeze(1)?)),
            ("cross_entropy", &|| nn::cross_entropy(&x, &index)),
        ];
        for (name, op) in ops {
            let result = op()?;
            x.index_select(0, &Tensor::new([1], GPU)?)?;
            let words = [&format!("{name}: index {stray} "), "position 1", "size 3"];
            assert_fails(result.to_vec::<f32>(), &words);
            GPU.synchronize()?;
        }
    }
    assert_fails(x.narrow(0, 0, 0)?.index_select(0, &Tensor::new([0], GPU)?), &["out of range"]);
    Ok(())
}

#[test]
fn ignored_labels_count_for_nothing() {
    let logits = whole(&[3, 4, 2], DType::F32);
    let labels = Tensor::new([[3, -100], [0, 1], [-100, 2]], Device::Cpu).unwrap();
    assert_near([&logits, &labels], |[x, labels]| nn::cross_entropy(&x, &labels));
    assert_near([&logits, &labels], |[x, labels]| gradient(&x, |x| nn::cross_entropy(x, &labels)));
}

#[test]
fn threads_share_tensors_and_the_stream() {
    let x = whole(&[40, 40], DType::F32);
    let there = x.to_device(GPU).unwrap();
    let squares = std::thread::scope(|scope| {
        [0, 1, 2].map(|_| scope.spawn(|| there.add(1)?.matmul(&there))).map(|thread| thread.join())
    });
    for square in squares {
        assert_eq!(flat(&square.unwrap().unwrap()), flat(&x.add(1).unwrap().matmul(&x).unwrap()));
    }
}

/// The steps of a network with convolution, attention, a maximum, dropout and indexed labels.
fn training(device: Device) -> Result<impl FnMut() -> Result<Tensor>> {
    let nodes = 60;
    let edges = positions(600, nodes).reshape([2, 300])?.to_device(device)?;
    let ones = Tensor::ones([300], DType::F32, device)?;
    let graph = nn::gcn_norm(&Tensor::sparse_coo(&edges, &ones, [nodes, nodes])?)?;
    let x = whole(&[nodes, 10], DType::F32).to_device(device)?.to_layout(Layout::Csr)?;
    let (chosen, labels) =
        (positions(20, nodes).to_device(device)?, positions(20, 3).to_device(device)?);

    let (store, mut generator) = (ParamStore::new(DType::F32, device), Generator::new(1));
    let first = generator.scope(|| GcnConv::new(&store.scope("first"), 10, 8))?;
    let second = generator.scope(|| GcnConv::new(&store.scope("second"), 8, 3))?;
    let mut adam = Adam::new(store.parameters(), 0.02);
    Ok(move || {
        generator.scope(|| {
            let hidden = first.forward(&sparse::dropout(&x, 0.2, true)?, &graph)?.tanh()?;
            let attention = sparse::softmax(&sparse::sampled_dot(&graph, &hidden, &hidden)?, 1)?;
            let hidden =
                attention.matmul(&hidden)?.add(sparse::mm(&graph, &hidden, Reduce::Max)?)?;
            let logits = second.forward(&hidden.dropout(0.2, true)?, &graph)?;
            let loss = nn::cross_entropy(&logits.index_select(0, &chosen)?, &labels)?;
            adam.zero_grad();
            loss.backward()?;
            adam.step()?;
            Ok(loss)
        })
    })
}

#[test]
fn training_follows_the_cpu_and_repeats_bit_for_bit() -> Result<()> {
    let losses = |device| {
        let mut step = training(device)?;
        (0..12).map(|_| step()?.item::<f64>()).collect::<Result<Vec<_>>>()
    };
    let (got, expected) = (losses(GPU)?, losses(Device::Cpu)?);
    approx::assert_relative_eq!(&got[..], &expected[..], max_relative = 1e-4);
    assert!(got[11] < got[0]);
    assert_eq!(got, losses(GPU)?);
    Ok(())
}

#[test]
#[ignore = "needs the simulator's counters"]
fn a_steady_step_neither_copies_nor_waits() -> Result<()> {
    let mut step = training(GPU)?;
    step()?.item::<f32>()?;
    let counts = Counts::of(|| step().and_then(|_| step()))?;
    assert_eq!((counts.reads, counts.bytes), (0, 0));
    assert!(counts.launches > 0);
    Ok(())
}

#[test]
#[ignore = "needs the simulator's counters"]
fn an_optimizer_steps_all_parameters_in_one_launch() -> Result<()> {
    let stepped = |device, count: usize| {
        let parameter = |nth: usize| {
            let values = whole(&[nth * nth % 1500], DType::F32).to_device(device)?;
            let x = values.clone().requires_grad_(true)?;
            x.set_grad(&values.add(0.5)?).map(|()| x)
        };
        let all = (0..count).map(parameter).collect::<Result<Vec<_>>>()?;
        let mut adam = Adam::new(&all[..3], 0.1).group(ParamGroup::new(&all[3..], 0.3));
        adam.step()?;
        let launches = Counts::of(|| adam.step())?.launches;
        Tensor::cat(&all, 0).map(|all| (flat(&all), launches))
    };
    for (count, launches) in [(5, 1), (40, 1), (300, 2)] {
        let (got, expected) = (stepped(GPU, count)?, stepped(Device::Cpu, count)?);
        approx::assert_abs_diff_eq!(&got.0[..], &expected.0[..], epsilon = 1e-5);
        assert_eq!(got.1, launches);
    }
    Ok(())
}

#[test]
fn memory_is_counted_and_a_fresh_thread_frees_it() -> Result<()> {
    in_own_process(|| {
        let x = Tensor::zeros([1 << 18], DType::F32, GPU)?;
        x.compute()?;
        let before = memory::stats();
        std::thread::spawn(move || drop(x)).join().unwrap();
        GPU.synchronize()?;
        assert_eq!(before.gpu_live_bytes - memory::stats().gpu_live_bytes, 1 << 20);
        assert!(memory::stats().gpu_peak_bytes >= before.gpu_live_bytes);
        Ok(())
    })
}

#[test]
fn a_long_segment_takes_bounded_scratch_memory() -> Result<()> {
    // Reddit's sizes, at a width of 256.
    let (rows, entries) = (233_000, 115_000_000);
    let offsets = Offsets::from_fn(rows, |row| if row == 0 { 0 } else { entries })?;
    let before = requested_bytes();
    Split::new(&Segments::Ragged(offsets), entries, 64, GPU)?;
    assert!(requested_bytes() - before < 64 << 20);
    Ok(())
}

#[test]
fn other_sizes_and_numbers_in_a_fused_expression_compile_nothing() -> Result<()> {
    in_own_process(|| {
        let run = |edges: usize, width: usize, factor: f64| {
            let program = |[x, ends]: [Tensor; 2]| {
                let messages = x.index_select(0, &ends)?.mul(factor)?.tanh()?.add(factor)?;
                x.index_add(0, &ends, &messages)
            };
            assert_near([&whole(&[100, width], DType::F64), &positions(edges, 100)], program);
            loaded_kernels(GPU)
        };
        assert_eq!(run(5000, 64, 0.5)?, run(5300, 72, -1.25)?);
        Ok(())
    })
}
