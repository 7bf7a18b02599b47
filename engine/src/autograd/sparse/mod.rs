//! Jacobians and Hessians as sparse matrices.

mod accumulate;
mod plan;
mod recording;

use std::fmt;
use std::sync::Arc;

pub(crate) use plan::Plan;
pub(crate) use recording::Recording;

use crate::tensor::call;
use crate::{DType, Pattern, Result, Tensor};

/// The Jacobian of `f` at `x`, as a CSR matrix of shape `[outputs, inputs]`.
///
/// Both are flattened, and a sparse tensor counts with its [`values`](Tensor::values). The result
/// can be differentiated if `x` or a tensor that `f` captures requires a gradient. For more than
/// one point, [`SparseJacobian`] finds the pattern once.
///
/// ```
/// # use rushlight::{Device, Tensor, autograd};
/// let x = Tensor::new([1f64, 2., 3.], Device::Cpu)?;
/// let jacobian = autograd::sparse_jacobian(|x| x.i(1..)?.mul(x.i(..-1)?), &x)?;
/// assert_eq!(jacobian.to_dense()?.to_vec::<f64>()?, [2., 1., 0., 0., 3., 2.]);
/// assert_eq!(jacobian.pattern()?.nnz(), 4);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn sparse_jacobian(f: impl FnOnce(&Tensor) -> Result<Tensor>, x: &Tensor) -> Result<Tensor> {
    call("sparse_jacobian", || once(&Recording::of(f, x)?))
}

/// The Hessian of the one-element `f` at `x`, as a CSR matrix of shape `[inputs, inputs]` with both
/// triangles. See [`sparse_jacobian`], and [`SparseHessian`] for more than one point.
#[track_caller]
pub fn sparse_hessian(f: impl FnOnce(&Tensor) -> Result<Tensor>, x: &Tensor) -> Result<Tensor> {
    call("sparse_hessian", || once(&Recording::of_gradient(f, x)?))
}

fn once(recording: &Recording) -> Result<Tensor> {
    Plan::find(recording)?.matrix(recording, recording.is_wanted)
}

macro_rules! prepared {
    ($(#[$doc:meta])* $name:ident, $record:path) => {
        $(#[$doc])*
        #[derive(Clone)]
        pub struct $name(pub(crate) Arc<Plan>);

        impl $name {
            /// Runs `f` at `x`, finds the pattern from its graph, and colours it.
            ///
            /// The pattern follows the ops and their indices, and holds whatever the values are.
            #[track_caller]
            pub fn new(f: impl FnOnce(&Tensor) -> Result<Tensor>, x: &Tensor) -> Result<Self> {
                call(concat!(stringify!($name), "::new"), || {
                    Ok(Self(Arc::new(Plan::find(&$record(f, x)?)?)))
                })
            }

            /// [`new`](Self::new) with a `pattern` of any layout that you know to hold, where the
            /// graph shows more entries than there are.
            ///
            /// Each matrix is then checked by one more backward pass, and a missing entry is an error.
            #[track_caller]
            pub fn with_pattern(
                f: impl FnOnce(&Tensor) -> Result<Tensor>,
                x: &Tensor,
                pattern: &Pattern,
            ) -> Result<Self> {
                call(concat!(stringify!($name), "::with_pattern"), || {
                    Ok(Self(Arc::new(Plan::given(&$record(f, x)?, pattern)?)))
                })
            }

            /// The matrix of `f` at `x`, on the [`pattern`](Self::pattern).
            ///
            /// What `f` captures may have new values. If its pattern has changed, this is an error.
            #[track_caller]
            pub fn at(&self, f: impl FnOnce(&Tensor) -> Result<Tensor>, x: &Tensor) -> Result<Tensor> {
                call(concat!(stringify!($name), "::at"), || {
                    let recording = $record(f, x)?;
                    self.0.matrix(&recording, recording.is_wanted)
                })
            }

            /// The CSR pattern, which all its matrices share.
            pub fn pattern(&self) -> &Pattern {
                &self.0.pattern
            }

            /// The number of colours. A matrix takes at most one sweep over the graph for each.
            pub fn colors(&self) -> usize {
                self.0.coloring.reads.len()
            }

            /// For each entry of the pattern, the colour that shows it, as `I64`.
            #[track_caller]
            pub fn entry_colors(&self) -> Result<Tensor> {
                call("entry_colors", || {
                    let colors = &self.0.coloring.of_entries;
                    colors.export(DType::I64, self.0.pattern.device).map(Tensor::constant)
                })
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let (size, nnz) = (self.pattern().shape(), self.pattern().nnz());
                write!(f, "{}(size={size:?}, nnz={nnz}, colors={})", stringify!($name), self.colors())
            }
        }
    };
}

prepared! {
    /// The pattern and colouring of a [`sparse_jacobian`], for its values at many points.
    ///
    /// ```
    /// # use rushlight::{DType, Device, Tensor, autograd::SparseJacobian};
    /// let f = |x: &Tensor| x.roll(1, 0)?.mul(x);
    /// let prepared = SparseJacobian::new(f, &Tensor::zeros([1000], DType::F64, Device::Cpu)?)?;
    /// assert_eq!((prepared.pattern().nnz(), prepared.colors()), (2000, 2));
    /// let jacobian = prepared.at(f, &Tensor::ones([1000], DType::F64, Device::Cpu)?)?;
    /// assert_eq!(jacobian.sum_all()?.item::<f64>()?, 2000.);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    SparseJacobian, Recording::of
}

prepared! {
    /// The pattern and colouring of a [`sparse_hessian`], for its values at many points. The pattern
    /// is symmetric, so one triangle will do for a given one.
    SparseHessian, Recording::of_gradient
}
