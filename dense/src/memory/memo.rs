//! Values that can be derived again, and so give way when memory is short.

use std::any::Any;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use super::{Footprint, Tally, budget};
use crate::{Dims, Result};

/// What was derived from an owner, under a name and arguments. It is freed with the owner, or
/// sooner if the budget of all caches demands it.
///
/// It keeps at most `ITEMS` values.
#[derive(Default)]
pub struct Memo<const ITEMS: usize>(OnceLock<Arc<Table>>);

/// The most recently used item is last.
type Table = Mutex<Vec<Item>>;

trait Remembered: Any + Footprint + Send {}
impl<T: Any + Footprint + Send> Remembered for T {}

struct Item {
    name: &'static str,
    arguments: Dims,
    value: Box<dyn Remembered>,
    /// No two items have the same.
    last_use: u64,
}

/// All memos that have held something. It is locked before any of them.
static TABLES: Mutex<Vec<Weak<Table>>> = Mutex::new(Vec::new());

fn now() -> u64 {
    static CLOCK: AtomicU64 = AtomicU64::new(0);
    CLOCK.fetch_add(1, Relaxed)
}

fn new_table() -> Arc<Table> {
    let (table, mut tables) = (Arc::default(), TABLES.lock());
    if tables.len() == tables.capacity() {
        tables.retain(|table| table.strong_count() > 0);
        let live = tables.len();
        tables.reserve(live);
    }
    tables.push(Arc::downgrade(&table));
    table
}

impl<const ITEMS: usize> Memo<ITEMS> {
    /// An empty memo, which allocates nothing.
    pub const fn new() -> Self {
        Self(OnceLock::new())
    }

    /// The value of this type, `name` and `arguments`, if it is still there.
    pub fn get<T: Any + Clone>(&self, name: &str, arguments: &[usize]) -> Option<T> {
        let mut items = self.0.get()?.lock();
        let (position, value) = items.iter().enumerate().rev().find_map(|(position, item)| {
            let value: &dyn Any = &*item.value;
            let is_named = item.name == name && &item.arguments[..] == arguments;
            Some((position, is_named.then(|| value.downcast_ref::<T>())??.clone()))
        })?;
        items[position].last_use = now();
        items[position..].rotate_left(1);
        Some(value)
    }

    /// Remembers the newly built `value`, unless it alone is over the budget.
    pub fn put<T>(&self, name: &'static str, arguments: &[usize], value: &T)
    where
        T: Any + Clone + Footprint + Send,
    {
        let bytes = size_of::<Item>() + Tally::of(value);
        if bytes > budget::room_to_remember() {
            return;
        }
        budget::count_growth(bytes);
        let (arguments, value) = (arguments.into(), Box::new(value.clone()));
        let mut items = self.0.get_or_init(new_table).lock();
        items.push(Item { name, arguments, value, last_use: now() });
        if items.len() > ITEMS {
            items.remove(0);
        }
    }

    /// The remembered value, or else what `build` gives. No lock is held while that runs.
    pub fn get_or_build<T: Any + Clone + Footprint + Send>(
        &self,
        name: &'static str,
        arguments: &[usize],
        build: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        match self.get(name, arguments) {
            Some(value) => Ok(value),
            None => build().inspect(|value| self.put(name, arguments, value)),
        }
    }

    /// [`clear`](Self::clear) for the only holder, which is quick if there never was a value.
    #[inline]
    pub fn reset(&mut self) {
        if self.0.get().is_some() {
            *self = Self::new();
        }
    }

    /// Forgets all values.
    pub fn clear(&self) {
        if let Some(table) = self.0.get() {
            table.lock().clear();
        }
    }
}

/// Empties all memos. It allocates nothing, since memory may have run out.
pub(super) fn forget_all() {
    for table in TABLES.lock().iter().filter_map(Weak::upgrade) {
        table.lock().clear();
    }
}

/// Forgets the values that were used longest ago, until the others hold at most `room` bytes that
/// nothing else does. Returns those bytes, and the number of items that it looked at.
pub(super) fn trim(room: usize) -> (usize, usize) {
    let registered = TABLES.lock();
    let tables: Vec<_> = registered.iter().filter_map(Weak::upgrade).collect();
    let mut uses = Vec::new();
    for table in &tables {
        uses.extend(table.lock().iter().map(|item| (item.last_use, table)));
    }
    uses.sort_unstable_by_key(|&(last_use, _)| last_use);

    // After each item, what forgetting it and all older ones would free.
    let (mut tally, mut frees) = (Tally::default(), Vec::new());
    for &(last_use, table) in &uses {
        if let Some(item) = table.lock().iter().find(|item| item.last_use == last_use) {
            tally.add(size_of::<Item>());
            item.value.tally(&mut tally);
        }
        frees.push(tally.bytes());
    }
    let mut left = tally.bytes();
    for (&(last_use, table), freed) in uses.iter().zip(frees) {
        if left <= room {
            break;
        }
        table.lock().retain(|item| item.last_use != last_use);
        left = tally.bytes() - freed;
    }
    (left, uses.len())
}
