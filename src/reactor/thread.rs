//! The reactor thread: it queries events, wakes waiters, and otherwise sleeps.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Waker;
use std::time::{Duration, Instant};

use super::Timeline;
use super::lane::{LANES, Lane, Waiter};
use super::sync::{self, JoinHandle, LINGER};
use crate::error::Result;
use crate::{exit, threads};

/// The period at which work that nobody waits for is retired.
const LAZY: Duration = Duration::from_millis(1);
/// A lane that has not moved for this long is avoided by unrelated work.
const STALL: Duration = Duration::from_micros(500);

/// The sleeps before work that has been forecast to end.
const DOZE: Range<Duration> = Duration::from_micros(150)..Duration::from_micros(1500);

/// How a runtime trades the latency of an `await` against CPU time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Waiting {
    /// Spins briefly, then sleeps in proportion to how long the work has been running.
    #[default]
    Balanced,
    /// Each device's reactor thread spins for as long as anything is awaited.
    LowestLatency,
    /// Never spins, and sleeps about four times as long as `Balanced`.
    LowestCpu,
}

impl Waiting {
    /// How long to sleep when awaited work was last seen to move `age` ago.
    fn pause(self, age: Duration) -> Option<Duration> {
        let micros = Duration::from_micros;
        match self {
            Self::LowestLatency => None,
            Self::Balanced if age < micros(60) => None,
            Self::Balanced => Some((age / 32).clamp(micros(40), micros(1500))),
            Self::LowestCpu => Some((age / 8).clamp(micros(200), micros(10_000))),
        }
    }
}

impl Timeline {
    /// Starts the reactor, which runs until [`stop`](Self::stop) and the end of all work.
    pub fn start(self: &Arc<Self>, index: usize) -> Result<JoinHandle<()>> {
        let timeline = Arc::clone(self);
        let handle = sync::spawn(format!("cutask-reactor{index}"), move || Reactor::new(&timeline).run())?;
        let _ = self.reactor.set(handle.thread().clone());
        Ok(handle)
    }

    pub fn stop(&self) {
        self.stopping.store(true, Ordering::SeqCst);
        self.poke();
    }
}

/// The early wake-up of a waiter whose end has been forecast.
enum Alarm {
    In(Duration),
    Due(Option<Waker>),
}

impl Alarm {
    /// Clears a `time` that has come, so that it is due only once.
    fn read(waker: &Waker, time: &mut Option<Instant>, now: Instant) -> Option<Self> {
        if let Some(left) = (*time)?.checked_duration_since(now) {
            return Some(Self::In(left));
        }
        *time = None;
        // A clone that panics must not end the reactor.
        let mut early = None;
        threads::contain(|| early = Some(waker.clone()));
        Some(Self::Due(early))
    }
}

struct Reactor<'a> {
    timeline: &'a Timeline,
    /// For each lane, how far it had come, and since when it has been busy there.
    seen: [(u64, Option<Instant>); LANES],
    /// When awaited work last moved, or a waiter arrived.
    news: Instant,
    last_busy: Instant,
    fired: Vec<Waiter>,
}

impl<'a> Reactor<'a> {
    fn new(timeline: &'a Timeline) -> Self {
        let now = sync::now();
        Self { timeline, seen: [(0, None); LANES], news: now, last_busy: now, fired: Vec::new() }
    }

    fn run(mut self) {
        sharpen_sleep();
        let timeline = self.timeline;
        loop {
            let now = sync::now();
            if timeline.poked.swap(false, Ordering::Acquire) {
                self.news = now;
            }
            // Read before it looks for work, so that it sees all that came before the stop.
            let stopping = timeline.stopping.load(Ordering::SeqCst);
            self.turn(now);
            if timeline.prompt.load(Ordering::Relaxed) > 0 {
                self.last_busy = now;
                match self.pause(now) {
                    Some(pause) => sync::park_timeout(pause),
                    // Yielding, because on a small machine the awaited work may need this core.
                    None => sync::yield_now(),
                }
            } else if self.busy() {
                self.last_busy = now;
                sync::park_timeout(LAZY);
            } else if stopping {
                return;
            } else if now - self.last_busy < LINGER {
                sync::park_timeout(LAZY);
            } else {
                // Either `rouse` sees the flag, or this sees the work that came before it.
                timeline.idle.store(true, Ordering::SeqCst);
                if !self.busy() {
                    sync::park();
                }
                timeline.idle.store(false, Ordering::SeqCst);
                self.last_busy = sync::now();
            }
        }
    }

    /// How long to sleep while something is awaited. It wakes a lone waiter whose work is nearly due.
    fn pause(&self, now: Instant) -> Option<Duration> {
        let (timeline, age) = (self.timeline, now - self.news);
        let usual = timeline.waiting.pause(age);
        if timeline.prompt.load(Ordering::Relaxed) != 1 {
            return usual;
        }
        let alarm = match timeline.lanes.iter().find(|lane| lane.prompt.load(Ordering::Relaxed) > 0) {
            Some(lane) => {
                match lane.waiters.lock().by_sequence.values_mut().take(4).find(|it| it.is_prompt()) {
                    Some(Waiter::Task(waker, time)) => Alarm::read(waker, time, now),
                    _ => None,
                }
            }
            None => (timeline.outsiders.lock().waiting.values_mut().next())
                .and_then(|(_, waker, time)| Alarm::read(waker, time, now)),
        };
        match alarm {
            None => usual,
            // The forecast can be wrong, so it still looks now and then.
            Some(Alarm::In(left)) => {
                let doze = (age / 3).clamp(DOZE.start, DOZE.end).min(left);
                Some(doze).filter(|_| timeline.waiting == Waiting::Balanced)
            }
            Some(Alarm::Due(waker)) => {
                threads::wake(waker);
                usual.map(|_| DOZE.start)
            }
        }
    }

    fn busy(&self) -> bool {
        let healthy = self.timeline.health().is_ok();
        let busy =
            |lane: &Lane| lane.watchers.load(Ordering::SeqCst) > 0 || (healthy && lane.in_flight() > 0);
        self.timeline.lanes.iter().any(busy)
    }

    fn turn(&mut self, now: Instant) {
        let timeline = self.timeline;
        let _alive = exit::guard();
        if timeline.wake_outsiders() {
            self.news = now;
        }
        for (index, lane) in timeline.lanes.iter().enumerate() {
            // A fault is latched in the timeline, and read back below.
            let _ = timeline.refresh(lane);
            self.note_progress(index, lane, now);
            if lane.watchers.load(Ordering::Relaxed) > 0 {
                self.fire(lane, if timeline.health().is_ok() { lane.completed() } else { u64::MAX });
            }
        }
    }

    fn note_progress(&mut self, index: usize, lane: &Lane, now: Instant) {
        let (completed, since) = &mut self.seen[index];
        if *completed != lane.completed() {
            (*completed, *since) = (lane.completed(), None);
            self.last_busy = now;
            if lane.prompt.load(Ordering::Relaxed) > 0 {
                self.news = now;
            }
        }
        let stalled = lane.in_flight() > 0 && now - *since.get_or_insert(now) > STALL;
        if lane.stalled.load(Ordering::Relaxed) != stalled {
            lane.stalled.store(stalled, Ordering::Relaxed);
        }
    }

    fn fire(&mut self, lane: &Lane, reached: u64) {
        let mut waiters = lane.waiters.lock();
        while let Some(first) = waiters.by_sequence.first_entry()
            && first.key().0 <= reached
        {
            self.fired.push(first.remove());
        }
        drop(waiters);
        for waiter in self.fired.drain(..) {
            self.timeline.uncount(lane, &waiter);
            threads::contain(|| match waiter {
                Waiter::Task(waker, _) => waker.wake(),
                Waiter::Call(call, _) => call(),
            });
        }
    }
}

/// Linux lets a sleep run 50 µs over by default, which is more than the sleeps here.
fn sharpen_sleep() {
    #[cfg(target_os = "linux")]
    // SAFETY: this sets a number for the calling thread, and touches no memory.
    unsafe {
        libc::prctl(libc::PR_SET_TIMERSLACK, 1000 as libc::c_ulong);
    }
}
