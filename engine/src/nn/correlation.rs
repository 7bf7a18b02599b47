//! A dense convolution and its two gradients. The backward of each is made of the others.

use rushlight_dense::windows::Convolution;
use rushlight_dense::{Dims, shape};

use crate::tensor::{Record, op};
use crate::{Result, Tensor};

const BACKWARD: (&str, &str) = ("convolution_backward", "ConvolutionBackwardBackward0");

/// A convolution of checked tensors of one widened dtype.
#[derive(Clone)]
pub(super) struct Correlation {
    pub(super) kernel: Convolution,
    /// Of the input, the filters and the result.
    pub(super) shapes: [Dims; 3],
}

impl Correlation {
    pub(super) fn result(
        &self,
        x: &Tensor,
        filters: &Tensor,
        bias: Option<&Tensor>,
    ) -> Result<Tensor> {
        let inputs: Vec<_> = [x, filters].into_iter().chain(bias).collect();
        op("convolution", "ConvolutionBackward0", &inputs, || {
            let (offsets, [first, second]) =
                (bias.map(Tensor::array).transpose()?, [self.clone(), self.clone()]);
            let result = self.kernel.forward(
                [&x.array()?, &filters.array()?],
                offsets.as_ref(),
                &self.shapes[2],
            )?;
            let record = Record::new(result)
                .input(x, [filters], move |grad, [filters]| first.of_input(grad, filters))
                .input(filters, [x], move |grad, [x]| second.of_filters(x, grad));
            let Some(bias) = bias else { return record.finish() };
            let channels = self.shapes[2].len() + 1 - self.shapes[1].len();
            let by_channel = shape::around(&self.shapes[2], channels);
            record
                .input(bias, [], move |grad, []| grad.view_as(&by_channel)?.sum(2)?.sum(0))
                .finish()
        })
    }

    fn of_input(&self, gradient: &Tensor, filters: &Tensor) -> Result<Tensor> {
        op(BACKWARD.0, BACKWARD.1, &[gradient, filters], || {
            let [first, second] = [self.clone(), self.clone()];
            Record::new(
                self.kernel.of_input([&gradient.array()?, &filters.array()?], &self.shapes[0])?,
            )
            .input(gradient, [filters], move |grad, [filters]| first.result(grad, filters, None))
            .input(filters, [gradient], move |grad, [gradient]| second.of_filters(grad, gradient))
            .finish()
        })
    }

    fn of_filters(&self, x: &Tensor, gradient: &Tensor) -> Result<Tensor> {
        op(BACKWARD.0, BACKWARD.1, &[x, gradient], || {
            let [first, second] = [self.clone(), self.clone()];
            Record::new(self.kernel.of_filters([&x.array()?, &gradient.array()?], &self.shapes[1])?)
                .input(x, [gradient], move |grad, [gradient]| first.of_input(gradient, grad))
                .input(gradient, [x], move |grad, [x]| second.result(x, grad, None))
                .finish()
        })
    }
}
