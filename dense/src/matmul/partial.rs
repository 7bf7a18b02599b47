//! Loads and stores of the first lanes of a vector, which touch no memory beyond them.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use bytemuck::Pod;

/// The first `len` elements at `address`, and zeros after them.
///
/// # Safety
/// Those can be read, and are at most a `V`, a vector that the CPU has.
#[inline(always)]
pub(super) unsafe fn load_first<T: Pod, V: Pod>(address: *const T, len: usize) -> V {
    let mut vector = V::zeroed();
    // SAFETY: the caller's word.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        match size_of::<V>() {
            32 => return bytemuck::cast(_mm256_maskload_ps(address.cast(), lanes::<T>(len))),
            64 => return bytemuck::cast(_mm512_maskz_loadu_ps(bits::<T>(len), address.cast())),
            _ => {}
        }
        address.copy_to_nonoverlapping((&raw mut vector).cast(), len);
    }
    vector
}

/// Writes the first `len` lanes of `vector`.
///
/// # Safety
/// As for [`load_first`], but they can be written.
#[inline(always)]
pub(super) unsafe fn store_first<T: Pod, V: Pod>(address: *mut T, len: usize, vector: V) {
    // SAFETY: the caller's word.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        match size_of::<V>() {
            32 => {
                return _mm256_maskstore_ps(
                    address.cast(),
                    lanes::<T>(len),
                    bytemuck::cast(vector),
                );
            }
            64 => {
                return _mm512_mask_storeu_ps(
                    address.cast(),
                    bits::<T>(len),
                    bytemuck::cast(vector),
                );
            }
            _ => {}
        }
        address.copy_from_nonoverlapping((&raw const vector).cast(), len);
    }
}

/// A bit for each 32-bit word of `len` elements.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn bits<T>(len: usize) -> u16 {
    ((1u32 << (len * size_of::<T>() / 4)) - 1) as u16
}

/// A lane of ones for each.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn lanes<T>(len: usize) -> __m256i {
    let words = (len * size_of::<T>() / 4) as i32;
    bytemuck::cast::<[i32; 8], _>(std::array::from_fn(|lane| -i32::from((lane as i32) < words)))
}
