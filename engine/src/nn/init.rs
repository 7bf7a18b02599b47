//! Initial values of parameters.

use rushlight_dense::{ensure, shape};

use crate::args::shape_of;
use crate::tensor::call;
use crate::{DType, Device, IntList, Result, Tensor};

/// How a parameter starts, as in `torch.nn.init`.
///
/// A weight is `[outputs, inputs, kernel...]`. Its *fan-in* is the inputs times the kernel's size,
/// and its *fan-out* the outputs times that.
///
/// ```
/// # use rushlight::{DType, Device, nn::{Init, Linear, LinearOptions, ParamStore}};
/// let options = LinearOptions::new().weight_init(Init::KaimingNormal).bias_init(Init::Zeros);
/// let layer = Linear::new_with(&ParamStore::new(DType::F32, Device::Cpu), 8, 2, options)?;
/// assert_eq!(layer.bias().unwrap().to_vec::<f32>()?, [0., 0.]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Init {
    /// All zeros.
    Zeros,
    /// All ones.
    Ones,
    /// This number everywhere.
    Constant(f64),
    /// Uniform between a lower and an upper bound.
    Uniform(f64, f64),
    /// Normal, with a mean and a standard deviation.
    Normal(f64, f64),
    /// Uniform with variance `2 / (fan_in + fan_out)`. PyG calls it `glorot`.
    XavierUniform,
    /// Normal with variance `2 / (fan_in + fan_out)`.
    XavierNormal,
    /// Uniform with variance `2 / fan_in`.
    KaimingUniform,
    /// Normal with variance `2 / fan_in`.
    KaimingNormal,
}

impl Init {
    /// How PyTorch starts the weights and biases of linear and convolution layers.
    pub(super) fn for_fan_in(fan_in: f64) -> Self {
        let bound = if fan_in == 0. { 0. } else { fan_in.sqrt().recip() };
        Self::Uniform(-bound, bound)
    }

    /// [`XavierUniform`](Self::XavierUniform) for fans that add up to `fans`.
    pub(super) fn glorot(fans: f64) -> Self {
        Self::for_fan_in(fans / 6.)
    }

    /// A tensor of such values, drawn from the thread's [`Generator`](crate::Generator).
    #[track_caller]
    pub fn sample(self, shape: impl IntList, dtype: DType, device: Device) -> Result<Tensor> {
        self.draw(&shape, dtype, device)
    }

    #[track_caller]
    fn draw(self, shape: &dyn IntList, dtype: DType, device: Device) -> Result<Tensor> {
        call("Init::sample", || {
            let shape = &shape_of(shape)?;
            let fans = || -> Result<[f64; 2]> {
                ensure!(shape.len() >= 2, Shape, "{self:?} needs two dimensions, got {shape:?}");
                let kernel = shape::count(&shape[2..])? as f64;
                Ok([shape[1], shape[0]].map(|size| (size as f64 * kernel).max(1.)))
            };
            let both_fans = || fans().map(|[fan_in, fan_out]| fan_in + fan_out);
            let instead = |simpler: Self| simpler.sample(shape, dtype, device);
            match self {
                Self::Zeros => Tensor::zeros(shape, dtype, device),
                Self::Ones => Tensor::ones(shape, dtype, device),
                Self::Constant(value) => {
                    ensure!(!value.is_nan(), Argument, "{self:?} needs a number");
                    Tensor::full(shape, value, dtype, device)
                }
                Self::Uniform(low, high) => {
                    let ordered = low <= high && (high - low).is_finite();
                    ensure!(ordered, Argument, "{self:?} needs finite bounds, the lower one first");
                    let unit = Tensor::rand(shape, dtype.widened(), device)?;
                    unit.mul(high - low)?.add(low)?.to_dtype(dtype)
                }
                Self::Normal(mean, std) => {
                    let valid = std >= 0. && (mean + std).is_finite();
                    ensure!(
                        valid,
                        Argument,
                        "{self:?} needs finite numbers, the second at least 0"
                    );
                    let unit = Tensor::randn(shape, dtype.widened(), device)?;
                    unit.mul(std)?.add(mean)?.to_dtype(dtype)
                }
                Self::XavierUniform => instead(Self::glorot(both_fans()?)),
                Self::XavierNormal => instead(Self::Normal(0., (2. / both_fans()?).sqrt())),
                Self::KaimingUniform => instead(Self::glorot(fans()?[0])),
                Self::KaimingNormal => instead(Self::Normal(0., (2. / fans()?[0]).sqrt())),
            }
        })
    }
}
