//! Single sparse ops.

use std::rc::Rc;

use rushlight::autograd::{self, BackwardOptions};
use rushlight::{DType, Device, Layout, Result, Tensor, nn, sparse};

use crate::case::{Case, Inputs, Mode, Step, Work, named};
use crate::inputs::{Workload, csr, csr_arrays, normal};
use crate::rivals;

/// Sparse times sparse takes as many rows on the left as stay within this many multiplications.
const PRODUCT_TERMS: i64 = 20_000_000;

pub fn spmm_work() -> Work {
    Work::new("SpMM", "spmm", Mode::Steady, spmm).costing(product_cost::<1>)
}

/// The conversions, and what makes their inputs.
pub fn conversions() -> [(Work, Make); 2] {
    let to_csr = Work::new("Shuffled COO to CSR", "coo_to_csr", Mode::Fresh, coo_to_csr);
    let to_csc = Work::new("CSR to CSC", "csr_to_csc", Mode::Fresh, csr_to_csc);
    [
        (to_csr.costing(entry_cost::<20>), shuffled),
        (to_csc.costing(entry_cost::<16>), Workload::arrays),
    ]
}

pub type Make = fn(&Workload) -> Result<Inputs>;

pub fn cases(workloads: &[Rc<Workload>]) -> Vec<Case> {
    let steady = |name, peer, prepare| Work::new(name, peer, Mode::Steady, prepare);
    let mut cases = Vec::new();
    for workload in workloads {
        for width in [16, 40, 64, 128, 256] {
            let (input, workload) = (format!("{}, width {width}", workload.name), workload.clone());
            cases.push(spmm_work().on(input, move || with_columns(&workload, width)));
        }
    }

    let with_backward = steady("SpMM with backward", "spmm_backward", spmm_backward);
    let products: [(Work, Make); 3] = [
        (with_backward.costing(product_cost::<3>), with_dense),
        (steady("SDDMM", "sddmm", sddmm).costing(product_cost::<1>), with_dense),
        (steady("Row softmax", "softmax", softmax).costing(entry_cost::<8>), Workload::arrays),
    ];
    let spgemm = (Work::new("Sparse x sparse", "spgemm", Mode::Fresh, spgemm), factors as Make);
    for (work, make) in products.into_iter().chain(conversions()).chain([spgemm]) {
        for workload in workloads {
            let workload = workload.clone();
            cases.push(work.on(workload.name, move || make(&workload)));
        }
    }

    let beside_dense = |work: &Work, name, dense| {
        [
            work.clone(),
            Work { name, peer: None, rival: Some(("rushlight, dense", dense)), ..work.clone() },
        ]
    };
    let bsr = steady("BSR x dense", "bsr", bsr).costing(product_cost::<1>);
    for work in beside_dense(&bsr, "BSR x dense, beside dense", rivals::dense_product) {
        cases.push(work.on("2048 x 2048, 90% sparse, width 256", blocks));
    }
    let pruned = steady("Pruned layer", "pruned", pruned).costing(product_cost::<3>);
    for work in beside_dense(&pruned, "Pruned layer, beside dense", rivals::dense_layer) {
        if let Some(workload) = workloads.iter().find(|it| it.name == "pruned 90%").cloned() {
            cases.push(work.on("pruned 90%, batch 256", move || layer(&workload)));
        }
    }
    cases
}

fn count(inputs: &Inputs, name: &str) -> f64 {
    inputs[name].shape().iter().product::<usize>() as f64
}

/// Each pass reads or writes the entries and both dense operands once.
fn product_cost<const PASSES: usize>(inputs: &Inputs) -> [f64; 2] {
    let shape = inputs["a.shape"].to_vec::<f64>().expect("a dense tensor");
    let (entries, width) = (count(inputs, "a.values"), count(inputs, "x") / shape[1]);
    let size = inputs["x"].dtype().size_in_bytes() as f64;
    let bytes = (4. + size) * entries + size * width * (shape[0] + shape[1]);
    [bytes, 2. * entries * width].map(|cost| PASSES as f64 * cost)
}

fn entry_cost<const BYTES: usize>(inputs: &Inputs) -> [f64; 2] {
    [BYTES as f64 * count(inputs, "a.values"), 0.]
}

/// The matrix, with a dense row `x` for each of its columns.
pub fn with_columns(workload: &Workload, width: usize) -> Result<Inputs> {
    let x = normal([workload.data()?.matrix.shape()[1], width])?;
    Ok(workload.arrays()?.into_iter().chain(named([("x", x)])).collect())
}

/// That, and a dense row `y` for each of its rows, both of width 64.
fn with_dense(workload: &Workload) -> Result<Inputs> {
    let width = 64;
    let y = normal([workload.data()?.matrix.shape()[0], width])?;
    Ok(with_columns(workload, width)?.into_iter().chain(named([("y", y)])).collect())
}

fn spmm(inputs: &Inputs) -> Result<Step> {
    let (a, x) = (csr(inputs, "a")?, inputs["x"].clone());
    Ok(Box::new(move || a.matmul(&x)))
}

/// A step that differentiates `forward` by both operands, and gives the sparse one's gradient.
fn with_backward(inputs: &Inputs, forward: fn(&Tensor, &Tensor) -> Result<Tensor>) -> Result<Step> {
    let (a, x) =
        (csr(inputs, "a")?.requires_grad_(true)?, inputs["x"].clone().requires_grad_(true)?);
    let (values, seed) = (a.detach(), inputs["y"].clone());
    Ok(Box::new(move || {
        // As after an optimizer's step, the values are new and only the pattern is known.
        a.set_data(&values.mul(1)?)?;
        Ok(autograd::grad_with(
            &[forward(&a, &x)?],
            &[&a, &x],
            BackwardOptions::new().gradient(&seed),
        )?
        .remove(0))
    }))
}

fn spmm_backward(inputs: &Inputs) -> Result<Step> {
    with_backward(inputs, Tensor::matmul)
}

fn sddmm(inputs: &Inputs) -> Result<Step> {
    let (a, x, y) = (csr(inputs, "a")?, inputs["x"].t()?, inputs["y"].clone());
    Ok(Box::new(move || sparse::sampled_addmm(&a, &y, &x, 0., 1.)))
}

fn softmax(inputs: &Inputs) -> Result<Step> {
    let a = csr(inputs, "a")?;
    Ok(Box::new(move || sparse::softmax(&a, 1)))
}

fn shuffled(workload: &Workload) -> Result<Inputs> {
    let mut inputs = workload.arrays()?;
    let a = csr(&inputs, "a")?;
    let order = Tensor::randperm(a.nnz()?, Device::Cpu)?;
    let indices = a.pattern()?.coordinates()?.index_select(1, &order)?.to_dtype(DType::I32)?;
    inputs.retain(|name, _| name == "a.shape");
    inputs
        .extend(named([("indices", indices), ("a.values", a.values()?.index_select(0, &order)?)]));
    Ok(inputs)
}

fn coo_to_csr(inputs: &Inputs) -> Result<Step> {
    let a = Tensor::sparse_coo(
        &inputs["indices"],
        &inputs["a.values"],
        inputs["a.shape"].to_vec::<i64>()?,
    )?;
    Ok(Box::new(move || a.to_layout(Layout::Csr)))
}

fn csr_to_csc(inputs: &Inputs) -> Result<Step> {
    let a = csr(inputs, "a")?;
    Ok(Box::new(move || a.to_layout(Layout::Csc)))
}

/// The first rows of the matrix, and its transpose.
fn factors(workload: &Workload) -> Result<Inputs> {
    let a = csr(&workload.arrays()?, "a")?;
    let terms = Tensor::ones_on(&a.pattern()?, DType::I64)?.matmul(&a.pattern()?.col_counts()?)?;
    let rows = terms.cumsum(0)?.le(PRODUCT_TERMS)?.sum_all()?.item::<i64>()?;
    Ok(csr_arrays("a", &a.i(..rows)?)?.into_iter().chain(csr_arrays("b", &a.t()?)?).collect())
}

fn spgemm(inputs: &Inputs) -> Result<Step> {
    let (a, b) = (csr(inputs, "a")?, csr(inputs, "b")?);
    Ok(Box::new(move || a.matmul(&b)))
}

fn blocks() -> Result<Inputs> {
    let kept = Tensor::rand([128, 128], DType::F32, Device::Cpu)?.lt(0.1)?;
    let dense =
        normal([2048, 2048])?.mul(kept.repeat_interleave(16, 0)?.repeat_interleave(16, 1)?)?;
    let operands = named([("x", normal([2048, 256])?)]);
    Ok(csr_arrays("a", &dense)?.into_iter().chain(operands).collect())
}

fn bsr(inputs: &Inputs) -> Result<Step> {
    let (a, x) = (csr(inputs, "a")?.to_layout(Layout::Bsr([16, 16]))?, inputs["x"].clone());
    Ok(Box::new(move || a.matmul(&x)))
}

/// A weight, a batch of inputs, and the gradient of the outputs.
fn layer(workload: &Workload) -> Result<Inputs> {
    let (mut inputs, shape) = (workload.arrays()?, workload.data()?.matrix.shape());
    inputs.extend(named([("x", normal([256, shape[1]])?), ("y", normal([256, shape[0]])?)]));
    Ok(inputs)
}

fn pruned(inputs: &Inputs) -> Result<Step> {
    with_backward(inputs, |weight, x| nn::linear(x, weight, None))
}
