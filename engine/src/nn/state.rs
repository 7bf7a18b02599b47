//! Taking a store's values out, and putting them back.

use std::collections::{BTreeMap, HashSet};

use rushlight_dense::ensure;

use super::ParamStore;
use crate::maps::map_of;
use crate::options::options;
use crate::tensor::call;
use crate::{Error, ErrorKind, Result, Tensor};

options! {
    /// The options of [`ParamStore::load_state_dict_with`].
    LoadOptions {
        /// Whether missing and unexpected names are errors. Default: true.
        strict: bool = true;
    }
}

/// The names that a load left out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LoadReport {
    missing: Vec<String>,
    unexpected: Vec<String>,
}

impl LoadReport {
    /// In the store but not given. These kept their values.
    pub fn missing(&self) -> &[String] {
        &self.missing
    }

    /// Given but not in the store.
    pub fn unexpected(&self) -> &[String] {
        &self.unexpected
    }
}

impl ParamStore {
    /// The present values of all parameters and buffers, detached. Later training leaves them as
    /// they are, so this keeps the best weights.
    ///
    /// ```
    /// # use rushlight::{DType, Device, nn::{Init, ParamStore}};
    /// let store = ParamStore::new(DType::F32, Device::Cpu);
    /// let w = store.parameter("w", [1], Init::Ones)?;
    /// let best = store.state_dict();
    /// w.set_data(&w.mul(5)?)?;
    /// store.load_state_dict(&best)?;
    /// assert_eq!(w.item::<f32>()?, 1.);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    pub fn state_dict(&self) -> BTreeMap<String, Tensor> {
        map_of(self.named_tensors().into_iter().map(|(name, tensor)| (name, tensor.detach())))
    }

    /// Sets every parameter and buffer from `state`. Each keeps its dtype and device, and takes the
    /// layout that is given.
    ///
    /// Missing, unexpected and mis-shaped names are listed in one error, and nothing changes.
    #[track_caller]
    pub fn load_state_dict(&self, state: &BTreeMap<String, Tensor>) -> Result<()> {
        self.load_state_dict_with(state, LoadOptions::new()).map(drop)
    }

    /// [`load_state_dict`](Self::load_state_dict) with options. A wrong shape is always an error.
    #[track_caller]
    pub fn load_state_dict_with(
        &self,
        state: &BTreeMap<String, Tensor>,
        options: LoadOptions,
    ) -> Result<LoadReport> {
        call("load_state_dict", || {
            let (report, load) = self.prepare_load(state, options.strict)?;
            load.apply().map(|()| report)
        })
    }

    /// Checks and converts `state`, and changes nothing yet.
    pub(crate) fn prepare_load(
        &self,
        state: &BTreeMap<String, Tensor>,
        strict: bool,
    ) -> Result<(LoadReport, Load)> {
        let own = self.named_tensors();
        let (report, mut changes) = (compare(&own, state, strict)?, Vec::new());
        for (name, tensor) in own {
            let Some(given) = state.get(&name) else { continue };
            ensure!(
                tensor.dtype().is_float() || !given.dtype().is_float(),
                DType,
                "{name:?} is {}, got {}; use `to_dtype`",
                tensor.dtype(),
                given.dtype()
            );
            let values = given.detach().to_dtype(tensor.dtype())?.to_device(tensor.device())?;
            changes.push((tensor, values));
        }
        Ok((report, Load(changes)))
    }
}

/// Leaves, each with values that fit it.
pub(crate) struct Load(Vec<(Tensor, Tensor)>);

impl Load {
    pub(crate) fn apply(self) -> Result<()> {
        self.0.iter().try_for_each(|(tensor, values)| tensor.set_data(values))
    }
}

/// The names that only one side has, or an error that lists the faults.
fn compare(
    own: &[(String, Tensor)],
    state: &BTreeMap<String, Tensor>,
    strict: bool,
) -> Result<LoadReport> {
    let (mut report, mut faults) = (LoadReport::default(), Vec::new());
    for (name, tensor) in own {
        match state.get(name).map(Tensor::shape) {
            None => report.missing.push(name.clone()),
            Some(given) if given == tensor.shape() => {}
            Some(given) => {
                faults
                    .push(format!("{name:?} must have shape {:?}, got {given:?}", tensor.shape()));
            }
        }
    }
    let known: HashSet<_> = own.iter().map(|(name, _)| name).collect();
    report.unexpected = state.keys().filter(|name| !known.contains(name)).cloned().collect();

    let kind = if faults.is_empty() { ErrorKind::Argument } else { ErrorKind::Shape };
    if strict && report != LoadReport::default() {
        let lists = [("missing", &report.missing), ("unexpected", &report.unexpected)];
        let lists = lists.iter().filter(|(_, names)| !names.is_empty());
        faults.extend(lists.map(|(fault, names)| format!("{fault} {}", first_of(names))));
        faults.push(way_out(&report));
    }
    match faults.is_empty() {
        true => Ok(report),
        false => Err(Error::new(kind, format!("nothing was loaded: {}", faults.join("; ")))),
    }
}

/// A model's names would fill the screen.
fn first_of(names: &[String]) -> String {
    const SHOWN: usize = 10;
    match names.split_at_checked(SHOWN) {
        Some((first, rest @ [_, ..])) => format!("{first:?} and {} more", rest.len()),
        _ => format!("{names:?}"),
    }
}

/// If only a prefix tells the missing names from the given ones, skipping them would load nothing.
fn way_out(LoadReport { missing, unexpected }: &LoadReport) -> String {
    fn prefix<'a>(longer: &'a [String], shorter: &[String]) -> Option<&'a str> {
        let (first, known) = (shorter.first()?, longer.iter().collect::<HashSet<_>>());
        let mut scopes =
            longer.iter().filter_map(|name| name.strip_suffix(first)?.strip_suffix('.'));
        scopes.find(|scope| shorter.iter().all(|name| known.contains(&format!("{scope}.{name}"))))
    }
    match (prefix(unexpected, missing), prefix(missing, unexpected)) {
        (Some(scope), _) => {
            format!("the names are under {scope:?}, which `io::load_scope` takes off")
        }
        (_, Some(scope)) => format!("the names are those of the store's `scope({scope:?})`"),
        _ => "`LoadOptions::new().strict(false)` skips such names".into(),
    }
}
