//! How much work the driver is given: enough to hide the host. The rest is held, where priorities and cancelling
//! still apply.

use std::sync::atomic::Ordering::Relaxed;

use super::Timeline;
use super::lane::{Lane, NUMBERS, RING};
use super::lengths::{Cost, Micros, UNKNOWN, WHOLE};
use super::policy::{Full, LaneRequest, Scarce};
use crate::backend::Priority;
use crate::order::Ticket;

/// About this much work is queued on a lane, and on a device that is full. A piece that takes longer is *long*.
pub(super) const HORIZON: Micros = 1000;
/// Work that takes less of the whole device's time is left out of the device's load.
pub(super) const LIGHT: Micros = 20;
/// Work that overruns its forecast twice over, and by this much, no longer counts in the load. It may be waiting for
/// something that is held.
const OVERDUE: Micros = 5000;
/// About this many graph nodes are in flight, so that replays cannot fill the driver's queue.
const NODES_IN_FLIGHT: usize = 2048;

/// The most pieces of work in flight on a lane.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Depth {
    /// What a wrong forecast can commit.
    paced: u64,
    /// The driver blocks the 1,021st launch on a hardware queue, and puts several streams on one queue once more
    /// than eight are busy.
    most: u64,
}

impl Depth {
    pub const DEFAULT: Self = Self::new(248);

    /// It stays below the size of the event ring, so that only complete events are recorded again.
    pub const fn new(tasks: u64) -> Self {
        assert!(0 < tasks && tasks < RING as u64);
        Self { paced: if tasks < 64 { tasks } else { 64 }, most: tasks }
    }

    pub fn most(self) -> usize {
        self.most as usize
    }

    #[inline(always)]
    pub(super) fn of(self, request: &LaneRequest<'_>) -> u64 {
        if request.urgent { self.most } else { self.paced }
    }

    /// How many replays of a graph of this many nodes may be in flight.
    pub fn replays(self, nodes: usize) -> usize {
        (NODES_IN_FLIGHT / nodes).clamp(4, 64).min(self.most as usize)
    }
}

/// How long some work on a lane is forecast to take yet.
#[derive(Clone, Copy, Default)]
pub(super) struct Backlog {
    pub wait: Micros,
    /// The part of that which is one long piece.
    pub long: Micros,
}

impl Backlog {
    /// Whether more may queue behind it.
    #[inline(always)]
    fn is_near(self) -> bool {
        self.wait <= HORIZON + self.long
    }

    /// How much longer work waits for this than for its `own` lane.
    ///
    /// A lane that is only seen to move later looks like a delay. Busy lanes that wait for each other would pass that
    /// back and forth for ever, and be given too little, so it shrinks each time.
    #[inline(always)]
    fn beyond(self, own: Self) -> Self {
        let doubt = if self.long == 0 { own.wait.min(HORIZON) / 4 } else { 0 };
        Self { wait: self.wait.saturating_sub(own.wait + doubt), ..self }
    }
}

impl Lane {
    /// That of its work up to `sequence`, as far as its progress is known.
    #[inline(always)]
    pub(super) fn backlog(&self, sequence: u64) -> Backlog {
        self.backlog_from(self.completed(), sequence)
    }

    #[inline(always)]
    fn backlog_from(&self, completed: u64, sequence: u64) -> Backlog {
        if completed >= sequence {
            return Backlog::default();
        }
        let (wait, last_long) = (self.between(completed, sequence), self.last_long.load(Relaxed));
        if last_long > completed {
            let [first, last] = &self.open_ended;
            let is_in_run = || first.load(Relaxed) <= sequence && last.load(Relaxed) > completed;
            let long = if last_long <= sequence || is_in_run() { self.longest.load(Relaxed) } else { 0 };
            Backlog { wait: wait.max(long), long }
        } else if self.stalled.load(Relaxed) && wait < HORIZON {
            Backlog { wait: wait + UNKNOWN, long: UNKNOWN }
        } else {
            Backlog { wait, long: 0 }
        }
    }

    /// Whether it may be busy for longer than the horizon.
    pub(super) fn is_slow(&self) -> bool {
        self.backlog(self.issued()).wait > HORIZON
    }

    /// Whether it runs or waits for something long.
    pub(super) fn has_long_work(&self) -> bool {
        self.backlog(self.issued()).long > 0
    }

    /// Whether a launch of its own waits behind something long.
    pub(super) fn takes_a_queue(&self) -> bool {
        self.waits_until.load(Relaxed) > self.completed()
    }

    /// The work after which there is room again up to `sequence`. Enough is left then to last while two threads wake.
    fn nearing(&self, sequence: u64) -> Ticket {
        let is_clear = |&at: &u64| {
            let Backlog { wait, long } = self.backlog_from(at, sequence);
            wait <= long + HORIZON * 3 / 4
        };
        Ticket::new(self.number, (self.completed() + 1..sequence).find(is_clear).unwrap_or(sequence))
    }

    /// Its long piece in flight, or else its head.
    fn long_piece(&self, sequence: u64) -> Ticket {
        Ticket::new(self.number, self.last_long.load(Relaxed).max(self.completed() + 1).min(sequence))
    }
}

/// A piece of work that counts in its device's load.
pub(super) struct Heavy {
    ticket: Ticket,
    priority: Priority,
    share: u64,
    /// Its length, times its share.
    weight: Micros,
    overdue: Micros,
}

/// What pacing has found, for the lane's books.
#[derive(Clone, Copy)]
pub(super) struct Paced {
    pub cost: Cost,
    /// How much longer than its own lane's backlog it waits for other lanes, and the long piece in that.
    pub delay: Backlog,
}

/// The share of the device that this work asks for at once. A lane runs one piece at a time.
fn shares<'a>(work: impl Iterator<Item = &'a Heavy>) -> u64 {
    let mut seen = [false; NUMBERS];
    work.filter(|it| !std::mem::replace(&mut seen[it.ticket.lane() % NUMBERS], true)).map(|it| it.share).sum()
}

impl Paced {
    pub const NOTHING: Self = Self { cost: Cost::NOTHING, delay: Backlog { wait: 0, long: 0 } };
}

impl Timeline {
    /// Checks that the work would not wait long on `lane`, which the caller holds.
    #[inline(always)]
    pub(super) fn pace(&self, lane: &Lane, request: &LaneRequest<'_>) -> Result<Paced, Full> {
        let (own, mut others) = (lane.backlog(lane.issued()), Backlog::default());
        for ticket in request.needs.waits.iter().filter(|ticket| ticket.lane() != lane.number) {
            let other = request.timelines.locate(ticket).1.backlog(ticket.sequence());
            others = if other.wait > others.wait { other } else { others };
        }
        if own.wait.max(others.wait) >= HORIZON && !request.urgent {
            self.pace_behind_much(lane, request)?;
        }
        Ok(Paced { cost: request.cost, delay: others.beyond(own) })
    }

    /// A launch that waits takes one of the GPU's few hardware queues, and delays all that comes to share it.
    #[inline(never)]
    fn pace_behind_much(&self, lane: &Lane, request: &LaneRequest<'_>) -> Result<(), Full> {
        let others = request.needs.waits.iter().filter(|ticket| ticket.lane() != lane.number);
        let others = others.map(|ticket| (request.timelines.locate(ticket).1, ticket.sequence()));
        let mut long = None;
        for (earlier, sequence) in others.chain([(lane, lane.issued())]) {
            let backlog = earlier.backlog(sequence);
            if !backlog.is_near() {
                return Err(Full::Behind(earlier.nearing(sequence)));
            }
            long = long.or((backlog.long > 0).then(|| earlier.long_piece(sequence)));
        }
        let Some(long) = long else { return Ok(()) };
        let until = if long.lane() == lane.number { long.sequence() } else { lane.issued() + 1 };
        self.family.take_queue(lane, until).then_some(()).ok_or(Full::Behind(long))
    }

    /// The work's share of the device, if it counts in the load.
    #[inline(always)]
    fn heaviness(&self, cost: &Cost) -> Option<u64> {
        let known = || self.lengths.get(cost.kind).is_some();
        let share = (cost.length >= LIGHT && cost.kind != 0).then(|| cost.share(self.processors))?;
        (cost.length * share >= LIGHT * WHOLE && known()).then_some(share)
    }

    /// Whether it is heavy, and work that is as urgent asks for the whole device twice over.
    pub(super) fn is_crowded_for(&self, request: &LaneRequest<'_>) -> bool {
        let as_urgent = |it: &&Heavy| it.priority >= request.class.priority();
        self.heaviness(&request.cost).is_some() && !request.urgent && {
            let now = self.micros();
            shares(self.heavy.lock().iter().filter(as_urgent).filter(|it| self.counts(it, now))) >= 2 * WHOLE
        }
    }

    /// Checks that the device is not full of work that is as urgent, and that none such stands in line.
    #[inline(always)]
    pub(super) fn check_load(&self, request: &LaneRequest<'_>) -> Result<(), Full> {
        if request.cost.length < LIGHT || request.urgent { Ok(()) } else { self.check_heavy(request) }
    }

    #[inline(never)]
    fn check_heavy(&self, request: &LaneRequest<'_>) -> Result<(), Full> {
        let priority = request.class.priority();
        let passes = || {
            !request.first_in_line
                && self.in_line[priority as usize][Scarce::Processors as usize].load(Relaxed)
        };
        let full = || self.is_full(priority);
        if self.heaviness(&request.cost).is_some() && (passes() || full()) {
            Err(Full::Busy(Scarce::Processors))
        } else {
            Ok(())
        }
    }

    fn counts(&self, work: &Heavy, now: Micros) -> bool {
        now < work.overdue && self.lane(work.ticket.lane() % NUMBERS).completed() < work.ticket.sequence()
    }

    fn is_full(&self, priority: Priority) -> bool {
        let (now, mut heavy) = (self.micros(), self.heavy.lock());
        heavy.retain(|it| self.counts(it, now));
        let as_urgent = || heavy.iter().filter(|it| it.priority >= priority);
        let weights = || as_urgent().map(|it| it.weight);
        shares(as_urgent()) >= WHOLE && weights().sum::<Micros>() - weights().max().unwrap_or(0) >= HORIZON
    }

    /// How much of a time at the head of a lane is the work's own, and not that of others on a crowded device.
    pub(super) fn uncrowded(&self, time: Micros) -> Micros {
        time * WHOLE / self.crowd.load(Relaxed).max(WHOLE)
    }

    pub fn on_room(&self, tell: impl Fn() + Send + Sync + 'static) {
        self.on_room.get_or_init(|| Box::new(tell));
    }

    pub fn announce_room(&self) {
        self.on_room.get().into_iter().for_each(|tell| tell());
    }

    /// While tasks stand in line, the reactor announces all progress. No heavy work passes those that want processors.
    pub fn set_in_line(&self, priority: Priority, scarce: Scarce, any: bool) {
        if !self.in_line[priority as usize][scarce as usize].swap(any, Relaxed) && any {
            self.poke();
        }
    }

    pub(super) fn has_line(&self) -> bool {
        self.in_line.iter().flatten().any(|any| any.load(Relaxed))
    }

    /// Notes the work with this sequence number, which the caller has put on the lane.
    #[inline(always)]
    pub(super) fn book(&self, lane: &Lane, sequence: u64, Paced { cost, delay }: Paced) {
        let (entry, end) = (lane.entry(sequence), lane.entry(sequence - 1).end.load(Relaxed));
        entry.end.store(end + delay.wait + cost.length, Relaxed);
        entry.kind.store(cost.kind, Relaxed);
        entry.length.store(cost.length as u32, Relaxed);
        entry.issued.store(0, Relaxed);
        if cost.length >= LIGHT || delay.long > 0 {
            self.book_large(lane, sequence, Paced { cost, delay });
        }
    }

    #[inline(never)]
    fn book_large(&self, lane: &Lane, sequence: u64, Paced { cost, delay }: Paced) {
        let now = self.micros();
        lane.entry(sequence).issued.store(now, Relaxed);
        if cost.kind != 0 && cost.length >= super::lengths::TIMED {
            lane.timed.store(sequence, Relaxed);
        }
        let own = match cost {
            Cost { open_ended: true, .. } => lane.backlog(sequence - 1).long.max(UNKNOWN),
            Cost { length, .. } if cost.is_long() => length,
            _ => 0,
        };
        if cost.open_ended && lane.open_ended[1].swap(sequence, Relaxed) <= lane.completed() {
            lane.open_ended[0].store(sequence, Relaxed);
        }
        let longest = delay.long.min(delay.wait).max(own);
        if longest > 0 {
            lane.longest.store(longest, Relaxed);
            lane.last_long.store(sequence, Relaxed);
        }
        if let Some(share) = self.heaviness(&cost) {
            let (ticket, weight, mut heavy) =
                (Ticket::new(lane.number, sequence), cost.length * share / WHOLE, self.heavy.lock());
            heavy.retain(|it| self.counts(it, now));
            let ahead = heavy
                .iter()
                .map(|it| it.weight)
                .sum::<Micros>()
                .max(lane.between(lane.completed(), sequence));
            let overdue = now + 2 * (ahead + cost.length) + OVERDUE;
            heavy.push(Heavy { ticket, priority: lane.class.priority(), share, weight, overdue });
            self.crowd.store(shares(heavy.iter()), Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    fn short(wait: Micros) -> Backlog {
        Backlog { wait, long: 0 }
    }

    #[test]
    fn a_delay_that_was_never_real_dies_out_between_two_lanes() {
        let mut lanes = [[100, 100, 100, 100, 100, 400], [100; 6]].map(VecDeque::from);
        for _ in 0..30 {
            let [a, b] = lanes.each_mut().map(|lane| short(lane.iter().skip(1).sum()));
            for (lane, delay) in lanes.iter_mut().zip([b.beyond(a), a.beyond(b)]) {
                lane.pop_front();
                lane.push_back(delay.wait + 100);
            }
        }
        assert_eq!(lanes, [[100; 6]; 2]);
    }

    #[test]
    fn a_delay_counts_whole_on_an_idle_lane_and_behind_long_work() {
        assert_eq!(short(700).beyond(short(0)).wait, 700);
        assert_eq!(Backlog { wait: 5000, long: 5000 }.beyond(short(800)).wait, 4200);
    }
}
