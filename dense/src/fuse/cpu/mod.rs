//! Runs a program on blocks that stay in the L1 cache.

mod fold;
mod load;
mod machine;

pub(super) use fold::fold;
use machine::Machine;

use super::program::Program;
use crate::Array;
use crate::dtype::with_bits;
use crate::threads::{self, GRAIN};

/// Overwrites `out` with the result of `program`.
pub(super) fn store(program: &Program, out: &mut Array) {
    let (machine, size) = (Machine::new(program, program.dtype, None), out.dtype().size_in_bytes());
    let bytes =
        with_bits!(out.dtype(), Bits => bytemuck::cast_slice_mut(out.as_mut_slice::<Bits>()));
    threads::for_each_chunk(bytes, machine.whole_rows(GRAIN) * size, |start, out| {
        machine.worker().write(start / size, out);
    });
}
