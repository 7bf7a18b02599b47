//! The length of the longest segment, which saves a GPU's kernels a pass if it is short.
//!
//! It is not worth a wait. So offsets that a kernel has asked about are measured along with
//! whatever is next read from their GPU.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::Offsets;
use super::offsets::Inner;
use crate::{Answer, Device, Result, rule};

/// The latest ones to be asked about. More would cost each read more launches.
static UNMEASURED: Mutex<Vec<Weak<Inner>>> = Mutex::new(Vec::new());
const MAX_UNMEASURED: usize = 32;

impl Offsets {
    /// The length of the longest segment, unless only a GPU knows it as yet.
    pub fn longest(&self) -> Option<usize> {
        if self.0.longest.get().is_some() || self.list().home() == Device::Cpu {
            return self.read_longest().ok();
        }
        let (own, mut unmeasured) = (Arc::downgrade(&self.0), UNMEASURED.lock());
        unmeasured.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&own));
        if unmeasured.len() == MAX_UNMEASURED {
            unmeasured.remove(0);
        }
        unmeasured.push(own);
        None
    }

    /// The length of the longest segment. The first call may wait for a GPU.
    pub fn read_longest(&self) -> Result<usize> {
        match self.0.longest.get() {
            Some(&longest) => Ok(longest),
            None => self.ask_longest()?.get().inspect(|&longest| self.note_longest(longest)),
        }
    }

    pub(crate) fn ask_longest(&self) -> Result<Answer> {
        let bounds = self;
        Answer::max(self.count(), rule!([bounds], |nth| bounds.at(nth + 1) - bounds.at(nth)))
    }

    pub(crate) fn note_longest(&self, longest: usize) {
        self.0.longest.get_or_init(|| longest);
    }

    /// The offsets on `device` that wait to be measured, and then no longer do.
    pub(crate) fn take_unmeasured(device: Device) -> Vec<Self> {
        let mut unmeasured = UNMEASURED.lock();
        let live = unmeasured.drain(..).filter_map(|offsets| offsets.upgrade().map(Self));
        let (taken, others): (Vec<_>, Vec<_>) = live.partition(|it| it.list().home() == device);
        unmeasured.extend(others.iter().map(|offsets| Arc::downgrade(&offsets.0)));
        taken
    }
}
