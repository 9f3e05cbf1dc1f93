//! Putting work on a lane.
//!
//! Work gets its ticket at once, but its event can come later and stand for several tickets. Whoever needs the
//! event first [flushes](Timeline::flush) the lane, which also sends its batch.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use smallvec::SmallVec;

use super::lane::{Lane, NUMBERS, RECORDED, TailGuard};
use super::pace::Paced;
use super::{Timeline, Timelines};
use crate::backend::{Event, Launch, Stream};
use crate::error::Result;
use crate::label::Label;
use crate::order::{Ticket, Tickets};
use crate::trace::{self, Stamp};

type Events = SmallVec<[Event; 8]>;

/// The right to put one piece of work on a lane. The tickets that it waits for have been
/// [readied](Timelines::ready).
pub(crate) struct LaneGuard<'a> {
    pub(super) timeline: &'a Timeline,
    pub(super) lane: &'a Lane,
    pub(super) tail: TailGuard<'a>,
    pub(super) paced: Paced,
}

impl Timeline {
    /// Gives the lane's work up to `sequence` its event. Awaits, fences, guards, eviction and other lanes all come
    /// through here. The caller holds no lane.
    #[inline(always)]
    pub(super) fn flush(&self, lane: &Lane, sequence: u64) -> Result<()> {
        if lane.has_event(sequence) { Ok(()) } else { self.flush_now(lane, sequence) }
    }

    #[cold]
    fn flush_now(&self, lane: &Lane, sequence: u64) -> Result<()> {
        let mut guard = LaneGuard { timeline: self, lane, tail: lane.tail.lock(), paced: Paced::NOTHING };
        // Whoever had the lane may have sent it, and begun a batch that is not due.
        let recorded = if lane.has_event(sequence) { Ok(()) } else { guard.record_owed() };
        drop(guard);
        recorded.map_err(|error| self.fail(error))
    }
}

impl LaneGuard<'_> {
    pub fn stream(&self) -> Stream {
        self.lane.stream
    }

    /// The work that is on the lane before this, if there has been any.
    pub fn previous(&self) -> Option<Ticket> {
        Some(self.lane.issued()).filter(|&last| last > 0).map(|last| Ticket::new(self.lane.number, last))
    }

    /// Readies the work's event and makes the stream wait for `waits`. After this the guard can be committed;
    /// after an error, dropping it leaves the lane as it was.
    pub fn begin(&mut self, timelines: &Timelines, waits: &Tickets) -> Result<()> {
        self.record_owed()?;
        self.wait(timelines, waits)
    }

    /// Like [`begin`](Self::begin), for a member of the lane's batch, all of which then waits.
    #[inline(always)]
    pub(super) fn wait_with_batch(&mut self, timelines: &Timelines, waits: &Tickets) -> Result<()> {
        self.wait_after(timelines, waits, |_| Ok(()))
    }

    fn wait(&mut self, timelines: &Timelines, waits: &Tickets) -> Result<()> {
        // Earlier work must not wait for this too.
        self.wait_after(timelines, waits, Self::record_owed)?;
        if self.timeline.track.is_some() {
            self.start_trace(waits);
        }
        Ok(())
    }

    /// Calls `before` ahead of each wait that is needed.
    #[inline(always)]
    fn wait_after(
        &mut self,
        timelines: &Timelines,
        waits: &Tickets,
        before: impl Fn(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.next_event()?;
        let mut events = Events::new();
        self.events_to_wait_for(timelines, waits, &mut events);
        for &event in &events {
            before(self)?;

            // SAFETY: streams and events live as long as their timelines.
            unsafe { self.timeline.driver.wait(self.lane.stream, event) }?;
        }
        self.note_waits(waits);
        Ok(())
    }

    /// A ticket for work that only comes after `waits`. It shares its event with its like.
    pub fn keep_order(mut self, timelines: &Timelines, waits: &Tickets) -> Result<Ticket> {
        if self.lane.has_open_batch() {
            self.record_owed()?;
        }
        self.wait(timelines, waits)?;
        self.end_trace(None);
        self.lane.owed.fetch_min(self.lane.issued() + 1, Ordering::Release);
        Ok(self.finish(None, Ok(())))
    }

    /// Sends any batch, and records one event for all the tickets that have none.
    #[inline(always)]
    pub(super) fn record_owed(&mut self) -> Result<()> {
        if self.lane.has_event(self.lane.issued()) { Ok(()) } else { self.record_shared() }
    }

    #[cold]
    fn record_shared(&mut self) -> Result<()> {
        self.send_batch()?;
        let (lane, last) = (self.lane, self.lane.issued());
        let event = self.tail.events[Lane::slot(last)];
        // SAFETY: `wait` made the event, and both handles live as long as the timeline.
        unsafe { self.timeline.driver.record(Event(event), lane.stream) }?;
        for sequence in lane.owed.load(Ordering::Relaxed)..=last {
            lane.entry(sequence).event.store(event, Ordering::Release);
        }
        lane.owed.store(RECORDED, Ordering::Release);
        Ok(())
    }

    /// Launches a kernel after `waits`, and commits. It leaves no stamps in a trace. An error means that nothing was
    /// launched.
    ///
    /// # Safety
    /// As for [`Driver::launch`](crate::backend::Driver::launch), given that the stream waits.
    #[inline(always)]
    pub unsafe fn launch(
        mut self,
        timelines: &Timelines,
        waits: &Tickets,
        launch: &Launch<'_>,
        label: Label,
    ) -> Result<Ticket> {
        self.record_owed()?;
        let (done, mut events) = (self.next_event()?, Events::new());
        self.events_to_wait_for(timelines, waits, &mut events);
        // SAFETY: by the caller's promise, and streams and events live as long as their timelines.
        let recorded =
            unsafe { self.timeline.driver.launch_between(self.lane.stream, &events, launch, done) }?;
        self.note_waits(waits);
        Ok(self.finish(Some(label), recorded))
    }

    #[inline(always)]
    fn next_event(&mut self) -> Result<Event> {
        let slot = Lane::slot(self.lane.issued() + 1);
        if self.tail.events[slot] == 0 {
            self.tail.events[slot] = self.timeline.driver.create_event()?.0;
        }
        self.lane.entry(slot as u64).event.store(self.tail.events[slot], Ordering::Release);
        Ok(Event(self.tail.events[slot]))
    }

    /// Leaves out what is complete, on this lane, or implied by an earlier wait.
    #[inline(always)]
    fn events_to_wait_for(&self, timelines: &Timelines, waits: &Tickets, events: &mut Events) {
        for ticket in waits.iter() {
            if ticket.lane() != self.lane.number
                && self.tail.waited.get(ticket.lane()).is_none_or(|&waited| waited < ticket.sequence())
            {
                // Asking the driver would cost more than the wait.
                let other = timelines.locate(ticket).1;
                if other.completed() < ticket.sequence() {
                    events.push(other.event(ticket.sequence()));
                }
            }
        }
    }

    #[inline(always)]
    fn note_waits(&mut self, waits: &Tickets) {
        for ticket in waits.iter().filter(|ticket| ticket.lane() != self.lane.number) {
            if self.tail.waited.len() <= ticket.lane() {
                self.tail.waited.resize(ticket.lane() + 1, 0);
            }
            let waited = &mut self.tail.waited[ticket.lane()];
            *waited = ticket.sequence().max(*waited);
        }
    }

    /// A stamp that fails only leaves a gap in the trace.
    fn stamp(&self) -> Option<Stamp> {
        // SAFETY: the stream lives as long as the timeline.
        unsafe { Stamp::new(&self.timeline.driver, self.lane.stream) }.ok()
    }

    #[cold]
    fn start_trace(&mut self, waits: &Tickets) {
        self.tail.started = self.stamp().map(|start| Box::new((start, waits.clone())));
    }

    fn end_trace(&mut self, copy: Option<(&'static str, usize)>) -> Option<()> {
        let ((start, waits), track) = (*self.tail.started.take()?, self.timeline.track.as_ref()?);
        let ticket = Ticket::new(self.lane.number, self.lane.issued() + 1);
        track.add(trace::Work { ticket, lane: self.lane.title(), start, end: self.stamp()?, waits, copy });
        Some(())
    }

    /// Commits a copy of a kind and a size, which belongs to no task.
    pub fn commit_copy(mut self, copy: (&'static str, usize)) -> Ticket {
        self.end_trace(Some(copy));
        self.commit(None)
    }

    /// Records the event behind the work. What is no task has no label.
    pub fn commit(mut self, label: Option<Label>) -> Ticket {
        self.end_trace(None);
        // SAFETY: `begin` made the event, and both handles live as long as the timeline.
        let recorded =
            unsafe { self.timeline.driver.record(self.lane.event(self.lane.issued() + 1), self.lane.stream) };
        self.finish(label, recorded)
    }

    /// Work that cannot be tracked fails the device, and then its ticket never completes.
    #[inline(always)]
    pub(super) fn finish(self, label: Option<Label>, recorded: Result<()>) -> Ticket {
        let Self { timeline, lane, mut tail, paced } = self;
        let sequence = lane.issued() + 1;
        timeline.book(lane, sequence, paced);
        tail.labels[Lane::slot(sequence)] = label;
        tail.tasks += u64::from(label.is_some());
        if let Err(error) = recorded {
            // The lane is closed for good, and the fault is set before anybody can query the event.
            lane.lent.store(true, Ordering::Release);
            drop(tail);
            timeline.fail(error);
            tail = lane.tail.lock();
        }
        // A tick that another thread overwrites only blurs which lane is the oldest.
        let now = timeline.clock.load(Ordering::Relaxed) + 1;
        timeline.clock.store(now, Ordering::Relaxed);
        lane.used.store(now, Ordering::Relaxed);
        lane.issued.store(sequence, Ordering::SeqCst);
        drop(tail);
        timeline.rouse();
        Ticket::new(lane.number, sequence)
    }

    /// Keeps the lane without holding its lock, while user code runs. `timeline` is the lane's own.
    pub fn lend(self, timeline: &Arc<Timeline>) -> Loan {
        self.lane.lent.store(true, Ordering::Release);
        Loan {
            timeline: Arc::clone(timeline),
            lane: self.lane.number % NUMBERS,
            paced: self.paced,
            ticket: None,
        }
    }
}

/// A lane that one stream task has to itself, until it is committed or dropped.
#[must_use]
pub(crate) struct Loan {
    timeline: Arc<Timeline>,
    lane: usize,
    paced: Paced,
    ticket: Option<Ticket>,
}

impl Loan {
    pub fn stream(&self) -> Stream {
        self.timeline.lane(self.lane).stream
    }

    /// Gives the lane back, unless that has been done, and returns the ticket of all that was put on it.
    pub fn commit(&mut self, label: Option<Label>) -> Ticket {
        let (timeline, lane) = (&*self.timeline, self.timeline.lane(self.lane));
        *self.ticket.get_or_insert_with(|| {
            let tail = lane.tail.lock();
            lane.lent.store(false, Ordering::Release);
            LaneGuard { timeline, lane, tail, paced: self.paced }.commit(label)
        })
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.commit(None);
    }
}
