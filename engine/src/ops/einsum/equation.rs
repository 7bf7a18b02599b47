//! Reads an equation.

use rushlight_dense::{bail, ensure};

use super::{Label, Set, set_of};
use crate::{Result, Tensor};

/// In the order of an output that is not written.
const LETTERS: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

/// The most dimensions that an ellipsis stands for. Their labels follow the letters', from the last.
const MAX_ELLIPSIS: usize = 64;

pub(super) struct Equation {
    pub inputs: Vec<Vec<Label>>,
    pub output: Vec<Label>,
    /// For each label. A dimension of size 1 broadcasts to it.
    pub sizes: Vec<usize>,
}

impl Equation {
    pub fn new(equation: &str, operands: &[&Tensor]) -> Result<Self> {
        let text: String = equation.split_whitespace().collect();
        let (left, right) = text.split_once("->").map_or((&*text, None), |(a, b)| (a, Some(b)));
        let (count, given) = (left.split(',').count(), operands.len());
        ensure!(count == given, Argument, "{equation:?} names {count} operands, got {given}");

        let (mut inputs, mut sizes, mut widest) = (Vec::new(), vec![1; Set::BITS as usize], 0);
        for (nth, (part, operand)) in left.split(',').zip(operands).enumerate() {
            let (shape, named) = (operand.shape(), labels(part, 0)?.len());
            let unnamed = shape.len().saturating_sub(named).min(MAX_ELLIPSIS);
            let own = labels(part, unnamed)?;
            ensure!(
                own.len() == shape.len(),
                Shape,
                "{part:?} does not fit operand {nth}, of shape {shape:?}"
            );
            for (dim, (&label, &size)) in own.iter().zip(shape).enumerate() {
                let first = own.iter().position(|&other| other == label).unwrap_or(dim);
                ensure!(
                    shape[first] == size && (size == 1 || [1, size].contains(&sizes[label])),
                    Shape,
                    "dimension {dim} of operand {nth}, of shape {shape:?}, does not have the size that \
                     its label has elsewhere in {equation:?}"
                );
                sizes[label] = if size == 1 { sizes[label] } else { size };
            }
            widest = widest.max(unnamed);
            inputs.push(own);
        }

        let all = inputs.concat();
        let uses = |label: Label| all.iter().filter(|&&other| other == label).count();
        let output = match right {
            Some(part) => labels(part, widest)?,
            None => {
                [labels("...", widest)?, (0..LETTERS.len()).filter(|&it| uses(it) == 1).collect()]
                    .concat()
            }
        };
        ensure!(
            set_of(&output).count_ones() as usize == output.len()
                && output.iter().all(|&it| uses(it) > 0),
            Argument,
            "each label of the output must be an operand's, and come once, in {equation:?}"
        );
        Ok(Self { inputs, output, sizes })
    }
}

/// The labels of one operand, with `unnamed` of them for an ellipsis.
fn labels(part: &str, unnamed: usize) -> Result<Vec<Label>> {
    let letters = |text: &str| -> Result<Vec<_>> {
        let label = |letter: char| match LETTERS.find(letter) {
            Some(label) => Ok(label),
            None => {
                bail!(Argument, "needs letters and at most one `...`, got {letter:?} in {part:?}")
            }
        };
        text.chars().map(label).collect()
    };
    let Some((before, after)) = part.split_once("...") else { return letters(part) };
    let ellipsis = (0..unnamed).rev().map(|nth| LETTERS.len() + nth).collect();
    Ok([letters(before)?, ellipsis, letters(after)?].concat())
}
