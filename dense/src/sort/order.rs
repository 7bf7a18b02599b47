//! Places in the order of a row that need no sort: that of a value, and the middle one.

use std::cmp::Ordering;
use std::hint::select_unpredictable;

use crate::cuda::Launch;
use crate::memory::{FirstError, try_with_capacity};
use crate::threads::{self, GRAIN};
use crate::{Array, Backend, DType, Device, Number, Result, shape, with_number};

/// The searches that advance together, so that their reads wait for memory at the same time.
const TOGETHER: usize = 16;

impl Array {
    /// For each of `values`, the elements of its sorted row that are below it, or with `right` not
    /// above it. The rows share the values evenly, and have their dtype. NaN is the largest value.
    pub fn search_sorted(&self, values: &Self, right: bool) -> Result<Self> {
        if self.numel() == 0 || values.numel() == 0 {
            return Self::zeros(values.shape(), DType::I64, self.device());
        }
        let mut out = Self::empty(values.shape(), DType::I64, self.device())?;
        let (len, dtype) = (self.shape()[self.rank() - 1], self.dtype().widened());
        let (sorted, values) = (self.packed(dtype)?, values.packed(dtype)?);
        let (count, per_row) = (values.numel(), values.numel() / (self.numel() / len));
        match self.device().backend() {
            Backend::Cpu => {}
            Backend::Cuda => {
                let launch =
                    Launch::new(include_str!("order.cu"), "search_sorted").output(&mut out);
                let launch = launch.input(&sorted).input(&values).int(len).int(per_row).int(count);
                // SAFETY: a thread writes its own element, and reads within one row.
                unsafe { launch.int(right.into()).run(count) }?;
                return Ok(out);
            }
        }
        threads::for_each_chunk(out.as_mut_slice::<i64>(), GRAIN / 8, |mut start, mut out| {
            while !out.is_empty() {
                let (row, count) = (start / per_row, out.len().min(per_row - start % per_row));
                let own = out.split_off_mut(..count).expect("no more than are left");
                with_number!(dtype, T => {
                    let row = &sorted.as_slice::<T>()[row * len..][..len];
                    search(row, &values.as_slice()[start..][..count], right, own);
                });
                start += count;
            }
        });
        Ok(out)
    }

    /// For each row of this CPU array, which is not empty, the first position of its lower median, or
    /// of a NaN. The last dimension stays, with size 1.
    pub fn median_positions(&self) -> Result<Self> {
        let (last, x) = (self.rank() - 1, self.packed(self.dtype().widened())?);
        let mut out = Self::empty(&shape::resized(self.shape(), last, 1), DType::I64, Device::Cpu)?;
        let (len, failure) = (self.shape()[last], FirstError::default());
        threads::for_each_chunk(out.as_mut_slice::<i64>(), GRAIN / 4 / len, |start, out| {
            with_number!(x.dtype(), T => {
                let Some(mut room) = failure.note(try_with_capacity::<T>(len)) else { return };
                for (row, out) in x.as_slice()[start * len..].chunks(len).zip(out) {
                    *out = median_position(row, &mut room) as i64;
                }
            });
        });
        failure.check().map(|()| out)
    }
}

fn search<T: Number>(row: &[T], values: &[T], right: bool, out: &mut [i64]) {
    match right {
        true => count_while(row, values, out, |x, value| x <= value),
        false => count_while(row, values, out, |x, value| x < value),
    }
    for (out, _) in out.iter_mut().zip(values).filter(|(_, value)| value.is_unordered()) {
        *out = row.partition_point(|x| right || !x.is_unordered()) as i64;
    }
}

/// For each value, the length of the start of `row` that is `before` it.
fn count_while<T: Number>(row: &[T], values: &[T], out: &mut [i64], before: impl Fn(T, T) -> bool) {
    for (values, out) in values.chunks(TOGETHER).zip(out.chunks_mut(TOGETHER)) {
        let (mut starts, mut len) = ([0; TOGETHER], row.len());
        while len > 1 {
            let half = len / 2;
            for (start, &value) in starts.iter_mut().zip(values) {
                *start =
                    select_unpredictable(before(row[*start + half], value), *start + half, *start);
            }
            len -= half;
        }
        for ((out, start), &value) in out.iter_mut().zip(starts).zip(values) {
            *out = start as i64 + i64::from(before(row[start], value));
        }
    }
}

fn median_position<T: Number>(row: &[T], room: &mut Vec<T>) -> usize {
    if let Some(at) = row.iter().position(|x| x.is_unordered()) {
        return at;
    }
    room.clear();
    room.extend_from_slice(row);
    // Selection only asks whether one is less, which this answers in one instruction.
    let order = |a: &T, b: &T| match (a < b, a > b) {
        (true, _) => Ordering::Less,
        (_, true) => Ordering::Greater,
        _ => Ordering::Equal,
    };
    let median = *room.select_nth_unstable_by((row.len() - 1) / 2, order).1;
    row.iter().position(|&x| x == median).expect("it is one of them")
}
