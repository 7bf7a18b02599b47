//! Numbers that the host needs to know about lists, and that a GPU may still be working out.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::cuda::{BLOCK, Launch, TABLE_WORDS};
use crate::{Array, DType, Device, Fold, Result};

/// A count or a position. To [get](Self::get) it from a GPU waits for that, and reports what its
/// checks have found; [several](Self::get_all) cost no more than one.
#[must_use]
pub struct Answer(State);

enum State {
    Known(usize),
    /// The fold of this vector on a GPU.
    Parts(Array, Fold),
}

impl Answer {
    /// A number that the host has.
    pub fn known(number: usize) -> Self {
        Self(State::Known(number))
    }

    pub(crate) fn of_parts(parts: Array, fold: Fold) -> Self {
        Self(State::Parts(parts, fold))
    }

    pub(super) fn if_known(&self) -> Option<usize> {
        match self.0 {
            State::Known(number) => Some(number),
            State::Parts(..) => None,
        }
    }

    /// The GPU that has the number, or the CPU.
    pub(crate) fn device(&self) -> Device {
        match &self.0 {
            State::Known(_) => Device::Cpu,
            State::Parts(parts, _) => parts.device(),
        }
    }

    /// The numbers of `answers`, which are on `device`, by one copy. Since that waits anyway, it
    /// also fetches the hints that were asked for.
    pub(super) fn fetch(device: Device, answers: &[&Self]) -> Result<Vec<usize>> {
        if answers.is_empty() {
            return Ok(Vec::new());
        }
        let hints = take_hints(device);
        let asked = hints.iter().map(|hint| hint.ask()).collect::<Result<Vec<_>>>()?;
        let table = answers.iter().copied().chain(&asked).flat_map(|answer| {
            let State::Parts(parts, fold) = &answer.0 else { unreachable!("it is on a GPU") };
            let is_wide = parts.dtype() == DType::I64;
            [parts.address(), parts.numel() as u64, is_wide.into(), *fold as u64]
        });
        let mut numbers = Vec::new();
        for table in table.collect::<Vec<_>>().chunks(TABLE_WORDS / 4 * 4) {
            let mut out = Array::empty(&[table.len() / 4], DType::I64, device)?;
            let launch = Launch::new(include_str!("answer.cu"), "collect_answers").output(&mut out);
            // SAFETY: the answers hold their parts, and a block writes its own number.
            unsafe { launch.table(table, device).run(table.len() / 4 * BLOCK) }?;
            numbers.extend(out.downloaded()?.as_slice::<u64>().iter().map(|&it| it as usize));
        }
        for (hint, number) in hints.iter().zip(numbers.split_off(answers.len())) {
            hint.note(number);
        }
        Ok(numbers)
    }
}

/// A number on a GPU that would speed up later kernels, but is not worth a wait.
pub(crate) trait Hint: Send + Sync {
    fn device(&self) -> Device;
    fn ask(&self) -> Result<Answer>;
    fn note(&self, number: usize);
}

/// The latest hints to be asked for. More would cost each read more launches.
static HINTS: Mutex<Vec<Weak<dyn Hint>>> = Mutex::new(Vec::new());
const MAX_HINTS: usize = 32;

/// Has `hint` told its number when its GPU is next read.
pub(crate) fn fetch_with_next_read(hint: Weak<dyn Hint>) {
    let mut hints = HINTS.lock();
    hints.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&hint));
    if hints.len() == MAX_HINTS {
        hints.remove(0);
    }
    hints.push(hint);
}

fn take_hints(device: Device) -> Vec<Arc<dyn Hint>> {
    let mut hints = HINTS.lock();
    let live = hints.drain(..).filter_map(|hint| hint.upgrade());
    let (taken, others): (Vec<_>, Vec<_>) = live.partition(|hint| hint.device() == device);
    hints.extend(others.iter().map(Arc::downgrade));
    taken
}
