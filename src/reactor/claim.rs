//! Choosing a lane, and putting work on it.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::MutexGuard;
use smallvec::SmallVec;

use super::lane::{Class, DEPTH, LANES, Lane, Tail};
use super::{Timeline, Timelines};
use crate::backend::Stream;
use crate::error::{Label, Result};
use crate::order::{Ticket, Tickets};

/// What decides the choice of a lane.
pub(crate) struct Request<'a> {
    pub class: Class,
    /// What the work comes after.
    pub waits: &'a Tickets,
    /// The last write of what the work writes. Staying on its lane keeps a column on one stream.
    pub home: Option<Ticket>,
    /// Whether the work may use reserved lanes.
    pub senior: bool,
}

/// There is no room now. The number is the device's lane to wait for.
pub(crate) struct Full(pub usize);

/// The right to put one piece of work on a lane.
pub(crate) struct Claim<'a> {
    timeline: &'a Arc<Timeline>,
    lane: &'a Lane,
    tail: MutexGuard<'a, Tail>,
}

impl Timeline {
    /// Picks the lane on which the work waits least for what it does not depend on.
    #[inline]
    pub fn claim(self: &Arc<Self>, request: &Request<'_>) -> Result<Claim<'_>, Full> {
        let range = request.class.lanes();
        let first = self.lanes[range.start].number;
        let pool = &self.lanes[range];

        // Straight behind a predecessor, the work needs no event and delays nobody.
        let home = request.home.map(Ticket::lane);
        let at_home = request.waits.iter().filter(|ticket| Some(ticket.lane()) == home);
        for ticket in at_home.chain(request.waits.iter()) {
            let Some(lane) = pool.get(ticket.lane().wrapping_sub(first)) else { continue };
            if lane.issued() != ticket.sequence() || lane.lent.load(Ordering::Relaxed) {
                continue;
            }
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

    fn claim_unrelated<'a>(
        self: &'a Arc<Self>,
        pool: &'a [Lane],
        request: &Request<'_>,
    ) -> Result<Claim<'a>, Full> {
        let mut by_age: SmallVec<[(u64, &Lane); 8]> =
            pool.iter().map(|lane| (lane.used.load(Ordering::Relaxed), lane)).collect();
        by_age.sort_unstable_by_key(|&(used, _)| used);
        let open = || by_age.iter().map(|&(_, lane)| lane).filter(|lane| self.admits(lane, request));
        let flowing = |lane: &&Lane| !lane.stalled.load(Ordering::Relaxed);

        // A fault counts as idle here, and is found when the work is issued.
        let idle = |lane: &&Lane| !lane.tail.is_locked() && self.check(lane, lane.issued()).unwrap_or(true);
        (open().filter(idle).chain(open().filter(flowing)))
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
    fn admits(&self, lane: &Lane, request: &Request<'_>) -> bool {
        if lane.in_flight() >= DEPTH {
            // A fault leaves the lane full, and the dispatcher then fails the task.
            let _ = self.refresh(lane);
        }
        lane.in_flight() < DEPTH && (request.senior || !lane.reserved.load(Ordering::Relaxed))
    }

    /// Checks again, under the lock, what other threads may have changed.
    #[inline]
    fn confirm<'a>(self: &'a Arc<Self>, lane: &'a Lane, tail: MutexGuard<'a, Tail>) -> Option<Claim<'a>> {
        let free = lane.in_flight() < DEPTH && !lane.lent.load(Ordering::Acquire);
        free.then_some(Claim { timeline: self, lane, tail })
    }
}

impl Claim<'_> {
    pub fn stream(&self) -> Stream {
        self.lane.stream
    }

    /// Readies the work's event and makes the stream wait for `waits`. After this the claim can
    /// be committed; after an error, dropping it leaves the lane as it was.
    #[inline]
    pub fn begin(&mut self, timelines: &Timelines, waits: impl Iterator<Item = Ticket>) -> Result<()> {
        let driver = &self.timeline.driver;
        let slot = &self.lane.events[Lane::slot(self.lane.issued() + 1)];
        if slot.load(Ordering::Relaxed) == 0 {
            slot.store(driver.create_event()?.0, Ordering::Release);
        }
        for ticket in waits.filter(|ticket| ticket.lane() != self.lane.number) {
            let waited = &mut self.tail.waited[ticket.lane()];
            let other = timelines.locate(ticket).1;
            if *waited < ticket.sequence() && other.completed() < ticket.sequence() {
                // SAFETY: streams and events live as long as their timelines.
                unsafe { driver.wait(self.lane.stream, other.event(ticket.sequence())) }?;
                *waited = ticket.sequence();
            }
        }
        Ok(())
    }

    /// Records the event behind the work. An implicit copy has no label.
    ///
    /// Work that cannot be tracked fails the device, and then its ticket never completes.
    #[inline]
    pub fn commit(self, label: Option<Label>) -> Ticket {
        let Self { timeline, lane, mut tail } = self;
        let sequence = lane.issued() + 1;
        tail.labels[Lane::slot(sequence)] = label;
        tail.tasks += u64::from(label.is_some());
        // SAFETY: `begin` made the event, and both handles live as long as the timeline.
        if let Err(error) = unsafe { timeline.driver.record(lane.event(sequence), lane.stream) } {
            // The lane is closed for good, and the fault is set before anybody can query the event.
            lane.lent.store(true, Ordering::Release);
            MutexGuard::unlocked(&mut tail, || timeline.fail(error));
        }
        lane.used.store(timeline.clock.fetch_add(1, Ordering::Relaxed) + 1, Ordering::Relaxed);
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
        Claim { timeline: &self.timeline, lane, tail }.commit(label)
    }
}
