//! Launches an optimizer's step.

use super::{Direction, Pass};
use crate::Result;
use crate::cuda::Launch;

impl Pass<'_> {
    pub(super) fn on_gpu(self) -> Result<()> {
        let Self { step, parameter, mut moments, grad, rows } = self;
        let rows = rows.as_ref();
        let (len, width) = (grad.numel(), rows.map_or(1, |rows| grad.numel() / rows.len()));
        let rows = rows.map(|rows| rows.on(grad.device())).transpose()?;
        let launch = Launch::new(include_str!("step.cu"), "descend");
        let launch =
            launch.output(parameter).input(&grad).int(len).optional(rows.as_ref()).int(width);
        let launch = launch.real(step.rate).real(step.decay).real(step.shrink);
        let launch = match (step.direction, &mut moments[..]) {
            (Direction::Gradient, []) => launch.code("Gradient{}"),
            (Direction::Momentum { momentum, intake, nesterov }, [velocity]) => launch
                .group("Momentum", |fields| {
                    fields.output(velocity).real(momentum).real(intake).int(nesterov.into())
                }),
            (Direction::Adam { betas, eps, .. }, [mean, square, peak @ ..]) => {
                launch.group("Adam", |fields| {
                    let fields =
                        fields.output(mean).output(square).real(betas[0]).real(betas[1]).real(eps);
                    match peak {
                        [peak] => fields.output(peak),
                        _ => fields.code("nullptr"),
                    }
                })
            }
            (Direction::Adagrad { eps }, [sum]) => {
                launch.group("Adagrad", |fields| fields.output(sum).real(eps))
            }
            _ => unreachable!("the caller brings the direction's moments"),
        };
        // SAFETY: the moments have the parameter's shape, and its rows are in range and listed once.
        unsafe { launch.run(len) }
    }
}
