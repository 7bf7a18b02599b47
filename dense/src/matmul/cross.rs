//! Cross products on the CPU.

use crate::threads::{self, GRAIN};
use crate::{Array, Device, Real, Result, with_real};

impl Array {
    /// The cross products of two CPU arrays of `[..., 3]`, with one shape and a dtype of floats.
    pub fn cross(&self, other: &Self) -> Result<Self> {
        let dtype = self.dtype().widened();
        let (a, b) = (self.packed(dtype)?, other.packed(dtype)?);
        let mut out = Self::empty(self.shape(), dtype, Device::Cpu)?;
        with_real!(dtype, T => fill::<T>(a.as_slice(), b.as_slice(), out.as_mut_slice()));
        out.to_dtype(self.dtype())
    }
}

fn fill<T: Real>(a: &[T], b: &[T], out: &mut [T]) {
    threads::for_each_chunk(out, GRAIN / 3 * 3, |start, out| {
        let pairs = a[start..].as_chunks::<3>().0.iter().zip(b[start..].as_chunks::<3>().0);
        for (out, (&[x, y, z], &[u, v, w])) in out.as_chunks_mut::<3>().0.iter_mut().zip(pairs) {
            *out = [y * w - z * v, z * u - x * w, x * v - y * u];
        }
    });
}
