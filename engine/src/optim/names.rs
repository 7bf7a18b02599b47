//! The names of an optimizer's parameters, by which a saved state finds them again.

use std::collections::{BTreeMap, VecDeque};

use rushlight_dense::{Array, ensure, error};

use super::StateDict;
use crate::{DType, Result, Tensor};

/// For each group, the name of each parameter. A leaf that is in no store has the empty one.
pub(super) struct Names(pub(super) Vec<Vec<String>>);

/// Where a parameter's state was saved.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    pub(super) group: usize,
    pub(super) place: usize,
}

fn key(group: usize) -> String {
    format!("param_groups.{group}.param_names")
}

impl Names {
    /// Takes the names out of `state`. Release 0.1.0 saved none.
    pub(super) fn take_from(state: &mut StateDict) -> Result<Self> {
        let decode = |(key, text): (String, Tensor)| {
            let bytes = if text.dtype() == DType::U8 { text.to_vec()? } else { vec![] };
            serde_json::from_slice(&bytes).map_err(|cause| {
                error!(Format, "{key:?} must be the u8 bytes of a JSON list of names")
                    .caused_by(cause)
            })
        };
        let lists = (0..).map_while(|group| state.remove_entry(&key(group)));
        lists.map(decode).collect::<Result<_>>().map(Self)
    }

    /// Adds the names to `state`, if there are any.
    pub(super) fn add_to(&self, state: &mut StateDict) {
        for (group, names) in self.0.iter().enumerate().filter(|_| !self.are_unknown()) {
            let text = serde_json::to_vec(names).expect("strings are JSON");
            let text = Array::from_slice(&text).expect("the names fit in memory");
            state.insert(key(group), Tensor::constant(text));
        }
    }

    pub(super) fn are_unknown(&self) -> bool {
        self.0.iter().flatten().all(String::is_empty)
    }

    fn with_origins(&self) -> impl Iterator<Item = (&String, Origin)> {
        let groups = self.0.iter().enumerate();
        let names = groups.flat_map(|(group, names)| names.iter().map(move |name| (name, group)));
        names.enumerate().map(|(place, (name, group))| (name, Origin { group, place }))
    }

    /// Where each of these parameters is among the `saved` ones. Those that share a name keep their
    /// order, and so do all if either side has no names.
    pub(super) fn origins_in(&self, saved: &Self) -> Result<Vec<Origin>> {
        if self.are_unknown() || saved.are_unknown() {
            return Ok(self.with_origins().map(|(_, origin)| origin).collect());
        }
        let mut unclaimed = BTreeMap::<_, VecDeque<_>>::new();
        for (name, origin) in saved.with_origins() {
            unclaimed.entry(name).or_default().push_back(origin);
        }
        let (mut origins, mut missing) = (Vec::new(), Vec::new());
        for name in self.0.iter().flatten() {
            match unclaimed.get_mut(name).and_then(VecDeque::pop_front) {
                Some(origin) => origins.push(origin),
                None => missing.push(name),
            }
        }
        unclaimed.retain(|_, origins| !origins.is_empty());
        ensure!(
            missing.is_empty() && unclaimed.is_empty(),
            Argument,
            "the state is that of other parameters: missing {missing:?}; unexpected {:?}; without \
             its `param_names` entries, it loads by position",
            unclaimed.keys()
        );
        Ok(origins)
    }
}

/// `state` for the same parameters in the scope `to` of a store, when it was saved in `from`.
pub(crate) fn rescoped(mut state: StateDict, from: &str, to: &str) -> Result<StateDict> {
    let mut names = Names::take_from(&mut state)?;
    for name in names.0.iter_mut().flatten().filter(|name| !name.is_empty()) {
        if let Some(rest) = name.strip_prefix(from) {
            *name = format!("{to}{rest}");
        }
    }
    names.add_to(&mut state);
    Ok(state)
}
