//! Comparing the ranks' models, and giving them the same values.

use std::cell::RefCell;
use std::collections::HashMap;

use rushlight_sparse::Pattern;

use super::World;
use super::agreement::{Facts, digest};
use crate::nn::ParamStore;
use crate::{Device, Result, Tensor};

/// The latest pattern under each name, with its digest, so that a step need not read it again.
#[derive(Default)]
pub(super) struct PatternDigests(RefCell<HashMap<String, (Pattern, u64)>>);

impl PatternDigests {
    fn of(&self, name: &str, pattern: &Pattern) -> Result<u64> {
        let mut known = self.0.borrow_mut();
        if let Some(&(_, digest)) = known.get(name).filter(|(seen, _)| seen.is(pattern)) {
            return Ok(digest);
        }
        let coordinates = pattern.export_coordinates(Device::Cpu)?.contiguous()?;
        let digest = digest(coordinates.as_slice::<i64>());
        known.insert(name.into(), (pattern.clone(), digest));
        Ok(digest)
    }
}

impl World {
    /// Gives all ranks the values of rank 0's parameters and buffers. *Collective.*
    ///
    /// Stores that differ in names, their order, shapes, dtypes, layouts, patterns or in what is
    /// frozen are an error that names the first difference, and then nothing changes.
    #[track_caller]
    pub fn broadcast_parameters(&self, store: &ParamStore) -> Result<()> {
        let named = store.named_tensors();
        let copy = || self.copy_values(0, &named);
        self.collective("broadcast_parameters", || self.describe(&named), copy)
    }

    /// Gives each of these leaves the values that it has on rank `root`.
    pub(super) fn copy_values(&self, root: usize, named: &[(String, Tensor)]) -> Result<()> {
        named.iter().try_for_each(|(_, tensor)| {
            let values = self.version_of(root, &tensor.detach().stored_values()?)?;
            tensor.set_data(&storing(tensor, values)?)
        })
    }

    /// All about each tensor that has to match between ranks.
    pub(super) fn describe(&self, named: &[(String, Tensor)]) -> Result<Facts> {
        let describe = |(name, tensor): &(String, Tensor)| {
            let mut fact = format!("{name:?} of {} {:?}", tensor.dtype(), tensor.shape());
            if let Some(sparse) = tensor.as_sparse() {
                let pattern = sparse.pattern.coalesce()?.pattern;
                let (layout, entries) = (pattern.layout(), pattern.entries());
                let digest = self.patterns.of(name, &pattern)?;
                fact += &format!(" ({layout:?}, {entries} entries in pattern {digest:016x})");
            }
            Ok(if tensor.requires_grad() { fact } else { fact + " that takes no gradient" })
        };
        named.iter().map(describe).collect()
    }
}

/// A tensor with the layout and entries of `like`, whose stored values are `values`.
pub(super) fn storing(like: &Tensor, values: Tensor) -> Result<Tensor> {
    if like.is_sparse() { like.coalesce()?.with_values(&values) } else { Ok(values) }
}
