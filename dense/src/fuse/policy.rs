//! When a result is deferred, and when a deferred one is stored after all.
//!
//! The aim is that no program takes longer, or holds more memory, than with every result stored.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, Weak};

use super::node::{Expression, Node, Op};
use crate::memory::Reader;
use crate::{Array, Result, scoped};

/// Smaller results stay in the caches, and planning a pass would cost more than it saves.
const MIN_LEN: usize = 1 << 16;

/// A larger result fails to be allocated at once, where a pass over it would seem to hang.
const MAX_LEN: usize = 1 << 35;

/// The most ops in an expression that gathers rows, and in any other. More fuse longer chains, and
/// make each op's walk longer.
const MAX_OPS: [usize; 2] = [256, 48];

/// An expression holds at most this many times the bytes of its result.
const MAX_HELD: usize = 4;

/// The time to read a stored result, to gather rows, and to store a result and read it back, in the
/// unit of a formula's cost.
const READ: u32 = 6;
const GATHER: u32 = 8;
const STORE: u32 = 16;

/// The time that a node may lose by being computed again, if it saves memory and if not. Repeats so
/// far are taken as a sign of as many more, so the latter is half of what storing it costs.
const PATIENCE: [u32; 2] = [2 * STORE, STORE / 2];

/// The time that the interpreter adds to each op.
const STEP: u32 = 1;

/// A node that saves no memory, and takes this long with those below it, is stored when it is read again.
const COSTLY: u32 = 5 * STORE / 2;

/// The parts into which a unit of cost is cut, so that shares of it can be counted.
const CENTS: u32 = 100;

/// Which results are deferred. The other modes are there to test the default one against.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Those for which it pays.
    Auto,
    /// Small ones too, as if they all saved memory.
    Always,
    /// None.
    Never,
}

static DEFAULT: LazyLock<Mode> =
    LazyLock::new(|| match std::env::var("RUSHLIGHT_FUSE").as_deref() {
        Ok("always") => Mode::Always,
        Ok("never") => Mode::Never,
        _ => Mode::Auto,
    });

thread_local! {
    static CHOSEN: Cell<Option<Mode>> = const { Cell::new(None) };
}

impl Mode {
    /// The mode of this thread: the default, or the one that `RUSHLIGHT_FUSE` names.
    #[inline]
    pub(crate) fn current() -> Self {
        CHOSEN.get().unwrap_or_else(|| *DEFAULT)
    }

    /// Runs `body` with this as the current mode.
    pub fn scope<R>(self, body: impl FnOnce() -> R) -> R {
        scoped::with(&CHOSEN, Some(self), body)
    }
}

/// Whether a result of `len` elements may be deferred.
#[inline]
pub(super) fn defers(len: usize) -> bool {
    match Mode::current() {
        Mode::Auto => (MIN_LEN..=MAX_LEN).contains(&len),
        Mode::Always => (1..=MAX_LEN).contains(&len),
        Mode::Never => false,
    }
}

/// The bytes that count, of those that an expression holds.
pub(super) fn counted(bytes: usize) -> usize {
    if Mode::current() == Mode::Always { bytes.saturating_sub(MIN_LEN) } else { bytes }
}

/// The bytes that count, of the buffer that `array` keeps alive.
pub(super) fn held_by(array: &Array) -> usize {
    counted(array.source().bytes())
}

/// Whether a new node stays deferred.
pub(super) fn admit(node: &Arc<Node>) -> bool {
    if !defers(node.len()) {
        return false;
    }
    let expression = Expression::of(node);
    let held: usize = expression.arrays().into_iter().map(held_by).sum();
    // A mask counts like the numbers that it is made from and used with.
    let size = node.bytes().max(node.len() * size_of::<f32>());
    // One stored operand of the result's size, such as attributes of edges, doesn't end a saving.
    let saves_memory = held <= size / 2
        || held <= 2 * size
            && expression.gathered_rows().is_some()
            && !expression.root().below.is_empty();
    node.costs.saves_memory.store(saves_memory, Relaxed);
    let fits = held <= MAX_HELD * size && has_room(&expression, 1);
    if fits && is_heavy(held, node) {
        watch(&expression);
    }
    fits
}

/// Makes the root of `expression` a reader of all that it holds.
fn watch(expression: &Expression) {
    let root: Weak<dyn Reader> = Arc::<Node>::downgrade(&expression.root().node);
    for visit in &expression.0 {
        visit.below.iter().for_each(|&place| expression.0[place].node.readers.add(&root));
        visit.arrays().for_each(|array| array.source().readers.add(&root));
    }
}

/// Whether the expression may have so many `times` its ops.
pub(super) fn has_room(expression: &Expression, times: usize) -> bool {
    times * expression.ops().count() <= MAX_OPS[usize::from(expression.gathered_rows().is_none())]
}

/// Whether holding `bytes` is clearly worse than holding the node's result.
pub(super) fn is_heavy(bytes: usize, node: &Node) -> bool {
    bytes > node.bytes() + node.bytes() / 4
}

fn cost(op: &Op) -> u32 {
    match op {
        Op::Map { formula, .. } => formula.cost,
        Op::Gather { .. } => GATHER,
    }
}

impl Node {
    /// The result, computed now if need be.
    pub(super) fn store(self: &Arc<Self>) -> Result<&Array> {
        if self.result().is_none() {
            prepare_pass(self, None, true)?;
        }
        self.store_alone()
    }
}

/// Stores what a pass over `root` should not compute itself: gathers that don't have its `rows`, and
/// nodes whose repeats have lost more time than not storing them has saved.
///
/// A pass loses time if it repeats more work than its new ops save. That loss is shared among the
/// repeated nodes. Only a node that someone else holds can be asked for again, so it answers for
/// those below it that no one else holds.
pub(super) fn prepare_pass(root: &Arc<Node>, rows: Option<usize>, stores_root: bool) -> Result<()> {
    let expression = Expression::of(root);
    let (visits, rows) = (&expression.0, rows.or(expression.gathered_rows()));
    let (mut saved, mut repeated) = (READ, 0);
    for (node, op) in expression.ops() {
        match node.costs.is_seen.load(Relaxed) {
            true => repeated += cost(op),
            false => saved += STORE,
        }
    }
    let share = repeated.saturating_sub(saved) * CENTS / repeated.max(1);

    // The walk holds each node once.
    let mut holders = vec![1; visits.len()];
    visits.iter().flat_map(|visit| &visit.below).for_each(|&place| holders[place] += 1);
    let (mut balances, mut times) = (vec![0i64; visits.len()], vec![0; visits.len()]);
    for (place, visit) in visits.iter().enumerate() {
        let (node, Some(op)) = (&visit.node, visit.op.as_deref()) else { continue };
        let costs = &node.costs;
        let is_repeat = costs.is_seen.swap(true, Relaxed);
        let loss = if is_repeat { cost(op) * share } else { 0 };
        let below: u32 = visit.below.iter().map(|&at| std::mem::take(&mut times[at])).sum();
        let time = below + cost(op) + STEP;
        let is_costly = is_repeat && !costs.saves_memory() && time >= COSTLY;
        let lost = costs.lost.fetch_add(loss, Relaxed).saturating_add(loss);
        let credit = CENTS * PATIENCE[usize::from(!costs.saves_memory())];
        let from_below: i64 = visit.below.iter().map(|&at| std::mem::take(&mut balances[at])).sum();
        let balance = i64::from(credit) - i64::from(lost) + from_below;
        let is_held = Arc::strong_count(node) > holders[place];
        let is_misfit = matches!(op, Op::Gather { list, .. } if Some(list.len()) != rows);
        if stores_root && place + 1 == visits.len() {
            break;
        } else if is_misfit || is_held && (balance < 0 || is_costly) {
            node.store_alone()?;
        } else {
            (balances[place], times[place]) = (if is_held { 0 } else { balance }, time);
        }
    }
    Ok(())
}
