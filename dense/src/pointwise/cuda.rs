//! Launches a formula's kernel.

use super::Operand;
use crate::cuda::{Launch, Packs};
use crate::{Array, DType, Dims, Result, Scalar};

const SOURCE: &str = include_str!("pointwise.cu");

/// `formula` is a C++ lambda on numbers of the dtype `compute`.
pub(super) fn run(
    out: &mut Array,
    reads_out: bool,
    formula: &'static str,
    operands: &[Operand<'_>],
    compute: DType,
) -> Result<()> {
    let shape = Dims::from_slice(out.shape());
    let packs = Packs::of(&shape, operands.iter().filter_map(Operand::array).chain([&*out]));
    let launch = Launch::new(SOURCE, "pointwise").exactly();
    let launch = launch.dtype(compute).constant(reads_out).code(formula).output(out).packs(packs);
    let launch = operands.iter().fold(launch, |launch, operand| match *operand {
        Operand::Array(array) => launch.broadcast(array, &shape),
        Operand::Scalar(scalar) => launch.scalar(scalar),
    });
    // SAFETY: the operands broadcast to `out`, and each of its elements belongs to one thread.
    unsafe { launch.run(packs.threads()) }
}

/// Fills the vector `out` from a start and a step of one kind.
pub(super) fn progression(mut out: Array, [start, step]: [Scalar; 2]) -> Result<Array> {
    let (len, launch) = (out.numel(), Launch::new(SOURCE, "progression").exactly());
    // SAFETY: a thread writes its own element.
    unsafe { launch.output(&mut out).int(len).scalar(start).scalar(step).run(len) }?;
    Ok(out)
}
