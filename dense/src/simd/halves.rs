//! Converts slices to and from `f16`. On x86, the crate `half` would make a call for each vector.

use half::f16;
use half::slice::HalfFloatSliceExt;

/// Both slices are equally long.
pub(crate) fn widen(halves: &[f16], out: &mut [f32]) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("f16c") {
        // SAFETY: the CPU has the feature.
        return unsafe { f16c::widen(halves, out) };
    }
    halves.convert_to_f32_slice(out);
}

/// Rounds to the nearest even. Both slices are equally long.
pub(crate) fn shorten(values: &[f32], out: &mut [f16]) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("f16c") {
        // SAFETY: the CPU has the feature.
        return unsafe { f16c::shorten(values, out) };
    }
    out.convert_from_f32_slice(values);
}

#[cfg(target_arch = "x86_64")]
mod f16c {
    use std::arch::x86_64::{_MM_FROUND_TO_NEAREST_INT, _mm256_cvtph_ps, _mm256_cvtps_ph};

    use bytemuck::cast;

    use super::{HalfFloatSliceExt, f16};

    #[target_feature(enable = "f16c")]
    pub(super) fn widen(halves: &[f16], out: &mut [f32]) {
        let ((vectors, rest), (out, out_rest)) =
            (halves.as_chunks::<8>(), out.as_chunks_mut::<8>());
        for (out, &vector) in out.iter_mut().zip(vectors) {
            *out = cast(_mm256_cvtph_ps(cast(vector)));
        }
        rest.convert_to_f32_slice(out_rest);
    }

    #[target_feature(enable = "f16c")]
    pub(super) fn shorten(values: &[f32], out: &mut [f16]) {
        let ((vectors, rest), (out, out_rest)) =
            (values.as_chunks::<8>(), out.as_chunks_mut::<8>());
        for (out, &vector) in out.iter_mut().zip(vectors) {
            *out = cast(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(cast(vector)));
        }
        out_rest.convert_from_f32_slice(rest);
    }
}
