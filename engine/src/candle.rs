//! Working together with [candle](https://docs.rs/candle-core).
//!
//! [`Tensor::from_candle`] and [`Tensor::to_candle`] share dense tensors,
//! [`ParamStore::load_var_builder`] loads weights, and a [`CandleModule`] runs candle's layers.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use candle_core::Var;
use candle_nn::{VarBuilder, VarMap};
use rushlight_dense::{Array, ensure, error};

use crate::autograd::{call, is_grad_enabled, record_joint};
use crate::nn::{Module, ParamStore};
use crate::{Result, Tensor};

impl Tensor {
    /// A candle tensor's values, without a copy and outside candle's graph.
    ///
    /// rushlight never writes to the shared memory, but sees what candle writes there, as by
    /// `Var::set`. `u32` is copied to `i64`. So is a tensor on a GPU to that GPU, unless it was
    /// made on [`Device::to_candle`](crate::Device::to_candle).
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

    /// This dense tensor's values for candle, outside any graph. They are copied only if they are
    /// bool, which becomes `u8`, or have gaps between them, like some columns of a matrix.
    #[track_caller]
    pub fn to_candle(&self) -> Result<candle_core::Tensor> {
        call("to_candle", || self.array()?.to_candle())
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
                    })?;
                    let values = Array::from_candle(&given)?.to_dtype(own.dtype())?.copy()?;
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
/// It has first-order gradients only. Where candle gives none, as through its fused softmax and
/// layer norm, `backward` fails; freeze a variable that is not meant to get one.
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
    /// Adds the variables that `build` asks for to `store`, as candle initialises them.
    ///
    /// `build` runs again in each forward pass, on the parameters' values at that time.
    #[track_caller]
    pub fn new<M: candle_nn::Module>(
        store: &ParamStore,
        build: impl Fn(VarBuilder<'_>) -> candle_core::Result<M> + Send + Sync + 'static,
    ) -> Result<Self> {
        call("CandleModule::new", || {
            let dtype = Array::empty(&[0], store.dtype(), crate::Device::Cpu)?.to_candle()?.dtype();
            let variables = VarMap::new();
            build(VarBuilder::from_varmap(&variables, dtype, &store.device().to_candle()?))?;
            let variables = variables.data().lock().expect("no other thread has the map").clone();
            let add = |(name, variable): (String, Var)| {
                let values = Tensor::constant(Array::from_candle(&variable)?.copy()?);
                store.parameter_from(&name, &values).map(|parameter| (name, parameter))
            };
            let parameters =
                BTreeMap::from_iter(variables).into_iter().map(add).collect::<Result<_>>()?;
            let forward: Box<Forward> = Box::new(move |weights, x| build(weights)?.forward(x));
            Ok(Self { parameters, dtype, forward })
        })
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
