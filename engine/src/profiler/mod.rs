//! Measuring the time and memory of each op, forward and backward.

mod report;

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::panic::Location;
use std::time::{Duration, Instant};

pub(crate) use report::bytes;
pub use report::{Profile, ProfileRow};
use rushlight_dense::memory::requested_bytes;
use rushlight_dense::{ensure, fuse};

use crate::{Device, Error, Result};

/// Which half of a step an op ran in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Phase {
    /// Outside any backward pass.
    Forward,
    /// A backward pass, or anything inside one.
    Backward,
}

/// One run of an op or of a node's rule.
#[derive(Clone, Debug)]
struct Event {
    name: Cow<'static, str>,
    phase: Phase,
    location: Option<&'static Location<'static>>,
    /// For a rule, when its op began. The rules of one composite op make one event.
    began: Option<u64>,
    /// How many events were open around it.
    depth: usize,
    start: Reading,
    end: Reading,
}

#[derive(Clone, Copy, Debug, Default)]
struct Reading {
    time: Duration,
    bytes: u64,
}

struct Recorder {
    device: Device,
    origin: Instant,
    open: Vec<Event>,
    /// Each after those inside it.
    closed: Vec<Event>,
    failure: Option<Error>,
}

thread_local! {
    /// Apart from the recorder, so that an op pays one plain load to learn that it is off.
    static PROFILING: Cell<bool> = const { Cell::new(false) };
    static RECORDER: RefCell<Option<Recorder>> = const { RefCell::new(None) };
}

/// Runs `body` and measures each op and each node of backward that runs on this thread.
///
/// Ops that were deferred and ran as one kernel have a row of their own, `fused(..)`, which lists
/// them. It waits for `device` around each of them, so that work on a GPU is counted where it belongs.
///
/// ```
/// # use rushlight::{DType, Device, Tensor, autograd};
/// let x = Tensor::ones([64, 64], DType::F32, Device::Cpu)?.requires_grad_(true)?;
/// let ((), profile) = autograd::profile(Device::Cpu, || x.matmul(&x)?.sum_all()?.backward())?;
/// println!("{profile}");
/// assert!(profile.rows().iter().any(|row| row.name() == "MmBackward0" && row.calls() == 1));
/// # Ok::<(), rushlight::Error>(())
/// ```
pub fn profile<R>(device: Device, body: impl FnOnce() -> Result<R>) -> Result<(R, Profile)> {
    struct Stop;
    impl Drop for Stop {
        fn drop(&mut self) {
            PROFILING.set(false);
            fuse::observe(None);
            RECORDER.take();
        }
    }
    let start = || {
        ensure!(!PROFILING.get(), Argument, "this thread is already being profiled");
        device.synchronize()
    };
    start().map_err(|error| error.in_op("profile"))?;
    let (origin, open, closed) = (Instant::now(), Vec::new(), Vec::new());
    RECORDER.set(Some(Recorder { device, origin, open, closed, failure: None }));
    PROFILING.set(true);
    fuse::observe(Some(|ops, pass| {
        let _span = Span::record(format!("fused({})", ops.join(", ")).into(), None, None);
        pass();
    }));
    let _stop = Stop;
    let result = body()?;
    let Recorder { closed, failure, .. } = RECORDER.take().expect("only this call takes it");
    failure.map_or_else(|| Ok((result, Profile::new(closed))), Err)
}

impl Recorder {
    fn read(&mut self) -> Reading {
        if let Err(error) = self.device.synchronize() {
            self.failure.get_or_insert(error);
        }
        Reading { time: self.origin.elapsed(), bytes: requested_bytes() }
    }
}

/// Measures an event until it is dropped.
pub(crate) struct Span(());

impl Span {
    /// `None` unless this thread is being profiled. A rule gives the sequence at which its op `began`.
    #[inline]
    pub(crate) fn open(
        name: &'static str,
        location: Option<&'static Location<'static>>,
        began: Option<u64>,
    ) -> Option<Self> {
        PROFILING.get().then(|| Self::record(name.into(), location, began))
    }

    #[cold]
    fn record(
        name: Cow<'static, str>,
        location: Option<&'static Location<'static>>,
        began: Option<u64>,
    ) -> Self {
        RECORDER.with_borrow_mut(|recorder| {
            let Some(recorder) = recorder else { return };
            let is_backward = began.is_some()
                || matches!(&*name, "backward" | "grad")
                || recorder.open.last().is_some_and(|outer| outer.phase == Phase::Backward);
            let phase = if is_backward { Phase::Backward } else { Phase::Forward };
            let (depth, start) = (recorder.open.len(), recorder.read());
            recorder.open.push(Event { name, phase, location, began, depth, start, end: start });
        });
        Self(())
    }
}

impl Drop for Span {
    #[cold]
    fn drop(&mut self) {
        RECORDER.with_borrow_mut(|recorder| {
            let Some(recorder) = recorder else { return };
            let Some(mut event) = recorder.open.pop() else { return };
            event.end = recorder.read();
            let closed = &mut recorder.closed;
            if let Some(place) = closed.iter().rposition(|other| other.depth <= event.depth)
                && let Event { began: Some(began), ref name, depth, .. } = closed[place]
                && (Some(began), name, depth) == (event.began, &event.name, event.depth)
            {
                event.start = closed.remove(place).start;
            }
            closed.push(event);
        });
    }
}
