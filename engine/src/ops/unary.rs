//! Elementwise maths.
//!
//! An op that keeps zero at zero takes any layout; the others refuse a sparse tensor.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LN_10};

use rushlight_dense::ensure;
use rushlight_dense::pointwise::{Formula, formulas};
use rushlight_sparse::circuit::Step;

use super::elementwise::{compute, on_any_layout};
use crate::tensor::{Derivative, Output, Record, op};
use crate::{DType, Result, Tensor};

/// The gradient of the input, from that of the output and one saved tensor.
#[derive(Clone, Copy)]
pub(super) enum Slope {
    OfInput(fn(&Tensor, &Tensor) -> Result<Tensor>),
    OfOutput(fn(&Tensor, &Tensor) -> Result<Tensor>),
    /// The function is a staircase.
    Zero,
}

impl Tensor {
    #[track_caller]
    pub(super) fn unary(
        &self,
        name: &'static str,
        node: &'static str,
        formula: &'static Formula,
        slope: Slope,
    ) -> Result<Self> {
        op(name, node, &[self], || {
            on_any_layout(self, &|x| {
                let record = Record::new(compute(formula, &[x])?);
                match slope {
                    Slope::OfInput(rule) => {
                        record.input(x, [x], move |grad, [x]| rule(&grad.widen()?, &x.widen()?))
                    }
                    // Rounded to 16 bits, an output near a limit has lost its distance from it.
                    Slope::OfOutput(rule) if x.is_half() => {
                        record.input(x, [x], move |grad, [x]| {
                            rule(&grad.widen()?, &x.widen()?.unary(name, node, formula, slope)?)
                        })
                    }
                    Slope::OfOutput(rule) => {
                        record.input(x, [&Output], move |grad, [y]| rule(grad, y))
                    }
                    Slope::Zero => record.input(x, [], |grad, []| grad.zeros_like()),
                }
                .finish_as(|| match slope {
                    Slope::Zero => Derivative::Zero,
                    _ if std::ptr::eq(formula, &formulas::RELU) => Derivative::Choice,
                    _ => Derivative::Pointwise,
                })
            })
        })
    }

    /// The negative of each element.
    #[track_caller]
    pub fn neg(&self) -> Result<Self> {
        op("neg", "NegBackward0", &[self], || {
            ensure!(self.dtype() != DType::Bool, DType, "bool has no negative; use `eq(false)`");
            if self.is_sparse() {
                return self.stored_parts()?.map(Self::neg)?.build();
            }
            Record::new(compute(&formulas::NEG, &[self])?)
                .input(self, [], |grad, []| grad.neg())
                .finish_as(|| Derivative::moves([Step::Negate]))
        })
    }
}

/// Each line is `method: node, formula, slope;`.
macro_rules! unary_ops {
    ($($(#[$doc:meta])* $name:ident: $node:literal, $formula:ident, $slope:expr;)*) => {
        impl Tensor {$(
            $(#[$doc])*
            #[track_caller]
            pub fn $name(&self) -> Result<Self> {
                self.unary(stringify!($name), $node, &formulas::$formula, $slope)
            }
        )*}
    };
}
pub(super) use unary_ops;

use Slope::{OfInput, OfOutput, Zero};

unary_ops! {
    /// The absolute value.
    abs: "AbsBackward0", ABS, OfInput(|grad, x| grad * x.detach().sign());
    /// -1, 0 or 1.
    sign: "SignBackward0", SIGN, Zero;
    /// Rounds down.
    floor: "FloorBackward0", FLOOR, Zero;
    /// Rounds up.
    ceil: "CeilBackward0", CEIL, Zero;
    /// Rounds to the nearest integer, and halves to the even one.
    round: "RoundBackward0", ROUND, Zero;
    /// Rounds toward zero.
    trunc: "TruncBackward0", TRUNC, Zero;
    /// What [`trunc`](Self::trunc) drops.
    frac: "FracBackward0", FRAC, OfOutput(|grad, _| Ok(grad.clone()));
    /// The square root.
    ///
    /// ```
    /// # use rushlight::{Device, Layout, Tensor};
    /// let a = Tensor::new([[4f32, 0.], [0., 9.]], Device::Cpu)?.to_layout(Layout::Csr)?;
    /// assert_eq!(a.sqrt()?.values()?.to_vec::<f32>()?, [2., 3.]);
    /// assert!(a.exp().is_err()); // exp(0) is not 0
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    sqrt: "SqrtBackward0", SQRT, OfOutput(|grad, y| grad / (y * 2));
    /// One over the square root. Dense only.
    rsqrt: "RsqrtBackward0", RSQRT, OfOutput(|grad, y| grad * (y.square()? * y)?.mul(-0.5));
    /// One over each element. Dense only.
    reciprocal: "ReciprocalBackward0", RECIPROCAL, OfOutput(|grad, y| (grad * y.square())?.neg());
    /// e to the power of each element. Dense only.
    exp: "ExpBackward0", EXP, OfOutput(|grad, y| grad * y);
    /// `exp(x) - 1`, accurate near zero.
    expm1: "Expm1Backward0", EXPM1, OfInput(|grad, x| grad * x.exp());
    /// The natural logarithm. Dense only.
    log: "LogBackward0", LOG, OfInput(|grad, x| grad / x);
    /// The logarithm to base 2. Dense only.
    log2: "Log2Backward0", LOG2, OfInput(|grad, x| grad / (x * LN_2));
    /// The logarithm to base 10. Dense only.
    log10: "Log10Backward0", LOG10, OfInput(|grad, x| grad / (x * LN_10));
    /// `log(1 + x)`, accurate near zero.
    log1p: "Log1PBackward0", LOG1P, OfInput(|grad, x| grad / (x + 1));
    /// The sine.
    sin: "SinBackward0", SIN, OfInput(|grad, x| grad * x.cos());
    /// The cosine. Dense only.
    cos: "CosBackward0", COS, OfInput(|grad, x| (grad * x.sin())?.neg());
    /// The tangent.
    tan: "TanBackward0", TAN, OfOutput(|grad, y| grad * (y.square()? + 1));
    /// The inverse sine.
    asin: "AsinBackward0", ASIN, OfInput(|grad, x| grad * (1 - x.square()?)?.rsqrt());
    /// The inverse cosine. Dense only.
    acos: "AcosBackward0", ACOS, OfInput(|grad, x| grad * (1 - x.square()?)?.rsqrt()?.neg());
    /// The inverse tangent.
    atan: "AtanBackward0", ATAN, OfInput(|grad, x| grad / (x.square()? + 1));
    /// The hyperbolic sine.
    sinh: "SinhBackward0", SINH, OfInput(|grad, x| grad * x.cosh());
    /// The hyperbolic cosine. Dense only.
    cosh: "CoshBackward0", COSH, OfInput(|grad, x| grad * x.sinh());
    /// The inverse hyperbolic sine.
    asinh: "AsinhBackward0", ASINH, OfInput(|grad, x| grad * (x.square()? + 1)?.rsqrt());
    /// The inverse hyperbolic tangent.
    atanh: "AtanhBackward0", ATANH, OfInput(|grad, x| grad / (1 - x.square()?));
    /// The error function.
    erf: "ErfBackward0", ERF, OfInput(|grad, x| grad * x.square()?.neg()?.exp()?.mul(FRAC_2_SQRT_PI));
}
