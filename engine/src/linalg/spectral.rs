//! All eigenvalues or singular values of dense matrices.

use rushlight_dense::{Array, Compute, ensure, error};
use rushlight_solve::dense::Kernel;

use super::adjoint::flipped;
use super::checks::{check_matrices, check_square};
use super::dense::factors;
use crate::options::options;
use crate::tensor::{Joint, call, is_grad_enabled, record_joint};
use crate::{Error, Result, Tensor};

/// Eigenvalues within this share of the matrix's norm count as one. Rounding splits a repeated one
/// by less.
pub(super) const RESOLUTION: f64 = 64. * f64::EPSILON;

options! {
    /// The options of [`svd_with`].
    #[derive(Copy)]
    SvdOptions {
        /// Whether `u` and `vh` are square. If not, they have only the vectors of the singular
        /// values. Default: true.
        full_matrices: bool = true;
    }
}

/// The rising eigenvalues `[..., n]` of each dense, symmetric `[..., n, n]` matrix, and its
/// orthonormal eigenvectors as columns.
///
/// The gradient is symmetric. It is an error if it tells the copies of a repeated eigenvalue apart,
/// or reaches their vectors.
///
/// ```
/// # use rushlight::{Device, Tensor, linalg};
/// let (values, vectors) = linalg::eigh(&Tensor::new([[2f32, 1.], [1., 2.]], Device::Cpu)?)?;
/// assert_eq!((values.to_vec::<f32>()?, vectors.shape()), (vec![1., 3.], &[2, 2][..]));
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn eigh(a: &Tensor) -> Result<(Tensor, Tensor)> {
    call("linalg::eigh", || eigenpairs(a, true).map(|it| (it[0].clone(), it[1].clone())))
}

/// The eigenvalues of [`eigh`] alone, which is faster unless a gradient is recorded.
#[track_caller]
pub fn eigvalsh(a: &Tensor) -> Result<Tensor> {
    call("linalg::eigvalsh", || Ok(eigenpairs(a, is_recorded(a))?.remove(0)))
}

/// `(u, s, vh)` for each dense `[..., m, n]` matrix: its falling singular values `s`, the left
/// vectors as the columns of `[..., m, m]`, and the right ones as the rows of `[..., n, n]`.
///
/// The gradient is an error where it does not exist: as for [`eigh`], and for the vectors that no
/// positive singular value of a matrix that is not square has.
///
/// ```
/// # use rushlight::{Device, Tensor, linalg::{self, SvdOptions}};
/// let a = Tensor::new([[0f32, 2.], [3., 0.], [0., 0.]], Device::Cpu)?;
/// let (u, s, vh) = linalg::svd_with(&a, SvdOptions::new().full_matrices(false))?;
/// assert_eq!(s.to_vec::<f32>()?, [3., 2.]);
/// rushlight::check::assert_close(&u.mul(&s)?.matmul(&vh)?, &a)?;
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn svd(a: &Tensor) -> Result<(Tensor, Tensor, Tensor)> {
    svd_with(a, SvdOptions::new())
}

/// [`svd`] with options.
#[track_caller]
pub fn svd_with(a: &Tensor, options: SvdOptions) -> Result<(Tensor, Tensor, Tensor)> {
    call("linalg::svd", || {
        let outputs = singular_triplets(a, true, options.full_matrices)?;
        Ok((outputs[1].clone(), outputs[0].clone(), outputs[2].clone()))
    })
}

/// The singular values of [`svd`] alone, which is faster unless a gradient is recorded.
#[track_caller]
pub fn svdvals(a: &Tensor) -> Result<Tensor> {
    call("linalg::svdvals", || Ok(singular_triplets(a, is_recorded(a), false)?.remove(0)))
}

fn is_recorded(a: &Tensor) -> bool {
    is_grad_enabled() && a.requires_grad()
}

/// Records the `outputs` of `a`, the first of which holds its spectrum.
fn record(
    node: &'static str,
    a: &Tensor,
    outputs: Vec<Array>,
    rule: fn(&Joint<'_>, &Tensor) -> Result<Tensor>,
) -> Vec<Tensor> {
    let (slot, outputs) = (a.slot(), outputs.into_iter().map(Into::into).collect());
    record_joint(node, &[a], outputs, (&[], true), move |joint| {
        let values = joint.saved[0].detach();
        Ok(vec![Some(match values.numel()? {
            0 => slot.filled(0.)?,
            _ => rule(&joint, &values.abs()?.amax_keepdim(-1)?.mul(RESOLUTION)?)?,
        })])
    })
}

fn eigenpairs(a: &Tensor, vectors: bool) -> Result<Vec<Tensor>> {
    check_square(a)?;
    let outputs = factors(Kernel::Eigh { vectors }, a, "eigsh")?;
    Ok(record("LinalgEighBackward0", a, outputs, |joint, resolution| {
        within_span(joint, resolution)?.matmul(&flipped(&joint.saved[1])?)
    }))
}

/// For the outputs `values, vectors`: the `left` for which `left @ vectorsᵀ` is the matrix's
/// gradient, as far as the vectors turn among themselves.
pub(super) fn within_span(joint: &Joint<'_>, resolution: &Tensor) -> Result<Tensor> {
    let (values, vectors) = (&joint.saved[0], &joint.saved[1]);
    let (of_values, of_vectors) = (&joint.gradients[0], &joint.gradients[1]);
    let turns = joint.arrived[1].then(|| reached(of_vectors)).transpose()?;
    check_distinct("eigenvalue", values, of_values, turns.as_ref(), resolution)?;
    let scaled = vectors.mul(of_values.unsqueeze(-2)?)?;
    if turns.is_none() {
        return Ok(scaled);
    }
    let turning = over(&skew(vectors, of_vectors)?, &pairs(values, Tensor::sub)?)?;
    scaled.add(vectors.matmul(&turning)?)
}

fn singular_triplets(a: &Tensor, vectors: bool, full: bool) -> Result<Vec<Tensor>> {
    check_matrices(a)?;
    let outputs = factors(Kernel::Svd { vectors, full }, a, "eigsh")?;
    Ok(record("LinalgSvdBackward0", a, outputs, svd_gradient))
}

fn svd_gradient(joint: &Joint<'_>, resolution: &Tensor) -> Result<Tensor> {
    let (values, of_values) = (&joint.saved[0], &joint.gradients[0]);
    let count = values.size(-1)?;
    let thin = |list: &[Tensor]| -> Result<_> {
        let sides = [list[1].clone(), flipped(&list[2])?];
        Ok(([sides[0].narrow(-1, 0, count)?, sides[1].narrow(-1, 0, count)?], sides))
    };
    let (([u, v], _), ([of_u, of_v], whole)) = (thin(joint.saved)?, thin(joint.gradients)?);
    if !joint.arrived[1] && !joint.arrived[2] {
        check_distinct("singular value", values, of_values, None, resolution)?;
        return u.mul(of_values.unsqueeze(-2)?)?.matmul(&flipped(&v)?);
    }
    let turns = reached(&of_u)?.logical_or(&reached(&of_v)?)?;
    check_distinct("singular value", values, of_values, Some(&turns), resolution)?;

    let (left, right) = (skew(&u, &of_u)?, skew(&v, &of_v)?);
    let together = over(&left.add(&right)?, &pairs(values, Tensor::sub)?)?;
    let apart = over(&left.sub(&right)?, &pairs(values, Tensor::add)?)?;
    let inner = u.matmul(&together.add(apart)?)?.add(u.mul(of_values.unsqueeze(-2)?)?)?;
    let mut gradient = inner.matmul(&flipped(&v)?)?;

    // The vectors of the longer side can also leave their span.
    let is_tall = u.size(-2)? > count;
    let (long, of_long, whole) =
        if is_tall { (&u, &of_u, &whole[0]) } else { (&v, &of_v, &whole[1]) };
    if long.size(-2)? > count {
        let spare = whole.narrow(-1, count, whole.size(-1)? - count)?;
        let vanishes = values.detach().le(resolution)?.logical_and(&reached(of_long)?)?;
        ensure!(
            !any(&reached(&spare)?)? && !any(&vanishes)?,
            Numerical,
            "a vector that has no positive singular value is not unique, and has no gradient; use \
             `full_matrices(false)`, or fewer vectors"
        );
        let outside = of_long.sub(long.matmul(&flipped(long)?.matmul(of_long)?)?)?;
        let outside = over(&outside, &values.unsqueeze(-2)?)?;
        let (left, right) = if is_tall { (&outside, &v) } else { (&u, &outside) };
        gradient = gradient.add(left.matmul(&flipped(right)?)?)?;
    }
    Ok(gradient)
}

/// The antisymmetric part of `vectorsᵀ @ gradient`.
fn skew(vectors: &Tensor, gradient: &Tensor) -> Result<Tensor> {
    let products = flipped(vectors)?.matmul(gradient)?;
    products.sub(flipped(&products)?)?.mul(0.5)
}

/// `combine(values[j], values[i])` at `(i, j)`.
fn pairs(values: &Tensor, combine: fn(&Tensor, Tensor) -> Result<Tensor>) -> Result<Tensor> {
    combine(&values.unsqueeze(-2)?, values.unsqueeze(-1)?)
}

/// The quotient, with zero where the divisor is zero.
fn over(x: &Tensor, divisor: &Tensor) -> Result<Tensor> {
    let is_zero = divisor.eq(0.)?;
    is_zero.where_cond(0., x.div(is_zero.where_cond(1., divisor)?)?)
}

/// Which columns have a gradient.
pub(super) fn reached(gradient: &Tensor) -> Result<Tensor> {
    gradient.ne(0.)?.any(-2)
}

fn any(flags: &Tensor) -> Result<bool> {
    flags.any_all()?.item()
}

/// Fails if two of the sorted `values` are equal, yet their gradients differ or one's vector `turns`.
fn check_distinct(
    what: &str,
    values: &Tensor,
    gradient: &Tensor,
    turns: Option<&Tensor>,
    resolution: &Tensor,
) -> Result<()> {
    let (values, gradient, len) = (values.detach(), gradient.detach(), values.size(-1)? - 1);
    let steps = |x: &Tensor| x.narrow(-1, 1, len)?.sub(x.narrow(-1, 0, len)?)?.abs();
    let rounding = values.narrow(-1, 0, len)?.abs()?.mul(2. * values.dtype().epsilon())?;
    let repeats = steps(&values)?.le(rounding.maximum(resolution)?)?;
    if !any(&repeats)? {
        return Ok(());
    }
    // A smooth function of all values has equal slopes at equal ones, but for its own rounding.
    let slack = match values.dtype().compute() {
        Compute::F32 => 1e-4,
        Compute::F64 | Compute::I64 => 1e-8,
    };
    let mut parted = steps(&gradient)?.gt(gradient.abs()?.amax_keepdim(-1)?.mul(slack)?)?;
    if let Some(turns) = turns {
        parted = parted
            .logical_or(&turns.narrow(-1, 0, len)?.logical_or(&turns.narrow(-1, 1, len)?)?)?;
    }
    let faults = repeats.logical_and(&parted)?.flatten_all()?;
    match values.narrow(-1, 0, len)?.flatten_all()?.masked_select(0, &faults)?.to_vec::<f64>()?[..]
    {
        [] => Ok(()),
        [value, ..] => Err(repeated(what, value)),
    }
}

pub(super) fn repeated(what: &str, value: f64) -> Error {
    error!(
        Numerical,
        "the {what} {value:e} is repeated, so its vectors have no gradient, and nor has one of its \
         copies alone; use a symmetric function of all copies, such as their sum"
    )
}
