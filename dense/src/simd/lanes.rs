//! Loads vectors of the type that a kernel computes in, from that type or from a narrower one.

use bytemuck::Pod;
use half::{bf16, f16};

use crate::Number;

/// Elements that a kernel reads as the [`Number`] that their dtype is widened to.
pub trait Stored: Pod + Sync {
    /// The vector of the elements that start at `first`.
    ///
    /// # Safety
    /// `V` is a vector of that number which the CPU has, and there is an element for each lane.
    unsafe fn load<V: Pod>(first: *const Self) -> V;
}

impl<T: Number> Stored for T {
    #[inline(always)]
    unsafe fn load<V: Pod>(first: *const T) -> V {
        // SAFETY: the caller's word.
        unsafe { first.cast::<V>().read_unaligned() }
    }
}

/// The vector whose lanes are `lane(0)`, `lane(1)` and so on.
#[inline(always)]
fn from_lanes<V: Pod>(lane: impl Fn(usize) -> f32) -> V {
    let mut vector = V::zeroed();
    let lanes: &mut [f32] = bytemuck::cast_slice_mut(std::slice::from_mut(&mut vector));
    lanes.iter_mut().enumerate().for_each(|(nth, out)| *out = lane(nth));
    vector
}

impl Stored for bf16 {
    #[inline(always)]
    unsafe fn load<V: Pod>(first: *const Self) -> V {
        // SAFETY: the caller's word.
        from_lanes(|nth| f32::from_bits(u32::from(unsafe { *first.add(nth) }.to_bits()) << 16))
    }
}

impl Stored for f16 {
    #[inline(always)]
    unsafe fn load<V: Pod>(first: *const Self) -> V {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the caller's word. Only AVX-512 and AVX2 have vectors of these sizes.
        unsafe {
            use std::arch::x86_64::{_mm256_loadu_si256, _mm512_cvtph_ps};
            match size_of::<V>() {
                64 => return bytemuck::cast(_mm512_cvtph_ps(_mm256_loadu_si256(first.cast()))),
                32 => return bytemuck::cast(widen_eight(first)),
                _ => {}
            }
        }
        // SAFETY: the caller's word.
        from_lanes(|nth| unsafe { *first.add(nth) }.to_f32())
    }
}

/// Every CPU with AVX2 has F16C. Its intrinsic would not be inlined, since kernels don't enable it.
///
/// # Safety
/// The CPU has AVX2, and eight elements start at `first`.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx")]
#[inline]
unsafe fn widen_eight(first: *const f16) -> std::arch::x86_64::__m256 {
    let vector;
    // SAFETY: the caller's word.
    unsafe {
        std::arch::asm!(
            "vcvtph2ps {}, {}",
            lateout(ymm_reg) vector,
            in(xmm_reg) std::arch::x86_64::_mm_loadu_si128(first.cast()),
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    vector
}
