//! The copies of a list of positions on the host and on GPUs.
//!
//! Patterns make their lists on the host. A user's index on a GPU, and what a kernel derives from
//! it, is made there and stays there unless host code asks for it.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::facts::Facts;
use super::{Extent, Indices};
use crate::memory::{Footprint, Tally};
use crate::{Array, Device, Result};

pub(super) struct Residence {
    /// The list where it was made.
    pub(super) original: Array,
    /// A copy, if that was not the host.
    on_host: OnceLock<Array>,
    on_gpus: Mutex<Vec<Array>>,
    pub(super) facts: Facts,
}

crate::footprint!(Indices: 0);

impl Footprint for Residence {
    fn tally(&self, tally: &mut Tally) {
        self.original.tally(tally);
        self.on_host.tally(tally);
        self.on_gpus.lock().tally(tally);
    }
}

impl Residence {
    pub(super) fn new(original: Array) -> Self {
        Self {
            original,
            on_host: OnceLock::new(),
            on_gpus: Mutex::default(),
            facts: Facts::default(),
        }
    }

    /// The list on the host. Code that may meet a GPU's list calls [`Indices::to_host`] first,
    /// which returns an error where this would have to panic.
    #[inline]
    pub(super) fn host(&self) -> &Array {
        if self.original.device() == Device::Cpu {
            return &self.original;
        }
        self.on_host
            .get_or_init(|| self.original.downloaded().expect("the GPU is in working order"))
    }
}

impl Indices {
    /// The list in a vector of `I32` or `I64` that a kernel has written.
    ///
    /// # Safety
    /// The elements are within `extent`, and no user has the buffer.
    pub unsafe fn adopt(array: Array, extent: Extent) -> Self {
        Self::from_array(array).known_within(extent)
    }

    /// Where the list was made.
    pub fn home(&self) -> Device {
        self.0.original.device()
    }

    /// The list as an array for a kernel on `device` to read. It must not reach a user.
    /// A GPU gets its copy once.
    pub fn on(&self, device: Device) -> Result<Array> {
        if device == self.home() || device == Device::Cpu {
            return self.0.original.to_device(device);
        }
        if let Some(copy) = self.0.on_gpus.lock().iter().find(|copy| copy.device() == device) {
            return Ok(copy.clone());
        }
        let copy = self.0.original.to_device(device)?;
        self.0.on_gpus.lock().push(copy.clone());
        Ok(copy)
    }

    /// The same list, at home on the host. For a GPU's list this waits for the GPU.
    pub fn to_host(&self) -> Result<Self> {
        if self.home() == Device::Cpu {
            return Ok(self.clone());
        }
        let (on_gpus, facts) = (Mutex::new(vec![self.0.original.clone()]), self.0.facts.clone());
        Ok(Self(Arc::new(Residence { on_gpus, facts, ..Residence::new(self.on(Device::Cpu)?) })))
    }

    /// Adds `more`, of the same width, to the end. See [`Array::append`].
    pub fn append(&mut self, more: &Self) -> Result<()> {
        if self.home() != Device::Cpu || Arc::get_mut(&mut self.0).is_none() {
            *self = Self::from_array(self.on(Device::Cpu)?);
        }
        let own = Arc::get_mut(&mut self.0).expect("the only handle");
        own.on_gpus.get_mut().clear();
        own.facts = Facts::default();
        own.original.append(&more.on(Device::Cpu)?.to_dtype(own.original.dtype())?)
    }

    /// A GPU that has a copy of the list.
    pub(super) fn gpu(&self) -> Option<Device> {
        self.0.on_gpus.lock().first().map(Array::device)
    }

    /// The list where it can meet `other`: on the host only if both are at home there.
    pub(super) fn beside(&self, other: &Self) -> Result<Array> {
        self.on(if self.home() == Device::Cpu { other.home() } else { self.home() })
    }
}
