//! Which launches join a batch, and when it is full.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::super::guard::LaneGuard;
use super::super::lane::Lane;
use super::super::lengths::{Cost, Micros};
use super::super::pace::HORIZON;
use super::super::policy::LaneRequest;
use super::super::{Timeline, Timelines, wait};
use super::members::{MOST, Touch};
use super::{Batches, mix};
use crate::backend::{Code, Geometry, Launch, Priority};
use crate::error::Result;
use crate::label::Label;
use crate::order::{Ticket, Tickets};

/// A batch ends early only at multiples of this, so that its like come again.
const STEP: u32 = 8;
/// A graph costs the host by its branches, so a chain gains nothing from being longer, and the device starts sooner.
const CHAIN: u32 = 16;
/// The most that a batch is forecast to take, which is how much later a future can resolve.
const LENGTH: Micros = HORIZON / 4;

/// For so many windows after a launch of doubtful length, nothing is batched.
const PAUSE: Micros = 20;

/// A thread's short launches for one flow, engine and priority.
#[derive(Clone, Copy)]
struct Run {
    owner: (usize, usize, Priority),
    last: Ticket,
    time: Micros,
    /// How many have gone by themselves, and how many since then in batches.
    single: u32,
    batched: u32,
}

thread_local! {
    /// A thread can take turns among so many.
    static RUNS: [Cell<Option<Run>>; 16] = const { [const { Cell::new(None) }; _] };
}

/// A short launch, and those that came just before it.
pub(crate) struct Burst<'a> {
    timeline: &'a Timeline,
    batches: &'a Batches,
    flow: usize,
    priority: Priority,
    now: Micros,
    before: Option<Run>,
    /// Once the lead has gone: a hash of the kernel and its grid, and whether the driver has taken the like.
    identity: Option<(u64, bool)>,
}

impl Timeline {
    /// A launch is coming that may outlast its forecast. A batch with a member behind it would wait as a whole, so none
    /// is filled until its lane would be seen to stall.
    #[cold]
    pub fn pause_batches(&self) {
        if let Some(batches) = &self.batches {
            batches.paused_until.store(self.micros() + PAUSE * batches.rules.window, Relaxed);
        }
    }

    /// The burst of a launch, if it is short and batching is on.
    #[inline(always)]
    pub fn burst(
        &self,
        (flow, priority): (usize, Priority),
        cost: &Cost,
        (code, geometry): (&Code, &Geometry),
    ) -> Option<Burst<'_>> {
        let batches = self.batches.as_ref()?;
        let is_blind = batches.rules.is_blind();
        if geometry.cooperative || (cost.length >= batches.rules.short && !is_blind) {
            return None;
        }
        if self.lengths.was_lately_long(cost.kind) && !is_blind {
            self.pause_batches();
            return None;
        }
        let now = self.micros();
        if now < batches.paused_until.load(Relaxed) {
            return None;
        }
        let mut burst = Burst { timeline: self, batches, flow, priority, now, before: None, identity: None };
        // A submitter that has seen its last launch end has been waiting for it, and will for the next.
        let goes_on = |run: &Run| {
            run.owner == burst.owner()
                && now <= run.time + batches.rules.window
                && !self.has_reached(run.last)
        };
        burst.before = RUNS.with(|runs| runs[burst.slot()].get()).filter(goes_on);
        if burst.before.map_or(0, |run| run.single) >= batches.rules.lead {
            let identity = identity(code, geometry);
            burst.identity = Some((identity, batches.accepted.has(identity)));
        }
        Some(burst)
    }
}

#[inline(always)]
fn identity(code: &Code, &Geometry { blocks, threads, cluster, shared_memory, .. }: &Geometry) -> u64 {
    let cluster = cluster.unwrap_or_default();
    let pairs = [
        [blocks[0], blocks[1]],
        [blocks[2], shared_memory],
        [threads[0], threads[1]],
        [threads[2], cluster[0]],
        [cluster[1], cluster[2]],
    ];
    pairs
        .into_iter()
        .fold(mix(0, code.id() as u64), |hash, [a, b]| mix(hash, u64::from(a) << 32 | u64::from(b)))
}

impl<'a> Burst<'a> {
    #[inline(always)]
    fn owner(&self) -> (usize, usize, Priority) {
        (std::ptr::from_ref(self.timeline).addr(), self.flow, self.priority)
    }

    #[inline(always)]
    fn slot(&self) -> usize {
        (self.flow + self.timeline.index() + 5 * self.priority as usize) % 16
    }

    #[inline(always)]
    fn may_join(&self) -> bool {
        self.identity.is_some_and(|(_, accepted)| accepted)
    }

    /// The lane of the burst's batches, if the launch can join them there. It flushes only the other lanes that the
    /// launch waits for. Whatever is in the way is left for [`Timeline::claim`] to find.
    #[inline(always)]
    pub fn claim(&self, request: &LaneRequest<'_>) -> Option<LaneGuard<'a>> {
        let (timeline, last) =
            (self.timeline, self.before.filter(|it| it.batched > 0 && self.may_join())?.last);
        let lane = timeline.lane_numbered(last.lane()).filter(|it| it.issued() == last.sequence())?;
        let others = request.needs.waits.iter().filter(|ticket| ticket.lane() != lane.number);
        // Admitting it behind much work would book a hardware queue for a lane that it then leaves.
        let backlogs = others.clone().map(|it| request.timelines.locate(it).1.backlog(it.sequence()));
        if backlogs.chain([lane.backlog(last.sequence())]).any(|it| it.wait >= HORIZON)
            && !self.batches.rules.is_blind()
        {
            return None;
        }
        timeline.health().and_then(|()| request.timelines.ready_all(others)).ok()?;
        if !timeline.has_room(lane, request) {
            self.await_room(lane, request);
        }
        let held =
            timeline.confirm(lane, lane.hold(), request).filter(|_| lane.issued() == last.sequence())?;
        timeline.admit(held, request).ok().filter(|guard| self.suits(guard))
    }

    /// The host has outrun the device by a whole lane. Holding the next tasks would cost more than the device takes
    /// for a batch, so the submitter spends a part of what the batch has saved it.
    #[inline(never)]
    fn await_room(&self, lane: &Lane, request: &LaneRequest<'_>) {
        let (timeline, window) = (self.timeline, self.batches.rules.window);
        let oldest = lane.last_sharing_event((lane.issued() + 1).saturating_sub(timeline.depth.of(request)));
        let spins = wait::may_spin(timeline) && lane.backlog(oldest).wait <= 4 * window;
        while timeline.check(lane, oldest).is_ok_and(|done| !done)
            && spins
            && timeline.micros() < self.now + window
        {}
    }

    /// Whether the launch would start soon on this lane. A batch can take many hardware queues while it waits.
    #[inline(always)]
    fn suits(&self, guard: &LaneGuard<'_>) -> bool {
        let (own, delay) = (guard.lane.backlog(guard.lane.issued()), guard.paced.delay);
        let rules = &self.batches.rules;
        (own.long == 0 && own.wait < HORIZON && delay.long == 0 && delay.wait <= 2 * rules.window)
            || rules.is_blind()
    }

    /// As [`LaneGuard::launch`], in a batch if it can join one.
    ///
    /// # Safety
    /// The same, and `touches` has all the launch's uses of data that can be written.
    #[inline(always)]
    pub unsafe fn launch<'t>(
        self,
        mut guard: LaneGuard<'_>,
        (timelines, waits): (&Timelines, &Tickets),
        (launch, label): (&Launch<'_>, Label),
        touches: impl Iterator<Item = Touch<'t>>,
    ) -> Result<Ticket> {
        let (single, batched) = self.before.map_or((0, 0), |run| (run.single, run.batched));
        let (lane, last) = (guard.lane, self.before.filter(|run| run.batched > 0).map(|run| run.last));
        let follows = last == Some(Ticket::new(lane.number, lane.issued()));
        let run = if self.may_join() && self.suits(&guard) {
            let batched = if follows { batched % MOST as u32 + 1 } else { 1 };
            self.defer(&mut guard, (timelines, waits), launch, touches, follows)?;
            let size = guard.tail.batch.members.len();
            let full = size == MOST || (batched.is_multiple_of(STEP) && self.ends_here(&guard, batched));
            let last = guard.finish(Some(label), Ok(()));
            if full {
                self.send(last);
            }
            // Sending the batch, or waiting for room before it, is no pause of the submitter's.
            let time = if full || size == 1 { self.timeline.micros() } else { self.now };
            Run { owner: self.owner(), last, time, single, batched }
        } else {
            // SAFETY: by the caller's promise.
            let last = unsafe { guard.launch(timelines, waits, launch, label) }?;
            self.identity.into_iter().for_each(|(identity, _)| _ = self.batches.accepted.add(identity));
            Run { owner: self.owner(), last, time: self.now, single: single.saturating_add(1), batched: 0 }
        };
        RUNS.with(|runs| runs[self.slot()].set(Some(run)));
        // Nothing more joins a batch that the burst has left.
        last.filter(|_| !follows).into_iter().for_each(|last| self.send(last));
        Ok(run.last)
    }

    /// A fault is latched, and the tasks have their tickets.
    fn send(&self, last: Ticket) {
        let _ =
            self.timeline.lane_numbered(last.lane()).map(|lane| self.timeline.flush(lane, last.sequence()));
    }

    /// Adds the launch to the lane's batch, after which the guard has to be finished. An error means that nothing was
    /// added.
    #[inline(always)]
    fn defer<'t>(
        &self,
        guard: &mut LaneGuard<'_>,
        (timelines, waits): (&Timelines, &Tickets),
        launch: &Launch<'_>,
        touches: impl Iterator<Item = Touch<'t>>,
        follows: bool,
    ) -> Result<()> {
        let (lane, batch) = (guard.lane, &guard.tail.batch);
        let opens = batch.members.is_empty() || batch.members.len() == MOST || batch.flow != self.flow;
        if opens {
            guard.record_owed()?;
        }
        guard.wait_with_batch(timelines, waits)?;
        guard.tail.batch.push(launch, touches);
        if opens {
            (guard.tail.batch.flow, guard.tail.batch.follows) = (self.flow, follows);
            lane.owed.store(lane.issued() + 1, Release);
            self.timeline.note_opened(self.batches, lane, self.timeline.micros());
        }
        Ok(())
    }

    /// Whether the batch is large enough, or would grow too old or too long before the next power of two in the burst.
    fn ends_here(&self, LaneGuard { lane, tail, paced, .. }: &LaneGuard<'_>, batched: u32) -> bool {
        let (size, issued, rules) = (tail.batch.members.len() as u64, lane.issued(), &self.batches.rules);
        let then = |so_far: Micros| so_far * (size + (1 << batched.trailing_zeros())) / size;
        let length = lane.between(issued + 1 - size, issued) + paced.cost.length;
        batched == MOST as u32
            || (batched == CHAIN && tail.batch.is_chain())
            || then(self.now.saturating_sub(lane.opened.load(Acquire))) > rules.window
            || (then(length) > LENGTH && !rules.is_blind())
    }
}
