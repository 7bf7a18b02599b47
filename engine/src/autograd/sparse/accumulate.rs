//! Runs the program that was compiled for a circuit. It is written with ops, so it has gradients.

use rushlight_sparse::circuit::{Accumulation, Arithmetic, Instruction};

use crate::autograd::forward::Wiring;
use crate::ops::spmm;
use crate::{Result, Tensor};

/// The values of the Jacobian by `variable` of the circuit of `wiring`.
pub(super) fn accumulate(
    program: &Accumulation,
    wiring: &Wiring,
    variable: &Tensor,
) -> Result<Tensor> {
    let one = Tensor::ones([1], variable.dtype().widened(), variable.device())?;
    let mut registers = vec![Some(one.clone())];
    for (number, instruction) in program.instructions.iter().enumerate() {
        let at = |register: &usize| registers[*register].as_ref().expect("it has a reader left");
        let result = match instruction {
            Instruction::Factors(link) => {
                wiring.factors(*link)?.to_device(one.device())?.widen()?
            }
            Instruction::Arithmetic(formula) => match formula {
                Arithmetic::Negate(a) => at(a).neg()?,
                Arithmetic::Add(a, b) => at(a).add(at(b))?,
                Arithmetic::Multiply(a, b) => at(a).mul(at(b))?,
                Arithmetic::Mask(a, b) => at(a).eq(0)?.where_cond(0, at(a).mul(at(b))?)?,
            },
            Instruction::Gather(a, _) if at(a).shape() == [1] => at(a).clone(),
            Instruction::Gather(a, map) => at(a).gather_by(map, 0)?,
            Instruction::Join(parts) => {
                let parts = parts.iter().map(|(register, len)| at(register).expand_to(&[*len]));
                Tensor::cat(&parts.collect::<Result<Vec<_>>>()?, 0)?
            }
            Instruction::Sum(a, matrix) => {
                let ones = one.to_dtype(at(a).dtype())?.expand_to(&[matrix.entries(), 1])?;
                let terms = at(a).view_as(&[matrix.width(), 1, 1])?;
                spmm(matrix, &ones, &terms, None)?.view_as(&[matrix.height()])?
            }
        };
        for register in instruction.operands() {
            registers[register].take_if(|_| program.last_reader[register] == number);
        }
        registers.push(Some(result));
    }
    Ok(registers.pop().flatten().expect("the last instruction gives the values"))
}
