//! One stream of a pool, with its events and its waiters.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::task::Waker;
use std::time::Instant;

use crossbeam_utils::CachePadded;

use super::Haste;
use super::forecast::Kind;
use super::sync::{AtomicBool, AtomicU64, AtomicUsize, Mutex};
use crate::backend::{Event, Priority, Stream};
use crate::error::Label;
use crate::order::Tickets;
use crate::trace::Stamp;

/// The lanes of one device.
pub(crate) const LANES: usize = 21;

/// The most work in flight on a lane. The driver blocks the 1,021st launch on a hardware queue, and
/// puts several streams on one queue once more than eight are busy.
pub(super) const DEPTH: u64 = 248;

/// The size of a lane's event ring. It exceeds `DEPTH`, so only complete events are recorded again.
const RING: usize = 256;

/// What a lane is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    Compute(Priority),
    /// One lane, which waits for no kernel. The GPU would run two in turns of many copies each.
    Upload,
    /// Copies from other devices.
    Peer,
    Download,
}

impl Class {
    /// In the order of their lanes, which is also that of urgency.
    pub const ALL: [Self; 6] = [
        Self::Compute(Priority::High),
        Self::Upload,
        Self::Peer,
        Self::Download,
        Self::Compute(Priority::Normal),
        Self::Compute(Priority::Low),
    ];

    #[inline]
    pub fn lanes(self) -> Range<usize> {
        match self {
            Self::Compute(Priority::High) => 0..4,
            Self::Upload => 4..5,
            Self::Peer => 5..6,
            Self::Download => 6..9,
            Self::Compute(Priority::Normal) => 9..17,
            Self::Compute(Priority::Low) => 17..LANES,
        }
    }

    pub fn priority(self) -> Priority {
        match self {
            Self::Compute(priority) => priority,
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
    pub tasks: u64,
    /// All that is in flight up to this sequence number is brief, and waits for nothing.
    pub brisk: u64,
    /// While tracing: the start of the work that is being issued, and what it waits for.
    pub started: Option<Box<(Stamp, Tickets)>>,
}

pub(super) struct Lane {
    /// The number within the runtime, as in its tickets.
    pub number: usize,
    pub stream: Stream,
    /// Made on first use. A late reader of a reused event waits for later work, which is harmless.
    pub events: Box<[std::sync::atomic::AtomicUsize; RING]>,
    pub tail: Mutex<Tail>,
    pub issued: AtomicU64,
    /// The timeline's clock when the lane was last used.
    pub used: AtomicU64,
    /// A stream task has the stream to itself. Set only under `tail`.
    pub lent: AtomicBool,
    /// Held tasks are queued for the lane, and new ones must not pass them.
    pub reserved: AtomicBool,
    /// The work at its head has been running for long.
    pub stalled: AtomicBool,
    pub completed: CachePadded<AtomicU64>,
    pub waiters: Mutex<Waiters>,
    /// The size of `waiters`, and how many of them are prompt.
    pub watchers: AtomicUsize,
    pub prompt: AtomicUsize,
}

impl Lane {
    pub fn new(number: usize, stream: Stream) -> Self {
        Self {
            number,
            stream,
            events: Box::new([const { std::sync::atomic::AtomicUsize::new(0) }; RING]),
            tail: Mutex::new(Tail {
                brisk: 0,
                waited: Vec::new(),
                labels: Box::new([None; RING]),
                tasks: 0,
                started: None,
            }),
            issued: AtomicU64::new(0),
            used: AtomicU64::new(0),
            lent: AtomicBool::new(false),
            reserved: AtomicBool::new(false),
            stalled: AtomicBool::new(false),
            completed: CachePadded::default(),
            waiters: Mutex::default(),
            watchers: AtomicUsize::new(0),
            prompt: AtomicUsize::new(0),
        }
    }

    pub fn title(&self) -> String {
        let lane = self.number % LANES;
        let class =
            Class::ALL.into_iter().find(|class| class.lanes().contains(&lane)).unwrap_or(Class::Upload);
        let kind = match class {
            Class::Compute(Priority::Normal) => "compute".into(),
            Class::Compute(priority) => format!("{priority:?} priority"),
            other => format!("{other:?}"),
        };
        format!("{} {}", kind.to_lowercase(), lane - class.lanes().start)
    }

    #[inline]
    pub fn slot(sequence: u64) -> usize {
        sequence as usize % RING
    }

    /// Tasks are alike if they come from one call site, and copies if they go the same way.
    pub fn kind_of(&self, sequence: u64) -> Kind {
        let label = self.tail.try_lock().and_then(|tail| tail.labels[Self::slot(sequence)]);
        let class = || Class::ALL.iter().position(|class| class.lanes().contains(&(self.number % LANES)));
        Kind::of(label.map_or_else(|| class().unwrap_or(0), |label| std::ptr::from_ref(label.site).addr()))
    }

    #[inline]
    pub fn event(&self, sequence: u64) -> Event {
        Event(self.events[Self::slot(sequence)].load(Ordering::Acquire))
    }

    /// Sequentially consistent, like the store in `LaneGuard::commit`, against the reactor's `idle`.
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
