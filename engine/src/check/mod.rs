//! Checking values and gradients.
//!
//! [`gradcheck`] compares what backward computes with finite differences, for any closure over
//! dense and sparse tensors. [`assert_close`] compares two tensors.
//!
//! ```
//! use rushlight::{DType, Device, Layout, Tensor, check};
//!
//! # rushlight::manual_seed(0);
//! let a = Tensor::new([[0f64, 2.], [3., 4.]], Device::Cpu)?.to_layout(Layout::Csr)?;
//! let x = Tensor::randn([2, 3], DType::F64, Device::Cpu)?;
//! let f = |inputs: &[Tensor]| inputs[0].matmul(&inputs[1])?.tanh();
//!
//! assert_eq!(check::gradcheck(f, &[&a, &x])?.checked(), 3 + 6);
//! check::gradgradcheck(f, &[&a, &x])?;
//! # Ok::<(), rushlight::Error>(())
//! ```

mod checker;
mod close;
mod gradcheck;
mod options;
mod report;
mod slopes;
#[cfg(feature = "proptest")]
pub mod strategies;

pub use close::{Tolerance, assert_close, assert_close_with};
pub use gradcheck::{
    gradcheck, gradcheck_params, gradcheck_params_with, gradcheck_with, gradgradcheck,
    gradgradcheck_with,
};
pub use options::GradcheckOptions;
pub use report::{Kink, Report};
