//! Adding, subtracting, multiplying, dividing and powers.

use rushlight_dense::pointwise::{Formula, formulas};
use rushlight_dense::{Lazy, ensure, shape};

use super::Parts;
use super::elementwise::{aligned, compute, on_any_layouts, result_dtype, would_densify};
use crate::tensor::{Derivative, Output, Record, op};
use crate::{DType, Operand, Result, Tensor};

/// An op on two dense tensors or numbers.
type Dense = fn(&Tensor, &Tensor) -> Result<Tensor>;

impl Tensor {
    /// `self + other`, with broadcasting and type promotion.
    ///
    /// Two sparse tensors give the union of their entries, in the layout of the first. A sparse
    /// tensor plus a dense one of the result's shape is dense. A number or a broadcast dense tensor
    /// would fill in the zeros and is refused; see [`sparse::add`](crate::sparse::add).
    ///
    /// ```
    /// # use rushlight::{Device, Layout, Tensor};
    /// let a = Tensor::new([[1f32, 0.], [0., 2.]], Device::Cpu)?.to_layout(Layout::Csr)?;
    /// let b = Tensor::new([[0f32, 3.], [0., 4.]], Device::Cpu)?.to_layout(Layout::Coo)?;
    /// assert_eq!((&a + &b)?.values()?.to_vec::<f32>()?, [1., 3., 6.]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn add(&self, other: impl Into<Operand>) -> Result<Self> {
        self.plus(&other.into().0)
    }

    #[track_caller]
    fn plus(&self, other: &Self) -> Result<Self> {
        op("add", "AddBackward0", &[self, other], || sum_of(self, other, add_dense))
    }

    /// `self - other`, by the rules of [`add`](Self::add).
    #[track_caller]
    pub fn sub(&self, other: impl Into<Operand>) -> Result<Self> {
        self.minus(&other.into().0)
    }

    #[track_caller]
    fn minus(&self, other: &Self) -> Result<Self> {
        let node = if self.as_number().is_some() { "RsubBackward1" } else { "SubBackward0" };
        op("sub", node, &[self, other], || sum_of(self, other, sub_dense))
    }

    /// `self * other`, with broadcasting and type promotion.
    ///
    /// With a sparse operand the result is sparse: an unstored zero stays zero whatever it is
    /// multiplied by. Two sparse tensors give the entries that both store.
    #[track_caller]
    pub fn mul(&self, other: impl Into<Operand>) -> Result<Self> {
        self.times(&other.into().0)
    }

    #[track_caller]
    fn times(&self, other: &Self) -> Result<Self> {
        op("mul", "MulBackward0", &[self, other], || match (self.is_sparse(), other.is_sparse()) {
            (false, false) => mul_dense(self, other),
            (true, false) => scale(self, other, mul_dense),
            (false, true) => scale(other, self, mul_dense),
            (true, true) => mul_sparse(self, other),
        })
    }

    /// `self / other`, in floating point also for integers.
    ///
    /// A sparse tensor keeps its entries: an unstored zero stays zero whatever it is divided by.
    #[track_caller]
    pub fn div(&self, other: impl Into<Operand>) -> Result<Self> {
        self.over(&other.into().0)
    }

    #[track_caller]
    fn over(&self, other: &Self) -> Result<Self> {
        // PyTorch divides a number by multiplying with the reciprocal.
        let node = if self.as_number().is_some() { "MulBackward0" } else { "DivBackward0" };
        op("div", node, &[self, other], || match (self.is_sparse(), other.is_sparse()) {
            (false, false) => div_dense(self, other),
            (true, _) => scale(self, other, div_dense),
            (false, true) => Err(would_densify("map_values")),
        })
    }

    /// `self` to the power of `exponent`. A sparse tensor takes a number above zero.
    #[track_caller]
    pub fn pow(&self, exponent: impl Into<Operand>) -> Result<Self> {
        self.raised_to(&exponent.into().0)
    }

    #[track_caller]
    fn raised_to(&self, exponent: &Self) -> Result<Self> {
        match exponent.as_number() {
            Some(number) => op("pow", "PowBackward0", &[self], || {
                on_any_layouts(self, exponent, &|x, exponent| {
                    pow_number(x, exponent, number.to_f64())
                })
            }),
            None => op("pow", "PowBackward1", &[self, exponent], || {
                on_any_layouts(self, exponent, &pow_dense)
            }),
        }
    }

    /// What is left of a division that rounds down, with the sign of `other`: Python's `%`.
    #[track_caller]
    pub fn remainder(&self, other: impl Into<Operand>) -> Result<Self> {
        let other = &other.into().0;
        let node =
            if other.as_number().is_some() { "RemainderBackward0" } else { "RemainderBackward1" };
        op("remainder", node, &[self, other], || on_any_layouts(self, other, &remainder_dense))
    }

    /// `self / other`, rounded down: Python's `//`. Integers stay integers, and the gradient is zero.
    ///
    /// ```
    /// # use rushlight::{Device, Tensor};
    /// assert_eq!(Tensor::new([7i64, -7], Device::Cpu)?.floor_divide(2)?.to_vec::<i64>()?, [3, -4]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn floor_divide(&self, other: impl Into<Operand>) -> Result<Self> {
        let other = &other.into().0;
        op("floor_divide", "DivBackward2", &[self, other], || {
            on_any_layouts(self, other, &|a, b| {
                Record::new(whole_division(&formulas::FLOOR_DIVIDE, a, b)?)
                    .input(a, [], |grad, []| grad.zeros_like())
                    .input(b, [], |grad, []| grad.zeros_like())
                    .finish_as(|| Derivative::Zero)
            })
        })
    }

    /// The angle of each point `(x, self)`, from -π to π. Its gradient at the origin is zero.
    ///
    /// ```
    /// # use rushlight::{Device, Tensor};
    /// let angle = Tensor::new(0f32, Device::Cpu)?.atan2(-1)?;
    /// assert_eq!(angle.item::<f32>()?, std::f32::consts::PI);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn atan2(&self, x: impl Into<Operand>) -> Result<Self> {
        let x = &x.into().0;
        op("atan2", "Atan2Backward0", &[self, x], || {
            on_any_layouts(self, x, &|y, x| {
                Record::new(compute(&formulas::ATAN2, &[y, x])?)
                    .input(y, [y, x], |grad, [y, x]| over_squared_length(grad, x, y))
                    .input(x, [y, x], |grad, [y, x]| over_squared_length(grad, y, x)?.neg())
                    .finish_pointwise()
            })
        })
    }

    /// Each element times itself.
    #[track_caller]
    pub fn square(&self) -> Result<Self> {
        op("square", "PowBackward0", &[self], || self.pow(2))
    }
}

fn add_dense(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    Record::new(compute(&formulas::ADD, &[a, b])?)
        .input_in_place(a, [], |grad, []| Ok(grad))
        .input_in_place(b, [], |grad, []| Ok(grad))
        .finish_sum([a, b], false)
}

fn sub_dense(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let is_logical = a.dtype() == DType::Bool || b.dtype() == DType::Bool;
    ensure!(!is_logical, DType, "bool has no subtraction; use `ne`, or `to_dtype` first");
    Record::new(compute(&formulas::SUB, &[a, b])?)
        .input(a, [], |grad, []| Ok(grad.clone()))
        .input(b, [], |grad, []| grad.neg())
        .finish_sum([a, b], true)
}

fn mul_dense(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let [of_a, of_b] = [a, b].map(Tensor::dtype);
    Record::new(compute(&formulas::MUL, &[a, b])?)
        .input(a, [b], move |grad, [b]| at_least(of_a, grad)?.mul(b))
        .input(b, [a], move |grad, [a]| at_least(of_b, grad)?.mul(a))
        .finish_pointwise()
}

/// `grad`, in `F32` if its input of `dtype` is wider, as a scalar factor may be.
fn at_least(dtype: DType, grad: &Tensor) -> Result<Tensor> {
    if dtype == grad.dtype() { Ok(grad.clone()) } else { grad.widen() }
}

fn div_dense(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let of_a = a.dtype();
    Record::new(compute(&formulas::DIV, &[a, b])?)
        .input(a, [b], move |grad, [b]| at_least(of_a, grad)?.div(b))
        .input(b, [b, &Output], |grad, [b, quotient]| grad.mul(quotient.widen()?.div(b)?)?.neg())
        .finish_pointwise()
}

/// `grad * a / (a² + b²)`, in a unit that keeps the squares in range.
fn over_squared_length(grad: &Tensor, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let (dtype, device) = (grad.dtype().widened(), grad.device());
    let (a, b) = (
        a.or_scalar(dtype, device)?.to_dtype(dtype)?,
        b.or_scalar(dtype, device)?.to_dtype(dtype)?,
    );
    let unit = a.detach().abs()?.maximum(b.detach().abs()?)?;
    // At the origin and at infinity the slope counts as zero.
    let is_flat = unit.eq(0)?.logical_or(&unit.isinf()?)?;
    let unit = is_flat.where_cond(1, unit)?;
    let (a, b) = (is_flat.where_cond(0, a)?.div(&unit)?, is_flat.where_cond(1, b)?.div(&unit)?);
    grad.mul(a.div(a.square()?.add(b.square()?)?)?.div(unit)?)
}

/// A quotient or a remainder, which integers don't have for a divisor of zero.
fn whole_division(formula: &'static Formula, a: &Tensor, b: &Tensor) -> Result<Lazy> {
    let result = compute(formula, &[a, b])?;
    let is_defined = result.dtype().is_float() || b.ne(0)?.all_all()?.item::<bool>()?;
    ensure!(is_defined, Argument, "integers can't be divided by zero");
    Ok(result)
}

fn remainder_dense(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    Record::new(whole_division(&formulas::REMAINDER, a, b)?)
        .input(a, [], |grad, []| Ok(grad.clone()))
        .input(b, [a, b], |grad, [a, b]| {
            grad.mul(a.widen()?.floor_divide(b.widen()?)?.detach())?.neg()
        })
        .finish_pointwise()
}

fn pow_number(x: &Tensor, exponent: &Tensor, power: f64) -> Result<Tensor> {
    ensure!(
        power >= 0. || result_dtype(&[x, exponent]).is_float(),
        DType,
        "integers can't be raised to a negative integer power; use `to_dtype` first"
    );
    let result = match (power, x.dtype().is_float()) {
        (1., true) => x.dense()?,
        (2., true) => compute(&formulas::SQUARE, &[x])?,
        (3., true) => compute(&formulas::CUBE, &[x])?,
        (-2., true) => compute(&formulas::RECIPROCAL_SQUARE, &[x])?,
        (0.5, true) => compute(&formulas::SQRT, &[x])?,
        (-0.5, true) => compute(&formulas::RSQRT, &[x])?,
        (-1., true) => compute(&formulas::RECIPROCAL, &[x])?,
        _ => compute(&formulas::POW, &[x, exponent])?,
    };
    let rule = move |grad: &Tensor, [x]: &[Tensor; 1]| match power {
        0. => grad.zeros_like(),
        _ => grad.mul(x.widen()?.pow(power - 1.)?.mul(power)?),
    };
    Record::new(result).input(x, [x], rule).finish_pointwise()
}

fn pow_dense(base: &Tensor, exponent: &Tensor) -> Result<Tensor> {
    Record::new(compute(&formulas::POW, &[base, exponent])?)
        .input(base, [base, exponent], |grad, [base, exponent]| {
            let (grad, base) = (grad.widen()?, &base.widen()?);
            // An integer could wrap around when it is lowered by one.
            let wide =
                if exponent.dtype().is_float() { exponent.dtype().widened() } else { grad.dtype() };
            let exponent = &exponent.to_dtype(wide)?;
            // x^0 is constant, also at 0, where x^-1 is not finite.
            let is_flat = exponent.eq(0)?.mul(base.eq(0)?)?;
            grad.mul(exponent)?.mul(is_flat.where_cond(1, base)?.pow(exponent.sub(1)?)?)
        })
        .input(exponent, [base, &Output], |grad, [base, power]| {
            let power = power.widen()?;
            let base = base.to_dtype(power.dtype())?;
            grad.mul(power)?.mul(base.eq(0)?.where_cond(1, &base)?.log()?)
        })
        .finish_pointwise()
}

/// A sum or difference of tensors of any layouts.
#[inline]
fn sum_of(a: &Tensor, b: &Tensor, dense: Dense) -> Result<Tensor> {
    if a.is_sparse() || b.is_sparse() { sparse_sum(a, b, dense) } else { dense(a, b) }
}

fn sparse_sum(a: &Tensor, b: &Tensor, dense: Dense) -> Result<Tensor> {
    let (sparse, other) = match (a.as_sparse(), b.as_sparse()) {
        (Some(first), Some(second)) => {
            let same_list = first.pattern == second.pattern && a.shape() == b.shape();
            if !same_list || a.dtype() != b.dtype() {
                return on_any_layouts(a, b, &dense);
            }
            let second = b.stored_parts()?.values;
            return a.stored_parts()?.map(|first| dense(first, &second))?.build();
        }
        (Some(_), None) => (a, b),
        (None, _) => (b, a),
    };
    let shape = shape::broadcast(sparse.shape(), other.shape())?;
    if other.as_number().is_some() || other.shape() != &shape[..] {
        return Err(would_densify("add"));
    }
    dense(&a.to_dense()?, &b.to_dense()?)
}

/// The stored values of `sparse`, each multiplied or divided by what `other` has at its position.
fn scale(sparse: &Tensor, other: &Tensor, dense: Dense) -> Result<Tensor> {
    if let Some(number) = other.as_number() {
        let distributes = sparse.dtype().is_float() && number.to_f64().is_normal();
        let parts = if distributes { sparse.stored_parts()? } else { sparse.parts()? };
        return parts.map(|values| dense(values, other))?.build();
    }
    sparse.device().expect_same(other.device())?;
    let (shape, dtype) =
        (shape::broadcast(sparse.shape(), other.shape())?, result_dtype(&[sparse, other]));
    let parts = sparse.parts()?.broadcast_pattern(&shape)?;
    let factors =
        other.to_dtype(dtype)?.values_at(&parts.pattern, &shape[parts.pattern.rank()..])?;
    parts.map(|values| dense(&values.to_dtype(dtype)?, &factors))?.build()
}

fn mul_sparse(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let (shape, dtype) = (shape::broadcast(a.shape(), b.shape())?, result_dtype(&[a, b]));
    let [first, second] = aligned(a, b)?;
    let (layout, index_dtype) = (a.layout(), first.pattern.index_dtype());
    // The other operand is only looked up, so one that has the result's shape is never repeated.
    let is_whole = |parts: &Parts| shape.starts_with(parts.pattern.shape());
    let swapped = is_whole(&second) && !is_whole(&first);
    let (whole, other) = if swapped { (second, first) } else { (first, second) };
    let whole = whole.broadcast_pattern(&shape)?;

    let shared = whole.pattern.intersection(&other.pattern)?;
    let [left, right] = [(&whole, 0), (&other, 1)]
        .map(|(parts, side)| parts.values.transfer(&shared.transfers[side])?.to_dtype(dtype));
    let product = Parts { pattern: shared.pattern, values: mul_dense(&left?, &right?)? };
    if swapped { product.apply(|pattern| pattern.fit_to(layout, index_dtype))? } else { product }
        .build()
}
