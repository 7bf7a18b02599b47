//! Calls a formula's kernel once, on arrays so short that setting up blocks would be most of the op.

use std::mem::MaybeUninit;

use super::{Kernel, MAX_OPERANDS, Operand};
use crate::{Array, Device, Number};

/// The most elements. Each operand has room for as many on the stack.
const SHORT: usize = 256;

type Room<T> = [MaybeUninit<T>; SHORT];

/// Fills `out`, whose elements are `T`, if it is short and no operand needs converting or walking.
/// Tells whether it has. With `reads_out`, its old contents come before the other operands.
pub(super) fn run<T: Number>(
    out: &mut Array,
    reads_out: bool,
    kernel: Kernel<T>,
    operands: &[Operand<'_>],
) -> bool {
    if out.device() != Device::Cpu {
        return false;
    }
    let out = out.as_mut_slice::<T>();
    if !(1..=SHORT).contains(&out.len()) {
        return false;
    }
    let mut rooms = [const { [const { MaybeUninit::uninit() }; SHORT] }; MAX_OPERANDS];
    let mut inputs: [&[T]; MAX_OPERANDS] = [&[]; MAX_OPERANDS];
    let mut places = inputs.iter_mut().zip(&mut rooms);
    if reads_out && let Some((input, room)) = places.next() {
        *input = room[..out.len()].write_copy_of_slice(out);
    }
    for (operand, (input, room)) in operands.iter().zip(places) {
        *input = match *operand {
            Operand::Scalar(number) => repeated(T::from_scalar(number), out.len(), room),
            Operand::Array(x) if x.dtype() != T::DTYPE => return false,
            Operand::Array(x) if x.contiguous_len() == Some(out.len()) => &x.memory()[..out.len()],
            Operand::Array(x) if x.is_one_number() => repeated(x.memory()[0], out.len(), room),
            Operand::Array(_) => return false,
        };
    }
    kernel(&inputs[..usize::from(reads_out) + operands.len()], out);
    true
}

#[inline(always)]
fn repeated<T: Copy>(value: T, len: usize, room: &mut Room<T>) -> &[T] {
    room[..len].fill(MaybeUninit::new(value));
    // SAFETY: these have just been written.
    unsafe { room[..len].assume_init_ref() }
}
