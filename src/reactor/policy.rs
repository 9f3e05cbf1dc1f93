//! Which lane work goes to, and how much of it the driver is given.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use smallvec::SmallVec;

use super::guard::LaneGuard;
use super::lane::{Class, Lane, NUMBERS, RING, TailGuard, Waiter};
use super::{Haste, Timeline, wait};
use crate::label::Label;
use crate::order::{Needs, Ticket};

/// How many tasks from one call site a busy executor puts on a lane before it checks that they end.
const TRUSTED: u64 = 4;
/// About this many graph nodes are in flight, so that replays cannot fill the driver's queue.
const NODES_IN_FLIGHT: usize = 2048;

thread_local! {
    /// The lanes that this thread last chose for unrelated work, the older first.
    static RECENT: Cell<[usize; 2]> = const { Cell::new([usize::MAX; 2]) };
}

/// The most work in flight on a lane.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Depth(u64);

impl Depth {
    /// The driver blocks the 1,021st launch on a hardware queue, and puts several streams on one queue once more
    /// than eight are busy.
    pub const DEFAULT: Self = Self::new(248);

    /// It stays below the size of the event ring, so that only complete events are recorded again.
    pub const fn new(tasks: u64) -> Self {
        assert!(0 < tasks && tasks < RING as u64);
        Self(tasks)
    }

    #[inline(always)]
    fn has_room(self, lane: &Lane) -> bool {
        lane.in_flight() < self.0
    }

    /// How many replays of a graph of this many nodes may be in flight.
    pub fn replays(self, nodes: usize) -> usize {
        (NODES_IN_FLIGHT / nodes).clamp(4, 64).min(self.0 as usize)
    }
}

/// What decides the choice of a lane.
pub(crate) struct LaneRequest<'a> {
    pub class: Class,
    pub needs: &'a Needs,
    pub label: Option<Label>,
    /// The work is over in about the time of its launch, and has nothing to wait for.
    pub tiny: bool,
    /// It may use lanes that are reserved for held tasks.
    pub on_dispatcher: bool,
}

/// Why there is no room now.
#[derive(Clone, Copy)]
pub(crate) enum Full {
    /// This lane of the device has to drain.
    Lane(usize),
    /// Stream tasks have every lane of the class.
    Lent(Class),
}

impl Timeline {
    /// Picks the lane on which the work waits least for what it does not depend on.
    #[inline(always)]
    pub fn claim(self: &Arc<Self>, request: &LaneRequest<'_>) -> Result<LaneGuard<'_>, Full> {
        // Straight behind a predecessor, the work needs no event and delays nobody. Staying with the last write of
        // what it writes keeps a column on one stream.
        let (preferred, mut behind) = (request.needs.last_write.map(Ticket::lane), None);
        for ticket in request.needs.waits.iter() {
            if let Some(lane) = self.lanes.get(ticket.lane().wrapping_sub(self.first_lane))
                && (behind.is_none() || preferred == Some(ticket.lane()))
                && request.class.may_follow_on(lane.class)
                && lane.issued() == ticket.sequence()
                && !lane.lent.load(Ordering::Relaxed)
            {
                behind = Some(lane);
            }
        }
        if let Some(lane) = behind.filter(|_| !request.tiny) {
            // Moving on from a full lane would only block a second one behind it.
            if !self.admits(lane, request) {
                return Err(Full::Lane(lane.number - self.first_lane));
            }
            if let Some(guard) = lane.tail.try_lock().and_then(|tail| self.confirm(lane, tail)) {
                return Ok(guard);
            }
        }
        let pool = &self.lanes[request.class.lanes()];
        if request.tiny { self.claim_tiny(pool, request) } else { self.claim_unrelated(pool, request) }
    }

    /// Behind more of its kind, tiny work starts as soon as anywhere, and the driver need not be asked for an idle
    /// lane.
    #[inline(never)]
    fn claim_tiny<'a>(
        self: &'a Arc<Self>,
        pool: &'a [Lane],
        request: &LaneRequest<'_>,
    ) -> Result<LaneGuard<'a>, Full> {
        let all_tiny =
            |guard: &LaneGuard<'_>| guard.lane.in_flight() == 0 || guard.tail.tiny == guard.lane.issued();
        let last =
            pool.get(RECENT.get()[1].wrapping_sub(pool[0].number)).filter(|lane| self.admits(lane, request));
        let again = last.and_then(|lane| self.confirm(lane, lane.tail.try_lock()?)).filter(all_tiny);
        let mut guard = again.map_or_else(|| self.claim_unrelated(pool, request), Ok)?;
        if all_tiny(&guard) {
            guard.tail.tiny = guard.lane.issued() + 1;
        }
        Ok(guard)
    }

    #[inline(never)]
    fn claim_unrelated<'a>(
        self: &'a Arc<Self>,
        pool: &'a [Lane],
        request: &LaneRequest<'_>,
    ) -> Result<LaneGuard<'a>, Full> {
        // Otherwise the oldest lane is better: each chain then comes to rest on a lane of its own.
        let familiar = wait::is_crowded().then(|| self.claim_familiar(pool, request)).flatten();
        let guard = familiar.map_or_else(|| self.claim_any(pool, request), Ok)?;
        if let Class::Compute(_) = request.class {
            let mut recent = RECENT.get();
            let known = recent.iter().position(|&number| number == guard.lane.number).unwrap_or(0);
            recent[known..].rotate_left(1);
            recent[recent.len() - 1] = guard.lane.number;
            RECENT.set(recent);
        }
        Ok(guard)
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
            let guard = self.confirm(lane, lane.tail.try_lock()?)?;
            // Queries from many threads contend in the driver, so a few like tasks go without one.
            let last = guard.tail.labels[Lane::slot(lane.issued())];
            let alike = last.zip(request.label).is_some_and(|(last, next)| last.site.id() == next.site.id());
            let trusted = alike && lane.in_flight() < TRUSTED && !lane.stalled.load(Ordering::Relaxed);
            (trusted || self.peek(lane, lane.issued())).then_some(guard)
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
                let unlent =
                    || by_age.iter().map(|&(_, lane)| lane).filter(|lane| !lane.lent.load(Ordering::Relaxed));
                let best = unlent().find(flowing).or_else(|| unlent().next());
                best.map_or(Full::Lent(request.class), |lane| Full::Lane(lane.number % NUMBERS))
            })
    }

    #[inline(always)]
    fn admits(&self, lane: &Lane, request: &LaneRequest<'_>) -> bool {
        // A fault leaves the lane full, and the dispatcher then fails the task.
        let has_room = self.depth.has_room(lane) || (self.refresh(lane).is_ok() && self.depth.has_room(lane));
        has_room && (request.on_dispatcher || !lane.reserved.load(Ordering::Relaxed))
    }

    /// Checks again, under the lock, what other threads may have changed.
    #[inline(always)]
    fn confirm<'a>(self: &'a Arc<Self>, lane: &'a Lane, tail: TailGuard<'a>) -> Option<LaneGuard<'a>> {
        let free = self.depth.has_room(lane) && !lane.lent.load(Ordering::Acquire);
        free.then_some(LaneGuard { timeline: self, lane, tail })
    }

    /// Calls `then` on the reactor when the lane is half empty. False if it is not full.
    pub fn when_drained(&self, lane: usize, then: impl FnOnce() + Send + 'static) -> bool {
        let lane = &self.lanes[lane];
        let full = !self.depth.has_room(lane) && self.health().is_ok();
        if full {
            self.watch(lane, lane.issued() - self.depth.0 / 2, Waiter::Call(Box::new(then), Haste::Prompt));
        }
        full
    }

    /// Whether stream tasks have every lane of the class, on a device that still works.
    pub fn is_all_lent(&self, class: Class) -> bool {
        self.health().is_ok()
            && self.lanes[class.lanes()].iter().all(|lane| lane.lent.load(Ordering::Acquire))
    }

    /// Keeps new tasks off a lane, or lets them on again.
    pub fn reserve(&self, lane: usize, reserved: bool) {
        self.lanes[lane].reserved.store(reserved, Ordering::Relaxed);
    }
}
