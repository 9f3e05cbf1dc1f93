//! Sending a batch to the driver.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use super::super::Timeline;
use super::super::guard::LaneGuard;
use super::super::lane::{Class, Lane};
use super::super::lengths::Micros;
use super::graphs::Graphs;
use super::members::{Batch, MOST};
use super::spread::Sides;
use super::{Batches, Batching, OnWorker};
use crate::backend::{Code, Priority};
use crate::error::{ErrorKind, Result};
use crate::order::Ticket;

/// Fewer launches than this are no cheaper as a graph.
const FEWEST: usize = 4;
/// The reactor stays alert for so many windows after a batch was opened, as waking it costs more than a launch.
const ALERT: Micros = 10;

/// In `Lane::opened`: the batch is on its way and never overdue, so the reactor does not queue for the lane.
const SENDING: Micros = Micros::MAX / 2;
/// Once the device has fallen behind on one stream, so many batches are spread before that is tried again.
const SPREADS: u8 = 8;

impl Timeline {
    /// Turns batching on.
    pub fn batch(&mut self, rules: Batching, on_worker: OnWorker) -> Result<()> {
        let batches = self.batches.insert(Batches::new(rules, Graphs::new(&self.driver), on_worker));
        for priority in [Priority::Low, Priority::Normal, Priority::High] {
            let (lanes, sides) =
                (Class::Compute(priority).lanes(), batches.sides[priority as usize].get_mut());
            lanes.clone().for_each(|index| self.lanes[index].tail.lock().batch = Batch::with_room());
            sides.events.reserve(MOST + 1);
            // A batch spreads as far as short work does without one.
            for _ in 1..lanes.len() {
                sides.streams.push(self.driver.create_stream(priority)?);
            }
        }
        Ok(())
    }

    /// Has the reactor send the lane's new batch, unless somebody else does.
    pub(super) fn note_opened(&self, batches: &Batches, lane: &Lane, now: Micros) {
        lane.opened.store(now, SeqCst);
        batches.last_opened.store(now, Relaxed);
        if !batches.alert.load(SeqCst) && !batches.alert.swap(true, SeqCst) {
            self.reactor.get().into_iter().for_each(|reactor| reactor.unpark());
        }
    }

    /// Sends the batches that have been open for too long. Returns how soon the reactor has to ask again.
    pub(in super::super) fn send_overdue(&self, now: Instant) -> Option<Duration> {
        let batches = self.batches.as_ref().filter(|batches| batches.alert.load(SeqCst))?;
        let (window, now) = (batches.rules.window, self.micros_at(now));
        // A submitter that goes on sends its batch within the window, at a size that repeats.
        let (limit, open) = (window + window / 4, || self.lanes().filter(|lane| lane.has_open_batch()));
        let mut pause = limit;
        for lane in open() {
            // In this order, so that a batch which is opened meanwhile is left alone.
            let (last, opened) = (lane.issued(), lane.opened.load(SeqCst));
            match (opened + limit).saturating_sub(now) {
                // A fault is latched in the timeline.
                0 => drop(self.flush(lane, last)),
                left => pause = pause.min(left),
            }
        }
        batches.graphs.start_wanted(&batches.on_worker);
        if now > batches.last_opened.load(Relaxed) + ALERT * window {
            // Either `note_opened` sees the flag, or this sees its batch.
            batches.alert.store(false, SeqCst);
            open().next()?;
            batches.alert.store(true, SeqCst);
        }
        Some(Duration::from_micros(pause))
    }

    /// Lets go of code that is about to be unloaded. A graph that is still in flight has it from another declaration,
    /// which keeps it loaded. Blocks.
    pub(in super::super) fn forget(&self, picked: &dyn Fn(&Code) -> bool) {
        if let Some(batches) = &self.batches {
            // A fault is latched in the timeline.
            self.lanes().for_each(|lane| _ = self.refresh(lane));
            batches.graphs.forget(picked, |ticket| self.has_reached(ticket));
            // Other code can get the same handle.
            batches.accepted.clear();
        }
    }

    /// Destroys the graphs of its batches that are not in flight. Blocks.
    pub fn trim_graphs(&self) {
        self.batches
            .iter()
            .for_each(|batches| batches.graphs.forget(&|_| true, |ticket| self.has_reached(ticket)));
    }

    /// It has been [quiesced](Self::quiesce) for good. Blocks.
    pub fn destroy_graphs(&self) {
        self.batches.iter().for_each(|batches| batches.graphs.forget(&|_| true, |_| true));
    }

    #[cfg(test)]
    pub fn has_open_batch(&self) -> bool {
        self.lanes().any(|lane| lane.has_open_batch())
    }

    /// Whether one of its own tickets is known to be complete.
    #[inline(always)]
    pub(super) fn has_reached(&self, ticket: Ticket) -> bool {
        self.lane_numbered(ticket.lane()).is_some_and(|lane| lane.completed() >= ticket.sequence())
    }

    pub(in super::super) fn destroy_side_events(&self) {
        for event in self.batches.iter().flat_map(|it| &it.sides).flat_map(|it| it.lock().events.split_off(0))
        {
            // SAFETY: the timeline made it, and nothing else can name it.
            unsafe { self.driver.destroy_event(event) };
        }
    }
}

impl LaneGuard<'_> {
    /// Puts the lane's batch on its stream, if it has one. Its tasks have been accepted, so an error is a fault.
    pub(in super::super) fn send_batch(&mut self) -> Result<()> {
        let (timeline, lane) = (self.timeline, self.lane);
        if let Some(batches) = timeline.batches.as_ref().filter(|_| lane.has_open_batch()) {
            lane.opened.store(SENDING, SeqCst);
            // After a fault, the memory of its tasks can have been freed.
            let mut sent = timeline.health();
            if sent.is_ok() {
                timeline.driver.scoped(&mut || sent = self.launch_members(batches));
            }
            let (first, batch) = (lane.owed.load(Relaxed), &mut self.tail.batch);
            lane.entry(first).issued.store(timeline.micros(), Relaxed);
            batch.failure =
                sent.err().map(|it| it.reclassify(ErrorKind::DeviceFault, "a batch was not launched"));
            batch.clear();
            lane.opened.store(0, SeqCst);
        }
        self.tail.batch.failure.clone().map_or(Ok(()), Err)
    }

    /// Whether the device has kept up with the single launches of the last batch. More streams would then only cost waits.
    fn keeps_up(&mut self, batches: &Batches) -> bool {
        let (timeline, lane, batch) = (self.timeline, self.lane, &mut self.tail.batch);
        let before = lane.owed.load(Relaxed) - 1;
        let follows = std::mem::replace(&mut batch.launched, lane.issued()) == before && batch.follows;
        batch.spreads = batch.spreads.saturating_sub(1);
        // Even an idle device takes some microseconds from a launch to its event.
        let patience = timeline.micros() + (batches.rules.window / 6).min(10);
        let mut looks = std::iter::from_fn(|| Some(timeline.peek(lane, before)));
        let keeps_up = follows
            && batch.spreads == 0
            && looks.find(|&done| done || timeline.micros() > patience) == Some(true);
        if std::mem::replace(&mut batch.was_serial, keeps_up) && follows && !keeps_up {
            batch.spreads = SPREADS;
        }
        keeps_up
    }

    fn launch_members(&mut self, batches: &Batches) -> Result<()> {
        // The driver can put one of many branches into a hardware queue that waits for long work.
        if self.timeline.family.has_taken_queues() {
            self.tail.batch.chain();
        }
        let (timeline, lane, batch) = (self.timeline, self.lane, &self.tail.batch);
        let (driver, last) = (&*timeline.driver, Ticket::new(lane.number, lane.issued()));
        let is_complete = |ticket| timeline.has_reached(ticket);
        if batch.members.len() >= FEWEST
            && let Some(mut graph) = batches.graphs.take(batch, lane.number, is_complete)
        {
            // SAFETY: `defer` was promised as much for each member, and its edges order those that conflict.
            let replayed = unsafe { graph.replay(driver, lane.stream, batch) };
            batches.graphs.give_back(graph, last);
            if replayed.is_ok() {
                self.tail.batched += batch.members.len() as u64;
                return Ok(());
            }
        }
        let keeps_up = self.keeps_up(batches);
        // Behind another lane's batch it could wait for long.
        let are_free =
            |sides: &Sides| sides.last.is_none_or(|it| it.lane() == lane.number || is_complete(it));
        let mut sides =
            batches.sides[lane.class.priority() as usize].try_lock().filter(|it| !keeps_up && are_free(it));
        sides.iter_mut().for_each(|sides| sides.last = Some(last));
        // SAFETY: as for the graph.
        unsafe {
            sides.as_deref_mut().unwrap_or(&mut Sides::default()).launch(
                driver,
                lane.stream,
                &self.tail.batch,
            )
        }
    }
}
