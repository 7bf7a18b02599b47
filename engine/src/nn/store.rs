//! The named parameters and buffers of a model.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::ops::Bound;
use std::sync::Arc;

use parking_lot::RwLock;
use rushlight_dense::{ensure, error};

use super::Init;
use crate::tensor::call;
use crate::{DType, Device, IntList, Result, Tensor};

/// Holds a model's parameters and buffers under dotted names, and the mode that its layers read.
///
/// Clones and [scopes](Self::scope) share one store. A scope sees only the names under it, and
/// without its prefix, and can have a mode of its own, like a submodule in PyTorch.
///
/// ```
/// # use rushlight::{DType, Device, nn::{Init, Linear, ParamStore}};
/// let store = ParamStore::new(DType::F32, Device::Cpu);
/// let encoder = Linear::new(&store.scope("encoder"), 4, 2)?;
/// let temperature = store.parameter("temperature", (), Init::Ones)?;
///
/// let names: Vec<_> = store.named_parameters().into_iter().map(|(name, _)| name).collect();
/// assert_eq!(names, ["encoder.weight", "encoder.bias", "temperature"]);
///
/// store.freeze("encoder")?;
/// assert!(temperature.requires_grad() && !encoder.weight().requires_grad());
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Clone)]
pub struct ParamStore {
    shared: Arc<Shared>,
    /// Empty, or ends in a dot.
    prefix: String,
}

struct Shared {
    dtype: DType,
    device: Device,
    /// Under the prefix of each scope that has set a mode, whether that is training.
    modes: RwLock<BTreeMap<String, bool>>,
    entries: RwLock<BTreeMap<String, Entry>>,
}

struct Entry {
    tensor: Tensor,
    role: Role,
    /// How many were added before it.
    place: usize,
}

/// The items whose keys start with `prefix`.
fn under<'a, T>(
    map: &'a BTreeMap<String, T>,
    prefix: &'a str,
) -> impl Iterator<Item = (&'a String, &'a T)> {
    let from_prefix = map.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
    from_prefix.take_while(move |(key, _)| key.starts_with(prefix))
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// A second name of a parameter.
    Alias,
    Parameter,
    Buffer,
}

impl ParamStore {
    /// An empty store, in training mode, whose parameters have `dtype` and live on `device`.
    pub fn new(dtype: DType, device: Device) -> Self {
        let shared = Shared { dtype, device, modes: RwLock::default(), entries: RwLock::default() };
        Self { shared: Arc::new(shared), prefix: String::new() }
    }

    /// The part of the store whose names start with `name` and a dot.
    #[must_use]
    pub fn scope(&self, name: impl Display) -> Self {
        Self { shared: self.shared.clone(), prefix: format!("{}{name}.", self.prefix) }
    }

    /// The dtype of the parameters.
    pub fn dtype(&self) -> DType {
        self.shared.dtype
    }

    /// Where the parameters and buffers live.
    pub fn device(&self) -> Device {
        self.shared.device
    }

    /// What this scope's names start with in the whole store.
    pub(crate) fn prefix(&self) -> &str {
        &self.prefix
    }

    /// Whether, in this scope, dropout drops and batch normalisation learns its statistics.
    pub fn is_training(&self) -> bool {
        let modes = self.shared.modes.read();
        let ends = self.prefix.rmatch_indices('.').map(|(dot, _)| dot + 1);
        ends.chain([0]).find_map(|end| modes.get(&self.prefix[..end]).copied()).unwrap_or(true)
    }

    /// Switches this scope and all that lies under it between training and evaluation.
    pub fn set_training(&self, training: bool) {
        let mut modes = self.shared.modes.write();
        let inner: Vec<_> = under(&modes, &self.prefix).map(|(scope, _)| scope.clone()).collect();
        for scope in inner {
            modes.remove(&scope);
        }
        modes.insert(self.prefix.clone(), training);
    }

    /// Adds a dense parameter. A name that is taken is an error.
    #[track_caller]
    pub fn parameter(&self, name: &str, shape: impl IntList, init: Init) -> Result<Tensor> {
        call("parameter", || {
            self.check_dtype()?;
            self.parameter_from(name, &init.sample(shape, self.dtype(), self.device())?)
        })
    }

    /// A layer's optional [`parameter`](Self::parameter).
    pub(super) fn parameter_if(
        &self,
        wanted: bool,
        name: &str,
        shape: impl IntList,
        init: Init,
    ) -> Result<Option<Tensor>> {
        wanted.then(|| self.parameter(name, shape, init)).transpose()
    }

    /// Adds a parameter that starts as `values`, of any layout, in the store's dtype and device.
    #[track_caller]
    pub fn parameter_from(&self, name: &str, values: &Tensor) -> Result<Tensor> {
        call("parameter_from", || {
            self.check_dtype()?;
            self.insert(name, &values.detach().to_dtype(self.dtype())?, Role::Parameter)
        })
    }

    /// Adds a tensor that is saved with the parameters but gets no gradient. It keeps its dtype,
    /// and changes through [`Tensor::set_data`].
    #[track_caller]
    pub fn buffer(&self, name: &str, values: &Tensor) -> Result<Tensor> {
        call("buffer", || self.insert(name, &values.detach(), Role::Buffer))
    }

    /// Gives `parameter` a second name, under which it is saved and loaded too.
    pub(super) fn alias(&self, name: &str, parameter: &Tensor) -> Result<()> {
        self.insert(name, parameter, Role::Alias).map(drop)
    }

    fn check_dtype(&self) -> Result<()> {
        let dtype = self.dtype();
        ensure!(dtype.is_float(), DType, "parameters need a floating-point store, got {dtype}");
        Ok(())
    }

    fn insert(&self, name: &str, values: &Tensor, role: Role) -> Result<Tensor> {
        let name = format!("{}{name}", self.prefix);
        ensure!(!name.split('.').any(str::is_empty), Argument, "{name:?} has an empty part");
        let tensor = match role {
            Role::Alias => values.clone(),
            _ => {
                let values = values.to_device(self.device())?;
                values.to_leaf(Some(name.as_str().into()), role == Role::Buffer)?
            }
        };
        let mut entries = self.shared.entries.write();
        ensure!(
            !entries.contains_key(&name),
            Argument,
            "the name {name:?} is taken; give each layer its own `scope`"
        );
        let place = entries.len();
        entries.insert(name, Entry { tensor: tensor.clone(), role, place });
        Ok(tensor)
    }

    fn named(&self, wanted: impl Fn(Role) -> bool) -> Vec<(String, Tensor)> {
        let entries = self.shared.entries.read();
        let mut visible: Vec<_> =
            under(&entries, &self.prefix).filter(|(_, entry)| wanted(entry.role)).collect();
        visible.sort_by_key(|(_, entry)| entry.place);
        let short = |name: &str| name[self.prefix.len()..].to_owned();
        visible.into_iter().map(|(name, entry)| (short(name), entry.tensor.clone())).collect()
    }

    /// The parameters and the buffers.
    pub(crate) fn named_tensors(&self) -> Vec<(String, Tensor)> {
        self.named(|_| true)
    }

    /// The parameters, frozen ones too, in the order in which they were added.
    pub fn parameters(&self) -> Vec<Tensor> {
        self.named_parameters().into_iter().map(|(_, tensor)| tensor).collect()
    }

    /// [`parameters`](Self::parameters) with their names.
    pub fn named_parameters(&self) -> Vec<(String, Tensor)> {
        self.named(|role| role == Role::Parameter)
    }

    /// The buffers with their names, in the order in which they were added.
    pub fn named_buffers(&self) -> Vec<(String, Tensor)> {
        self.named(|role| role == Role::Buffer)
    }

    /// The parameter or buffer called `name`.
    #[track_caller]
    pub fn get(&self, name: &str) -> Result<Tensor> {
        call("get", || {
            let entries = self.shared.entries.read();
            let found = entries.get(&format!("{}{name}", self.prefix));
            let missing = || error!(Argument, "nothing is called {name:?}; see `named_parameters`");
            found.map(|entry| entry.tensor.clone()).ok_or_else(missing)
        })
    }

    /// Stops gradients for the parameter called `prefix` or all in that scope, and drops those
    /// that they have. `""` means all parameters; a prefix that matches none is an error.
    #[track_caller]
    pub fn freeze(&self, prefix: &str) -> Result<()> {
        call("freeze", || self.set_frozen(prefix, true))
    }

    /// Undoes [`freeze`](Self::freeze).
    #[track_caller]
    pub fn unfreeze(&self, prefix: &str) -> Result<()> {
        call("unfreeze", || self.set_frozen(prefix, false))
    }

    fn set_frozen(&self, prefix: &str, frozen: bool) -> Result<()> {
        let scope =
            if prefix.is_empty() { self } else { &self.scope(prefix.trim_end_matches('.')) };
        let mut chosen = scope.parameters();
        let entries = self.shared.entries.read();
        let exact = entries.get(&format!("{}{prefix}", self.prefix));
        chosen.extend(exact.filter(|it| it.role == Role::Parameter).map(|it| it.tensor.clone()));
        ensure!(
            !chosen.is_empty(),
            Argument,
            "no parameter or scope is called {prefix:?}; see `named_parameters`"
        );
        chosen.into_iter().try_for_each(|parameter| parameter.requires_grad_(!frozen).map(drop))
    }
}

impl fmt::Debug for ParamStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ParamStore")
            .field("prefix", &self.prefix)
            .field("dtype", &self.dtype())
            .field("device", &self.device())
            .field("training", &self.is_training())
            .finish_non_exhaustive()
    }
}
