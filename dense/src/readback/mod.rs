//! All that the host reads from a GPU: arrays, single numbers, and the checks that failed.
//!
//! A read waits for the GPU, so it fetches whatever else is due, and reports those checks.

mod answer;
pub mod fault;
mod remembered;

pub use answer::Answer;
pub(crate) use answer::{Hint, fetch_with_next_read};

use crate::driver::Gpu;
use crate::memory::try_with_capacity;
use crate::{Array, Backend, Device, Element, Result};

impl Device {
    /// Waits until the device has done all work that was issued, as timing it requires.
    ///
    /// Like reading a tensor, it fails if the device is missing or has met an index out of range.
    pub fn synchronize(self) -> Result<()> {
        match self.backend() {
            Backend::Cpu => Ok(()),
            Backend::Cuda => Gpu::of(self)?.synchronize().and_then(|()| fault::report(self)),
        }
    }
}

impl Array {
    /// The array on `device`. Leaving a GPU waits for it, and reports what its checks have found.
    pub fn to_device(&self, device: Device) -> Result<Self> {
        if device == self.device() {
            return Ok(self.clone());
        }
        let packed = self.unexpanded().contiguous()?;
        let on_host = match self.device().backend() {
            Backend::Cpu => packed,
            Backend::Cuda => {
                let copy = packed.downloaded()?;
                drop(packed);
                fault::report(self.device())?;
                copy
            }
        };
        let moved = match device.backend() {
            Backend::Cpu => on_host,
            Backend::Cuda => on_host.uploaded(device)?,
        };
        moved.expand(self.shape())
    }

    /// The elements in row-major order, converted to `T`.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        let host = self.to_device(Device::Cpu)?;
        let host = host.packed(T::DTYPE)?;
        let mut elements = try_with_capacity(host.numel())?;
        elements.extend(host.as_slice().iter().map(|&stored| T::from_stored(stored)));
        Ok(elements)
    }
}

impl Answer {
    /// The number.
    pub fn get(self) -> Result<usize> {
        match self.if_known() {
            Some(number) => Ok(number),
            None => Ok(Self::get_all(vec![self])?[0]),
        }
    }

    /// The numbers.
    pub fn get_each<const N: usize>(answers: [Self; N]) -> Result<[usize; N]> {
        Self::get_all(answers.into()).map(|numbers| std::array::from_fn(|nth| numbers[nth]))
    }

    /// [`get_each`](Self::get_each) for any count.
    pub fn get_all(mut answers: Vec<Self>) -> Result<Vec<usize>> {
        let mut numbers = Vec::with_capacity(answers.len());
        for nth in 0..answers.len() {
            let device = answers[nth].device();
            if device != Device::Cpu {
                let is_there = |answer: &Self| answer.device() == device;
                let found =
                    fault::read(device, answers.iter().filter(|it| is_there(it)).collect())?;
                let there = answers.iter_mut().filter(|answer| is_there(answer));
                there.zip(found).for_each(|(answer, number)| *answer = Self::known(number));
            }
            numbers.push(answers[nth].if_known().expect("it has been read"));
        }
        Ok(numbers)
    }
}
