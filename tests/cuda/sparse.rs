use rushlight::sparse::{self, Reduce};
use rushlight::{DType, Device, Layout, Tensor};

use super::compare::*;
use crate::common::LAYOUTS;

/// Shuffled COO with duplicates and empty rows, whose rows 3 and 4 are full.
fn with_hubs(height: usize, width: usize, dense: &[usize], dtype: DType) -> Tensor {
    let scattered = (0..2 * height).map(|i| [scramble(i, height / 2) * 2, scramble(i + 99, width)]);
    let hubs = (0..2 * width).map(|i| [4 - i % 2, i / 2]);
    let entries: Vec<i64> = scattered.chain(hubs).flatten().map(|at| at as i64).collect();
    let len = entries.len() / 2;
    let indices = Tensor::from_slice(&entries, [len, 2], Device::Cpu).unwrap().t().unwrap();
    let values = whole(&[&[len], dense].concat(), dtype);
    Tensor::sparse_coo(&indices, &values, &[&[height, width], dense].concat()[..]).unwrap()
}

#[test]
fn products_at_every_width() {
    let a = with_hubs(200, 300, &[], DType::F32).to_layout(Layout::Csr).unwrap();
    for width in (0..10).chain([16, 31, 40, 64, 130, 260]) {
        let x = whole(&[300, width], DType::F32);
        assert_same([&a, &x], |[a, x]| a.matmul(&x));
        assert_same([&a, &x], |[a, x]| sparse::sampled_dot(&a, &x.narrow(0, 1, 200)?, &x));
    }
}

#[test]
fn products_and_gradients_in_every_layout_and_dtype() {
    for (layout, dtype) in
        LAYOUTS.into_iter().flat_map(|layout| FLOATS.map(|dtype| (layout, dtype)))
    {
        let a = with_hubs(100, 280, &[], dtype).to_layout(layout).unwrap();
        let (x, bias) = (whole(&[280, 8], dtype), whole(&[8], dtype));
        assert_same([&a, &x, &bias], |[a, x, bias]| bias.addmm(&a, &x));
        assert_same([&a, &x], |[a, x]| gradient(&a, |a| a.matmul(&x)));
        assert_same([&a, &x], |[a, x]| gradient(&x, |x| a.matmul(x)));
    }
    for dtype in [DType::U8, DType::I32, DType::I64] {
        let (a, x) = (with_hubs(100, 280, &[], dtype), whole(&[280, 16], dtype));
        assert_same([&a, &x], |[a, x]| a.matmul(&x));
    }
}

#[test]
fn operands_that_start_between_packs() {
    let (a, all) = (with_hubs(10, 12, &[], DType::F32), whole(&[100], DType::F32));
    for start in 1..4 {
        assert_same([&a, &all], |[a, all]| a.matmul(&all.narrow(0, start, 96)?.reshape([12, 8])?));
    }
}

#[test]
fn every_reduction_of_a_product_with_heads() {
    for dtype in FLOATS {
        let (a, x) = (with_hubs(100, 280, &[3], dtype), whole(&[280, 3, 4], dtype));
        for how in [Reduce::Sum, Reduce::Mean, Reduce::Max, Reduce::Min] {
            assert_near([&a, &x], |[a, x]| sparse::mm(&a, &x, how));
            assert_near([&a, &x], |[a, x]| gradient(&a, |a| sparse::mm(a, &x, how)));
            assert_near([&a, &x], |[a, x]| gradient(&x, |x| sparse::mm(&a, x, how)));
        }
    }
}

#[test]
fn softmax_and_reductions_over_long_and_empty_rows() {
    for (dense, dtype) in [(&[][..], DType::F32), (&[5], DType::F64), (&[2], DType::BF16)] {
        let a = with_hubs(150, 300, dense, dtype);
        for dim in 0..2 {
            assert_near([&a], |[a]| sparse::softmax(&a, dim));
            assert_near([&a], |[a]| gradient(&a, |a| sparse::log_softmax(a, dim)));
            assert_same([&a], |[a]| sparse::reduce(&a, dim, Reduce::Sum));
            assert_same([&a], |[a]| gradient(&a, |a| sparse::reduce(a, dim, Reduce::Max)));
        }
    }
}

#[test]
fn sparse_times_sparse_and_its_gradients() {
    for (layout, dtype) in LAYOUTS.into_iter().zip(FLOATS.into_iter().cycle()) {
        let a = with_hubs(20, 40, &[], dtype).to_layout(layout).unwrap();
        let b = with_hubs(40, 70, &[], dtype).to_layout(layout).unwrap();
        assert_same([&a, &b], |[a, b]| a.matmul(&b));
        assert_same([&a, &b], |[a, b]| gradient(&a, |a| a.matmul(&b)));
        assert_same([&a, &b], |[a, b]| gradient(&b, |b| a.matmul(b)));
    }
}

#[test]
fn hubs_of_sparse_times_sparse_are_shared_out() {
    let csr = |height, width| with_hubs(height, width, &[], DType::F32).to_layout(Layout::Csr);
    let (a, b) = (csr(12, 40).unwrap(), csr(40, 700).unwrap());
    assert_same([&a, &b], |[a, b]| a.matmul(&b));
    assert_same([&a, &b], |[a, b]| gradient(&a, |a| a.matmul(&b)));
}

#[test]
fn indices_from_the_gpu_coalesce_and_transpose() {
    let a = with_hubs(400, 600, &[], DType::F32);
    let (indices, values) = (a.raw_indices().unwrap(), a.raw_values().unwrap());
    let build = |[indices, values]: [Tensor; 2]| Tensor::sparse_coo(&indices, &values, [400, 600]);
    assert_same([&indices, &values], |parts| build(parts)?.indices());
    assert_same([&indices, &values], |parts| build(parts)?.values());
    assert_same([&indices, &values], |parts| build(parts)?.to_layout(Layout::Csc)?.values());
}
