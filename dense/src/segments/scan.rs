//! Running sums.

use crate::memory::{Shortage, try_filled};
use crate::threads::{self, GRAIN};
use crate::{Array, Device, Number, Result, Scalar, shape, with_number};

impl Array {
    /// The running sum along `dim`, from its end if `reverse`, in the widened dtype.
    pub fn cumsum(&self, dim: usize, reverse: bool) -> Result<Self> {
        if self.device() != Device::Cpu {
            return super::cuda::cumsum(self, dim, reverse);
        }
        let mut out = self.to_dtype(self.dtype().widened())?;
        if out.numel() > 0 {
            out.make_writable()?;
            let [_, len, width] = shape::around(self.shape(), dim);
            with_number!(self.dtype(), T => scan::<T>(out.as_mut_slice(), len, width, reverse))?;
        }
        Ok(out)
    }
}

fn scan<T: Number>(x: &mut [T], len: usize, width: usize, reverse: bool) -> Result<()> {
    let (segment, shortage) = (len * width, Shortage::default());
    threads::for_each_chunk(x, (GRAIN / segment).max(1) * segment, |_, x| {
        // Totals in 64 bits, since a running sum can't be blocked.
        let Some(mut totals) = shortage.note(try_filled((0f64, 0i64), width)) else { return };
        for segment in x.chunks_exact_mut(segment) {
            totals.fill((0., 0));
            for row in (0..len).map(|row| if reverse { len - 1 - row } else { row }) {
                for (x, (float, integer)) in segment[row * width..].iter_mut().zip(&mut totals) {
                    let value: Scalar = (*x).into();
                    (*float, *integer) = (*float + value.to_f64(), integer.plus(value.to_i64()));
                    let total =
                        if T::DTYPE.is_float() { (*float).into() } else { (*integer).into() };
                    *x = T::from_scalar(total);
                }
            }
        }
    });
    shortage.check()
}
