//! Reports an index that a kernel found out of range, at the next read from its GPU.
//!
//! Waiting for each check would stall the GPU. So the kernel goes on with a harmless index and
//! leaves a record, which is fetched together with whatever is read next. What is kept for later,
//! such as a gradient or a checked list, notes its [`Epoch`], so that it isn't used after the report.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use super::Answer;
use crate::cuda::Launch;
use crate::{Array, DType, Device, Error, Fold, Result, error};

thread_local! {
    static RUNNING_OP: Cell<&'static str> = const { Cell::new("indexing") };
}

/// The op that this thread runs.
pub(crate) fn running_op() -> &'static str {
    RUNNING_OP.get()
}

/// Names the op that this thread runs, for work and errors that come later.
#[inline]
pub fn set_running_op(name: &'static str) {
    RUNNING_OP.set(name);
}

/// The checks on one GPU since it was last read.
struct Checks {
    /// The fields of `Fault` in `index_map/check.cu`, all zero until a check fails.
    record: Array,
    /// The ops that checked, which the record counts from 1.
    ops: Vec<&'static str>,
}

static UNREAD: Mutex<Vec<Checks>> = Mutex::new(Vec::new());

/// A check whose answer is fetched with the next read.
struct Postponed {
    answer: Answer,
    judge: Box<dyn FnOnce(usize) -> Result<()> + Send>,
    op: &'static str,
}

/// It is locked after `UNREAD`.
static POSTPONED: Mutex<Vec<Postponed>> = Mutex::new(Vec::new());

/// With so many waiting, the GPU is read.
const MAX_POSTPONED: usize = 256;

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

    /// Fails if `what` was computed on `device` in this epoch, and a fault has been found since.
    #[inline]
    pub fn check(self, device: Device, what: &str, way_out: &str) -> Result<()> {
        let is_in_doubt = !device.is_synchronous() && self != Self::now();
        match is_in_doubt.then(|| FOUND.1.lock().clone()).flatten() {
            Some(fault) => {
                Err(error!(Index, "{what} may rest on a failed check; {way_out}. {fault}"))
            }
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

/// Fails if `judge` fails on the number of `answer`: at once on the host, and on a GPU at its next read.
pub(crate) fn check_later(
    answer: Answer,
    judge: impl FnOnce(usize) -> Result<()> + Send + 'static,
) -> Result<()> {
    let device = answer.device();
    if let Some(number) = answer.if_known() {
        return judge(number);
    }
    let mut postponed = POSTPONED.lock();
    postponed.push(Postponed { answer, judge: Box::new(judge), op: RUNNING_OP.get() });
    let is_full = postponed.len() >= MAX_POSTPONED;
    drop(postponed);
    if is_full { report(device) } else { Ok(()) }
}

/// Fails if a check on `device` has failed since the last call. It waits for the GPU only if a
/// kernel has checked something since then.
pub fn report(device: Device) -> Result<()> {
    if device.is_synchronous() { Ok(()) } else { read(device, Vec::new()).map(drop) }
}

/// The numbers of `answers`, which are on `device`. The same copy serves for a [`report`].
pub(super) fn read(device: Device, answers: Vec<&Answer>) -> Result<Vec<usize>> {
    // Held throughout, so that no other thread finds neither the checks nor their fault.
    let (mut unread, mut postponed) = (UNREAD.lock(), POSTPONED.lock());
    let is_here = |checks: &Checks| checks.record.device() == device;
    let fields =
        unread.iter().filter(|checks| is_here(checks)).flat_map(|Checks { record, .. }| {
            (0..record.numel()).map(|field| Answer::of_parts(record.narrow(0, field, 1), Fold::Sum))
        });
    let (count, fields) = (answers.len(), fields.collect::<Vec<_>>());
    let later = postponed.iter().map(|check| &check.answer).filter(|it| it.device() == device);
    let all: Vec<_> = answers.into_iter().chain(&fields).chain(later).collect();
    let mut numbers = Answer::fetch(device, &all)?;
    let (verdicts, record) = (numbers.split_off(count + fields.len()), numbers.split_off(count));

    let earlier = PUT_BACK.lock().extract_if(.., |(own, _)| *own == device).last();
    let checks = unread.extract_if(.., |checks| is_here(checks)).next();
    let later: Vec<_> = postponed.extract_if(.., |check| check.answer.device() == device).collect();
    let judged = match (checks, &record[..]) {
        (Some(Checks { ops, .. }), &[op, value, position, bound]) if op > 0 => Err(error!(
            Index,
            "index {} (at position {position}) is out of range for size {bound}; {device} \
             reports this at the next read, and what was computed from the index is wrong",
            value.cast_signed()
        )
        .in_op(ops[op - 1])),
        _ => {
            later.into_iter().zip(verdicts).try_for_each(|(Postponed { judge, op, .. }, number)| {
                judge(number).map_err(|fault| fault.in_op(op))
            })
        }
    };
    if let Err(fault) = judged {
        *FOUND.1.lock() = Some(fault.clone());
        FOUND.0.fetch_add(1, Relaxed);
        return Err(fault);
    }
    earlier.map_or(Ok(numbers), |(_, fault)| Err(fault))
}

/// Leaves what [`report`] gave for the next read, since the caller can't return an error.
pub fn put_back(device: Device, fault: Error) {
    PUT_BACK.lock().push((device, fault));
}
