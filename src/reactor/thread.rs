//! The reactor thread: it queries events, wakes waiters, and otherwise sleeps.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Waker;
use std::time::{Duration, Instant};

use super::Timeline;
use super::lane::{Lane, NUMBERS, Waiter};
use super::sync::{self, JoinHandle, LINGER};
use crate::error::Result;
use crate::{exit, threads};

/// The period at which work that nobody waits for is retired.
const LAZY: Duration = Duration::from_millis(1);
/// The shortest sleep. Going to sleep and waking takes a good part of it.
const NAP: Duration = Duration::from_micros(25);

/// The sleeps before work that has been forecast to end.
const DOZE: Range<Duration> = Duration::from_micros(150)..Duration::from_micros(3000);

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
            Self::Balanced if age < micros(4000) => Some((age / 64).max(NAP)),
            Self::Balanced => Some((age / 20).min(micros(3000))),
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
    /// How far each lane had come.
    seen: Box<[u64; NUMBERS]>,
    /// The pause until some work that tasks are held for is forecast to end.
    until_due: Option<Duration>,
    /// When awaited work last moved, or a waiter arrived.
    news: Instant,
    last_busy: Instant,
    fired: Vec<Waiter>,
}

impl<'a> Reactor<'a> {
    fn new(timeline: &'a Timeline) -> Self {
        let now = sync::now();
        Self {
            timeline,
            seen: Box::new([0; _]),
            until_due: None,
            news: now,
            last_busy: now,
            fired: Vec::new(),
        }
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
            let batch = self.send_batches(now);
            let sleep = |pause: Duration| {
                sync::park_timeout(
                    pause.min(batch.map_or(pause, |due| due.saturating_duration_since(sync::now()))),
                )
            };
            self.turn(now);
            if timeline.prompt.load(Ordering::Relaxed) > 0 || (timeline.has_line() && self.busy()) {
                self.last_busy = now;
                let soon =
                    self.until_due.filter(|_| timeline.waiting == Waiting::Balanced).unwrap_or(Duration::MAX);
                match self.pause(now).map(|pause| pause.min(soon)) {
                    Some(pause) => sleep(pause),
                    // Yielding, because on a small machine the awaited work may need this core.
                    None => sync::yield_now(),
                }
            } else if self.busy() {
                self.last_busy = now;
                sleep(LAZY);
            } else if stopping {
                return;
            } else if now - self.last_busy < LINGER || batch.is_some() {
                sleep(LAZY);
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

    /// Returns when it has to look at the batches again.
    fn send_batches(&self, now: Instant) -> Option<Instant> {
        let _alive = exit::guard();
        self.timeline.send_overdue(now).map(|pause| now + pause)
    }

    /// How long to sleep while something is awaited. It wakes a lone waiter whose work is nearly due.
    fn pause(&self, now: Instant) -> Option<Duration> {
        let (timeline, age) = (self.timeline, now - self.news);
        let usual = timeline.waiting.pause(age);
        if timeline.prompt.load(Ordering::Relaxed) != 1 || timeline.has_line() {
            return usual;
        }
        let alarm = match timeline.lanes().find(|lane| lane.prompt.load(Ordering::Relaxed) > 0) {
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
        self.timeline.lanes().any(busy)
    }

    fn turn(&mut self, now: Instant) {
        let timeline = self.timeline;
        let _alive = exit::guard();
        if timeline.wake_outsiders() {
            self.news = now;
        }
        let (has_line, mut moved) = (timeline.has_line(), false);
        self.until_due = None;
        for (index, lane) in timeline.lanes().enumerate() {
            // A fault is latched in the timeline, and read back below.
            let _ = timeline.refresh(lane);
            if std::mem::replace(&mut self.seen[index], lane.completed()) != self.seen[index] {
                timeline.observe(lane, None);
                (moved, self.last_busy) = (true, now);
                if has_line || lane.prompt.load(Ordering::Relaxed) > 0 {
                    self.news = now;
                }
            }
            if lane.watchers.load(Ordering::Relaxed) > 0 {
                self.fire(lane, if timeline.health().is_ok() { lane.completed() } else { u64::MAX });
            }
            if lane.in_flight() > 0 && (has_line || lane.prompt.load(Ordering::Relaxed) > 0) {
                self.note_due(lane, now);
            }
        }
        if moved && timeline.crowd.load(Ordering::Relaxed) > 0 && timeline.in_flight() == 0 {
            timeline.crowd.store(0, Ordering::Relaxed);
        }
        if has_line && moved {
            timeline.announce_room();
        }
    }

    /// It looks just before the lane's head is forecast to end, and then less and less often.
    fn note_due(&mut self, lane: &Lane, now: Instant) {
        let (Some(due), now) = (self.timeline.head_due(lane), self.timeline.micros_at(now)) else { return };
        let pause = Duration::from_micros(if due > now { (due - now) / 2 } else { (now - due) / 4 }).max(NAP);
        self.until_due = Some(self.until_due.map_or(pause, |other| other.min(pause)));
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
