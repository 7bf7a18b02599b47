//! One pass over some items in batches, made a step ahead of their use.

use std::fmt;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread::{self, JoinHandle};

use rushlight_dense::{Indices, ensure};
use rushlight_sparse::sampling::SplitMix;

use crate::random::next_stream;
use crate::{Generator, Result};

/// Makes the batch of the items at some positions.
type Make<B> = dyn Fn(&Indices) -> Result<B> + Send + Sync;

/// An iterator over the batches of one epoch. While you use a batch, a thread makes the next.
///
/// A loader takes a seed from the thread's [`Generator`] when it is made, and all its draws follow
/// from that. So make one for each epoch, which is cheap.
///
/// Features or attributes that require a gradient may change with each step. A loader that reads
/// such tensors makes each batch only when asked, on the calling thread.
#[must_use]
pub struct Loader<B> {
    plan: Plan,
    make: Arc<Make<B>>,
    is_tracked: bool,
    taken: usize,
    /// The items in their order, from the first batch on.
    order: Option<Indices>,
    ahead: Option<(Receiver<Result<B>>, JoinHandle<()>)>,
}

#[derive(Clone, Copy, Debug)]
struct Plan {
    items: usize,
    batch_size: usize,
    shuffle: bool,
    drop_last: bool,
    /// Its first child gives the order, and each later one a batch.
    generator: Generator,
}

impl Plan {
    fn batches(self) -> usize {
        match self.drop_last {
            true => self.items / self.batch_size,
            false => self.items.div_ceil(self.batch_size),
        }
    }

    fn order(self) -> Result<Indices> {
        if !self.shuffle {
            return Indices::from_fn(self.items, self.items, |item| item);
        }
        let mut rng = SplitMix::new(self.generator.child(0).scope(next_stream), 0);
        Indices::from_slice(&rng.permutation(self.items)?, self.items)
    }

    fn batch<B>(self, nth: usize, order: &Indices, make: &Make<B>) -> Result<B> {
        let Self { items, batch_size, generator, .. } = self;
        let chosen = order.slice(nth * batch_size..items.min((nth + 1) * batch_size));
        generator.child(nth + 1).scope(|| make(&chosen))
    }
}

impl<B: Send + 'static> Loader<B> {
    pub(super) fn new(
        items: usize,
        batch_size: usize,
        is_tracked: bool,
        make: impl Fn(&Indices) -> Result<B> + Send + Sync + 'static,
    ) -> Result<Self> {
        ensure!(batch_size > 0, Argument, "the batch size must be at least 1");
        let generator = Generator::branch();
        let plan = Plan { items, batch_size, shuffle: false, drop_last: false, generator };
        Ok(Self { plan, make: Arc::new(make), is_tracked, taken: 0, order: None, ahead: None })
    }

    /// The loader from its start, with the items in a random order if `shuffle`. Default: false.
    pub fn shuffle(self, shuffle: bool) -> Self {
        self.restarted(Plan { shuffle, ..self.plan })
    }

    /// The loader from its start, without a smaller last batch if `drop_last`. Default: false.
    pub fn drop_last(self, drop_last: bool) -> Self {
        self.restarted(Plan { drop_last, ..self.plan })
    }

    fn restarted(&self, plan: Plan) -> Self {
        Self {
            plan,
            make: self.make.clone(),
            is_tracked: self.is_tracked,
            taken: 0,
            order: None,
            ahead: None,
        }
    }

    /// The batch `nth`. Working ahead pays only for a caller that takes them `in_turn`.
    fn fetch(&mut self, nth: usize, in_turn: bool) -> Result<B> {
        if let Some((receiver, _)) = self.ahead.as_ref().filter(|_| in_turn)
            && let Ok(batch) = receiver.recv()
        {
            return batch;
        }
        self.stop().unwrap_or_else(|panic| resume_unwind(panic));
        let (plan, make) = (self.plan, self.make.clone());
        let order = self.order.take().map_or_else(|| plan.order(), Ok)?;
        self.order = Some(order.clone());
        let batch = plan.batch(nth, &order, &*make);
        if in_turn && !self.is_tracked && nth + 1 < plan.batches() {
            // With no room in the channel, the thread is one batch ahead.
            let (sender, receiver) = sync_channel(0);
            let work = move || {
                (nth + 1..plan.batches())
                    .all(|nth| sender.send(plan.batch(nth, &order, &*make)).is_ok());
            };
            let thread = thread::Builder::new().name("rushlight loader".into()).spawn(work)?;
            self.ahead = Some((receiver, thread));
        }
        batch
    }
}

impl<B> Loader<B> {
    /// Waits for the batch in the making, so that no thread outlives its loader.
    fn stop(&mut self) -> thread::Result<()> {
        let Some((receiver, thread)) = self.ahead.take() else { return Ok(()) };
        drop(receiver);
        thread.join()
    }
}

impl<B: Send + 'static> Iterator for Loader<B> {
    type Item = Result<B>;

    fn next(&mut self) -> Option<Result<B>> {
        self.nth(0)
    }

    /// Skipped batches are not made, so `skip` resumes an epoch at no cost.
    fn nth(&mut self, skipped: usize) -> Option<Result<B>> {
        let (nth, batches) = (self.taken.saturating_add(skipped), self.plan.batches());
        self.taken = batches.min(nth.saturating_add(1));
        (nth < batches).then(|| self.fetch(nth, skipped == 0))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let left = self.plan.batches() - self.taken;
        (left, Some(left))
    }
}

impl<B: Send + 'static> ExactSizeIterator for Loader<B> {}

impl<B> Drop for Loader<B> {
    fn drop(&mut self) {
        drop(self.stop());
    }
}

impl<B> fmt::Debug for Loader<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Loader(batches={}, taken={})", self.plan.batches(), self.taken)
    }
}
