//! Seeded random numbers.

use std::cell::Cell;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use rushlight_dense::random::Stream;

use crate::tensor::Journal;

/// A source of random numbers. The same seed gives the same numbers for any thread count.
///
/// Random ops draw from the calling thread's default generator. That is its own once it has called
/// [`manual_seed`] or [`install`](Self::install), and until then one that all such threads share.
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

/// Where the shared generator starts, so that it never repeats the thread that seeded it.
const SHARED_OFFSET: u64 = 1 << 63;

/// The default generator of threads that have none of their own. A `RandomState` is keyed by the
/// operating system.
static SHARED: LazyLock<Mutex<Generator>> = LazyLock::new(|| {
    Mutex::new(Generator { seed: RandomState::new().hash_one(()), offset: SHARED_OFFSET })
});

static IS_SHARED_SEEDED: AtomicBool = AtomicBool::new(false);

thread_local! {
    static OWN: Cell<Option<Generator>> = const { Cell::new(None) };
}

/// Seeds the calling thread, and every thread that has no seed of its own.
///
/// Those others share one [`Generator`], in the order in which they draw. For tasks that draw at the
/// same time, use [`Tasks`](crate::Tasks). Without a seed, each run gets one from the operating
/// system.
pub fn manual_seed(seed: u64) {
    Generator::new(seed).install();
    if !Journal::is_replaying() {
        *SHARED.lock() = Generator { seed, offset: SHARED_OFFSET };
        IS_SHARED_SEEDED.store(true, Relaxed);
    }
}

/// Whether the program, and not the operating system, chose the calling thread's seed.
pub(crate) fn is_seeded() -> bool {
    OWN.get().is_some() || IS_SHARED_SEEDED.load(Relaxed)
}

impl Generator {
    /// A generator at the start of `seed`.
    pub fn new(seed: u64) -> Self {
        Self { seed, offset: 0 }
    }

    /// A copy of the calling thread's default generator.
    pub fn current() -> Self {
        OWN.get().unwrap_or_else(|| *SHARED.lock())
    }

    /// Makes this the calling thread's default generator.
    pub fn install(self) {
        OWN.set(Some(self));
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

    /// The calling thread's own generator, if it has one.
    pub(crate) fn own() -> Option<Self> {
        OWN.get()
    }

    /// A new generator, for one draw from the default one.
    pub(crate) fn branch() -> Self {
        Self::new(next_stream().words(0)[0])
    }

    /// One of many generators that are independent of each other.
    pub(crate) fn child(self, index: usize) -> Self {
        Self::new(Stream { seed: self.seed, number: self.offset }.words(index as u64)[0])
    }

    /// Adds `step` to the seeds of this thread and of those that have none of their own.
    pub(crate) fn shift_seeds(step: u64) {
        let shifted = |old: Self| Self { seed: old.seed.wrapping_add(step), ..old };
        OWN.set(OWN.get().map(shifted));
        let mut shared = SHARED.lock();
        *shared = shifted(*shared);
    }

    fn advance(&mut self) -> Stream {
        let Self { seed, offset } = *self;
        self.offset = offset.wrapping_add(1);
        Stream { seed, number: offset }
    }
}

/// Runs `body` with `own` as the thread's generator, or with none, and leaves its new state there.
pub(crate) fn with_own_generator<R>(own: &mut Option<Generator>, body: impl FnOnce() -> R) -> R {
    struct Restore<'a>(Option<Generator>, &'a mut Option<Generator>);
    impl Drop for Restore<'_> {
        fn drop(&mut self) {
            *self.1 = OWN.replace(self.0);
        }
    }
    let _restore = Restore(OWN.replace(*own), own);
    body()
}

/// The random numbers for one op, from the thread's default generator.
pub(crate) fn next_stream() -> Stream {
    let Some(mut own) = OWN.get() else {
        return SHARED.lock().advance();
    };
    let stream = own.advance();
    OWN.set(Some(own));
    stream
}
