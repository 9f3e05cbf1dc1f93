//! Awaiting events that are not ours. The reactor queries them, so no lane has to wait.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, Waker, ready};
use std::time::Instant;

use super::Timeline;
use super::forecast::Kind;
use super::wait::Timing;
use crate::backend::Event;
use crate::error::Result;
use crate::threads;

/// The events that are being awaited. The reactor queries them under this lock.
#[derive(Default)]
pub(super) struct Outsiders {
    next: u64,
    /// Each with the time at which to wake it early, if its end has been forecast.
    pub waiting: BTreeMap<u64, (Event, Waker, Option<Instant>)>,
}

/// An event with whatever keeps it alive.
pub(crate) struct Outside {
    pub event: Event,
    _owner: Box<dyn Any + Send + Sync>,
}

impl Outside {
    /// # Safety
    /// `event` is a CUDA event that lives as long as `owner`.
    pub unsafe fn new(event: Event, owner: impl Any + Send + Sync) -> Self {
        Self { event, _owner: Box::new(owner) }
    }
}

/// The state of a future that waits for an [`Outside`] event.
pub(crate) struct OutsideWait {
    timeline: Arc<Timeline>,
    key: Option<u64>,
    outside: Outside,
    kind: Kind,
    timing: Option<Timing>,
}

impl OutsideWait {
    /// Waits with the same `likeness` are expected to take about as long.
    pub fn new(timeline: Arc<Timeline>, outside: Outside, likeness: usize) -> Self {
        Self { timeline, key: None, outside, kind: Kind::of(likeness), timing: None }
    }

    pub fn poll(&mut self, cx: &Context<'_>) -> Poll<Result<()>> {
        self.leave();
        let (timeline, event) = (&self.timeline, self.outside.event);
        // SAFETY: its owner is here. The driver answers for an event of any context.
        let done = || unsafe { timeline.driver.query(event) };
        if ready!(self.timing.as_ref().map_or_else(|| Poll::Ready(done()), |timing| timing.look(done, cx)))? {
            self.timing.take().inspect(|timing| timing.end(timeline));
            return Poll::Ready(Ok(()));
        }
        let timing = self.timing.get_or_insert_with(|| Timing::start(timeline, self.kind));
        let alarm = timing.alarm().filter(|&alarm| alarm > Instant::now());
        let waker = cx.waker().clone();
        let mut outsiders = timeline.outsiders.lock();
        outsiders.next += 1;
        let key = *self.key.insert(outsiders.next);
        outsiders.waiting.insert(key, (event, waker, alarm));
        timeline.prompt.fetch_add(1, Ordering::Relaxed);
        drop(outsiders);
        timeline.poke();
        Poll::Pending
    }

    fn leave(&mut self) {
        let left = self.key.take().and_then(|key| self.timeline.outsiders.lock().waiting.remove(&key));
        self.timeline.prompt.fetch_sub(usize::from(left.is_some()), Ordering::Relaxed);
    }
}

impl Drop for OutsideWait {
    fn drop(&mut self) {
        self.leave();
    }
}

impl Timeline {
    /// Wakes those whose events are complete or have failed. Returns whether there were any.
    pub(super) fn wake_outsiders(&self) -> bool {
        // SAFETY: a wait takes its event off the list before the owner goes.
        let over =
            |_: &u64, (event, ..): &mut (Event, _, _)| unsafe { self.driver.query(*event) }.unwrap_or(true);
        let woken: Vec<_> = self.outsiders.lock().waiting.extract_if(.., over).collect();
        let any = !woken.is_empty();
        for (_, (_, waker, _)) in woken {
            self.prompt.fetch_sub(1, Ordering::Relaxed);
            threads::wake(Some(waker));
        }
        any
    }
}
