//! Choosing a lane, and putting work on it.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use smallvec::SmallVec;

use super::lane::{Class, DEPTH, LANES, Lane, Tail};
use super::sync::MutexGuard;
use super::{Timeline, Timelines, wait};
use crate::backend::{Event, Launch, Stream};
use crate::error::{Label, Result};
use crate::order::{Ticket, Tickets};
use crate::trace::{self, Stamp};

/// How many tasks from one call site a busy executor puts on a lane before it checks that they end.
const TRUSTED: u64 = 4;

thread_local! {
    /// The lanes that this thread last chose for unrelated work, the older first.
    static RECENT: Cell<[usize; 2]> = const { Cell::new([usize::MAX; 2]) };
}

type Events = SmallVec<[Event; 8]>;

/// What decides the choice of a lane.
pub(crate) struct LaneRequest<'a> {
    pub class: Class,
    /// What the work comes after.
    pub waits: &'a Tickets,
    /// The last write of what the work writes. Staying on its lane keeps a column on one stream.
    pub home: Option<Ticket>,
    pub label: Option<Label>,
    /// Whether the work may use reserved lanes.
    pub on_dispatcher: bool,
}

/// There is no room now. The number is the device's lane to wait for.
pub(crate) struct Full(pub usize);

/// The right to put one piece of work on a lane.
pub(crate) struct LaneGuard<'a> {
    timeline: &'a Arc<Timeline>,
    lane: &'a Lane,
    tail: MutexGuard<'a, Tail>,
}

impl Timeline {
    /// Picks the lane on which the work waits least for what it does not depend on.
    #[inline]
    pub fn claim(self: &Arc<Self>, request: &LaneRequest<'_>) -> Result<LaneGuard<'_>, Full> {
        let range = request.class.lanes();
        let first = self.lanes[range.start].number;
        let pool = &self.lanes[range];

        // Straight behind a predecessor, the work needs no event and delays nobody.
        let (home, mut behind) = (request.home.map(Ticket::lane), None);
        for ticket in request.waits.iter() {
            if let Some(lane) = pool.get(ticket.lane().wrapping_sub(first))
                && (behind.is_none() || home == Some(ticket.lane()))
                && lane.issued() == ticket.sequence()
                && !lane.lent.load(Ordering::Relaxed)
            {
                behind = Some(lane);
            }
        }
        if let Some(lane) = behind {
            // Moving on from a full lane would only block a second one behind it.
            if !self.admits(lane, request) {
                return Err(Full(lane.number % LANES));
            }
            if let Some(claim) = lane.tail.try_lock().and_then(|tail| self.confirm(lane, tail)) {
                return Ok(claim);
            }
        }
        self.claim_unrelated(pool, request)
    }

    /// For work that is over in about the time of its launch, and has nothing to wait for. Behind more of its kind
    /// it starts as soon as anywhere, and the driver need not be asked for an idle lane.
    pub fn claim_tiny(self: &Arc<Self>, request: &LaneRequest<'_>) -> Result<LaneGuard<'_>, Full> {
        let pool = &self.lanes[request.class.lanes()];
        let is_brisk =
            |claim: &LaneGuard<'_>| claim.lane.in_flight() == 0 || claim.tail.brisk == claim.lane.issued();
        let last =
            pool.get(RECENT.get()[1].wrapping_sub(pool[0].number)).filter(|lane| self.admits(lane, request));
        let again = last.and_then(|lane| self.confirm(lane, lane.tail.try_lock()?)).filter(is_brisk);
        let mut claim = again.map_or_else(|| self.claim_unrelated(pool, request), Ok)?;
        if is_brisk(&claim) {
            claim.tail.brisk = claim.lane.issued() + 1;
        }
        Ok(claim)
    }

    #[inline(never)]
    fn claim_unrelated<'a>(
        self: &'a Arc<Self>,
        pool: &'a [Lane],
        request: &LaneRequest<'_>,
    ) -> Result<LaneGuard<'a>, Full> {
        // Otherwise the oldest lane is better: each chain then comes to rest on a lane of its own.
        let familiar = wait::is_crowded().then(|| self.claim_familiar(pool, request)).flatten();
        let claim = familiar.map_or_else(|| self.claim_any(pool, request), Ok)?;
        if let Class::Compute(_) = request.class {
            let mut recent = RECENT.get();
            let known = recent.iter().position(|&number| number == claim.lane.number).unwrap_or(0);
            recent[known..].rotate_left(1);
            recent[recent.len() - 1] = claim.lane.number;
            RECENT.set(recent);
        }
        Ok(claim)
    }

    /// A free lane that this thread used lately, whose driver state is still in this core's cache.
    fn claim_familiar<'a>(
        self: &'a Arc<Self>,
        pool: &'a [Lane],
        request: &LaneRequest<'_>,
    ) -> Option<LaneGuard<'a>> {
        let recent =
            RECENT.get().into_iter().filter_map(|number| pool.get(number.wrapping_sub(pool[0].number)));
        recent.filter(|lane| self.admits(lane, request)).find_map(|lane| {
            let claim = self.confirm(lane, lane.tail.try_lock()?)?;
            // Queries from many threads contend in the driver, so a few like tasks go without one.
            let last = claim.tail.labels[Lane::slot(lane.issued())];
            let alike =
                last.zip(request.label).is_some_and(|(last, next)| std::ptr::eq(last.site, next.site));
            let trusted = alike && lane.in_flight() < TRUSTED && !lane.stalled.load(Ordering::Relaxed);
            (trusted || self.peek(lane, lane.issued())).then_some(claim)
        })
    }

    /// A fault counts as idle here, and is found when the work is issued.
    fn is_idle(&self, lane: &Lane) -> bool {
        !lane.tail.is_locked() && self.check(lane, lane.issued()).unwrap_or(true)
    }

    fn claim_any<'a>(
        self: &'a Arc<Self>,
        pool: &'a [Lane],
        request: &LaneRequest<'_>,
    ) -> Result<LaneGuard<'a>, Full> {
        let mut by_age: SmallVec<[(u64, &Lane); 8]> =
            pool.iter().map(|lane| (lane.used.load(Ordering::Relaxed), lane)).collect();
        by_age.sort_unstable_by_key(|&(used, _)| used);
        let open = || by_age.iter().map(|&(_, lane)| lane).filter(|lane| self.admits(lane, request));
        let flowing = |lane: &&Lane| !lane.stalled.load(Ordering::Relaxed);

        (open().filter(|lane| self.is_idle(lane)).chain(open().filter(flowing)))
            .filter_map(|lane| self.confirm(lane, lane.tail.try_lock()?))
            .chain(
                open().filter(flowing).chain(open()).filter_map(|lane| self.confirm(lane, lane.tail.lock())),
            )
            .next()
            .ok_or_else(|| {
                let lanes = || by_age.iter().map(|&(_, lane)| lane);
                let unlent = || lanes().filter(|lane| !lane.lent.load(Ordering::Relaxed));
                let best = unlent().find(flowing).or_else(|| unlent().next()).unwrap_or(by_age[0].1);
                Full(best.number % LANES)
            })
    }

    #[inline]
    fn admits(&self, lane: &Lane, request: &LaneRequest<'_>) -> bool {
        if lane.in_flight() >= DEPTH {
            // A fault leaves the lane full, and the dispatcher then fails the task.
            let _ = self.refresh(lane);
        }
        lane.in_flight() < DEPTH && (request.on_dispatcher || !lane.reserved.load(Ordering::Relaxed))
    }

    /// Checks again, under the lock, what other threads may have changed.
    #[inline]
    fn confirm<'a>(self: &'a Arc<Self>, lane: &'a Lane, tail: MutexGuard<'a, Tail>) -> Option<LaneGuard<'a>> {
        let free = lane.in_flight() < DEPTH && !lane.lent.load(Ordering::Acquire);
        free.then_some(LaneGuard { timeline: self, lane, tail })
    }
}

impl LaneGuard<'_> {
    pub fn stream(&self) -> Stream {
        self.lane.stream
    }

    /// Readies the work's event and makes the stream wait for `waits`. After this the claim can
    /// be committed; after an error, dropping it leaves the lane as it was.
    pub fn begin(&mut self, timelines: &Timelines, waits: &Tickets) -> Result<()> {
        self.next_event()?;
        let mut events = Events::new();
        self.events_to_wait_for(timelines, waits, &mut events);
        for event in events {
            // SAFETY: streams and events live as long as their timelines.
            unsafe { self.timeline.driver.wait(self.lane.stream, event) }?;
        }
        self.note_waits(waits);
        if self.timeline.track.is_some() {
            self.tail.started = self.stamp().map(|start| Box::new((start, waits.clone())));
        }
        Ok(())
    }

    /// Launches a kernel after `waits`, and commits. An error means that nothing was launched.
    ///
    /// # Safety
    /// As for [`Driver::launch`](crate::backend::Driver::launch), given that the stream waits.
    #[inline]
    pub unsafe fn launch(
        mut self,
        timelines: &Timelines,
        waits: &Tickets,
        launch: &Launch<'_>,
        label: Label,
    ) -> Result<Ticket> {
        let done = self.next_event()?;
        let mut events = Events::new();
        self.events_to_wait_for(timelines, waits, &mut events);
        // SAFETY: by the caller's promise, and streams and events live as long as their timelines.
        let recorded =
            unsafe { self.timeline.driver.launch_between(self.lane.stream, &events, launch, done) }?;
        self.note_waits(waits);
        Ok(self.finish(Some(label), recorded))
    }

    #[inline]
    fn next_event(&self) -> Result<Event> {
        let slot = &self.lane.events[Lane::slot(self.lane.issued() + 1)];
        if slot.load(Ordering::Relaxed) == 0 {
            slot.store(self.timeline.driver.create_event()?.0, Ordering::Release);
        }
        Ok(Event(slot.load(Ordering::Relaxed)))
    }

    /// Leaves out what is complete, on this lane, or implied by an earlier wait.
    #[inline(always)]
    fn events_to_wait_for(&self, timelines: &Timelines, waits: &Tickets, events: &mut Events) {
        for ticket in waits.iter() {
            if ticket.lane() != self.lane.number
                && self.tail.waited.get(ticket.lane()).is_none_or(|&waited| waited < ticket.sequence())
            {
                // Asking the driver would cost more than the wait.
                let other = timelines.locate(ticket).1;
                if other.completed() < ticket.sequence() {
                    events.push(other.event(ticket.sequence()));
                }
            }
        }
    }

    #[inline]
    fn note_waits(&mut self, waits: &Tickets) {
        for ticket in waits.iter() {
            if self.tail.waited.len() <= ticket.lane() {
                self.tail.waited.resize((ticket.lane() + 1).next_multiple_of(LANES), 0);
            }
            let waited = &mut self.tail.waited[ticket.lane()];
            *waited = ticket.sequence().max(*waited);
        }
    }

    /// A stamp that fails only leaves a gap in the trace.
    fn stamp(&self) -> Option<Stamp> {
        // SAFETY: the stream lives as long as the timeline.
        unsafe { Stamp::new(&self.timeline.driver, self.lane.stream) }.ok()
    }

    #[cold]
    fn trace(&mut self, copy: Option<(&'static str, usize)>) -> Option<()> {
        let ((start, waits), track) = (*self.tail.started.take()?, self.timeline.track.as_ref()?);
        let ticket = Ticket::new(self.lane.number, self.lane.issued() + 1);
        track.add(trace::Work { ticket, lane: self.lane.title(), start, end: self.stamp()?, waits, copy });
        Some(())
    }

    /// Commits a copy of a kind and a size, which belongs to no task.
    pub fn commit_copy(mut self, copy: (&'static str, usize)) -> Ticket {
        if self.tail.started.is_some() {
            self.trace(Some(copy));
        }
        self.commit(None)
    }

    /// Records the event behind the work. What only keeps order has no label.
    pub fn commit(mut self, label: Option<Label>) -> Ticket {
        if self.tail.started.is_some() {
            self.trace(None);
        }
        // SAFETY: `begin` made the event, and both handles live as long as the timeline.
        let recorded =
            unsafe { self.timeline.driver.record(self.lane.event(self.lane.issued() + 1), self.lane.stream) };
        self.finish(label, recorded)
    }

    /// Work that cannot be tracked fails the device, and then its ticket never completes.
    #[inline(always)]
    fn finish(self, label: Option<Label>, recorded: Result<()>) -> Ticket {
        let Self { timeline, lane, mut tail } = self;
        let sequence = lane.issued() + 1;
        tail.labels[Lane::slot(sequence)] = label;
        tail.tasks += u64::from(label.is_some());
        if let Err(error) = recorded {
            // The lane is closed for good, and the fault is set before anybody can query the event.
            lane.lent.store(true, Ordering::Release);
            drop(tail);
            timeline.fail(error);
            tail = lane.tail.lock();
        }
        // A tick that another thread overwrites only blurs which lane is the oldest.
        let now = timeline.clock.load(Ordering::Relaxed) + 1;
        timeline.clock.store(now, Ordering::Relaxed);
        lane.used.store(now, Ordering::Relaxed);
        lane.issued.store(sequence, Ordering::SeqCst);
        drop(tail);
        timeline.rouse();
        Ticket::new(lane.number, sequence)
    }

    /// Keeps the lane without holding its lock, while user code runs.
    pub fn lend(self) -> Loan {
        self.lane.lent.store(true, Ordering::Release);
        Loan { timeline: Arc::clone(self.timeline), lane: self.lane.number % LANES }
    }
}

/// A lane that one stream task has to itself, until it is committed.
#[must_use]
pub(crate) struct Loan {
    timeline: Arc<Timeline>,
    lane: usize,
}

impl Loan {
    pub fn stream(&self) -> Stream {
        self.timeline.lanes[self.lane].stream
    }

    pub fn commit(self, label: Option<Label>) -> Ticket {
        let lane = &self.timeline.lanes[self.lane];
        let tail = lane.tail.lock();
        lane.lent.store(false, Ordering::Release);
        LaneGuard { timeline: &self.timeline, lane, tail }.commit(label)
    }
}
