//! What a graph remembers of its weights, so that a step on a fixed graph normalises nothing twice.

use std::any::Any;

use parking_lot::Mutex;
use rushlight_dense::Stamp;

use super::Graph;
use crate::autograd::is_grad_enabled;
use crate::{Result, Tensor};

/// Each item takes a few numbers for each edge. More would serve models that normalise one graph
/// in more ways.
const CAPACITY: usize = 4;

type Key = (Option<Stamp>, String);

/// The most recently used item is last.
#[derive(Default)]
pub(super) struct Memo(Mutex<Vec<(Key, Box<dyn Any + Send>)>>);

impl Graph {
    /// What `build` derives from the edges and the numbers in `source`, by the rule that `recipe`
    /// spells out. The value must not hold this graph. One that needs a gradient is built anew.
    pub(crate) fn remembered<T: Any + Clone + Send>(
        &self,
        source: Option<&Tensor>,
        recipe: String,
        build: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let stamp = match source {
            None => None,
            Some(source) if source.requires_grad() && is_grad_enabled() => return build(),
            Some(source) => match source.array()?.stamp() {
                None => return build(),
                stamp => stamp,
            },
        };
        let (key, Memo(items)) = ((stamp, recipe), &self.edges.memo);
        let found = {
            let mut items = items.lock();
            items.iter().position(|item| item.0 == key).and_then(|position| {
                items[position..].rotate_left(1);
                items.last()?.1.downcast_ref::<T>().cloned()
            })
        };
        if let Some(value) = found {
            return Ok(value);
        }
        let value = build()?;
        let mut items = items.lock();
        if items.len() == CAPACITY {
            items.remove(0);
        }
        items.push((key, Box::new(value.clone())));
        Ok(value)
    }
}
