//! Working together with [candle](https://docs.rs/candle-core).
//!
//! [`Tensor::from_candle`] and [`Tensor::to_candle`] copy dense tensors,
//! [`ParamStore::load_var_builder`] loads weights, and a [`CandleModule`] runs candle's layers.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use candle_core::Var;
use candle_nn::VarBuilder;
use candle_nn::init::NormalOrUniform;
use candle_nn::var_builder::SimpleBackend;
use parking_lot::Mutex;
use rushlight_dense::{Array, ensure, error};

use crate::nn::{Init, Module, ParamStore};
use crate::tensor::{call, is_grad_enabled, record_joint};
use crate::{Result, Tensor};

impl Tensor {
    /// A copy of a candle tensor's values, outside candle's graph. `u32` becomes `i64`.
    ///
    /// ```
    /// # use rushlight::Tensor;
    /// let theirs = candle_core::Tensor::new(&[[1f32, 2.], [3., 4.]], &candle_core::Device::Cpu)?;
    /// let sums = Tensor::from_candle(&theirs)?.sum(0)?;
    /// assert_eq!(sums.to_candle()?.to_vec1::<f32>()?, [4., 6.]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn from_candle(tensor: &candle_core::Tensor) -> Result<Self> {
        call("from_candle", || Array::from_candle(tensor).map(Self::constant))
    }

    /// [`from_candle`](Self::from_candle) without a copy, unless the tensor is `u32`, or on a GPU
    /// and not made on [`Device::to_candle`](crate::Device::to_candle).
    ///
    /// # Safety
    /// Nothing may write to the candle tensor's storage or replace it, as `Var::set`, `slice_set`,
    /// candle's optimizers and in-place ops do, until the result and everything computed from it
    /// has been dropped. Views, saved values and caches may all still read that memory.
    #[track_caller]
    pub unsafe fn from_candle_shared(tensor: &candle_core::Tensor) -> Result<Self> {
        // SAFETY: the caller's word.
        let share = || unsafe { Array::from_candle_shared(tensor) };
        call("from_candle_shared", || share().map(Self::constant))
    }

    /// A copy of this dense tensor's values for candle, outside any graph. Bool becomes `u8`.
    #[track_caller]
    pub fn to_candle(&self) -> Result<candle_core::Tensor> {
        self.note_read();
        call("to_candle", || self.array()?.to_candle())
    }

    /// [`to_candle`](Self::to_candle) without a copy, unless the values are bool or have gaps between
    /// them, like some columns of a matrix. rushlight never writes to that memory again.
    ///
    /// # Safety
    /// Nothing may write to the result's storage or replace it, until this tensor, all that share
    /// its buffer and everything computed from them has been dropped.
    #[track_caller]
    pub unsafe fn to_candle_shared(&self) -> Result<candle_core::Tensor> {
        self.note_read();
        // SAFETY: the caller's word.
        call("to_candle_shared", || unsafe { self.array()?.to_candle_shared() })
    }
}

impl ParamStore {
    /// Copies every parameter and buffer from the tensor of its name in `weights`. If one is
    /// missing or has another shape, nothing changes.
    #[track_caller]
    pub fn load_var_builder(&self, weights: &VarBuilder<'_>) -> Result<()> {
        call("load_var_builder", || {
            let mut state = BTreeMap::new();
            for (name, own) in self.named_tensors() {
                if weights.contains_tensor(&name) {
                    let given = weights.get(own.shape(), &name).map_err(|cause| {
                        error!(Shape, "nothing was loaded: candle can't give {name:?}: {cause}")
                            .caused_by(cause)
                    })?;
                    let values = Array::from_candle(&given)?.to_dtype(own.dtype())?;
                    state.insert(name, Tensor::constant(values));
                }
            }
            self.load_state_dict(&state)
        })
    }
}

type Forward = dyn Fn(VarBuilder<'_>, &candle_core::Tensor) -> candle_core::Result<candle_core::Tensor>
    + Send
    + Sync;

/// A candle-nn module as one node of the graph, whose variables are parameters in a store.
///
/// It has first-order gradients only, and they are candle's. Where candle gives none, as through its
/// fused softmax and layer norm, `backward` fails; freeze a variable that is not meant to get one.
/// If such an op is on only one of the paths from a variable, candle leaves that path out and shows
/// no sign of it. Use `candle_nn::ops::softmax` and the `_slow` norms, and check a new module with
/// [`check::gradcheck`](crate::check::gradcheck).
///
/// ```
/// # use rushlight::{DType, Device, Tensor, candle::CandleModule, nn::{Module, ParamStore}};
/// let store = ParamStore::new(DType::F32, Device::Cpu);
/// let layer = CandleModule::new(&store.scope("head"), |weights| candle_nn::linear(4, 2, weights))?;
///
/// layer.forward(&Tensor::ones([3, 4], DType::F32, Device::Cpu)?)?.sum_all()?.backward()?;
/// assert_eq!(store.get("head.bias")?.grad().unwrap().to_vec::<f32>()?, [3., 3.]);
/// # Ok::<(), rushlight::Error>(())
/// ```
pub struct CandleModule {
    parameters: Vec<(String, Tensor)>,
    dtype: candle_core::DType,
    forward: Box<Forward>,
}

impl CandleModule {
    /// Adds the variables that `build` asks for to `store`. They start as candle's hints say, with
    /// numbers from the default [`Generator`](crate::Generator).
    ///
    /// `build` runs again in each forward pass, on the parameters' values at that time.
    #[track_caller]
    pub fn new<M: candle_nn::Module>(
        store: &ParamStore,
        build: impl Fn(VarBuilder<'_>) -> candle_core::Result<M> + Send + Sync + 'static,
    ) -> Result<Self> {
        call("CandleModule::new", || {
            let dtype = Array::empty(&[0], store.dtype(), crate::Device::Cpu)?.to_candle()?.dtype();
            let variables = Mutex::default();
            let initializer = Box::new(Initializer { store, variables: &variables });
            build(VarBuilder::from_backend(initializer, dtype, store.device().to_candle()?))?;
            let add = |(name, values): (String, Tensor)| {
                store.parameter_from(&name, &values).map(|parameter| (name, parameter))
            };
            let parameters = variables.into_inner().into_iter().map(add).collect::<Result<_>>()?;
            let forward: Box<Forward> = Box::new(move |weights, x| build(weights)?.forward(x));
            Ok(Self { parameters, dtype, forward })
        })
    }
}

/// Makes each variable that a module asks for. candle's own random numbers can't be seeded.
struct Initializer<'a> {
    store: &'a ParamStore,
    variables: &'a Mutex<BTreeMap<String, Tensor>>,
}

impl SimpleBackend for Initializer<'_> {
    fn get(
        &self,
        shape: candle_core::Shape,
        name: &str,
        hint: candle_nn::Init,
        dtype: candle_core::DType,
        device: &candle_core::Device,
    ) -> candle_core::Result<candle_core::Tensor> {
        let init = match hint {
            candle_nn::Init::Const(value) => Init::Constant(value),
            candle_nn::Init::Randn { mean, stdev } => Init::Normal(mean, stdev),
            candle_nn::Init::Uniform { lo, up } => Init::Uniform(lo, up),
            candle_nn::Init::Kaiming { dist, fan, non_linearity } => {
                let std = non_linearity.gain() / (fan.for_shape(&shape).max(1) as f64).sqrt();
                match dist {
                    NormalOrUniform::Normal => Init::Normal(0., std),
                    NormalOrUniform::Uniform => {
                        Init::Uniform(-3f64.sqrt() * std, 3f64.sqrt() * std)
                    }
                }
            }
        };
        if !self.contains_tensor(name) {
            let values = init.sample(shape.dims(), self.store.dtype(), self.store.device());
            self.variables.lock().insert(name.into(), values.map_err(candle_core::Error::wrap)?);
        }
        let variable = self.get_unchecked(name, dtype, device)?;
        if variable.shape() != &shape {
            candle_core::bail!("{name} is asked for as {:?} and as {shape:?}", variable.shape());
        }
        Ok(variable)
    }

    fn get_unchecked(
        &self,
        name: &str,
        dtype: candle_core::DType,
        device: &candle_core::Device,
    ) -> candle_core::Result<candle_core::Tensor> {
        let Some(values) = self.variables.lock().get(name).cloned() else {
            candle_core::bail!("the new variable {name} needs a shape");
        };
        values.to_candle().map_err(candle_core::Error::wrap)?.to_dtype(dtype)?.to_device(device)
    }

    fn contains_tensor(&self, name: &str) -> bool {
        self.variables.lock().contains_key(name)
    }
}

impl Module for CandleModule {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        call("CandleModule", || {
            let (mut names, mut inputs): (Vec<_>, Vec<_>) =
                self.parameters.iter().map(|(name, parameter)| (name.clone(), parameter)).unzip();
            inputs.iter().try_for_each(|parameter| parameter.device().expect_same(x.device()))?;
            inputs.push(x);
            let theirs =
                inputs.iter().map(|input| to_variable(input)).collect::<Result<Vec<_>>>()?;
            let weights: HashMap<_, _> = names.iter().cloned().zip(theirs.clone()).collect();
            let weights = VarBuilder::from_tensors(weights, self.dtype, &x.device().to_candle()?);
            let y = (self.forward)(weights, &theirs[names.len()])?;

            let output = Array::from_candle(&y)?;
            if !output.dtype().is_float() {
                return Ok(Tensor::constant(output));
            }
            names.push("the input".into());
            let (outputs, saves) = (vec![output.into()], (&[][..], false));
            let mut outputs =
                record_joint("CandleModuleBackward", &inputs, outputs, saves, move |joint| {
                    ensure!(
                        !is_grad_enabled(),
                        Autograd,
                        "candle's modules don't support `create_graph`"
                    );
                    let found = y.mul(&joint.gradients[0].to_candle()?)?.sum_all()?.backward()?;
                    let gradient = |input: usize| {
                        let missing =
                            || error!(Autograd, "candle gave no gradient for {}", names[input]);
                        Tensor::from_candle(found.get(&theirs[input]).ok_or_else(missing)?)
                    };
                    (0..names.len())
                        .map(|i| joint.needed[i].then(|| gradient(i)).transpose())
                        .collect()
                });
            Ok(outputs.remove(0))
        })
    }
}

/// The tensor for candle, which tracks it if it needs a gradient.
fn to_variable(tensor: &Tensor) -> Result<candle_core::Tensor> {
    let values = tensor.to_candle()?;
    let is_tracked = is_grad_enabled() && tensor.requires_grad();
    Ok(if is_tracked { Var::from_tensor(&values)?.into_inner() } else { values })
}

impl fmt::Debug for CandleModule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.parameters.iter().map(|(name, _)| name).collect();
        f.debug_struct("CandleModule").field("parameters", &names).finish_non_exhaustive()
    }
}
