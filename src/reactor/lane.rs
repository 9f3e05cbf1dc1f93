//! One stream of a pool, with its events and its waiters.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{self, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::Waker;
use std::time::Instant;

use crossbeam_utils::CachePadded;

use super::Haste;
use super::batch::Batch;
use super::forecast::Kind;
use super::lengths::{Cost, Micros, Progress};
use super::pace::HORIZON;
use super::sync::{AtomicBool, AtomicU64, AtomicUsize, Mutex, MutexGuard};
use crate::backend::{Event, Priority, Stream};
use crate::label::Label;
use crate::order::Tickets;
use crate::threads::rank;
use crate::trace::Stamp;

/// The lanes that each engine has from the start.
pub(super) const LANES: usize = 37;

/// By priority, the streams that it keeps for more lanes. Making a stream later can wait for running kernels.
pub(super) const MORE: [usize; 3] = [44, 120, 28];

pub(crate) const MOST_LANES: usize = LANES + MORE[0] + MORE[1] + MORE[2];

/// The lane numbers that each engine takes up. A power of two, as every ticket is divided by it.
pub(super) const NUMBERS: usize = MOST_LANES.next_power_of_two();

/// The size of a lane's event ring.
pub(super) const RING: usize = 256;

/// In [`Lane::owed`]: every ticket has its event.
pub(super) const RECORDED: u64 = u64::MAX;

pub(super) type TailGuard<'a> = MutexGuard<'a, Tail, { rank::TAIL }>;

/// What a lane is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    Compute(Priority),
    /// One lane, which waits for no kernel. The GPU would run two in turns of many copies each.
    Upload,
    /// Copies from other devices.
    Peer,
    Download,
    /// Lent to stream tasks, whose closures can keep a lane for long.
    Lent(Priority),
}

impl Class {
    /// In the order of their lanes.
    pub const ALL: [Self; 9] = [
        Self::Compute(Priority::High),
        Self::Upload,
        Self::Peer,
        Self::Download,
        Self::Compute(Priority::Normal),
        Self::Compute(Priority::Low),
        Self::Lent(Priority::High),
        Self::Lent(Priority::Normal),
        Self::Lent(Priority::Low),
    ];

    #[inline]
    pub fn lanes(self) -> Range<usize> {
        match self {
            Self::Compute(Priority::High) => 0..4,
            Self::Upload => 4..5,
            Self::Peer => 5..6,
            Self::Download => 6..9,
            Self::Compute(Priority::Normal) => 9..17,
            Self::Compute(Priority::Low) => 17..21,
            Self::Lent(Priority::High) => 21..25,
            Self::Lent(Priority::Normal) => 25..33,
            Self::Lent(Priority::Low) => 33..LANES,
        }
    }

    /// How many lanes it can have.
    pub(super) fn most(self) -> usize {
        match self {
            Self::Compute(_) => NUMBERS,
            Self::Download | Self::Lent(_) => 4 * self.lanes().len(),
            Self::Upload | Self::Peer => 1,
        }
    }

    /// Whether work of this class can go straight behind its predecessor on such a lane.
    #[inline(always)]
    pub(super) fn may_follow_on(self, lane: Self) -> bool {
        self == lane || matches!((self, lane), (Self::Compute(ours), Self::Lent(theirs)) if ours == theirs)
    }

    pub fn priority(self) -> Priority {
        match self {
            Self::Compute(priority) | Self::Lent(priority) => priority,
            Self::Upload | Self::Peer | Self::Download => Priority::Normal,
        }
    }
}

pub(super) enum Waiter {
    /// With the time at which to wake it early, if its end has been forecast.
    Task(Waker, Option<Instant>),
    Call(Box<dyn FnOnce() + Send>, Haste),
}

impl Waiter {
    pub fn is_prompt(&self) -> bool {
        !matches!(self, Self::Call(_, Haste::Lazy))
    }
}

/// A waiter's sequence number, and its number among the lane's waiters.
pub(super) type Key = (u64, u64);

#[derive(Default)]
pub(super) struct Waiters {
    pub by_sequence: BTreeMap<Key, Waiter>,
    pub next: u64,
}

/// What only the thread that is issuing on a lane touches.
pub(super) struct Tail {
    /// For each lane of the runtime, the latest work that this one has waited for. It grows on demand.
    pub waited: Vec<u64>,
    /// The tasks in flight, by ring slot, to name them after a fault.
    pub labels: Box<[Option<Label>; RING]>,
    /// The ring's own events, which are made on first use.
    pub events: Box<[usize; RING]>,
    pub tasks: u64,
    /// How many of them went in the graph of a batch.
    pub batched: u64,
    /// The launches that have their tickets, and have not gone to the driver.
    pub batch: Batch,
    /// All that is in flight up to this sequence number is tiny, and waits for nothing.
    pub tiny: u64,
    /// While tracing: the start of the work that is being issued, and what it waits for.
    pub started: Option<Box<(Stamp, Tickets)>>,
}

/// What a lane remembers of one piece of work. Only the holder of the lane writes it.
#[derive(Default)]
pub(super) struct Entry {
    /// A late reader of a reused event waits for later work, which is harmless.
    pub event: atomic::AtomicUsize,
    /// When it is forecast to end, on a clock of the lane's own that runs only while there is work.
    pub end: atomic::AtomicU64,
    /// The time of its issue, or zero if that was not noted.
    pub issued: atomic::AtomicU64,
    pub kind: atomic::AtomicU32,
    pub length: atomic::AtomicU32,
}

pub(super) struct Lane {
    /// The number within the runtime, as in its tickets.
    pub number: usize,
    pub stream: Stream,
    pub class: Class,
    /// Its number among those of its class.
    position: usize,
    title: OnceLock<Arc<str>>,
    /// It is the last of its priority or class, and is kept for short work.
    pub only_short: bool,
    ring: Box<[Entry; RING]>,
    pub tail: Mutex<Tail, { rank::TAIL }>,
    pub issued: AtomicU64,
    /// The first sequence number whose event has not been recorded.
    pub owed: AtomicU64,
    /// When its batch was opened, or zero if it has none. Set only under `tail`.
    pub opened: atomic::AtomicU64,
    /// The timeline's clock when the lane was last used.
    pub used: AtomicU64,
    /// A stream task has the stream to itself. Set only under `tail`.
    pub lent: AtomicBool,
    /// The work at its head has been running for long.
    pub stalled: atomic::AtomicBool,
    /// Its last work that is long or waits for something long, and that length.
    pub last_long: atomic::AtomicU64,
    pub longest: atomic::AtomicU64,
    /// The first and the last of its latest run of collectives, any of which can be the one that waits.
    pub open_ended: [atomic::AtomicU64; 2],
    /// Its last work whose length is worth a close look.
    pub timed: atomic::AtomicU64,
    /// Until it has come this far, a launch of its own waits in a hardware queue.
    pub waits_until: atomic::AtomicU64,
    pub progress: parking_lot::Mutex<Progress>,
    pub completed: CachePadded<AtomicU64>,
    pub waiters: Mutex<Waiters>,
    /// The size of `waiters`, and how many of them are prompt.
    pub watchers: AtomicUsize,
    pub prompt: AtomicUsize,
}

impl Lane {
    pub fn new(number: usize, (class, position): (Class, usize), stream: Stream) -> Self {
        let [opened, last_long, longest, timed, waits_until] = Default::default();
        Self {
            number,
            class,
            stream,
            position,
            title: OnceLock::new(),
            only_short: false,
            ring: Box::new(std::array::from_fn(|_| Entry::default())),
            tail: Mutex::new(Tail {
                tiny: 0,
                events: Box::new([0; RING]),
                waited: Vec::new(),
                labels: Box::new([None; RING]),
                tasks: 0,
                batched: 0,
                batch: Batch::default(),
                started: None,
            }),
            issued: AtomicU64::new(0),
            owed: AtomicU64::new(RECORDED),
            opened,
            used: AtomicU64::new(0),
            lent: AtomicBool::new(false),
            stalled: false.into(),
            last_long,
            longest,
            open_ended: Default::default(),
            timed,
            waits_until,
            progress: Default::default(),
            completed: CachePadded::default(),
            waiters: Mutex::default(),
            watchers: AtomicUsize::new(0),
            prompt: AtomicUsize::new(0),
        }
    }

    pub fn title(&self) -> Arc<str> {
        Arc::clone(self.title.get_or_init(|| self.describe().into()))
    }

    fn describe(&self) -> String {
        let kind = match self.class {
            Class::Compute(Priority::Normal) => "compute".into(),
            Class::Compute(priority) => format!("{priority:?} priority"),
            Class::Lent(Priority::Normal) => "stream tasks".into(),
            Class::Lent(priority) => format!("{priority:?} priority stream tasks"),
            other => format!("{other:?}"),
        };
        format!("{} {}", kind.to_lowercase(), self.position)
    }

    #[inline]
    pub fn slot(sequence: u64) -> usize {
        sequence as usize % RING
    }

    /// Tasks are alike if they come from one call site, and copies if they go the same way.
    pub fn kind_of(&self, sequence: u64) -> Kind {
        let label = self.tail.try_lock().and_then(|tail| tail.labels[Self::slot(sequence)]);
        Kind::of(label.map_or(self.class.lanes().start, |label| label.site.id()))
    }

    #[inline(always)]
    pub fn has_event(&self, sequence: u64) -> bool {
        sequence < self.owed.load(Ordering::Acquire)
    }

    #[inline(always)]
    pub fn has_open_batch(&self) -> bool {
        self.opened.load(Ordering::SeqCst) != 0
    }

    /// The last work that the driver has been given.
    pub fn sent(&self) -> u64 {
        let issued = self.issued();
        if self.has_open_batch() { issued.min(self.owed.load(Ordering::Acquire) - 1) } else { issued }
    }

    /// The last work that is seen to end together with `sequence`, as the members of a batch are.
    pub fn last_sharing_event(&self, sequence: u64) -> u64 {
        let shares = |&later: &u64| self.has_event(later) && self.event(later) == self.event(sequence);
        (sequence + 1..=self.issued()).take_while(shares).last().unwrap_or(sequence)
    }

    #[inline]
    pub fn event(&self, sequence: u64) -> Event {
        Event(self.entry(sequence).event.load(Ordering::Acquire))
    }

    #[inline(always)]
    pub fn entry(&self, sequence: u64) -> &Entry {
        &self.ring[Self::slot(sequence)]
    }

    pub fn remembers(&self, sequence: u64) -> bool {
        self.issued() + 1 < sequence + RING as u64
    }

    /// The forecast time from the end of one piece of work to the end of a later one.
    #[inline(always)]
    pub fn between(&self, first: u64, last: u64) -> Micros {
        self.entry(last)
            .end
            .load(Ordering::Relaxed)
            .saturating_sub(self.entry(first).end.load(Ordering::Relaxed))
    }

    /// How much of its time at the head a piece has surely run, and not waited for other lanes.
    pub fn own_part(&self, sequence: u64, at_head: Micros) -> Micros {
        let length = self.entry(sequence).length.load(Ordering::Relaxed);
        let delay = self.between(sequence - 1, sequence).saturating_sub(length.into());
        if delay < HORIZON { at_head.saturating_sub(2 * delay) } else { 0 }
    }

    #[inline(always)]
    pub fn takes(&self, cost: &Cost) -> bool {
        !self.only_short || !cost.is_long()
    }

    pub fn hold(&self) -> TailGuard<'_> {
        self.tail.lock()
    }

    pub fn try_hold(&self) -> Option<TailGuard<'_>> {
        self.tail.try_lock()
    }

    /// Sequentially consistent, like the store in `LaneGuard::finish`, against the reactor's `idle`.
    #[inline]
    pub fn issued(&self) -> u64 {
        self.issued.load(Ordering::SeqCst)
    }

    #[inline]
    pub fn completed(&self) -> u64 {
        self.completed.load(Ordering::Acquire)
    }

    #[inline]
    pub fn in_flight(&self) -> u64 {
        self.issued().saturating_sub(self.completed())
    }
}
