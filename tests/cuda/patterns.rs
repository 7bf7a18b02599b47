//! Pattern algebra on the GPU.

use rushlight::sparse;
use rushlight::{DType, Device, Layout, Result, Tensor};

use super::compare::*;
use super::counts::Counts;
use crate::common::assert_fails;

const SIZE: usize = 120;

type Op = fn(&Tensor) -> Result<Tensor>;

fn rows(a: &Tensor) -> Result<Tensor> {
    Tensor::arange_step(SIZE - 1, 0, -7, DType::I64, a.device())
}

/// They take a shuffled COO matrix with duplicates.
const OPS: [Op; 18] = [
    |a| a.coalesce(),
    |a| a.to_layout(Layout::Csr)?.to_layout(Layout::Csc),
    |a| a.to_layout(Layout::Bsr([2, 3]))?.t()?.to_layout(Layout::Coo),
    |a| a.to_layout(Layout::Csr)?.add(a.t()?),
    |a| a.to_layout(Layout::Bsc([2, 2]))?.mul(a.t()?),
    |a| a.index_select(1, &rows(a)?),
    |a| a.to_layout(Layout::Csr)?.index_select(0, &rows(a)?),
    |a| a.to_layout(Layout::Csr)?.narrow(0, 5, 50)?.narrow(1, 7, 3),
    |a| a.narrow(0, 9, 30)?.tril(-2),
    |a| a.flip(0)?.roll(5, 1),
    |a| a.reshape([4, 30, SIZE])?.sum(1),
    |a| Tensor::cat(&[a, a], 1),
    |a| a.unsqueeze(0)?.expand([2, SIZE, SIZE])?.to_layout(Layout::Csr),
    |a| a.to_dense()?.to_layout(Layout::Csr),
    |a| sparse::prune(a, 2.),
    |a| sparse::topk(a, 3, 0),
    |a| a.narrow(0, 0, 4)?.to_layout(Layout::Csr)?.matmul(a),
    |a| {
        let a = a.to_layout(Layout::Csr)?;
        Tensor::sparse_csr(&a.crow_indices()?, &a.col_indices()?, &a.values()?, [SIZE; 2])
    },
];

/// More entries than one block scans or sorts.
fn matrix(device: Device) -> Result<Tensor> {
    let indices = positions(2 * 5000, SIZE).reshape([2, 5000])?.to_device(device)?;
    Tensor::sparse_coo(&indices, &whole(&[5000], DType::F32).to_device(device)?, [SIZE; 2])
}

#[test]
fn both_devices_build_the_same_patterns() -> Result<()> {
    let (here, there) = (matrix(Device::Cpu)?, matrix(GPU)?);
    for (nth, op) in OPS.into_iter().enumerate() {
        let (expected, got) = (op(&here)?, op(&there)?.to_device(Device::Cpu)?);
        assert!(got.is_sparse() && got.pattern()? == expected.pattern()?, "op {nth}");
        assert_eq!(got.values()?, expected.values()?, "op {nth}");
    }
    Ok(())
}

#[test]
#[ignore = "needs the simulator's counters"]
fn only_a_few_numbers_cross_to_the_host() -> Result<()> {
    for (nth, op) in OPS.into_iter().enumerate() {
        let a = matrix(GPU)?;
        let counts = Counts::of(|| op(&a))?;
        assert!(counts.bytes <= 200 && counts.reads <= 8, "op {nth}: {counts:?}");
    }
    Ok(())
}

#[test]
fn bad_index_arrays_fail_at_once_with_the_cpus_words() -> Result<()> {
    let cases = [
        ([1i64, 2, 3], [0i64, 1, 2]),
        ([0, -1, 3], [0, 1, 2]),
        ([0, 1, 2], [0, 1, 2]),
        ([0, 1, 3], [0, 3, 2]),
        ([0, 1, 3], [2, 1, 1]),
    ];
    for (pointers, plain) in cases {
        let errors = |device| {
            let (pointers, plain) = (Tensor::new(pointers, device)?, Tensor::new(plain, device)?);
            let ones = Tensor::ones([3], DType::F32, device)?;
            let coo = Tensor::sparse_coo(&Tensor::stack(&[&plain, &pointers], 0)?, &ones, [2, 3]);
            let csr = Tensor::sparse_csr(&pointers, &plain, &ones, [2, 3]);
            Ok::<_, rushlight::Error>([coo, csr].map(|made| made.unwrap_err().to_string()))
        };
        assert_eq!(errors(GPU)?, errors(Device::Cpu)?);
    }
    let stray = Tensor::new([SIZE as i64], GPU)?;
    assert_fails(matrix(GPU)?.index_select(0, &stray), &["index 120", "out of range"]);
    Ok(())
}
