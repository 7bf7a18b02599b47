//! Launches a formula's kernel.

use super::Operand;
use crate::cuda::{Launch, Packs};
use crate::{Array, DType, Dims, Result};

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
    let launch = Launch::new(include_str!("pointwise.cu"), "pointwise").exactly();
    let launch = launch.dtype(compute).constant(reads_out).code(formula).output(out).packs(packs);
    let launch = operands.iter().fold(launch, |launch, operand| match *operand {
        Operand::Array(array) => launch.broadcast(array, &shape),
        Operand::Scalar(scalar) => launch.scalar(scalar),
    });
    // SAFETY: the operands broadcast to `out`, and each of its elements belongs to one thread.
    unsafe { launch.run(packs.threads()) }
}
