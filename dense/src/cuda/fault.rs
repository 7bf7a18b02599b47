//! Reports an index that a kernel found out of range, at the next read from its GPU.
//!
//! Waiting for each check would stall the GPU. So the kernel goes on with a harmless index and
//! leaves a record, which is fetched together with whatever is read next.

use std::cell::Cell;

use parking_lot::Mutex;

use super::Launch;
use crate::{Array, DType, Device, Result, error};

thread_local! {
    static RUNNING_OP: Cell<&'static str> = const { Cell::new("indexing") };
}

/// Names the op that this thread runs, for the errors that its kernels find later.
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

/// Fails if a check on `device` has failed since the last call.
pub(crate) fn report(device: Device) -> Result<()> {
    let checks = UNREAD.lock().extract_if(.., |checks| checks.record.device() == device).next();
    let Some(Checks { record, ops }) = checks else { return Ok(()) };
    match *record.downloaded()?.as_slice::<i64>() {
        [op, value, position, bound] if op > 0 => Err(error!(
            Index,
            "index {value} (at position {position}) is out of range for size {bound}; {device} \
             reports this at the next read, and what was computed from the index is wrong"
        )
        .in_op(ops[op as usize - 1])),
        _ => Ok(()),
    }
}
