//! Where data lives.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Result, bail, ensure};

/// Where a tensor's data lives. Parses from `cpu`, `cuda` and `cuda:N`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Device {
    /// Main memory.
    #[default]
    Cpu,
    /// The NVIDIA GPU with this ordinal. Needs the feature `cuda`.
    Cuda(usize),
}

/// Whose kernels serve a [`Device`]. Unlike that, other crates can match it with no `_` arm, so a new
/// kind of device fails to compile wherever a kernel is chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    /// Rust, on the threads of the host.
    Cpu,
    /// CUDA C++.
    Cuda,
}

/// The kernels that not every backend has. Without one, an op takes its composite form.
#[derive(Clone, Copy, Debug)]
pub enum Kernel {
    /// `IndexMap::add_sum_to`
    AddInPlace,
    /// `Array::band`
    Band,
    /// `Array::cross`
    Cross,
    /// `Array::flipped`
    Flip,
    /// `Array::histogram`
    Histogram,
    /// `Array::median_positions`
    Median,
    /// `Array::nonzero_coordinates`
    Nonzero,
    /// The gather and scatter of `Places`
    Places,
}

impl Device {
    /// Whether this device's backend has `kernel`.
    #[doc(hidden)]
    #[inline]
    pub fn has(self, kernel: Kernel) -> bool {
        use Kernel::*;
        match (self.backend(), kernel) {
            (Backend::Cpu, _) => true,
            (
                Backend::Cuda,
                AddInPlace | Band | Cross | Flip | Histogram | Median | Nonzero | Places,
            ) => false,
        }
    }

    /// Whether a kernel has ended when its call returns. If not, reading a result means waiting for
    /// the device, and a failed check is reported later.
    #[doc(hidden)]
    #[inline]
    pub fn is_synchronous(self) -> bool {
        match self.backend() {
            Backend::Cpu => true,
            Backend::Cuda => false,
        }
    }

    #[doc(hidden)]
    #[inline]
    pub fn backend(self) -> Backend {
        match self {
            Self::Cpu => Backend::Cpu,
            Self::Cuda(_) => Backend::Cuda,
        }
    }

    /// Fails unless `other` is this device.
    #[doc(hidden)]
    pub fn expect_same(self, other: Self) -> Result<()> {
        ensure!(
            self == other,
            Device,
            "operands are on different devices, {self} and {other}; move one with `to_device`"
        );
        Ok(())
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.write_str("cpu"),
            Self::Cuda(ordinal) => write!(f, "cuda:{ordinal}"),
        }
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim().to_ascii_lowercase();
        match (name.as_str(), name.strip_prefix("cuda:").map(str::parse)) {
            ("cpu", _) => Ok(Self::Cpu),
            ("cuda", _) => Ok(Self::Cuda(0)),
            (_, Some(Ok(ordinal))) => Ok(Self::Cuda(ordinal)),
            _ => bail!(Device, "{text:?} is not a device; write cpu, cuda or cuda:N"),
        }
    }
}
