//! Awaiting tickets.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use super::forecast::Kind;
use super::lane::{Lane, Waiter};
use super::{Timeline, Timelines, Waiting, Watch};
use crate::device::Backend;
use crate::error::Result;
use crate::order::{Ticket, Tickets};

/// The longest that a new wait spins. Going to sleep and being woken costs about as much.
const SPIN: Duration = Duration::from_micros(20);
/// After spinning this long over several waits, a task yields to its executor.
const SPIN_PER_POLL: Duration = Duration::from_micros(50);
/// Work that is forecast to end within this many microseconds is awaited by spinning, between yields. Being woken
/// would add a fifth to it.
const SOON: u64 = 400;
/// With more waiters than this on the device, the executor has better things to do than spin.
const CROWD: usize = 8;
/// With more work than this ahead of a ticket, a spin would not outlast it.
const NEAR: u64 = 4;
/// How long before its forecast end a waiter is woken, and how long after it it gives up spinning.
const EARLY: Duration = Duration::from_micros(130);
const LATE: Duration = Duration::from_micros(60);

thread_local! {
    static SPUN: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    /// The last yield on this thread was slow to come back, so its executor has other tasks to run.
    static CROWDED: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread's executor has other tasks waiting for it.
pub(super) fn is_crowded() -> bool {
    CROWDED.get()
}

/// The state of a future that waits for tickets.
#[derive(Default)]
pub(crate) struct Wait {
    tickets: Tickets,
    /// The waker left with the reactor, for the last of `tickets`.
    watching: Option<Box<(Watch, Timing)>>,
    stage: Stage,
    /// How often it has spun and then yielded.
    spins: u8,
}

#[derive(Clone, Copy, Default)]
enum Stage {
    #[default]
    New,
    Yielded(Instant),
    /// It has had its yield, and may still spin.
    Resumed,
    Asleep,
}

/// When a wait went to sleep, and when it is forecast to end.
pub(super) struct Timing {
    kind: Kind,
    since: Instant,
    due: Option<Instant>,
}

impl Timing {
    pub fn start(timeline: &Timeline, kind: Kind) -> Self {
        let since = Instant::now();
        let due = timeline.forecast.guess(kind).filter(|_| may_spin(timeline)).map(|length| since + length);
        Self { kind, since, due }
    }

    /// When the reactor is to wake the waiter, though the work has not ended.
    pub fn alarm(&self) -> Option<Instant> {
        self.due.map(|due| due - EARLY)
    }

    /// Asks `done` once or, around the forecast end, again and again.
    pub fn look(&self, done: impl Fn() -> Result<bool>, cx: &Context<'_>) -> Poll<Result<bool>> {
        let now = Instant::now();
        match self.due {
            Some(due) if due < now + EARLY && now < due + LATE => {
                if spin(done, now + SPIN_PER_POLL)? {
                    Poll::Ready(Ok(true))
                } else {
                    yield_now(cx)
                }
            }
            _ => Poll::Ready(done()),
        }
    }

    pub fn end(&self, timeline: &Timeline) {
        timeline.forecast.learn(self.kind, self.since.elapsed());
    }
}

impl Wait {
    #[inline]
    pub fn new(tickets: Tickets) -> Self {
        Self { tickets, watching: None, stage: Stage::New, spins: 0 }
    }

    pub fn poll(&mut self, timelines: &Timelines, cx: &mut Context<'_>) -> Poll<Result<()>> {
        if let Stage::Yielded(at) = self.stage {
            CROWDED.set(at.elapsed() > SPIN);
            self.stage = Stage::Resumed;
        }
        let mut deadline = None;
        while let Some(ticket) = self.tickets.last() {
            let (timeline, lane) = timelines.locate(ticket);
            if !timelines.known(ticket)? && !ready!(self.look(timeline, lane, ticket, &mut deadline, cx))? {
                self.sleep(timeline, lane, ticket, cx);
                return Poll::Pending;
            }
            if let Some(watching) = self.watching.take() {
                watching.1.end(timeline);
            }
            self.tickets.pop();
        }
        Poll::Ready(Ok(()))
    }

    /// Queries the ticket's event, for as long as that is likely to beat sleeping.
    fn look(
        &mut self,
        timeline: &Timeline,
        lane: &Lane,
        ticket: Ticket,
        deadline: &mut Option<Instant>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<bool>> {
        let done = || timeline.check(lane, ticket.sequence());
        match self.stage {
            // By the time that the other tasks have run, short work is complete.
            Stage::New if CROWDED.get() || SPUN.get() >= SPIN_PER_POLL => self.step_aside(cx),
            _ if !may_spin(timeline) => Poll::Ready(done()),
            Stage::New | Stage::Resumed if !CROWDED.get() && self.is_soon(timeline, lane, ticket) => {
                let slice = if self.spins == 0 { SPIN } else { SPIN_PER_POLL };
                self.spins += 1;
                match spin(done, Instant::now() + slice)? {
                    true => Poll::Ready(Ok(true)),
                    false => self.step_aside(cx),
                }
            }
            Stage::New | Stage::Resumed if !CROWDED.get() && is_near(timeline, lane, ticket)? => {
                Poll::Ready(spin(done, *deadline.get_or_insert_with(|| Instant::now() + SPIN)))
            }
            _ => match &self.watching {
                Some(watching) => watching.1.look(done, cx),
                None => Poll::Ready(done()),
            },
        }
    }

    fn is_soon(&self, timeline: &Timeline, lane: &Lane, ticket: Ticket) -> bool {
        let spun = u64::from(self.spins) * SPIN_PER_POLL.as_micros() as u64;
        let wait = lane.between(lane.completed().min(ticket.sequence()), ticket.sequence());
        spun <= SOON && wait <= SOON && timeline.prompt.load(Ordering::Relaxed) == 0
    }

    fn step_aside(&mut self, cx: &Context<'_>) -> Poll<Result<bool>> {
        self.stage = Stage::Yielded(Instant::now());
        // Until it comes back, any other wait on this thread shows that there is other work.
        CROWDED.set(true);
        yield_now(cx)
    }

    fn sleep(&mut self, timeline: &Arc<Timeline>, lane: &Lane, ticket: Ticket, cx: &Context<'_>) {
        self.stage = Stage::Asleep;
        SPUN.set(Duration::ZERO);
        if self.watching.as_ref().is_some_and(|it| Timeline::rewatch(lane, it.0.key, cx.waker())) {
            return;
        }
        let timing = Timing::start(timeline, lane.kind_of(ticket.sequence()));
        let waiter = Waiter::Task(cx.waker().clone(), timing.alarm());
        self.watching = Some(Box::new((Watch::new(timeline, ticket, waiter), timing)));
    }
}

/// On the CPU backend, spinning would take a core from the work itself.
pub(super) fn may_spin(timeline: &Timeline) -> bool {
    timeline.waiting != Waiting::LowestCpu
        && timeline.driver.device().backend == Backend::Cuda
        && timeline.prompt.load(Ordering::Relaxed) <= CROWD
}

fn is_near(timeline: &Timeline, lane: &Lane, ticket: Ticket) -> Result<bool> {
    Ok(!lane.stalled.load(Ordering::Relaxed)
        && timeline.check(lane, ticket.sequence().saturating_sub(NEAR))?)
}

fn spin(done: impl Fn() -> Result<bool>, deadline: Instant) -> Result<bool> {
    let start = Instant::now();
    let mut now = start;
    while !done()? {
        now = Instant::now();
        if now >= deadline {
            return Ok(false);
        }
    }
    SPUN.set(SPUN.get() + (now - start));
    Ok(true)
}

fn yield_now<T>(cx: &Context<'_>) -> Poll<T> {
    SPUN.set(Duration::ZERO);
    cx.waker().wake_by_ref();
    Poll::Pending
}
