//! Single sparse ops.

use std::rc::Rc;

use rushlight::autograd::{self, BackwardOptions};
use rushlight::{DType, Device, Layout, Result, Tensor, nn, sparse};

use crate::case::{Case, Inputs, Mode, Step, named};
use crate::inputs::{Workload, csr, csr_arrays, normal};

/// Sparse times sparse takes as many rows on the left as stay within this many multiplications.
const PRODUCT_TERMS: i64 = 20_000_000;

pub fn cases(workloads: &[Rc<Workload>]) -> Vec<Case> {
    type Kind = (
        &'static str,
        &'static str,
        Mode,
        fn(&Inputs) -> Result<Step>,
        Option<fn(&Inputs) -> [f64; 2]>,
    );
    type Make = fn(&Workload, usize) -> Result<Inputs>;
    let kinds: [(Kind, Make, &[usize]); 7] = [
        (
            ("SpMM", "spmm", Mode::Steady, spmm, Some(product_cost::<1>)),
            with_columns,
            &[16, 40, 64, 128, 256],
        ),
        (
            (
                "SpMM with backward",
                "spmm_backward",
                Mode::Steady,
                spmm_backward,
                Some(product_cost::<3>),
            ),
            with_dense,
            &[64],
        ),
        (("SDDMM", "sddmm", Mode::Steady, sddmm, Some(product_cost::<1>)), with_dense, &[64]),
        (
            ("Row softmax", "softmax", Mode::Steady, softmax, Some(entry_cost::<8>)),
            |it, _| it.arrays(),
            &[0],
        ),
        (
            ("Shuffled COO to CSR", "coo_to_csr", Mode::Fresh, coo_to_csr, Some(entry_cost::<20>)),
            shuffled,
            &[0],
        ),
        (
            ("CSR to CSC", "csr_to_csc", Mode::Fresh, csr_to_csc, Some(entry_cost::<16>)),
            |it, _| it.arrays(),
            &[0],
        ),
        (("Sparse x sparse", "spgemm", Mode::Fresh, spgemm, None), factors, &[0]),
    ];
    let mut cases = Vec::new();
    for ((work, peer, mode, prepare, cost), make, widths) in kinds {
        for (workload, &width) in workloads
            .iter()
            .flat_map(|workload| widths.iter().map(move |width| (workload.clone(), width)))
        {
            let input = if width == 0 {
                workload.name.into()
            } else {
                format!("{}, width {width}", workload.name)
            };
            cases.push(Case {
                work,
                input,
                peer,
                mode,
                inputs: Box::new(move || make(&workload, width)),
                prepare,
                cost,
            });
        }
    }
    let (mode, cost) = (Mode::Steady, Some(product_cost::<1> as fn(&Inputs) -> _));
    let input = "2048 x 2048, 90% sparse, width 256".into();
    cases.push(Case {
        work: "BSR x dense",
        input,
        peer: "bsr",
        mode,
        inputs: Box::new(blocks),
        prepare: bsr,
        cost,
    });
    for workload in workloads.iter().filter(|workload| workload.name == "pruned 90%") {
        let workload = workload.clone();
        let (input, cost) =
            ("pruned 90%, batch 256".into(), Some(product_cost::<3> as fn(&Inputs) -> _));
        let inputs = Box::new(move || layer(&workload));
        cases.push(Case {
            work: "Pruned layer with backward",
            input,
            peer: "pruned",
            mode,
            inputs,
            prepare: pruned,
            cost,
        });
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
    let bytes = 8. * entries + 4. * width * (shape[0] + shape[1]);
    [bytes, 2. * entries * width].map(|cost| PASSES as f64 * cost)
}

fn entry_cost<const BYTES: usize>(inputs: &Inputs) -> [f64; 2] {
    [BYTES as f64 * count(inputs, "a.values"), 0.]
}

/// The matrix, with a dense row `x` for each of its columns.
fn with_columns(workload: &Workload, width: usize) -> Result<Inputs> {
    let x = normal([workload.data()?.matrix.shape()[1], width])?;
    Ok(workload.arrays()?.into_iter().chain(named([("x", x)])).collect())
}

/// That, and a dense row `y` for each of its rows.
fn with_dense(workload: &Workload, width: usize) -> Result<Inputs> {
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
        Ok(autograd::grad_with(&[forward(&a, &x)?], &[&a, &x], BackwardOptions::new().seed(&seed))?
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

fn shuffled(workload: &Workload, _: usize) -> Result<Inputs> {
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
fn factors(workload: &Workload, _: usize) -> Result<Inputs> {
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
