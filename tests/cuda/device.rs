use std::ffi::{CStr, c_char, c_void};

use rushlight::nn::{self, GcnConv, ParamStore};
use rushlight::optim::{Adam, Optimizer};
use rushlight::sparse::{self, Reduce};
use rushlight::{DType, Device, ErrorKind, Generator, Layout, Result, Tensor, memory};

use super::compare::*;
use crate::common::{assert_fails, flat};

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

/// How often this thread has done `event`, by the simulator's count.
fn simulator_count(event: &CStr) -> u64 {
    unsafe extern "C" {
        fn dlsym(
            handle: *mut c_void,
            name: *const c_char,
        ) -> Option<unsafe extern "C" fn(*const c_char) -> u64>;
    }
    // SAFETY: a null handle searches the whole process, and the simulator's function has this type.
    unsafe {
        let count = dlsym(std::ptr::null_mut(), c"cuda_sim_count".as_ptr());
        count.expect("the simulator is loaded")(event.as_ptr())
    }
}

#[test]
#[ignore = "needs the simulator's counters"]
fn a_steady_step_neither_copies_nor_waits() -> Result<()> {
    let mut step = training(GPU)?;
    step()?.item::<f32>()?;
    let counts = || [c"htod_copies", c"dtoh_copies", c"syncs"].map(simulator_count);
    let (before, launches) = (counts(), simulator_count(c"launches"));
    step()?;
    let loss = step()?;
    assert_eq!(counts(), before);
    assert!(simulator_count(c"launches") > launches && loss.item::<f32>()?.is_finite());
    Ok(())
}
