//! Launches an optimizer's step.

use super::{Direction, Step};
use crate::cuda::Launch;
use crate::{Array, Indices, Result};

pub(super) fn run(
    step: Step,
    parameter: &mut Array,
    moments: &mut [&mut Array],
    grad: &Array,
    rows: Option<&Indices>,
) -> Result<()> {
    let (len, width) = (grad.numel(), rows.map_or(1, |rows| grad.numel() / rows.len()));
    let rows = rows.map(|rows| rows.on(grad.device())).transpose()?;
    let launch = Launch::new(include_str!("step.cu"), "descend");
    let launch = launch.output(parameter).input(grad).int(len).optional(rows.as_ref()).int(width);
    let launch = launch.real(step.rate).real(step.decay).real(step.shrink);
    let launch = match (step.direction, moments) {
        (Direction::Gradient, []) => launch.code("Gradient{}"),
        (Direction::Momentum { momentum, intake, nesterov }, [velocity]) => launch
            .group("Momentum", |fields| {
                fields.output(velocity).real(momentum).real(intake).int(nesterov.into())
            }),
        (Direction::Adam { betas, eps }, [mean, square]) => launch.group("Adam", |fields| {
            fields.output(mean).output(square).real(betas[0]).real(betas[1]).real(eps)
        }),
        (Direction::Adagrad { eps }, [sum]) => {
            launch.group("Adagrad", |fields| fields.output(sum).real(eps))
        }
        _ => unreachable!("the caller brings the direction's moments"),
    };
    // SAFETY: the moments have the parameter's shape, and its rows are in range and listed once.
    unsafe { launch.run(len) }
}
