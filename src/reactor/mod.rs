//! Streams, the completions of their work, and the thread that watches them.
//!
//! Each device has a [`Timeline`]: a pool of lanes, each a stream with a ring of events. Work is
//! put on a lane through a [`LaneGuard`], which ends in a [`Ticket`]. The device's reactor thread
//! queries events and wakes whoever waits for a ticket.

mod batch;
mod branches;
mod family;
mod forecast;
mod guard;
mod lane;
mod lengths;
mod outside;
mod pace;
mod policy;
mod pool;
mod thread;
mod timeline;
mod wait;

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

pub(crate) use batch::{Batching, Burst, TimelineChore, Touch};
#[cfg(test)]
pub(crate) use batch::{FEWEST_BRANCHES, MOST_BRANCHES};
pub(crate) use branches::Branches;
pub(crate) use family::{Family, Need};
pub(crate) use guard::{LaneGuard, Loan};
pub(crate) use lane::Class;
#[cfg(test)]
pub(crate) use lane::MOST_LANES;
pub(crate) use lengths::Cost;
pub(crate) use outside::{Outside, OutsideWait};
pub(crate) use pace::Depth;
pub(crate) use policy::{Full, LaneRequest, Scarce};
pub use thread::Waiting;
pub(crate) use timeline::Timeline;
pub(crate) use wait::Wait;

use self::lane::{Key, Lane, NUMBERS, Waiter};
use super::sync;
use crate::backend::Stream;
use crate::error::Result;
use crate::order::{Ticket, Tickets};
use crate::threads::Table;

/// The devices and contexts of one runtime. Each has two threads.
pub(crate) const MAX_ENGINES: usize = 512;

/// How soon a callback has to run after its tickets complete.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Haste {
    /// Work is waiting for it.
    Prompt,
    /// It only gives something back.
    Lazy,
}

/// A waiter that is left with a reactor, until it is dropped.
pub(crate) struct Watch {
    timeline: Arc<Timeline>,
    lane: usize,
    key: Key,
}

impl Watch {
    fn new(timeline: &Arc<Timeline>, ticket: Ticket, waiter: Waiter) -> Self {
        let lane = ticket.lane() % NUMBERS;
        Self {
            key: timeline.watch(timeline.lane(lane), ticket.sequence(), waiter),
            timeline: Arc::clone(timeline),
            lane,
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.timeline.unwatch(self.timeline.lane(self.lane), self.key);
    }
}

/// The index of the engine that gave the ticket.
#[inline(always)]
pub(crate) fn engine_of(ticket: Ticket) -> usize {
    ticket.lane() / NUMBERS
}

/// The timelines of all engines of a runtime, between which tickets are valid.
#[derive(Clone, Default)]
pub(crate) struct Timelines(Arc<Table<Arc<Timeline>, MAX_ENGINES>>);

impl Timelines {
    pub fn push(&self, timeline: Arc<Timeline>) {
        self.0.push(timeline);
    }

    fn all(&self) -> impl Iterator<Item = &Arc<Timeline>> {
        self.0.iter()
    }

    #[inline(always)]
    fn locate(&self, ticket: Ticket) -> (&Arc<Timeline>, &Lane) {
        let timeline = &self.0[engine_of(ticket)];
        (timeline, timeline.lane(ticket.lane() % NUMBERS))
    }

    /// Whether the ticket is known to be complete. It makes no driver call.
    #[inline]
    pub fn known(&self, ticket: Ticket) -> Result<bool> {
        let (timeline, lane) = self.locate(ticket);
        if lane.completed() >= ticket.sequence() { Ok(true) } else { timeline.health().map(|()| false) }
    }

    /// Whether the ticket is complete or never will be. It asks the driver.
    pub fn reached(&self, ticket: Ticket) -> bool {
        self.check(ticket).unwrap_or(true)
    }

    /// Whether the ticket is complete. It asks the driver.
    pub fn check(&self, ticket: Ticket) -> Result<bool> {
        let (timeline, lane) = self.locate(ticket);
        timeline.check(lane, ticket.sequence())
    }

    /// As [`known`](Self::known), where a fault is a no.
    pub fn is_complete(&self, ticket: Ticket) -> bool {
        self.locate(ticket).1.completed() >= ticket.sequence()
    }

    pub fn are_complete(&self, tickets: &Tickets) -> bool {
        tickets.iter().all(|ticket| self.is_complete(ticket))
    }

    /// The last work issued on each lane that has any in flight.
    pub fn tails(&self) -> impl Iterator<Item = Ticket> {
        self.all().flat_map(|timeline| timeline.tails())
    }

    /// The same, after every launch that has claimed its lane.
    pub fn settled_tails(&self) -> impl Iterator<Item = Ticket> {
        self.all().flat_map(|timeline| timeline.lanes()).for_each(|lane| drop(lane.tail.lock()));
        self.tails()
    }

    /// Makes a stream that is not one of ours wait for `tickets`.
    ///
    /// # Safety
    /// The stream is live, and in the context of `engine`.
    pub unsafe fn follow(&self, engine: usize, stream: Stream, tickets: &Tickets) -> Result<()> {
        self.ready(tickets)?;
        for ticket in tickets.iter() {
            if !self.known(ticket)? {
                // SAFETY: by the caller's promise, and events live as long as their timelines.
                unsafe {
                    self.0[engine].driver.wait(stream, self.locate(ticket).1.event(ticket.sequence()))
                }?;
            }
        }
        Ok(())
    }

    /// Readies `waits` for a stream to wait for, and fails if it could never get past them. The caller holds no lane.
    #[inline(always)]
    pub fn ready(&self, waits: &Tickets) -> Result<()> {
        self.ready_all(waits.iter())
    }

    #[inline(always)]
    fn ready_all(&self, waits: impl Iterator<Item = Ticket>) -> Result<()> {
        for ticket in waits {
            let (timeline, lane) = self.locate(ticket);
            if timeline.has_failed() || !lane.has_event(ticket.sequence()) {
                self.check(ticket)?;
            }
        }
        Ok(())
    }

    /// Calls `then` on a reactor thread when the ticket is complete or has failed, unless the watch has been dropped.
    pub fn watch(&self, ticket: Ticket, then: impl FnOnce() + Send + 'static) -> Watch {
        Watch::new(self.locate(ticket).0, ticket, Waiter::Call(Box::new(then), Haste::Prompt))
    }

    /// Calls `then` when all tickets are complete or one has failed: at once if that is known, and
    /// else on a reactor thread, so it must neither block nor run user code.
    pub fn after(&self, mut tickets: Tickets, haste: Haste, then: impl FnOnce(Result<()>) + Send + 'static) {
        while let Some(ticket) = tickets.last() {
            match self.known(ticket) {
                Ok(true) => tickets.pop(),
                Err(fault) => return then(Err(fault)),
                Ok(false) => {
                    let (timeline, lane) = self.locate(ticket);
                    let all = self.clone();
                    // Boxed so that the recursion ends at one type.
                    let then: Box<dyn FnOnce(Result<()>) + Send> = Box::new(then);
                    let resume = Box::new(move || all.after(tickets, haste, then));
                    timeline.watch(lane, ticket.sequence(), Waiter::Call(resume, haste));
                    return;
                }
            }
        }
        then(Ok(()));
    }

    /// Blocks until a ticket that is expected within microseconds is complete.
    pub fn block_on(&self, ticket: Ticket) -> Result<()> {
        let (timeline, lane) = self.locate(ticket);
        let start = Instant::now();
        while !timeline.check(lane, ticket.sequence())? {
            if start.elapsed() < Duration::from_millis(1) {
                std::thread::yield_now();
            } else {
                std::thread::sleep(Duration::from_micros(200));
            }
        }
        Ok(())
    }

    /// Blocks until all work issued so far is over, and what waited for it has been given back.
    pub fn drain(&self) {
        // A callback with several tickets moves from lane to lane, and can slip behind the first pass.
        for _ in 0..2 {
            let (alive, ended) = mpsc::channel::<()>();
            for timeline in self.all() {
                for lane in timeline.lanes() {
                    let alive = alive.clone();
                    timeline.watch(
                        lane,
                        lane.issued(),
                        Waiter::Call(Box::new(|| drop(alive)), Haste::Prompt),
                    );
                }
            }
            drop(alive);
            let _ = crate::exit::unguarded(|| ended.recv());
        }
    }
}
