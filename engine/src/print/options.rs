//! How much is printed, and how.

use parking_lot::RwLock;

use crate::Device;

/// PyTorch's print options.
///
/// ```
/// # use rushlight::{Device, PrintOptions, Tensor};
/// let x = Tensor::new([0.123f32, 4.], Device::Cpu)?;
/// assert_eq!(x.to_string_with(PrintOptions::new().precision(2)), "tensor([0.12, 4.00])");
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct PrintOptions {
    pub(super) precision: usize,
    pub(super) threshold: usize,
    pub(super) edgeitems: usize,
    pub(super) linewidth: usize,
    pub(super) sci_mode: Option<bool>,
    pub(super) device_label: Option<Device>,
}

/// An `f64` has no more digits after the point than this.
const MAX_PRECISION: usize = 1074;

static GLOBAL: RwLock<PrintOptions> = RwLock::new(PrintOptions::new());

/// Sets the options with which all threads print tensors.
pub fn set_printoptions(options: PrintOptions) {
    *GLOBAL.write() = options;
}

/// The options with which tensors are printed.
pub fn get_printoptions() -> PrintOptions {
    *GLOBAL.read()
}

impl PrintOptions {
    /// PyTorch's defaults.
    pub const fn new() -> Self {
        Self {
            precision: 4,
            threshold: 1000,
            edgeitems: 3,
            linewidth: 80,
            sci_mode: None,
            device_label: None,
        }
    }

    /// PyTorch's profile `short`.
    pub fn short() -> Self {
        Self::new().precision(2).edgeitems(2)
    }

    /// PyTorch's profile `full`, which leaves nothing out.
    pub fn full() -> Self {
        Self::new().threshold(usize::MAX)
    }

    /// The digits after the point; 4 by default.
    pub fn precision(self, precision: usize) -> Self {
        Self { precision: precision.min(MAX_PRECISION), ..self }
    }

    /// An array with more elements than this shows only its edges; 1000 by default.
    pub fn threshold(self, threshold: usize) -> Self {
        Self { threshold, ..self }
    }

    /// The positions shown at each end of a dimension that is cut; 3 by default.
    pub fn edgeitems(self, edgeitems: usize) -> Self {
        Self { edgeitems, ..self }
    }

    /// The characters after which a line is broken; 80 by default.
    pub fn linewidth(self, linewidth: usize) -> Self {
        Self { linewidth, ..self }
    }

    /// Forces scientific notation on or off. By default the numbers decide.
    pub fn sci_mode(self, sci_mode: bool) -> Self {
        Self { sci_mode: Some(sci_mode), ..self }
    }

    /// Prints a tensor as if it were on `device`, so that tests can compare printouts without a GPU.
    #[doc(hidden)]
    pub fn device_label(self, device: Device) -> Self {
        Self { device_label: Some(device), ..self }
    }
}

impl Default for PrintOptions {
    fn default() -> Self {
        Self::new()
    }
}
