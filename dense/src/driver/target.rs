//! What to compile for a card.

use crate::{Result, error};

/// An architecture, such as 90 for compute capability 9.0, and the form of its code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// Machine code, which also loads on a driver that is older than the compiler.
    Cubin(i32),
    /// Code that the driver translates, for this architecture and all later ones.
    Ptx(i32),
}

impl Target {
    /// The best one for `card`, with a compiler that knows these `architectures`.
    pub fn new(card: i32, architectures: &[i32]) -> Result<Self> {
        match architectures.iter().copied().filter(|&known| known <= card).max() {
            Some(newest) if newest == card => Ok(Self::Cubin(card)),
            Some(newest) => Ok(Self::Ptx(newest)),
            None => Err(error!(
                Device,
                "the GPU is sm_{card}, and this NVRTC knows only {architectures:?}; build with an \
                 older CUDA toolkit"
            )),
        }
    }

    /// NVRTC's option.
    pub fn option(self) -> String {
        match self {
            Self::Cubin(architecture) => format!("-arch=sm_{architecture}"),
            Self::Ptx(architecture) => format!("-arch=compute_{architecture}"),
        }
    }
}
