//! Activation functions. Those that keep zero at zero take any layout.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use rushlight_dense::pointwise::formulas;
use rushlight_dense::{Array, Lazy};

use super::elementwise::{compute, fused, on_any_layout};
use super::unary::Slope::{OfInput, OfOutput};
use super::unary::unary_ops;
use crate::tensor::{Derivative, Record, is_grad_enabled, op};
use crate::{Result, Tensor};

unary_ops! {
    /// `1 / (1 + exp(-x))`. Dense only.
    sigmoid: "SigmoidBackward0", SIGMOID, OfOutput(sigmoid_backward);
    /// The hyperbolic tangent.
    tanh: "TanhBackward0", TANH, OfOutput(tanh_backward);
    /// `log(1 + exp(x))`, without overflow. Dense only.
    softplus: "SoftplusBackward0", SOFTPLUS, OfInput(|grad, x| grad * x.sigmoid());
    /// `x * sigmoid(x)`
    silu: "SiluBackward0", SILU, OfInput(|grad, x| {
        fused(&formulas::SILU_GRAD, &[grad, x], || {
            let gate = x.sigmoid()?;
            (grad * &gate)? * ((x * (1 - &gate))? + 1)
        })
    });
    /// `x` times the standard normal distribution function of `x`, in its exact form.
    gelu: "GeluBackward0", GELU, OfInput(|grad, x| {
        fused(&formulas::GELU_GRAD, &[grad, x], || {
            let scaled = (x * FRAC_1_SQRT_2)?;
            let bell = scaled.square()?.neg()?.exp()?.mul(FRAC_2_SQRT_PI)?;
            grad * ((scaled.erf()? + 1)? + (scaled * bell))?.mul(0.5)
        })
    });
}

fn sigmoid_backward(grad: &Tensor, y: &Tensor) -> Result<Tensor> {
    fused(&formulas::SIGMOID_GRAD, &[grad, y], || {
        op("sigmoid_backward", "SigmoidBackwardBackward0", &[grad, y], || {
            Record::new(compute(&formulas::SIGMOID_GRAD, &[grad, y])?)
                .input(grad, [y], |outer, [y]| sigmoid_backward(outer, y))
                .input(y, [grad, y], |outer, [grad, y]| (outer * grad)? * (1 - (y * 2)?))
                .finish_pointwise()
        })
    })
}

fn tanh_backward(grad: &Tensor, y: &Tensor) -> Result<Tensor> {
    fused(&formulas::TANH_GRAD, &[grad, y], || {
        op("tanh_backward", "TanhBackwardBackward0", &[grad, y], || {
            Record::new(compute(&formulas::TANH_GRAD, &[grad, y])?)
                .input(grad, [y], |outer, [y]| tanh_backward(outer, y))
                .input(y, [grad, y], |outer, [grad, y]| (outer * grad)? * (y * -2))
                .finish_pointwise()
        })
    })
}

impl Tensor {
    /// `max(x, 0)`
    ///
    /// ```
    /// # use rushlight::{Device, Tensor};
    /// let x = Tensor::new([-1f32, 2.], Device::Cpu)?;
    /// assert_eq!(x.relu()?.to_vec::<f32>()?, [0., 2.]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn relu(&self) -> Result<Self> {
        let is_recorded = self.requires_grad() && is_grad_enabled();
        // A gate takes a bit for each element, and an expression that saves memory takes none.
        let has_gate = |x: Lazy| Array::can_rectify(x.dtype(), x.device()) && !x.saves_memory();
        if !(is_recorded && !self.is_sparse() && has_gate(self.dense()?)) {
            let slope = OfOutput(|grad, y| {
                fused(&formulas::RELU_GRAD, &[grad, y], || y.le(0)?.where_cond(0, grad))
            });
            return self.unary("relu", "ReluBackward0", &formulas::RELU, slope);
        }
        op("relu", "ReluBackward0", &[self], || {
            let [result, gate] = self.array()?.rectify()?;
            self.with_masked_gradient(result, &Self::constant(gate))
        })
    }

    /// Records `result` as having this tensor's gradient only where `gate` is open.
    fn with_masked_gradient(&self, result: Array, gate: &Self) -> Result<Self> {
        let rule = |grad: Self, [gate]: &[Self; 1]| {
            if !grad.requires_grad() {
                return grad.into_array()?.gated(&gate.array()?).map(Self::constant);
            }
            op("threshold_backward", "ThresholdBackwardBackward0", &[&grad], || {
                grad.with_masked_gradient(grad.array()?.gated(&gate.array()?)?, gate)
            })
        };
        Record::new(result).input_in_place(self, [gate], rule).finish_as(|| Derivative::Choice)
    }

    /// `log(sigmoid(x))`, without underflow. Dense only.
    #[track_caller]
    pub fn logsigmoid(&self) -> Result<Self> {
        op("logsigmoid", "LogSigmoidBackward0", &[self], || self.mul(-1.)?.softplus()?.neg())
    }

    /// `x` above zero, else `x * negative_slope`. PyTorch's default slope is 0.01.
    #[track_caller]
    pub fn leaky_relu(&self, negative_slope: f64) -> Result<Self> {
        let slope = move || Self::number(negative_slope.into());
        let rule = move |grad: &Self, [x]: &[Self; 1]| {
            let composite = || x.gt(0)?.where_cond(grad, grad.mul(negative_slope)?);
            fused(&formulas::LEAKY_RELU_GRAD, &[grad, x, &slope()], composite)
        };
        op("leaky_relu", "LeakyReluBackward0", &[self], || {
            on_any_layout(self, &|x| {
                Record::new(compute(&formulas::LEAKY_RELU, &[x, &slope()])?)
                    .input(x, [x], rule)
                    .finish_pointwise()
            })
        })
    }

    /// `x` above zero, else `alpha * (exp(x) - 1)`. PyTorch's default `alpha` is 1.
    #[track_caller]
    pub fn elu(&self, alpha: f64) -> Result<Self> {
        let scale = move || Self::number(alpha.into());
        let rule = move |grad: &Self, [x]: &[Self; 1]| {
            let composite =
                || grad * x.gt(0)?.where_cond(1, x.widen()?.clamp_max(0)?.exp()?.mul(alpha)?);
            fused(&formulas::ELU_GRAD, &[grad, x, &scale()], composite)
        };
        op("elu", "EluBackward0", &[self], || {
            on_any_layout(self, &|x| {
                Record::new(compute(&formulas::ELU, &[x, &scale()])?)
                    .input(x, [x], rule)
                    .finish_pointwise()
            })
        })
    }
}
