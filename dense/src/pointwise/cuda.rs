//! Launches a formula's kernel.

use super::Operand;
use crate::cuda::{BLOCK, Launch};
use crate::{Array, DType, Dims, Result};

/// Elements per thread. More keep more loads in flight, and take longer to compile.
const UNROLL: usize = 4;

/// `formula` is a C++ lambda on numbers of the dtype `compute`.
pub(super) fn run(
    out: &mut Array,
    reads_out: bool,
    formula: &'static str,
    operands: &[Operand<'_>],
    compute: DType,
) -> Result<()> {
    let (shape, len) = (Dims::from_slice(out.shape()), out.numel());
    let launch = Launch::new(include_str!("pointwise.cu"), "pointwise").exactly();
    let launch = launch.dtype(compute).constant(reads_out).constant(UNROLL);
    let launch = launch.code(formula).output(out).int(len);
    let launch = operands.iter().fold(launch, |launch, operand| match *operand {
        Operand::Array(array) => launch.broadcast(array, &shape),
        Operand::Scalar(scalar) => launch.scalar(scalar),
    });
    // SAFETY: the operands broadcast to `out`, and each of its elements belongs to one thread.
    unsafe { launch.run(len.div_ceil(BLOCK * UNROLL) * BLOCK) }
}
