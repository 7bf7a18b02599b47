//! Index lists that a thread has derived lately, so that a training step on fixed labels or sizes
//! reads nothing back from a device and plans nothing twice.

use std::any::Any;
use std::cell::RefCell;
use std::sync::{Arc, Weak};

use rushlight_dense::Dims;

use super::{Body, Inner, Tensor};
use crate::Result;

/// More would serve models with more distinct layer shapes, and hold more memory.
const CAPACITY: usize = 64;

struct Item {
    source: Option<Weak<Inner>>,
    arguments: Dims,
    value: Box<dyn Any>,
}

thread_local! {
    /// The most recently used item is last.
    static ITEMS: RefCell<Vec<Item>> = const { RefCell::new(Vec::new()) };
}

impl Tensor {
    /// What `build` derives from `source` and `arguments`. The type `T` tells the users apart.
    pub(crate) fn remembered<T: Any + Clone>(
        source: Option<&Self>,
        arguments: &[usize],
        build: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if source.is_some_and(|source| matches!(source.0.body, Body::Leaf(_))) {
            return build();
        }
        let address = source.map(|source| Arc::as_ptr(&source.0));
        let found = ITEMS.with_borrow_mut(|items| {
            items.retain(|item| item.source.as_ref().is_none_or(|weak| weak.strong_count() > 0));
            let position = items.iter().rposition(|item| {
                item.source.as_ref().map(Weak::as_ptr) == address
                    && &item.arguments[..] == arguments
                    && item.value.is::<T>()
            })?;
            items[position..].rotate_left(1);
            items.last()?.value.downcast_ref().cloned()
        });
        if let Some(value) = found {
            return Ok(value);
        }
        let value = build()?;
        let source = source.map(|source| Arc::downgrade(&source.0));
        ITEMS.with_borrow_mut(|items| {
            items.drain(..items.len().saturating_sub(CAPACITY - 1));
            items.push(Item {
                source,
                arguments: arguments.into(),
                value: Box::new(value.clone()),
            });
        });
        Ok(value)
    }
}
