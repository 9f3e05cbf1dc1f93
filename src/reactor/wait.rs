//! Awaiting tickets.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use super::lane::{Key, LANES, Lane, Waiter};
use super::{Timeline, Timelines, Waiting};
use crate::device::Backend;
use crate::error::Result;
use crate::order::{Ticket, Tickets};

/// The longest that one wait spins. Going to sleep and being woken costs about as much.
const SPIN: Duration = Duration::from_micros(20);
/// After spinning this long over several waits, a task yields to its executor.
const SPIN_PER_POLL: Duration = Duration::from_micros(50);
/// With more waiters than this on the device, the executor has better things to do than spin.
const CROWD: usize = 8;
/// With more work than this ahead of a ticket, a spin would not outlast it.
const NEAR: u64 = 4;

thread_local! {
    static SPUN: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

/// The state of a future that waits for tickets.
#[derive(Default)]
pub(crate) struct Wait {
    tickets: Tickets,
    /// The waker left with the reactor, for the last of `tickets`.
    watching: Option<Watch>,
    spun: bool,
}

struct Watch {
    timeline: Arc<Timeline>,
    lane: usize,
    key: Key,
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.timeline.unwatch(&self.timeline.lanes[self.lane], self.key);
    }
}

impl Wait {
    #[inline]
    pub fn new(tickets: Tickets) -> Self {
        Self { tickets, watching: None, spun: false }
    }

    pub fn poll(&mut self, timelines: &Timelines, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let mut deadline = None;
        while let Some(ticket) = self.tickets.last() {
            let (timeline, lane) = timelines.locate(ticket);
            if !timelines.known(ticket)? && !ready!(self.spin(timeline, lane, ticket, &mut deadline, cx))? {
                if !self.watching.as_ref().is_some_and(|watch| Timeline::rewatch(lane, watch.key, cx.waker()))
                {
                    let key = timeline.watch(lane, ticket.sequence(), Waiter::Task(cx.waker().clone()));
                    self.watching =
                        Some(Watch { timeline: Arc::clone(timeline), lane: ticket.lane() % LANES, key });
                }
                self.spun = true;
                SPUN.set(Duration::ZERO);
                return Poll::Pending;
            }
            self.watching = None;
            self.tickets.pop();
        }
        Poll::Ready(Ok(()))
    }

    /// Queries the ticket's event for as long as that is likely to beat sleeping.
    fn spin(
        &self,
        timeline: &Timeline,
        lane: &Lane,
        ticket: Ticket,
        deadline: &mut Option<Instant>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<bool>> {
        if timeline.prompt.load(Ordering::Relaxed) > CROWD {
            return Poll::Ready(Ok(false));
        }
        let done = || timeline.check(lane, ticket.sequence());
        // On the CPU backend, spinning would take a core from the work itself.
        let worthwhile = !self.spun
            && timeline.waiting != Waiting::LowestCpu
            && timeline.driver.device().backend == Backend::Cuda
            && !lane.stalled.load(Ordering::Relaxed)
            && timeline.check(lane, ticket.sequence().saturating_sub(NEAR))?;
        if !worthwhile {
            return Poll::Ready(done());
        }
        if SPUN.get() >= SPIN_PER_POLL {
            SPUN.set(Duration::ZERO);
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let start = Instant::now();
        let deadline = *deadline.get_or_insert(start + SPIN);
        let mut now = start;
        while !done()? {
            now = Instant::now();
            if now >= deadline {
                return Poll::Ready(Ok(false));
            }
        }
        SPUN.set(SPUN.get() + (now - start));
        Poll::Ready(Ok(true))
    }
}
