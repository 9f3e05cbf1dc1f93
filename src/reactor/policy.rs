//! Which lane work goes to.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use smallvec::SmallVec;

use super::guard::LaneGuard;
use super::lane::{Class, LANES, Lane, TailGuard};
use super::lengths::{Cost, TIMED};
use super::{Timeline, Timelines, wait};
use crate::label::Label;
use crate::order::{Needs, Ticket};

/// How many tasks from one call site a busy executor puts on a lane before it checks that they end.
const TRUSTED: u64 = 4;

thread_local! {
    /// The lanes that this thread last chose for unrelated work, the older first.
    static RECENT: Cell<[usize; 2]> = const { Cell::new([usize::MAX; 2]) };
}

/// What decides whether work gets a lane, and which.
pub(crate) struct LaneRequest<'a> {
    pub timelines: &'a Timelines,
    pub class: Class,
    pub needs: &'a Needs,
    pub label: Option<Label>,
    pub cost: Cost,
    /// The work is over in about the time of its launch, and has nothing to wait for.
    pub tiny: bool,
    /// It is not paced, as it bounds itself or something outside waits for its issue.
    pub urgent: bool,
    /// It has stood in line for a device that was busy, and its turn has come.
    pub first_in_line: bool,
}

/// Why there is no room now.
#[derive(Clone, Copy)]
pub(crate) enum Full {
    /// Too much is queued ahead of it, until this is complete.
    Behind(Ticket),
    /// It has to stand in line.
    Busy(Scarce),
    /// A driver call is waiting for a quiet moment, or has it. It holds the number of the last opening.
    Quiet(u64),
    /// Stream tasks have all the lanes that the class lends.
    Lent,
}

#[derive(Clone, Copy)]
pub(crate) enum Scarce {
    /// The device is full.
    Processors,
    /// Long work has every lane.
    Lanes,
}

pub(super) type Held<'a> = (&'a Lane, TailGuard<'a>);

impl Timeline {
    /// Picks the lane on which the work waits least for what it does not depend on.
    #[inline(always)]
    pub fn claim(self: &Arc<Self>, request: &LaneRequest<'_>) -> Result<LaneGuard<'_>, Full> {
        self.family.check(&request.cost, request.urgent)?;
        let mut fresh = false;
        loop {
            match self.try_claim(request) {
                // What is known of the lanes can be a millisecond old.
                Err(Full::Behind(_) | Full::Busy(_)) if !fresh => self.refresh_for(request),
                claimed => return claimed,
            }
            fresh = true;
        }
    }

    #[inline(always)]
    fn try_claim(self: &Arc<Self>, request: &LaneRequest<'_>) -> Result<LaneGuard<'_>, Full> {
        let behind = self.lane_of_predecessor(request).filter(|_| !request.tiny);
        // Moving on from a full lane would only block a second one behind it.
        if let Some(lane) = behind.filter(|lane| !self.has_room(lane, request)) {
            return Err(self.draining(lane, request));
        }
        let held = match behind.and_then(|lane| self.confirm(lane, lane.tail.try_lock()?, request)) {
            Some(held) => held,
            None if request.tiny => self.claim_tiny(request)?,
            None => self.claim_unrelated(request)?,
        };
        self.admit(held, request)
    }

    /// Checks that the work may go on the lane now.
    #[inline(always)]
    pub(super) fn admit<'a>(
        &'a self,
        (lane, tail): Held<'a>,
        request: &LaneRequest<'_>,
    ) -> Result<LaneGuard<'a>, Full> {
        self.check_load(request)?;
        let paced = self.pace(lane, request)?;
        self.family.check(&request.cost, request.urgent)?;
        Ok(LaneGuard { timeline: self, lane, tail, paced })
    }

    /// Straight behind a predecessor, the work needs no event and delays nobody. Staying with the last write of what
    /// it writes keeps a column on one stream.
    #[inline(always)]
    fn lane_of_predecessor(&self, request: &LaneRequest<'_>) -> Option<&Lane> {
        let (preferred, mut behind) = (request.needs.last_write.map(Ticket::lane), None);
        for ticket in request.needs.waits.iter() {
            if let Some(lane) = self.lane_numbered(ticket.lane())
                && (behind.is_none() || preferred == Some(ticket.lane()))
                && request.class.may_follow_on(lane.class)
                && lane.issued() == ticket.sequence()
                && !lane.lent.load(Ordering::Relaxed)
                && lane.takes(&request.cost)
            {
                behind = Some(lane);
            }
        }
        behind
    }

    /// Asks the driver about the lanes that the work waits for, or else about all. A fault is found at the next try.
    #[cold]
    fn refresh_for(&self, request: &LaneRequest<'_>) {
        for (timeline, lane) in request.needs.waits.iter().map(|ticket| request.timelines.locate(ticket)) {
            let _ = timeline.refresh(lane);
        }
        if request.timelines.are_complete(&request.needs.waits) {
            self.lanes_of(request.class).for_each(|lane| _ = self.refresh(lane));
        }
    }

    /// Behind more of its kind, tiny work starts as soon as anywhere, and the driver need not be asked for an idle
    /// lane.
    #[inline(never)]
    fn claim_tiny(&self, request: &LaneRequest<'_>) -> Result<Held<'_>, Full> {
        let all_tiny = |(lane, tail): &Held<'_>| lane.in_flight() == 0 || tail.tiny == lane.issued();
        let last = self.lane_numbered(RECENT.get()[1]).filter(|lane| lane.class == request.class);
        let again = last.and_then(|lane| self.confirm(lane, lane.tail.try_lock()?, request)).filter(all_tiny);
        let mut held = again.map_or_else(|| self.claim_unrelated(request), Ok)?;
        if all_tiny(&held) {
            held.1.tiny = held.0.issued() + 1;
        }
        Ok(held)
    }

    #[inline(never)]
    fn claim_unrelated(&self, request: &LaneRequest<'_>) -> Result<Held<'_>, Full> {
        // Otherwise the oldest lane is better: each chain then comes to rest on a lane of its own.
        let familiar = wait::is_crowded().then(|| self.claim_familiar(request)).flatten();
        let held = familiar.map_or_else(|| self.claim_any(request), Ok)?;
        if let Class::Compute(_) = request.class {
            let mut recent = RECENT.get();
            let known = recent.iter().position(|&number| number == held.0.number).unwrap_or(0);
            recent[known..].rotate_left(1);
            recent[recent.len() - 1] = held.0.number;
            RECENT.set(recent);
        }
        Ok(held)
    }

    /// A free lane that this thread used lately, whose driver state is still in this core's cache.
    fn claim_familiar(&self, request: &LaneRequest<'_>) -> Option<Held<'_>> {
        let recent = RECENT.get().into_iter().filter_map(|number| self.lane_numbered(number));
        recent.filter(|lane| lane.class == request.class).find_map(|lane| {
            let (lane, tail) = self.confirm(lane, lane.tail.try_lock()?, request)?;
            // Queries from many threads contend in the driver, so a few like tasks go without one.
            let last = tail.labels[Lane::slot(lane.issued())];
            let alike = last.zip(request.label).is_some_and(|(last, next)| last.site.id() == next.site.id());
            let trusted =
                alike && lane.in_flight() < TRUSTED && lane.backlog(lane.issued()).wait < TRUSTED * TIMED;
            (trusted || self.peek(lane, lane.issued())).then_some((lane, tail))
        })
    }

    /// An idle lane, or else one that soon will be, or else a new one. It never goes behind long work if the class can
    /// have more lanes.
    fn claim_any(&self, request: &LaneRequest<'_>) -> Result<Held<'_>, Full> {
        let class = request.class;
        if matches!(class, Class::Lent(_)) && self.is_all_lent(class) {
            return Err(Full::Lent);
        }
        let mut by_age: SmallVec<[(u64, &Lane); 8]> = class
            .lanes()
            .map(|index| self.lane(index))
            .map(|lane| (lane.used.load(Ordering::Relaxed), lane))
            .collect();
        by_age.sort_unstable_by_key(|&(used, _)| used);
        let (first, added) = (
            || by_age.iter().map(|&(_, lane)| lane),
            || self.lanes().skip(LANES).filter(|it| it.class == class),
        );
        let (all, backlog) = (|| first().chain(added()), |lane: &Lane| lane.backlog(lane.issued()).wait);
        // A fault counts as idle here, and is found when the work is issued.
        let is_idle = |lane: &Lane| {
            !lane.tail.is_locked()
                && !lane.has_open_batch()
                && self.check(lane, lane.issued()).unwrap_or(true)
        };
        let try_take = |lane| self.confirm(lane, Lane::try_hold(lane)?, request);
        let take = |lane| self.confirm(lane, Lane::hold(lane), request);
        // Work that could start now is worth another stream. On a crowded device it would only get ahead of earlier work.
        let crowded = self.is_crowded_for(request);
        let overlaps = matches!(class, Class::Compute(_))
            && request.timelines.are_complete(&request.needs.waits)
            && !crowded;
        let is_soon = |lane: &&Lane| {
            !lane.has_open_batch() && if overlaps { backlog(lane) <= TIMED } else { !lane.is_slow() }
        };

        let usual = (first().filter(|lane| !lane.is_slow() && is_idle(lane)).find_map(try_take))
            .or_else(|| first().filter(is_soon).find_map(try_take));
        if crowded {
            return usual.ok_or(Full::Busy(Scarce::Processors));
        }
        usual
            .or_else(|| added().filter(|lane| lane.in_flight() == 0).find_map(try_take))
            .or_else(|| all().filter(|lane| is_idle(lane)).find_map(try_take))
            .or_else(|| all().filter(is_soon).find_map(take))
            .or_else(|| take(self.add_lane(class, &request.cost)?))
            .or_else(|| all().filter(|lane| !lane.is_slow()).find_map(take))
            .map_or_else(|| self.claim_slow(request), Ok)
    }

    /// Copies keep to their few lanes, and urgent work takes any.
    fn claim_slow(&self, request: &LaneRequest<'_>) -> Result<Held<'_>, Full> {
        let open = self
            .lanes_of(request.class)
            .filter(|lane| lane.takes(&request.cost) && !lane.lent.load(Ordering::Acquire));
        let queues = request.urgent || !matches!(request.class, Class::Compute(_) | Class::Lent(_));
        let lane = open
            .min_by_key(|lane| lane.backlog(lane.issued()).wait)
            .filter(|_| queues)
            .ok_or(Full::Busy(Scarce::Lanes))?;
        self.confirm(lane, lane.hold(), request).ok_or_else(|| self.draining(lane, request))
    }

    #[inline(always)]
    pub(super) fn has_room(&self, lane: &Lane, request: &LaneRequest<'_>) -> bool {
        lane.in_flight() < self.depth.of(request)
    }

    /// The wait until a full lane is half empty.
    #[cold]
    fn draining(&self, lane: &Lane, request: &LaneRequest<'_>) -> Full {
        Full::Behind(Ticket::new(
            lane.number,
            lane.issued().saturating_sub(self.depth.of(request) / 2).max(1),
        ))
    }

    /// Checks, under the lock, what other threads may have changed.
    #[inline(always)]
    pub(super) fn confirm<'a>(
        &self,
        lane: &'a Lane,
        tail: TailGuard<'a>,
        request: &LaneRequest<'_>,
    ) -> Option<Held<'a>> {
        let free =
            self.has_room(lane, request) && !lane.lent.load(Ordering::Acquire) && lane.takes(&request.cost);
        free.then_some((lane, tail))
    }

    /// Whether stream tasks have all the lanes that the class lends at once, on a device that still works.
    pub fn is_all_lent(&self, class: Class) -> bool {
        let lent = self.lanes_of(class).filter(|lane| lane.lent.load(Ordering::Acquire)).count();
        self.health().is_ok() && lent >= class.lanes().len()
    }
}
