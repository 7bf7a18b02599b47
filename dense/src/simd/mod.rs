//! Picks the instruction set at run time, so that a plain build is fast on every CPU.

pub(crate) mod halves;
mod lanes;
mod math;

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::LazyLock;

pub use lanes::Stored;
pub(crate) use math::{Math, choose};
use pulp::{Simd, WithSimd};

use crate::scoped;

/// An instruction set that kernels are compiled for.
#[derive(Clone, Copy, Debug)]
pub enum Level {
    /// What every CPU of the target has.
    Portable,
    /// AVX2 with FMA.
    #[cfg(target_arch = "x86_64")]
    Avx2(pulp::x86::V3),
    /// AVX-512.
    #[cfg(target_arch = "x86_64")]
    Avx512(pulp::x86::V4),
    /// NEON.
    #[cfg(target_arch = "aarch64")]
    Neon(pulp::aarch64::Neon),
}

static DEFAULT: LazyLock<Level> = LazyLock::new(|| {
    let levels = Level::available();
    let asked = std::env::var("RUSHLIGHT_SIMD").unwrap_or_default();
    let named = levels.iter().find(|level| level.name().eq_ignore_ascii_case(&asked));
    *named.unwrap_or(&levels[levels.len() - 1])
});

thread_local! {
    static CHOSEN: Cell<Option<Level>> = const { Cell::new(None) };
}

impl Level {
    /// The levels that this CPU has, narrowest first.
    pub fn available() -> Vec<Self> {
        let levels = [
            Some(Self::Portable),
            #[cfg(target_arch = "x86_64")]
            pulp::x86::V3::try_new().map(Self::Avx2),
            #[cfg(target_arch = "x86_64")]
            pulp::x86::V4::try_new().map(Self::Avx512),
            #[cfg(target_arch = "aarch64")]
            pulp::aarch64::Neon::try_new().map(Self::Neon),
        ];
        levels.into_iter().flatten().collect()
    }

    /// The level of kernels started from this thread: the widest, or the one that the environment
    /// variable `RUSHLIGHT_SIMD` names if the CPU has it.
    #[inline]
    pub fn current() -> Self {
        CHOSEN.get().unwrap_or_else(|| *DEFAULT)
    }

    /// The level's name in `RUSHLIGHT_SIMD`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => "avx2",
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_) => "avx512",
            #[cfg(target_arch = "aarch64")]
            Self::Neon(_) => "neon",
        }
    }

    /// The bytes of a vector register.
    pub fn vector_bytes(self) -> usize {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => 32,
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_) => 64,
            _ => 16,
        }
    }

    /// Runs `body` with this as the current level.
    pub fn scope<R>(self, body: impl FnOnce() -> R) -> R {
        scoped::with(&CHOSEN, Some(self), body)
    }
}

/// Runs `body`, compiled for the current level. Mark it and all it calls `#[inline(always)]`.
#[inline(always)]
pub fn vectorized<R>(body: impl FnOnce() -> R) -> R {
    match Level::current() {
        Level::Portable => body(),
        #[cfg(target_arch = "x86_64")]
        Level::Avx2(simd) => simd.vectorize(body),
        #[cfg(target_arch = "x86_64")]
        Level::Avx512(simd) => simd.vectorize(body),
        #[cfg(target_arch = "aarch64")]
        Level::Neon(simd) => simd.vectorize(body),
    }
}

/// [`vectorized`], for a `body` that needs exponentials and the like.
#[inline(always)]
pub(crate) fn with_math<R>(body: impl FnOnce(Math) -> R) -> R {
    match Level::current() {
        Level::Portable => body(math_of(pulp::Scalar)),
        #[cfg(target_arch = "x86_64")]
        Level::Avx2(simd) => Simd::vectorize(simd, WithMath(body)),
        #[cfg(target_arch = "x86_64")]
        Level::Avx512(simd) => Simd::vectorize(simd, WithMath(body)),
        #[cfg(target_arch = "aarch64")]
        Level::Neon(simd) => Simd::vectorize(simd, WithMath(body)),
    }
}

struct WithMath<F>(F);

impl<R, F: FnOnce(Math) -> R> WithSimd for WithMath<F> {
    type Output = R;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> R {
        self.0(math_of(simd))
    }
}

/// The maths for a kernel that [`dispatch`] runs.
#[inline(always)]
pub(crate) fn math_of<S: Simd>(_: S) -> Math {
    Math { has_fma: !S::IS_SCALAR }
}

/// Runs `kernel` with the widest vectors of the current level that fit in `row_bytes`.
///
/// A row then holds at least one whole vector, so kernels need no masked loads.
#[inline(always)]
pub fn dispatch<K: WithSimd>(row_bytes: usize, kernel: K) -> K::Output {
    match Level::current() {
        #[cfg(target_arch = "x86_64")]
        Level::Avx512(simd) if row_bytes >= 64 => Simd::vectorize(simd, kernel),
        #[cfg(target_arch = "x86_64")]
        Level::Avx512(simd) => dispatch_avx2(*simd, row_bytes, kernel),
        #[cfg(target_arch = "x86_64")]
        Level::Avx2(simd) => dispatch_avx2(simd, row_bytes, kernel),
        #[cfg(target_arch = "aarch64")]
        Level::Neon(simd) if row_bytes >= 16 => Simd::vectorize(simd, kernel),
        _ => dispatch_scalar(kernel),
    }
}

#[cfg(target_arch = "x86_64")]
fn dispatch_avx2<K: WithSimd>(simd: pulp::x86::V3, row_bytes: usize, kernel: K) -> K::Output {
    match row_bytes {
        32.. => Simd::vectorize(simd, kernel),
        16.. => simd.vectorize(
            #[inline(always)]
            || kernel.with_simd(pulp::x86::V3_128b(simd)),
        ),
        _ => dispatch_scalar(kernel),
    }
}

#[inline(never)]
fn dispatch_scalar<K: WithSimd>(kernel: K) -> K::Output {
    kernel.with_simd(pulp::Scalar)
}

/// Evaluates `$body` with `$width` as a constant if it is a common width of short rows, whose loops
/// are then unrolled.
macro_rules! with_known_width {
    ($width:ident, $body:expr, $($known:literal)*) => {
        match $width {
            $($known => {
                let $width = $known;
                $body
            })*
            _ => $body,
        }
    };
}
pub(crate) use with_known_width;

/// [`std::array::from_fn`] for kernels. Having nothing to drop, it is far less code to compile for
/// each of their variants.
#[inline(always)]
pub fn array_of<T: Copy, const N: usize>(element: impl Fn(usize) -> T) -> [T; N] {
    let mut array = MaybeUninit::<[T; N]>::uninit();
    // SAFETY: each element is written.
    unsafe {
        for nth in 0..N {
            array.as_mut_ptr().cast::<T>().add(nth).write(element(nth));
        }
        array.assume_init()
    }
}

/// The bytes that move between memory and cache at a time.
pub const CACHE_LINE: usize = 64;

/// Starts to load the cache line at `address`, which may be any address.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and every x86-64 CPU has SSE.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly));
    }
    let _ = address;
}

/// The items of `list` that come `distance` after those in `range`, or as far after as it reaches.
/// A loop that fetches ahead by them needs no test for the end.
#[inline(always)]
pub fn items_ahead<T>(list: &[T], range: Range<usize>, distance: usize) -> &[T] {
    let distance = distance.min(list.len() - range.end);
    &list[range.start + distance..range.end + distance]
}

/// Hides `count` from the compiler, so that it does not unroll the loop that it counts. An unrolled
/// loop of a few turns is mispredicted twice.
#[inline(always)]
pub fn opaque(#[allow(unused_mut, reason = "on other targets")] mut count: usize) -> usize {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    // SAFETY: there is no instruction.
    unsafe {
        std::arch::asm!("/* {0} */", inout(reg) count, options(pure, nomem, nostack, preserves_flags));
    }
    count
}

/// A word with a bit for each of these zeros and ones.
#[inline(always)]
pub(crate) fn bits_of(flags: &[u8; 64]) -> u64 {
    // The product gathers the lowest bit of each byte in its highest byte.
    let byte =
        |flags: &[u8; 8]| u64::from_le_bytes(*flags).wrapping_mul(0x0102_0408_1020_4080) >> 56;
    flags
        .as_chunks()
        .0
        .iter()
        .enumerate()
        .fold(0, |word, (nth, flags)| word | byte(flags) << (8 * nth))
}

/// Stores `vector` past the caches, which saves reading the line that it overwrites. Call
/// [`finish_streaming`] before anything reads it.
///
/// # Safety
/// `address` is valid for the write and a multiple of the size of `V`, a vector that the CPU has.
#[inline(always)]
pub unsafe fn stream<V: bytemuck::Pod>(address: *mut V, vector: V) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the caller's word.
    unsafe {
        use std::arch::x86_64::{_mm_stream_ps, _mm256_stream_ps, _mm512_stream_ps};
        match size_of::<V>() {
            16 => return _mm_stream_ps(address.cast(), bytemuck::cast(vector)),
            32 => return _mm256_stream_ps(address.cast(), bytemuck::cast(vector)),
            64 => return _mm512_stream_ps(address.cast(), bytemuck::cast(vector)),
            _ => {}
        }
    }
    // SAFETY: the caller's word.
    unsafe { address.write_unaligned(vector) }
}

/// Makes this thread's [`stream`]ed stores visible in order, like ordinary ones.
#[inline(always)]
pub fn finish_streaming() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has SSE.
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}
