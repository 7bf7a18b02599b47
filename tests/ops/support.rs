//! The docs' table of ops and layouts, made by running each op.

use std::fmt::Write;

use rushlight::{Layout, Result};

use super::samples::Form;
use super::table::{Gives, OPS};
use crate::common::LAYOUTS;

const INTRODUCTION: &str = "\
# Ops and layouts

Each cell is the layout of an op's result on a matrix in the column's layout. Every op also takes
batch and dense dimensions, and has gradients of any order if its result is floating-point. A row
is one case of an op: `mul_row` is `mul` by a row vector, and `sparse_softmax` is `sparse::softmax`.
The rules behind the table are in [Sparse tensors](sparse.md).

The tests write this page from `tests/ops/table.rs` when `RUSHLIGHT_BLESS` is set.

| Op | COO | CSR | CSC | BSR | BSC |
| --- | --- | --- | --- | --- | --- |
";

#[test]
fn the_docs_hold_the_generated_table() -> Result<()> {
    let mut page = INTRODUCTION.to_owned();
    let (dense_only, general): (Vec<_>, Vec<_>) =
        OPS.iter().partition(|op| op.gives == Gives::DenseOnly);
    let samples =
        LAYOUTS.iter().map(|&layout| Form::Matrix.operands(layout)).collect::<Result<Vec<_>>>()?;
    for op in general {
        let cells = samples.iter().map(|operands| {
            Ok(match (op.run)(operands)?.layout() {
                Layout::Strided => "dense".to_owned(),
                layout => layout.to_string().replace("sparse_", "").to_uppercase(),
            })
        });
        writeln!(page, "| `{}` | {} |", op.name, cells.collect::<Result<Vec<_>>>()?.join(" | "))
            .unwrap();
    }
    page += "\n## Dense only\n\nThese would fill in a sparse tensor's zeros or address them one by one, so they ask for `to_dense`:\n\n";
    for line in dense_only.chunks(7) {
        let names: Vec<_> = line.iter().map(|op| format!("`{}`", op.name)).collect();
        writeln!(page, "{}", names.join(" ")).unwrap();
    }

    let path = "../docs/ops.md";
    if std::env::var_os("RUSHLIGHT_BLESS").is_some() {
        return Ok(std::fs::write(path, page)?);
    }
    let current = include_str!("../../docs/ops.md").replace("\r\n", "\n");
    assert!(current == page, "docs/ops.md is out of date; run this test with RUSHLIGHT_BLESS=1");
    Ok(())
}

#[test]
fn the_docs_show_a_real_op_and_its_row() {
    let page = include_str!("../../docs/architecture.md");
    let sources = [include_str!("../../engine/src/ops/rearrange.rs"), include_str!("table.rs")];
    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let section = page.split_once("## Adding an op").unwrap().1;
    let mut blocks = section.split("```text").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    for source in sources {
        let block = blocks.next().unwrap();
        assert!(words(source).contains(&words(block)), "out of date: {block}");
    }
}
