//! Numbers that the host needs to know about lists, and that a GPU may still be working out.

use super::Indices;
use super::primitives::SOURCE;
use crate::cuda::{BLOCK, Launch, TABLE_WORDS, fault};
use crate::{Array, DType, Device, Fold, Offsets, Result};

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

    /// The element of `list` at `position`.
    pub fn element(list: &Indices, position: usize) -> Self {
        match list.home() {
            Device::Cpu => Self::known(list.ints().at(position)),
            _ => Self::of_parts(list.0.original.narrow(0, position, 1), Fold::Sum),
        }
    }

    /// The GPU that has the number, or the CPU.
    pub(crate) fn device(&self) -> Device {
        match &self.0 {
            State::Known(_) => Device::Cpu,
            State::Parts(parts, _) => parts.device(),
        }
    }

    /// The number.
    pub fn get(self) -> Result<usize> {
        match self.0 {
            State::Known(number) => Ok(number),
            State::Parts(..) => Ok(Self::get_all(vec![self])?[0]),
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
            let State::Known(number) = answers[nth].0 else { unreachable!("it has been read") };
            numbers.push(number);
        }
        Ok(numbers)
    }

    /// The numbers of `answers`, which are on `device`, by one copy. Since that waits anyway, it
    /// also fetches what kernels would have liked to know.
    pub(crate) fn fetch(device: Device, answers: &[&Self]) -> Result<Vec<usize>> {
        if answers.is_empty() {
            return Ok(Vec::new());
        }
        let unmeasured = Offsets::take_unmeasured(device);
        let longest = unmeasured.iter().map(Offsets::ask_longest).collect::<Result<Vec<_>>>()?;
        let table = answers.iter().copied().chain(&longest).flat_map(|answer| {
            let State::Parts(parts, fold) = &answer.0 else { unreachable!("it is on a GPU") };
            let is_wide = parts.dtype() == DType::I64;
            [parts.address(), parts.numel() as u64, is_wide.into(), *fold as u64]
        });
        let mut numbers = Vec::new();
        for table in table.collect::<Vec<_>>().chunks(TABLE_WORDS / 4 * 4) {
            let mut out = Array::empty(&[table.len() / 4], DType::I64, device)?;
            let launch = Launch::new(SOURCE, "collect_answers").output(&mut out);
            // SAFETY: the answers hold their parts, and a block writes its own number.
            unsafe { launch.table(table, device).run(table.len() / 4 * BLOCK) }?;
            numbers.extend(out.downloaded()?.as_slice::<u64>().iter().map(|&it| it as usize));
        }
        for (offsets, longest) in unmeasured.iter().zip(numbers.split_off(answers.len())) {
            offsets.note_longest(longest);
        }
        Ok(numbers)
    }
}
