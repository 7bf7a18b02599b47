//! The length of the longest segment, which saves a GPU's kernels a pass if it is short.

use std::sync::Arc;

use super::Offsets;
use super::offsets::Inner;
use crate::readback::{Hint, fetch_with_next_read};
use crate::{Answer, Device, Result, rule};

impl Offsets {
    /// The length of the longest segment, unless only a GPU knows it as yet.
    pub fn longest(&self) -> Option<usize> {
        if self.0.longest.get().is_some() || self.list().home() == Device::Cpu {
            return self.read_longest().ok();
        }
        fetch_with_next_read(Arc::<Inner>::downgrade(&self.0));
        None
    }

    /// The length of the longest segment. The first call may wait for a GPU.
    pub fn read_longest(&self) -> Result<usize> {
        match self.0.longest.get() {
            Some(&longest) => Ok(longest),
            None => self.0.ask()?.get().inspect(|&longest| self.0.note(longest)),
        }
    }
}

impl Hint for Inner {
    fn device(&self) -> Device {
        self.bounds.home()
    }

    fn ask(&self) -> Result<Answer> {
        let bounds = &self.bounds;
        Answer::max(bounds.len() - 1, rule!([bounds], |nth| bounds.at(nth + 1) - bounds.at(nth)))
    }

    fn note(&self, longest: usize) {
        self.longest.get_or_init(|| longest);
    }
}
