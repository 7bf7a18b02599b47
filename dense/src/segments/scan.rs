//! Running sums.

use crate::memory::{FirstError, try_filled};
use crate::simd::vectorized;
use crate::threads::{Disjoint, for_each_strip};
use crate::{Array, Backend, Compute, Device, Number, Result, shape};

impl Array {
    /// The running sum along `dim`, from its end if `reverse`, in the widened dtype.
    pub fn cumsum(&self, dim: usize, reverse: bool) -> Result<Self> {
        match self.device().backend() {
            Backend::Cpu => {}
            Backend::Cuda => return super::cuda::cumsum(self, dim, reverse),
        }
        let mut out = Self::empty(self.shape(), self.dtype().widened(), Device::Cpu)?;
        if out.numel() > 0 {
            let (x, shape) = (self.packed(out.dtype())?, shape::around(self.shape(), dim));
            // Totals in 64 bits, since a running sum can't be blocked.
            match out.dtype().compute() {
                Compute::F32 => scan(&x, shape, reverse, &mut out, |total: f64| total as f32),
                Compute::F64 => scan(&x, shape, reverse, &mut out, |total: f64| total),
                Compute::I64 => scan(&x, shape, reverse, &mut out, |total: i64| total),
            }?;
        }
        Ok(out)
    }
}

fn scan<T: Number, Total: Number + From<T>>(
    x: &Array,
    shape @ [_, len, width]: [usize; 3],
    reverse: bool,
    out: &mut Array,
    round: impl Fn(Total) -> T + Copy + Sync,
) -> Result<()> {
    let (x, out) = (x.as_slice::<T>(), Disjoint::new(out.as_mut_slice::<T>()));
    let add = move |total: Total, (out, &x): (&mut T, &T)| {
        let total = total.plus(Total::from(x));
        *out = round(total);
        total
    };
    let failure = FirstError::default();
    for_each_strip(shape, &|matrices, columns| {
        let Some(mut totals) = failure.note(try_filled(Total::ZERO, columns.len())) else {
            return;
        };
        let pairs = |first: usize, len: usize| {
            // SAFETY: these columns of the matrices are this task's.
            unsafe { out.part(first..first + len) }.iter_mut().zip(&x[first..first + len])
        };
        vectorized(
            #[inline(always)]
            || {
                for first in matrices.map(|matrix| matrix * len * width + columns.start) {
                    if width == 1 {
                        let line = pairs(first, len);
                        if reverse {
                            line.rfold(Total::ZERO, add)
                        } else {
                            line.fold(Total::ZERO, add)
                        };
                        continue;
                    }
                    totals.fill(Total::ZERO);
                    for row in (0..len).map(|row| if reverse { len - 1 - row } else { row }) {
                        for (total, pair) in
                            totals.iter_mut().zip(pairs(first + row * width, columns.len()))
                        {
                            *total = add(*total, pair);
                        }
                    }
                }
            },
        );
    });
    failure.check()
}
