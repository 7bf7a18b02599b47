//! The device on which a pattern's lists are, and on which its algebra runs.

use rushlight_dense::{Device, Indices, Result, fault};

use super::{Pattern, Storage};

impl Storage {
    fn lists(&self) -> impl Iterator<Item = &Indices> {
        let (first, rest) = match self {
            Self::Coordinates { lists, .. } => (None, &lists[..]),
            Self::Compressed { offsets, plain, .. } => {
                (Some(offsets.list()), std::slice::from_ref(plain))
            }
        };
        first.into_iter().chain(rest)
    }
}

impl Pattern {
    /// A GPU that is home to one of the lists, or the CPU.
    pub fn home(&self) -> Device {
        Indices::home_of(self.storage().lists())
    }

    /// The same pattern, at home on `device`. The first call from a GPU waits for it.
    pub fn to_device(&self, device: Device) -> Result<Self> {
        if self.storage().lists().all(|list| list.home() == device) {
            return Ok(self.clone());
        }
        let ordinal = if let Device::Cuda(ordinal) = device { Some(ordinal) } else { None };
        self.derive("to_device", ordinal.as_slice(), || {
            let mut storage = self.storage().clone();
            let lists = match &mut storage {
                Storage::Coordinates { lists, .. } => &mut lists[..],
                Storage::Compressed { offsets, plain, .. } => {
                    *offsets = offsets.to_device(device)?;
                    std::slice::from_mut(plain)
                }
            };
            for list in lists {
                *list = list.to_device(device)?;
            }
            Ok(Self::new(self.layout(), self.shape().into(), self.index_dtype(), storage))
        })
    }

    /// Whether both have the same layout, shape and entries in the same order. A GPU may have to
    /// be asked, once for each pair.
    pub fn equals(&self, other: &Self) -> Result<bool> {
        let outline = |it: &Self| (it.layout(), it.nnz(), it.is_coalesced());
        if self.is(other) || self.shape() != other.shape() || outline(self) != outline(other) {
            return Ok(self.is(other));
        }
        let mut pairs = self.storage().lists().zip(other.storage().lists());
        if [self, other].map(Self::home) == [Device::Cpu; 2] {
            return Ok(pairs.all(|(a, b)| a == b));
        }
        let (owner, key) = Self::memo_owner(&[self, other], &[]);
        owner.view("equals", &key, || pairs.try_fold(true, |all, (a, b)| Ok(all && a.equals(b)?)))
    }
}

/// [`Pattern::equals`]. If a GPU fails to answer, they differ, and its next read gives the error.
impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.equals(other).unwrap_or_else(|error| {
            fault::put_back(
                Indices::home_of(self.storage().lists().chain(other.storage().lists())),
                error,
            );
            false
        })
    }
}
