//! Seeded random numbers.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rushlight_dense::random::Stream;

/// A source of random numbers. The same seed gives the same numbers for any thread count.
///
/// Random ops draw from the calling thread's default generator, which [`manual_seed`] sets.
/// [`scope`](Self::scope) makes them draw from this one.
///
/// ```
/// # use rushlight::{DType, Device, Generator, Tensor};
/// let draw = || Tensor::randn([3], DType::F32, Device::Cpu)?.to_vec::<f32>();
/// assert_eq!(Generator::new(7).scope(draw)?, Generator::new(7).scope(draw)?);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Generator {
    seed: u64,
    offset: u64,
}

/// Threads that set no seed draw from different stretches of this one, which are this long.
const UNSEEDED: (u64, u64) = (0x7275_7368_6c69_6768, 1 << 40);

thread_local! {
    static DEFAULT: Cell<Generator> = {
        static THREADS: AtomicU64 = AtomicU64::new(0);
        let offset = THREADS.fetch_add(1, Relaxed).wrapping_mul(UNSEEDED.1);
        Cell::new(Generator { seed: UNSEEDED.0, offset })
    };
}

/// Seeds the calling thread's default [`Generator`].
pub fn manual_seed(seed: u64) {
    Generator::new(seed).install();
}

impl Generator {
    /// A generator at the start of `seed`.
    pub fn new(seed: u64) -> Self {
        Self { seed, offset: 0 }
    }

    /// A copy of the calling thread's default generator.
    pub fn current() -> Self {
        DEFAULT.get()
    }

    /// Makes this the calling thread's default generator.
    pub fn install(self) {
        DEFAULT.set(self);
    }

    /// The seed.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// How many random ops have drawn from it. With the seed, that is its whole state.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// The generator as it is after `offset` random ops.
    #[must_use]
    pub fn with_offset(self, offset: u64) -> Self {
        Self { offset, ..self }
    }

    /// Runs `body` with this as the thread's default generator, and advances it by what was drawn.
    pub fn scope<R>(&mut self, body: impl FnOnce() -> R) -> R {
        struct Restore<'a>(&'a mut Generator, Generator);
        impl Drop for Restore<'_> {
            fn drop(&mut self) {
                *self.0 = DEFAULT.replace(self.1);
            }
        }
        let outer = DEFAULT.replace(*self);
        let _restore = Restore(self, outer);
        body()
    }
}

/// The random numbers for one op, from the thread's default generator.
pub(crate) fn next_stream() -> Stream {
    let Generator { seed, offset } = DEFAULT.get();
    DEFAULT.set(Generator { seed, offset: offset.wrapping_add(1) });
    Stream { seed, number: offset }
}
