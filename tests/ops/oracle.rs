//! Compares the table's ops with what `record.py` saw PyTorch give.

use rushlight::check::{Tolerance, assert_close_with};
use rushlight::{DType, Layout, Result, Tensor};
use serde::Deserialize;

use super::checks::gradients;
use super::samples::Operands;
use super::table::OPS;
use crate::common::{LAYOUTS, device};

#[derive(Deserialize)]
struct Inputs {
    dense: Vec<f64>,
    sparse: Vec<f64>,
}

#[derive(Deserialize)]
struct Case {
    op: String,
    layout: String,
    node: Option<String>,
    shape: Vec<usize>,
    values: Vec<f64>,
    #[serde(default)]
    gradients: Vec<Option<Vec<f64>>>,
}

fn operands(inputs: &Inputs, layout: Layout) -> Result<Operands> {
    let all = match layout {
        Layout::Strided => Tensor::from_slice(&inputs.dense, [3, 2, 4, 4], device())?,
        _ => Tensor::from_slice(&inputs.sparse, [3, 4, 4], device())?,
    };
    let leaf = |index: usize, layout| all.select(0, index)?.to_layout(layout)?.requires_grad_(true);
    let (a, b, d) = (leaf(0, layout)?, leaf(1, layout)?, leaf(2, Layout::Strided)?);
    let (stored, row) = (a.detach().to_dense()?.ne(0)?, a.dim() - 2);
    Ok(Operands { original: a.clone(), a, b, d, stored, row, col: row + 1 })
}

/// The fixtures hold nine digits.
fn assert_recorded(got: &Tensor, recorded: &Tensor) -> Result<()> {
    let got = got.detach().to_dense()?.to_dtype(DType::F64)?;
    assert_close_with(&got, &recorded.to_dense()?, Tolerance::new(1e-8, 1e-12))
}

fn compare(case: &Case, inputs: &Inputs) -> Result<()> {
    let layout = LAYOUTS.into_iter().find(|layout| layout.to_string() == case.layout);
    let operands = operands(inputs, layout.unwrap_or(Layout::Strided))?;
    let result = (OPS.iter().find(|op| op.name == case.op).unwrap().run)(&operands)?;
    assert_recorded(&result, &Tensor::from_slice(&case.values, &case.shape, device())?)?;
    let node = result.grad_fn().map(|node| node.name().to_owned());
    assert_eq!(node, case.node, "{} on {}", case.op, case.layout);
    if case.gradients.is_empty() {
        return Ok(());
    }
    for ((got, recorded), input) in
        gradients(&result, &operands)?.iter().zip(&case.gradients).zip(operands.tensors())
    {
        let recorded = match recorded {
            Some(recorded) => Tensor::from_slice(recorded, input.shape(), device())?,
            None => input.zeros_like()?,
        };
        assert_recorded(
            got,
            &if input.is_sparse() { recorded.sparse_mask(input)? } else { recorded },
        )?;
    }
    Ok(())
}

#[test]
fn values_gradients_and_node_names_are_pytorchs() {
    let mut lines = include_str!("pytorch.jsonl").lines();
    let inputs: Inputs = serde_json::from_str(lines.next().unwrap()).unwrap();
    let cases: Vec<Case> = lines.map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(cases.len() > 300);
    let failure = |case: &Case| {
        Some(format!("{} on {}: {}", case.op, case.layout, compare(case, &inputs).err()?))
    };
    let failures: Vec<_> = cases.iter().filter_map(failure).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
