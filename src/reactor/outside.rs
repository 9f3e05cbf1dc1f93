//! Awaiting events that are not ours. The reactor queries them, so no lane has to wait.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, Waker};

use super::Timeline;
use crate::backend::Event;
use crate::error::Result;
use crate::threads;

/// The events that are being awaited. The reactor queries them under this lock.
#[derive(Default)]
pub(super) struct Outsiders {
    next: u64,
    waiting: BTreeMap<u64, (Event, Waker)>,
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
}

impl OutsideWait {
    pub fn new(timeline: Arc<Timeline>, outside: Outside) -> Self {
        Self { timeline, key: None, outside }
    }

    pub fn poll(&mut self, cx: &Context<'_>) -> Poll<Result<()>> {
        self.leave();
        let (timeline, event) = (&self.timeline, self.outside.event);
        // SAFETY: its owner is here. The driver answers for an event of any context.
        if unsafe { timeline.driver.query(event) }? {
            return Poll::Ready(Ok(()));
        }
        let waker = cx.waker().clone();
        let mut outsiders = timeline.outsiders.lock();
        outsiders.next += 1;
        let key = *self.key.insert(outsiders.next);
        outsiders.waiting.insert(key, (event, waker));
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
            |_: &u64, (event, _): &mut (Event, Waker)| unsafe { self.driver.query(*event) }.unwrap_or(true);
        let woken: Vec<_> = self.outsiders.lock().waiting.extract_if(.., over).collect();
        let any = !woken.is_empty();
        for (_, (_, waker)) in woken {
            self.prompt.fetch_sub(1, Ordering::Relaxed);
            threads::wake(Some(waker));
        }
        any
    }
}
