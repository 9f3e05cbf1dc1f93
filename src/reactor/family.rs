//! What the timelines of one context share: its hardware queues, and its quiet moments.
//!
//! Some driver calls wait for every running kernel, and block all other threads' launches meanwhile. Such a call is
//! made when no long work is running, and nothing is issued until it returns.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};
use std::sync::{Arc, LazyLock, Weak};
use std::time::{Duration, Instant};

use super::Timeline;
use super::lane::Lane;
use super::lengths::Cost;
use super::policy::Full;
use crate::backend::Code;
use crate::threads::{Mutex, rank};

/// How long it holds long work back at first and at most. The time doubles with each try.
const HOLD: std::ops::Range<Duration> = Duration::from_millis(25)..Duration::from_millis(1600);
/// Short work that takes longer than this to drain was forecast wrongly.
const DRAIN: Duration = Duration::from_millis(4);

/// As the driver reads it.
static QUEUES: LazyLock<usize> = LazyLock::new(|| {
    let set = std::env::var("CUDA_DEVICE_MAX_CONNECTIONS").ok().and_then(|text| text.trim().parse().ok());
    set.filter(|count| (1..=32).contains(count)).unwrap_or(8)
});

/// What may be issued: all, only short work, or nothing.
const ALL: u8 = 0;
const SHORT: u8 = 1;
const NOTHING: u8 = 2;

/// How much a call that needs a quiet moment may delay other work.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Need {
    /// Something waits for it, so it holds long work back.
    Soon,
    /// It takes a moment that comes by itself.
    Whenever,
}

#[derive(Default)]
pub(crate) struct Family {
    /// Its driver has calls that wait for running kernels.
    waits: bool,
    members: Mutex<Vec<Weak<Timeline>>>,
    admits: AtomicU8,
    openings: AtomicU64,
    /// Launches may be waiting behind long work. Written under `members`.
    queued: AtomicBool,
    /// Held while `admits` is not `ALL`.
    quieting: Mutex<(), { rank::QUIET }>,
}

struct Reopen<'a>(&'a Family);

impl Drop for Reopen<'_> {
    fn drop(&mut self) {
        self.0.admit(ALL);
    }
}

impl Family {
    pub fn new(waits: bool) -> Arc<Self> {
        Arc::new(Self { waits, ..Self::default() })
    }

    pub(super) fn has_calls_that_wait(&self) -> bool {
        self.waits
    }

    pub fn add(&self, timeline: &Arc<Timeline>) {
        self.members.lock().push(Arc::downgrade(timeline));
    }

    pub(super) fn members(&self) -> Vec<Arc<Timeline>> {
        self.members.lock().iter().filter_map(Weak::upgrade).collect()
    }

    /// As [`Timeline::forget`], for all its members.
    pub fn forget(&self, picked: &dyn Fn(&Code) -> bool) {
        self.members().iter().for_each(|timeline| timeline.forget(picked));
    }

    /// Lets launches wait on `lane` until it reaches `until`, if that leaves two hardware queues. With one,
    /// short kernels were seen to wait.
    pub(super) fn take_queue(&self, lane: &Lane, until: u64) -> bool {
        let (waits, members) = (Lane::takes_a_queue, self.members());
        let _one_at_a_time = self.members.lock();
        self.queued.store(true, Relaxed);
        let taken = || members.iter().flat_map(|it| it.lanes()).filter(|lane| waits(lane)).count();
        let free = waits(lane) || taken() + 2 < *QUEUES;
        free.then(|| lane.waits_until.fetch_max(until, Relaxed));
        free
    }

    /// Whether any launch waits behind long work.
    pub(super) fn has_taken_queues(&self) -> bool {
        self.queued.load(Relaxed) && {
            let members = self.members();
            let _one_at_a_time = self.members.lock();
            let any = members.iter().flat_map(|it| it.lanes()).any(Lane::takes_a_queue);
            self.queued.store(any, Relaxed);
            any
        }
    }

    /// Checks that work may go on a lane. It is asked again once the lane is held.
    #[inline(always)]
    pub(super) fn check(&self, cost: &Cost, urgent: bool) -> Result<(), Full> {
        if self.admits.load(SeqCst) == ALL {
            return Ok(());
        }
        let (since, admits) = (self.openings(), self.admits.load(SeqCst));
        let passes = admits == ALL || (admits == SHORT && (urgent || !cost.is_long()));
        if passes { Ok(()) } else { Err(Full::Quiet(since)) }
    }

    /// How often it has begun to admit more.
    pub fn openings(&self) -> u64 {
        self.openings.load(SeqCst)
    }

    /// Checks that no call which blocks other threads may be inside the driver.
    #[inline]
    pub fn check_open(&self) -> Result<(), Full> {
        self.check(&Cost::NOTHING, true)
    }

    /// Makes a driver call that would wait for running kernels, when there are none. Blocks.
    pub fn quietly<T>(&self, need: Need, call: impl FnOnce() -> T) -> T {
        let (start, mut hold) = (Instant::now(), HOLD.start);
        loop {
            let quieting = self.quieting.lock();
            let reopen = Reopen(self);
            if !self.waits || self.await_quiet(if need == Need::Soon { hold } else { Duration::ZERO }) {
                return call();
            }
            drop(reopen);
            // Long work has its turn now, so no other caller may hold it back.
            let _quieting = (need == Need::Soon).then_some(quieting);
            sleep(if need == Need::Soon { hold / 4 } else { pause_after(start) });
            hold = (2 * hold).min(HOLD.end);
        }
    }

    /// As [`quietly`](Self::quietly), but it gives up unless only short work is in the way. Blocks.
    pub(super) fn if_quiet<T>(&self, call: impl FnOnce() -> T) -> Option<T> {
        let _quieting = self.quieting.try_lock().filter(|_| !self.has_lent_lanes())?;
        let _reopen = Reopen(self);
        (self.await_quiet(Duration::ZERO) && !self.has_lent_lanes()).then(call)
    }

    fn has_lent_lanes(&self) -> bool {
        self.members().iter().flat_map(|it| it.lanes()).any(|lane| lane.lent.load(SeqCst))
    }

    fn restrict(&self, to: u8) {
        self.admits.store(to, SeqCst);
        // Whoever holds a lane now either commits, or has seen the change.
        self.members().iter().flat_map(|it| it.lanes()).for_each(|lane| drop(lane.tail.lock()));
    }

    /// Holds long work back for up to `hold`. If it returns true, nothing runs and nothing is admitted.
    fn await_quiet(&self, hold: Duration) -> bool {
        let start = Instant::now();
        loop {
            if !self.any_lane(Lane::has_long_work) && self.drain(DRAIN + hold / 8) {
                return true;
            }
            if start.elapsed() >= hold {
                return false;
            }
            self.admit(SHORT);
            sleep(pause_after(start));
        }
    }

    fn drain(&self, limit: Duration) -> bool {
        self.restrict(NOTHING);
        let start = Instant::now();
        loop {
            // An open stream task may have launched something. One that stays open may be waiting for this call.
            let lent = self.has_lent_lanes();
            let idle = !self.any_lane(|lane| lane.in_flight() > 0);
            if (idle && !lent) || start.elapsed() > limit || self.any_lane(Lane::has_long_work) {
                return idle;
            }
            std::thread::yield_now();
        }
    }

    /// It asks the driver first. Nothing runs on a device that has failed.
    fn any_lane(&self, picked: impl Fn(&Lane) -> bool) -> bool {
        self.members().iter().any(|timeline| {
            let busy = || timeline.lanes().filter(|lane| lane.in_flight() > 0);
            timeline.health().is_ok()
                && busy().all(|lane| timeline.refresh(lane).is_ok())
                && busy().any(&picked)
        })
    }

    fn admit(&self, what: u8) {
        if self.admits.swap(what, SeqCst) > what {
            self.openings.fetch_add(1, SeqCst);
            self.members().iter().for_each(|timeline| timeline.announce_room());
        }
    }
}

fn pause_after(start: Instant) -> Duration {
    (start.elapsed() / 16).clamp(Duration::from_micros(100), Duration::from_millis(2))
}

fn sleep(time: Duration) {
    crate::exit::unguarded(|| std::thread::sleep(time));
}
