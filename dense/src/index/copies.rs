//! The copies of a list of positions on the host and on GPUs.
//!
//! A list is at home where it was made, and so is what is derived from it; a GPU wins over the host.
//! Host code reads only lists that are at home there, so every wait for a GPU is a call that can fail.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::facts::Facts;
use super::{Extent, Indices};
use crate::memory::{Footprint, Tally};
use crate::{Array, DType, Device, Result};

pub(super) struct Copies {
    /// The list where it was made.
    pub(super) original: Array,
    /// The host's copy, if that was not the host and the host has asked.
    on_host: OnceLock<Indices>,
    on_gpus: Mutex<Vec<Array>>,
    pub(super) facts: Facts,
}

crate::footprint!(Indices: 0);

impl Footprint for Copies {
    fn tally(&self, tally: &mut Tally) {
        self.original.tally(tally);
        self.on_host.tally(tally);
        self.on_gpus.lock().tally(tally);
    }
}

impl Copies {
    pub(super) fn new(original: Array) -> Self {
        Self {
            original,
            on_host: OnceLock::new(),
            on_gpus: Mutex::default(),
            facts: Facts::default(),
        }
    }

    /// The list, which is at home on the host.
    #[inline]
    #[track_caller]
    pub(super) fn host(&self) -> &Array {
        assert!(self.original.device() == Device::Cpu, "a GPU's list is read through `to_host`");
        &self.original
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

    /// A view of a user's contiguous vector of `I32` or `I64`, for rules that check and copy it.
    pub fn unchecked(array: Array) -> Self {
        assert!(array.rank() == 1 && array.is_contiguous());
        assert!(matches!(array.dtype(), DType::I32 | DType::I64));
        Self::from_array(array)
    }

    /// Where work on all of `lists` is done: on the first GPU that is home to one, or on the host.
    pub fn home_of<'a>(lists: impl IntoIterator<Item = &'a Self>) -> Device {
        lists.into_iter().map(Self::home).find(|&home| home != Device::Cpu).unwrap_or(Device::Cpu)
    }

    /// Where the list was made.
    pub fn home(&self) -> Device {
        self.0.original.device()
    }

    /// The list as an array for a kernel on `device` to read. It must not reach a user.
    /// A GPU gets its copy once.
    pub fn on(&self, device: Device) -> Result<Array> {
        if device == self.home() {
            return Ok(self.0.original.clone());
        }
        if device == Device::Cpu {
            return self.to_host()?.on(device);
        }
        if let Some(copy) = self.0.on_gpus.lock().iter().find(|copy| copy.device() == device) {
            return Ok(copy.clone());
        }
        let copy = self.0.original.to_device(device)?;
        self.0.on_gpus.lock().push(copy.clone());
        Ok(copy)
    }

    /// The same list, at home on the host. For a GPU's list, the first call waits for the GPU.
    pub fn to_host(&self) -> Result<Self> {
        if let Some(list) = self.if_on_host() {
            return Ok(list.clone());
        }
        let copy = self.0.original.to_device(Device::Cpu)?;
        let on_host = Copies { facts: self.0.facts.clone(), ..Copies::new(copy) };
        Ok(self.0.on_host.get_or_init(|| Self(Arc::new(on_host))).clone())
    }

    /// The same list, at home on `device`.
    pub fn to_device(&self, device: Device) -> Result<Self> {
        match device {
            Device::Cpu => return self.to_host(),
            _ if device == self.home() => return Ok(self.clone()),
            _ => self.extent(),
        };
        let on_host = self.if_on_host().cloned().map_or_else(OnceLock::new, OnceLock::from);
        let facts = self.0.facts.clone();
        Ok(Self(Arc::new(Copies { on_host, facts, ..Copies::new(self.on(device)?) })))
    }

    /// The list if it is at home on the host, or else its copy there, if any.
    pub(super) fn if_on_host(&self) -> Option<&Self> {
        if self.home() == Device::Cpu { Some(self) } else { self.0.on_host.get() }
    }

    /// Adds `more`, of the same width, to the end. See [`Array::append`].
    pub fn append(&mut self, more: &Self) -> Result<()> {
        let device = Self::home_of([&*self, more]);
        let extent = (device != Device::Cpu).then(|| self.extent().joined(more.extent()));
        let (mut all, added) = (self.on(device)?, more.on(device)?);
        // This lets go of the array, which can then grow in place.
        *self = more.clone();
        let appended = added.to_dtype(all.dtype()).and_then(|added| all.append(&added));
        *self = Self::from_array(all);
        extent.inspect(|&extent| _ = self.0.facts.extent.set(extent));
        appended
    }

    /// The list where it can meet `other`.
    pub(super) fn beside(&self, other: &Self) -> Result<Array> {
        self.on(Self::home_of([self, other]))
    }
}
