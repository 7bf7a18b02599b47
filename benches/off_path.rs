//! Sparse times dense away from `F32`, CSR and round widths.

use std::rc::Rc;

use rushlight::autograd::{self, BackwardOptions};
use rushlight::{DType, Device, Layout, Result, Tensor};

use crate::case::{Case, Inputs, Prepare, Step, Work, named};
use crate::inputs::{Workload, csr, csr_arrays, normal};
use crate::kernels::{spmm_work, with_columns};

const CPU: Device = Device::Cpu;
const MILLION: i64 = 1_000_000;

pub fn cases(workloads: &[Rc<Workload>]) -> Vec<Case> {
    let plain = Work { name: "SpMM off the usual path", ..spmm_work() };
    let other = |peer, prepare: Prepare| Work { peer: Some(peer), prepare, ..plain.clone() };
    let half = other("spmm_half", plain.prepare);
    // The peers keep CSR, which they would convert to once.
    let coo = other("spmm", |inputs| in_layout(inputs, Layout::Coo));
    let csc = other("spmm", |inputs| in_layout(inputs, Layout::Csc));

    let mut cases = Vec::new();
    for (work, label, width, dtype) in [
        (&plain, "f64", 64, DType::F64),
        (&half, "bf16", 64, DType::BF16),
        (&half, "f16", 64, DType::F16),
        (&plain, "width 1", 1, DType::F32),
        (&plain, "width 7", 7, DType::F32),
        (&plain, "width 1,000", 1000, DType::F32),
        (&coo, "COO", 64, DType::F32),
        (&csc, "CSC", 64, DType::F32),
        (&other("spmm_transposed", transposed), "transposed operand", 64, DType::F32),
    ] {
        let graph = workloads[0].clone();
        cases.push(work.on(format!("{}, {label}", graph.name), move || {
            let convert = |(name, x): (String, Tensor)| {
                Ok((name, if x.dtype().is_float() { x.to_dtype(dtype)? } else { x }))
            };
            with_columns(&graph, width)?.into_iter().map(convert).collect()
        }));
    }
    cases.extend([
        plain.on("one row of a million entries, width 16", || {
            let columns = Tensor::arange(0, MILLION, DType::I64, CPU)?;
            on_entries([columns.zeros_like()?, columns], [8, MILLION], 16)
        }),
        plain.on("a million rows, 99% empty, width 16", || {
            let rows = Tensor::randint(0, MILLION / 100, [100_000], CPU)?.mul(100)?;
            on_entries([rows, Tensor::randint(0, 10_000, [100_000], CPU)?], [MILLION, 10_000], 16)
        }),
        plain.on("16 x 16, width 4", || scattered([16, 16], 48, 4)),
        Work { cost: None, ..other("new_pattern", new_pattern) }
            .on("a new 10,000 x 60,000 block, with backward", || {
                scattered([10_000, 60_000], 100_000, 64)
            }),
    ]);
    cases
}

/// A matrix with entries at these rows and columns, and dense rows for its columns and rows.
fn on_entries(indices: [Tensor; 2], shape: [i64; 2], width: usize) -> Result<Inputs> {
    let values = normal([indices[0].numel()?])?;
    let a = Tensor::sparse_coo(&Tensor::stack(&indices, 0)?, &values, shape)?;
    let [y, x] = shape.map(|size| normal([size as usize, width]));
    Ok(csr_arrays("a", &a)?.into_iter().chain(named([("x", x?), ("y", y?)])).collect())
}

fn scattered(shape: [i64; 2], entries: usize, width: usize) -> Result<Inputs> {
    let [rows, columns] = shape.map(|size| Tensor::randint(0, size, [entries], CPU));
    on_entries([rows?, columns?], shape, width)
}

fn in_layout(inputs: &Inputs, layout: Layout) -> Result<Step> {
    let (a, x) = (csr(inputs, "a")?.to_layout(layout)?, inputs["x"].clone());
    Ok(Box::new(move || a.matmul(&x)))
}

fn transposed(inputs: &Inputs) -> Result<Step> {
    let (a, x) = (csr(inputs, "a")?, inputs["x"].t()?.contiguous()?.t()?);
    Ok(Box::new(move || a.matmul(&x)))
}

/// As in mini-batch training, each step checks a new pattern and builds its transpose.
fn new_pattern(inputs: &Inputs) -> Result<Step> {
    let (inputs, x) = (inputs.clone(), inputs["x"].clone().requires_grad_(true)?);
    Ok(Box::new(move || {
        let (product, options) = (csr(&inputs, "a")?.matmul(&x)?, BackwardOptions::new());
        Ok(autograd::grad_with(&[product], &[&x], options.gradient(&inputs["y"]))?.remove(0))
    }))
}
