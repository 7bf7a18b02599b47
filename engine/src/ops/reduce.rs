//! Reductions. Each counts a sparse tensor's unstored zeros, as its dense form would.

use rushlight_dense::{Fold, ensure};

use super::Reducer;
use super::elementwise::would_densify;
use super::magnitude::in_range;
use crate::tensor::{Output, Record, op};
use crate::{IntList, Result, Tensor};

/// Each reduction comes as `name(dims)`, `name_keepdim(dims)` and `name_all()`.
macro_rules! reductions {
    ($(
        $(#[$doc:meta])*
        $name:ident, $keepdim:ident, $all:ident ($($argument:ident: $type:ty)?)
            $node:literal $node_all:literal $body:expr;
    )*) => {
        impl Tensor {$(
            $(#[$doc])*
            #[track_caller]
            pub fn $name(&self, $($argument: $type,)? dims: impl IntList) -> Result<Self> {
                op(stringify!($name), $node, &[self], || self.reduce(&dims, false, &$body))
            }

            #[doc = concat!("[`", stringify!($name), "`](Self::", stringify!($name), ") that keeps `dims`, with size 1.")]
            #[track_caller]
            pub fn $keepdim(&self, $($argument: $type,)? dims: impl IntList) -> Result<Self> {
                op(stringify!($keepdim), $node, &[self], || self.reduce(&dims, true, &$body))
            }

            #[doc = concat!("[`", stringify!($name), "`](Self::", stringify!($name), ") over all dimensions.")]
            #[track_caller]
            pub fn $all(&self, $($argument: $type)?) -> Result<Self> {
                op(stringify!($all), $node_all, &[self], || self.reduce(&(), false, &$body))
            }
        )*}
    };
}

reductions! {
    /// The sum over `dims`. Integers and bools give `I64`.
    ///
    /// Like every reduction of a sparse tensor, it is dense if at most one sparse dimension is left.
    ///
    /// ```
    /// # use rushlight::{Device, Layout, Tensor};
    /// let a = Tensor::new([[1f32, 0.], [2., 3.]], Device::Cpu)?.to_layout(Layout::Csr)?;
    /// assert_eq!(a.sum(1)?.to_vec::<f32>()?, [1., 5.]);
    /// assert_eq!(a.mean(0)?.to_vec::<f32>()?, [1.5, 1.5]);
    /// assert_eq!(a.amin(1)?.to_vec::<f32>()?, [0., 2.]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    sum, sum_keepdim, sum_all () "SumBackward1" "SumBackward0" |x, over| over.sum(x);
    /// The product over `dims`. Integers and bools give `I64`. An unstored zero makes it zero.
    prod, prod_keepdim, prod_all () "ProdBackward1" "ProdBackward0" super::prod::product;
    /// The mean over `dims`.
    mean, mean_keepdim, mean_all () "MeanBackward1" "MeanBackward0" |x, over| widened(x, |x| mean(x, over));
    /// The variance over `dims`, dividing by their count minus one.
    var, var_keepdim, var_all () "VarBackward0" "VarBackward0"
        |x, over| widened(x, |x| in_range(x, over, (2., 2), &|x| variance(x, over)));
    /// The square root of [`var`](Self::var).
    std, std_keepdim, std_all () "StdBackward0" "StdBackward0"
        |x, over| widened(x, |x| in_range(x, over, (2., 1), &|x| power_or_zero(&variance(x, over)?, 0.5)));
    /// The largest element over `dims`, or NaN if there is one. Ties share the gradient evenly.
    amax, amax_keepdim, amax_all () "AmaxBackward0" "AmaxBackward0" |x, over| extreme(x, over, Fold::Max);
    /// The smallest element over `dims`, or NaN if there is one. Ties share the gradient evenly.
    amin, amin_keepdim, amin_all () "AminBackward0" "AminBackward0" |x, over| extreme(x, over, Fold::Min);
    /// The `p`-norm of the elements over `dims`, as one vector. `p` may be 0 or infinite.
    norm, norm_keepdim, norm_all (p: f64) "LinalgVectorNormBackward0" "LinalgVectorNormBackward0"
        |x, over| widened(x, |x| norm(x, over, p));
    /// `log(sum(exp(x)))` over `dims`, without overflow. Dense only.
    logsumexp, logsumexp_keepdim, logsumexp_all () "LogsumexpBackward0" "LogsumexpBackward0"
        |x, over| widened(x, |x| logsumexp(x, over));
}

/// Runs `body` on floats of at least 32 bits, and rounds only its result.
pub(crate) fn widened(x: &Tensor, body: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    check_float(x)?;
    body(&x.widen()?)?.to_dtype(x.dtype())
}

pub(crate) fn check_float(x: &Tensor) -> Result<()> {
    let dtype = x.dtype();
    ensure!(dtype.is_float(), DType, "needs floating-point numbers, got {dtype}; use `to_dtype`");
    Ok(())
}

fn mean(x: &Tensor, over: &Reducer) -> Result<Tensor> {
    over.check_defined(1.)?;
    over.mean(x, &Tensor::number(over.count.into()))
}

fn variance(x: &Tensor, over: &Reducer) -> Result<Tensor> {
    over.check_defined(2.)?;
    let mean = over.sum(x)?.div(over.count)?;
    let mut squares = over.sum(&x.sub(over.spread(&mean)?)?.square()?)?;
    if let Some(zeros) = over.unstored()? {
        squares = squares.add(mean.square()?.mul(zeros.to_dtype(x.dtype())?)?)?;
    }
    squares.div((over.count - 1.).max(0.))
}

pub(super) fn extreme(x: &Tensor, over: &Reducer, fold: Fold) -> Result<Tensor> {
    ensure!(over.count > 0., Shape, "can't find an extreme along an empty dimension");
    let mut result = Tensor::constant(over.fold(x, fold)?.to_dtype(x.dtype())?);
    if let Some(zeros) = over.unstored()? {
        let with_zero =
            if fold == Fold::Max { result.maximum(false)? } else { result.minimum(false)? };
        result = zeros.gt(0)?.where_cond(with_zero, &result)?;
    }
    let over = over.clone();
    let rule = move |grad: &Tensor, [x, result]: &[Tensor; 2]| {
        let (x, result) = (x.detach(), result.detach());
        let wins = x.eq(over.spread(&result)?)?;
        let mut ties = over.sum(&wins.to_dtype(grad.dtype().widened())?)?;
        if let Some(zeros) = over.unstored()? {
            ties = ties.add(zeros.mul(result.eq(0)?)?)?;
        }
        over.spread(&grad.div(ties.to_dtype(grad.dtype().widened())?)?)?.mul(wins)
    };
    Record::new(result.dense()?).input(x, [x, &Output], rule).finish()
}

/// `x` to a power, with a gradient of zero, not NaN, where `x` is zero.
pub(super) fn power_or_zero(x: &Tensor, power: f64) -> Result<Tensor> {
    if !(0. ..1.).contains(&power) || !x.requires_grad() {
        return x.pow(power);
    }
    let is_zero = x.eq(0)?;
    is_zero.where_cond(0, is_zero.where_cond(1, x)?.pow(power)?)
}

pub(super) fn norm(x: &Tensor, over: &Reducer, p: f64) -> Result<Tensor> {
    ensure!(!p.is_nan(), Argument, "p is NaN");
    let general = |x: &Tensor| {
        in_range(x, over, (p, 1), &|x| {
            power_or_zero(&over.sum(&power_or_zero(&x.abs()?, p)?)?, 1. / p)
        })
    };
    match p {
        f64::INFINITY => extreme(&x.abs()?, over, Fold::Max),
        f64::NEG_INFINITY => extreme(&x.abs()?, over, Fold::Min),
        0. => over.sum(&x.isnan()?.where_cond(1, x.sign()?.abs()?)?),
        1. => over.sum(&x.abs()?),
        2. => in_range(x, over, (p, 1), &|x| power_or_zero(&over.sum(&x.square()?)?, 0.5)),
        _ if p < 0. && over.is_sparse => Err(would_densify("map_values")),
        _ if p < 0. && x.requires_grad() => {
            // One zero makes the norm zero, by way of infinities that would spoil the gradient.
            let is_zero = x.eq(0)?;
            let of_others = general(&is_zero.where_cond(1, x)?)?;
            over.sum(&is_zero)?.gt(0)?.where_cond(of_others.mul(0)?, of_others)
        }
        _ => general(x),
    }
}

fn logsumexp(x: &Tensor, over: &Reducer) -> Result<Tensor> {
    if over.is_sparse {
        return Err(would_densify("log_softmax"));
    }
    let peak = Tensor::constant(over.fold(x, Fold::Max)?);
    let shift = peak.isinf()?.where_cond(0, &peak)?;
    over.sum(&x.sub(&shift)?.exp()?)?.log()?.add(shift)
}
