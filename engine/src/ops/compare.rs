//! Comparing elements, and bounding them.

use rushlight_dense::pointwise::{Formula, formulas};

use super::elementwise::{compute, compute_as, on_any_layout, on_any_layouts, result_dtype};
use crate::modes::no_grad;
use crate::tensor::{Derivative, Record, call, op};
use crate::{DType, Operand, Result, Scalar, Tensor};

macro_rules! comparisons {
    ($($name:ident $formula:ident $sign:literal),*) => {
        impl Tensor {$(
            #[doc = concat!("Whether `self ", $sign, " other`, for each element, as bool.")]
            ///
            /// Sparse operands work where unstored zeros give `false`.
            #[track_caller]
            pub fn $name(&self, other: impl Into<Operand>) -> Result<Self> {
                compare(stringify!($name), &formulas::$formula, self, &other.into().0)
            }
        )*}
    };
}

comparisons!(eq EQ "==", ne NE "!=", lt LT "<", le LE "<=", gt GT ">", ge GE ">=");

#[track_caller]
fn compare(
    name: &'static str,
    formula: &'static Formula,
    a: &Tensor,
    b: &Tensor,
) -> Result<Tensor> {
    call(name, || {
        let dtype = result_dtype(&[a, b]);
        // So that a half-precision tensor equals the number that it was filled with.
        let b = if dtype.is_float() { stored_as(b, dtype)? } else { b.clone() };
        let dense = |a: &Tensor, b: &Tensor| {
            compute_as(formula, &[a, b], dtype, DType::Bool).map(Tensor::constant)
        };
        no_grad(|| on_any_layouts(a, &b, &dense))
    })
}

/// A number as an element of `dtype` would hold it; a tensor as it is.
pub(super) fn stored_as(operand: &Tensor, dtype: DType) -> Result<Tensor> {
    operand
        .as_number()
        .map_or(Ok(operand.clone()), |number| number.stored_as(dtype).map(Tensor::number))
}

impl Tensor {
    /// Whether each element is NaN.
    #[track_caller]
    pub fn isnan(&self) -> Result<Self> {
        call("isnan", || self.test(&formulas::IS_NAN))
    }

    /// Whether each element is infinite.
    #[track_caller]
    pub fn isinf(&self) -> Result<Self> {
        call("isinf", || self.test(&formulas::IS_INF))
    }

    fn test(&self, formula: &'static Formula) -> Result<Self> {
        let inner = self.dtype().promote(DType::F32);
        on_any_layout(&self.detach(), &|x| {
            compute_as(formula, &[x], inner, DType::Bool).map(Self::constant)
        })
    }

    /// The larger of each pair, or NaN if either is. A tie shares its gradient evenly.
    #[track_caller]
    pub fn maximum(&self, other: impl Into<Operand>) -> Result<Self> {
        let other = &other.into().0;
        op("maximum", "MaximumBackward0", &[self, other], || {
            extreme(&formulas::MAXIMUM, self, other, true)
        })
    }

    /// The smaller of each pair, or NaN if either is. A tie shares its gradient evenly.
    #[track_caller]
    pub fn minimum(&self, other: impl Into<Operand>) -> Result<Self> {
        let other = &other.into().0;
        op("minimum", "MinimumBackward0", &[self, other], || {
            extreme(&formulas::MINIMUM, self, other, false)
        })
    }

    /// Each element, moved into `min..=max`. For a sparse tensor that range must hold zero.
    ///
    /// ```
    /// # use rushlight::{Device, Tensor};
    /// let x = Tensor::new([-5f32, 0.5, 5.], Device::Cpu)?;
    /// assert_eq!(x.clamp(-1, 1)?.to_vec::<f32>()?, [-1., 0.5, 1.]);
    /// assert_eq!(x.clamp(-1, 1)?.eq(&x)?.to_vec::<bool>()?, [false, true, false]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn clamp(&self, min: impl Into<Scalar>, max: impl Into<Scalar>) -> Result<Self> {
        let bounds = [Some(min.into()), Some(max.into())];
        op("clamp", "ClampBackward1", &[self], || self.clamp_to(bounds))
    }

    /// Each element, raised to at least `min`.
    #[track_caller]
    pub fn clamp_min(&self, min: impl Into<Scalar>) -> Result<Self> {
        op("clamp_min", "ClampMinBackward0", &[self], || self.clamp_to([Some(min.into()), None]))
    }

    /// Each element, lowered to at most `max`.
    #[track_caller]
    pub fn clamp_max(&self, max: impl Into<Scalar>) -> Result<Self> {
        op("clamp_max", "ClampMaxBackward0", &[self], || self.clamp_to([None, Some(max.into())]))
    }

    fn clamp_to(&self, bounds: [Option<Scalar>; 2]) -> Result<Self> {
        let given: Vec<_> = bounds.into_iter().flatten().map(Self::number).collect();
        let dtype = result_dtype(&[self, &given[0], &given[given.len() - 1]]);
        let [low, high] = [(bounds[0], f64::NEG_INFINITY), (bounds[1], f64::INFINITY)]
            .map(|(bound, open)| bound.map_or(Ok(open.into()), |bound| bound.stored_as(dtype)));
        let (low, high) = (low?, high?);
        on_any_layout(self, &|x| {
            let operands = [x, &Self::number(low), &Self::number(high)];
            Record::new(compute_as(&formulas::CLAMP, &operands, dtype, dtype)?)
                .input(x, [x], move |grad, [x]| x.ge(low)?.mul(x.le(high)?)?.where_cond(grad, 0))
                .finish_as(|| Derivative::Choice)
        })
    }
}

fn extreme(formula: &'static Formula, a: &Tensor, b: &Tensor, largest: bool) -> Result<Tensor> {
    let share = move |grad: &Tensor, [own, other]: &[Tensor; 2]| {
        let loses = if largest { own.lt(other)? } else { own.gt(other)? };
        loses.where_cond(0, own.eq(other)?.where_cond(grad.mul(0.5)?, grad)?)
    };
    on_any_layouts(a, &stored_as(b, result_dtype(&[a, b]))?, &|a, b| {
        Record::new(compute(formula, &[a, b])?)
            .input(a, [a, b], share)
            .input(b, [b, a], share)
            .finish_as(|| Derivative::Choice)
    })
}
