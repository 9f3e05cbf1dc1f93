//! How long each kind of work takes, learnt from the progress of lanes.
//!
//! Nothing is timed on the device. A look at a lane only bounds the lengths of its work, and a forecast changes only
//! when it lies outside those bounds.

use std::ops::RangeInclusive;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};

use super::Timeline;
use super::lane::Lane;
use super::pace::{HORIZON, LIGHT};
use crate::backend::Geometry;

/// Times and lengths are in microseconds.
pub(super) type Micros = u64;

/// What work of unknown length counts as.
pub(super) const UNKNOWN: Micros = 2 * HORIZON;
/// From this length on, the time of a piece's issue is noted. A launch can also take this long to begin.
pub(super) const TIMED: Micros = 50;
/// A lane that has not moved for this long counts as running long work, whatever was forecast.
const STALL: Micros = 500;

/// A share of all the device's processors.
pub(super) const WHOLE: u64 = 1 << 16;
const THREADS_PER_PROCESSOR: u64 = 2048;
const BLOCKS_PER_PROCESSOR: u64 = 32;
const BYTES_PER_MICROSECOND: usize = 50_000;

const SLOTS: usize = 4096;
/// The bits of a kind that stand for its call site alone.
const SITE: u32 = 0x7fe;

/// What is known of a piece of work before it runs.
#[derive(Clone, Copy)]
pub(crate) struct Cost {
    /// Pieces of one kind are expected to take as long. Zero if nothing is to be learnt.
    pub(super) kind: u32,
    pub(super) length: Micros,
    /// In threads of a processor, where a small block counts as more. Absent where the work's grids are not known.
    threads: Option<u64>,
    /// It can wait for other ranks, so it is long whatever its length.
    pub(super) open_ended: bool,
}

impl Cost {
    /// Work that only waits.
    pub const NOTHING: Self = Self { kind: 0, length: 0, threads: Some(0), open_ended: false };
    /// A built-in move that is over in about the time of its launch.
    pub const TINY: Self = Self { length: 2, ..Self::NOTHING };
    /// A wait for work that is not ours.
    pub const OUTSIDE: Self = Self { length: UNKNOWN, ..Self::NOTHING };
    /// A run of these on a lane counts as one piece of unknown length.
    pub const COLLECTIVE: Self = Self { length: LIGHT, open_ended: true, ..Self::NOTHING };

    pub fn of_copy(bytes: usize) -> Self {
        Self { length: (bytes / BYTES_PER_MICROSECOND) as Micros + 2, ..Self::NOTHING }
    }

    /// How much room a grid takes.
    #[inline(always)]
    pub fn threads_of(geometry: &Geometry) -> u64 {
        let volume = |[x, y, z]: [u32; 3]| (u64::from(x) * u64::from(y)).saturating_mul(z.into());
        let block = volume(geometry.threads).max(THREADS_PER_PROCESSOR / BLOCKS_PER_PROCESSOR);
        volume(geometry.blocks).saturating_mul(block)
    }

    pub fn with_threads(self, threads: Option<u64>) -> Self {
        Self { threads, ..self }
    }

    #[inline(always)]
    pub(super) fn is_long(&self) -> bool {
        self.length >= HORIZON || self.open_ended
    }

    /// How much of a device with so many processors it takes. Four pieces with unknown grids are taken to fill it.
    pub(super) fn share(&self, processors: u32) -> u64 {
        let all = u64::from(processors.max(1)) * THREADS_PER_PROCESSOR;
        self.threads.map_or(WHOLE / 4, |threads| threads.min(all) * WHOLE / all)
    }
}

pub(super) struct Lengths {
    /// Each has a kind and its length. A kind lies in one of two, and can be pushed out.
    slots: Box<[AtomicU64; SLOTS]>,
    /// By call site, for how many more launches it counts as having lately been long.
    doubts: Box<[AtomicU8; SITE as usize + 1]>,
}

impl Lengths {
    pub fn new() -> Self {
        Self {
            slots: Box::new([const { AtomicU64::new(0) }; _]),
            doubts: Box::new([const { AtomicU8::new(0) }; _]),
        }
    }

    #[inline(always)]
    fn slots(&self, kind: u32) -> [&AtomicU64; 2] {
        let first = (kind >> (u32::BITS - SLOTS.ilog2())) as usize;
        [&self.slots[first], &self.slots[first ^ 1]]
    }

    #[inline(always)]
    pub fn get(&self, kind: u32) -> Option<Micros> {
        let found =
            self.slots(kind).into_iter().map(|slot| slot.load(Relaxed)).find(|it| (it >> 32) as u32 == kind);
        found.map(|it| Micros::from(it as u32))
    }

    /// Whether the kind's call site has been long within its last 255 short launches. This counts as one.
    #[inline(always)]
    pub fn was_lately_long(&self, kind: u32) -> bool {
        let doubt = &self.doubts[(kind & SITE) as usize];
        let left = doubt.load(Relaxed).checked_sub(1).filter(|_| kind != 0);
        left.inspect(|&left| doubt.store(left, Relaxed)).is_some()
    }

    /// Notes that a piece of this kind took at least `least`, and at most `most` if it has ended.
    fn bound(&self, kind: u32, least: Micros, most: Option<Micros>) {
        if least >= HORIZON && kind != 0 {
            self.doubts[(kind & SITE) as usize].store(u8::MAX, Relaxed);
        }
        let length = match (self.get(kind), most) {
            _ if kind == 0 => return,
            (Some(known), _) if least > known + TIMED => least,
            (Some(known), Some(most)) if most < known => most,
            (None, Some(most)) if most <= HORIZON / 4 || most <= 2 * least => most,
            (None, None) if least > UNKNOWN => least,
            _ => return,
        };
        let slots = self.slots(kind);
        let with = |wanted: u32| slots.into_iter().find(|slot| (slot.load(Relaxed) >> 32) as u32 == wanted);
        let slot = with(kind).or_else(|| with(0)).unwrap_or(slots[fastrand::usize(..2)]);
        slot.store(u64::from(kind) << 32 | length.clamp(1, u32::MAX.into()), Relaxed);
    }
}

/// What the last looks at a lane have shown.
#[derive(Default)]
pub(super) struct Progress {
    completed: u64,
    /// The work at its head began no earlier than this, and had begun by then.
    earliest: Micros,
    since: Option<Micros>,
    /// When that work was last seen unfinished.
    looked: Micros,
}

impl Timeline {
    /// The cost of a launch. Its kind is its kernel, its call site and the magnitude of its grid.
    #[inline(always)]
    pub fn cost_of_launch(&self, kernel: usize, site: usize, geometry: &Geometry) -> Cost {
        let threads = Cost::threads_of(geometry);
        Cost {
            threads: Some(threads),
            ..self.cost_of(kernel ^ (threads.leading_zeros() as usize) << 48, site)
        }
    }

    /// The cost of `what` from a call site, whose grids are not known.
    #[inline(always)]
    pub fn cost_of(&self, what: usize, site: usize) -> Cost {
        let mix = |bits: u64| bits.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(32);
        let kind = mix(mix(what as u64) ^ site as u64) as u32 & !SITE | mix(site as u64) as u32 & SITE | 1;
        Cost { kind, length: self.lengths.get(kind).unwrap_or(UNKNOWN), threads: None, open_ended: false }
    }

    /// Learns from how far the lane has come. At the time `looked`, the rest of its work was unfinished.
    pub(super) fn observe(&self, lane: &Lane, looked: Option<Micros>) {
        let Some(mut seen) = lane.progress.try_lock() else { return };
        let (completed, moved) = (lane.completed(), lane.completed() > seen.completed);
        if moved {
            let now = self.micros();
            self.learn_from_ended(lane, &seen, completed, now);
            let since = (lane.sent() > completed).then_some(now);
            *seen = Progress { completed, earliest: seen.looked, since, looked: seen.looked };
        }
        let mut running = 0;
        if let Some(looked) = looked.filter(|_| lane.sent() > completed) {
            let issued = lane.entry(completed + 1).issued.load(Relaxed);
            let since = *seen.since.get_or_insert(if issued > 0 { issued } else { looked });
            (running, seen.looked) = (looked.saturating_sub(since), looked.max(seen.looked));
            let head = completed + 1..=lane.last_sharing_event(completed + 1);
            self.learn_from_head(lane, head, self.uncrowded(lane.own_part(completed + 1, running)), None);
        }
        let stalled = self.uncrowded(running) > STALL;
        if (moved || looked.is_some()) && lane.stalled.load(Relaxed) != stalled {
            lane.stalled.store(stalled, Relaxed);
        }
    }

    fn learn_from_ended(&self, lane: &Lane, seen: &Progress, completed: u64, now: Micros) {
        let (first, issued) = (seen.completed + 1, lane.entry(seen.completed + 1).issued.load(Relaxed));
        // The ring has forgotten work that is long past.
        if !lane.remembers(seen.completed) {
            return;
        }
        let least = seen
            .since
            .map_or(0, |since| self.uncrowded(lane.own_part(first, seen.looked.saturating_sub(since))));
        let most = now.saturating_sub(seen.earliest.max(issued));
        let last = lane.last_sharing_event(first).min(completed);
        self.learn_from_head(lane, first..=last, least, Some(most));

        // All of it, or else all but the head, ran since the last look.
        let from = if seen.since.is_some() { last + 1 } else { first };
        let elapsed = now.saturating_sub(seen.looked.max(issued));
        if lane.between(from - 1, completed) > elapsed || lane.timed.load(Relaxed) >= from {
            self.fit_into(lane, from..=completed, elapsed, now);
        }
    }

    /// Bounds the work at the lane's head: one piece, or a batch, of which nothing tells the members apart.
    fn learn_from_head(&self, lane: &Lane, head: RangeInclusive<u64>, least: Micros, most: Option<Micros>) {
        let (first, last) = (*head.start(), *head.end());
        let (kind, forecast) = (|at| lane.entry(at).kind.load(Relaxed), lane.between(first - 1, last));
        if first == last {
            self.lengths.bound(kind(first), least, most);
        } else if least > 2 * (forecast + TIMED) {
            head.for_each(|at| self.lengths.bound(kind(at), least, None));
        } else if let Some(most) = most.filter(|&most| most < forecast) {
            self.fit_into(lane, head, most, self.micros());
        }
    }

    /// Notes that all this work ran within `elapsed`, and had ended by `now`.
    fn fit_into(&self, lane: &Lane, work: RangeInclusive<u64>, elapsed: Micros, now: Micros) {
        let kinds = || work.clone().map(|at| lane.entry(at)).map(|it| (it.kind.load(Relaxed), it));
        let known = |kind| self.lengths.get(kind).filter(|_| kind != 0);
        let total =
            kinds().filter_map(|(kind, it)| known(kind).map(|_| Micros::from(it.length.load(Relaxed))));
        let total = total.sum::<Micros>().max(elapsed).max(1);
        // Each is scaled from the length that it was issued with, as its kind can come several times.
        for (kind, entry) in kinds() {
            let (length, since_issue) =
                (Micros::from(entry.length.load(Relaxed)), now.saturating_sub(entry.issued.load(Relaxed)));
            let most = known(kind).map_or(elapsed, |_| (length * elapsed).div_ceil(total));
            self.lengths.bound(kind, 0, Some(most.min(since_issue)));
        }
    }

    /// When the work at the lane's head is forecast to end, if it is long enough to tell.
    pub(super) fn head_due(&self, lane: &Lane) -> Option<Micros> {
        let kind = Some(lane.entry(lane.completed() + 1).kind.load(Relaxed)).filter(|&kind| kind != 0)?;
        let (since, forecast) =
            (lane.progress.try_lock()?.since?, lane.entry(lane.completed() + 1).length.load(Relaxed));
        self.lengths
            .get(kind)
            .filter(|_| Micros::from(forecast) > TIMED)
            .map(|_| since + Micros::from(forecast))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forecast_changes_only_when_it_is_contradicted() {
        let (lengths, kind) = (Lengths::new(), 77);
        let bounds = [
            (0, Some(900)),
            (0, Some(200)),
            (0, Some(900)),
            (0, Some(5)),
            (40, None),
            (3000, None),
            (2900, Some(9000)),
        ];
        let forecasts = bounds.map(|(least, most)| {
            lengths.bound(kind, least, most);
            lengths.get(kind)
        });
        assert_eq!(forecasts, [None, Some(200), Some(200), Some(5), Some(5), Some(3000), Some(3000)]);
    }

    #[test]
    fn two_kinds_can_have_the_same_first_slot() {
        let lengths = Lengths::new();
        [1, 3].into_iter().for_each(|kind| lengths.bound(kind, 0, Some(kind.into())));
        assert_eq!([1, 3, 5].map(|kind| lengths.get(kind)), [Some(1), Some(3), None]);
    }
}
