//! Reports an index that a kernel found out of range, at the next read from its GPU.
//!
//! Waiting for each check would stall the GPU. So the kernel goes on with a harmless index and
//! leaves a record, which is fetched together with whatever is read next. What is kept for later,
//! such as a gradient or a checked list, notes its [`Epoch`], so that it isn't used after the report.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use super::Launch;
use crate::{Array, DType, Device, Error, Result, error};

thread_local! {
    static RUNNING_OP: Cell<&'static str> = const { Cell::new("indexing") };
}

/// The op that this thread runs.
pub fn running_op() -> &'static str {
    RUNNING_OP.get()
}

/// Names the op that this thread runs, for work and errors that come later.
#[inline]
pub fn set_running_op(name: &'static str) {
    RUNNING_OP.set(name);
}

/// The checks on one GPU since it was last read.
struct Checks {
    /// The fields of `Fault` in `index/index.cu`, all zero until a check fails.
    record: Array,
    /// The ops that checked, which the record counts from 1.
    ops: Vec<&'static str>,
}

static UNREAD: Mutex<Vec<Checks>> = Mutex::new(Vec::new());

/// Faults that the next read of their GPU reports again.
static PUT_BACK: Mutex<Vec<(Device, Error)>> = Mutex::new(Vec::new());

/// How many faults were found, and the latest.
static FOUND: (AtomicUsize, Mutex<Option<Error>>) = (AtomicUsize::new(0), Mutex::new(None));

/// The time from one fault that was found to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Epoch(pub usize);

impl Epoch {
    /// The present one.
    #[inline]
    pub fn now() -> Self {
        Self(FOUND.0.load(Relaxed))
    }

    /// Fails if `what` was computed in this epoch, and a fault has been found since.
    #[inline]
    pub fn check(self, what: &str, way_out: &str) -> Result<()> {
        match (self != Self::now()).then(|| FOUND.1.lock().clone()).flatten() {
            Some(fault) => Err(error!(Index, "{what} may rest on a bad index; {way_out}. {fault}")),
            None => Ok(()),
        }
    }
}

/// Runs a kernel whose last parameters are the fault record and the number of the running op.
///
/// # Safety
/// As for [`Launch::run`].
pub(crate) unsafe fn run_checking(
    launch: Launch<'_>,
    device: Device,
    threads: usize,
) -> Result<()> {
    let mut unread = UNREAD.lock();
    let known = unread.iter().position(|checks| checks.record.device() == device);
    let position = known.unwrap_or(unread.len());
    if known.is_none() {
        unread.push(Checks { record: Array::zeros(&[4], DType::I64, device)?, ops: Vec::new() });
    }
    let (Checks { record, ops }, op) = (&mut unread[position], RUNNING_OP.get());
    let number = ops.iter().position(|&known| known == op).unwrap_or_else(|| {
        ops.push(op);
        ops.len() - 1
    });
    // SAFETY: the caller's word.
    unsafe { launch.output(record).int(number + 1).run(threads) }
}

/// Fails if a check on `device` has failed since the last call. It waits for the GPU only if a
/// kernel has checked an index since then.
pub fn report(device: Device) -> Result<()> {
    // Held throughout, so that no other thread finds neither the checks nor their fault.
    let mut unread = UNREAD.lock();
    let earlier = PUT_BACK.lock().extract_if(.., |(own, _)| *own == device).last();
    if let Some(Checks { record, ops }) =
        unread.extract_if(.., |checks| checks.record.device() == device).next()
        && let [op, value, position, bound] = *record.downloaded()?.as_slice::<i64>()
        && op > 0
    {
        let fault = error!(
            Index,
            "index {value} (at position {position}) is out of range for size {bound}; {device} \
             reports this at the next read, and what was computed from the index is wrong"
        )
        .in_op(ops[op as usize - 1]);
        *FOUND.1.lock() = Some(fault.clone());
        FOUND.0.fetch_add(1, Relaxed);
        return Err(fault);
    }
    earlier.map_or(Ok(()), |(_, fault)| Err(fault))
}

/// Leaves what [`report`] gave for the next read, since the caller can't return an error.
pub fn put_back(device: Device, fault: Error) {
    PUT_BACK.lock().push((device, fault));
}
