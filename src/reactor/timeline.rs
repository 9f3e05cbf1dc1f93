//! One device's lanes, and what is known of their progress.

use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::task::Waker;
use std::time::Instant;

use crossbeam_utils::CachePadded;

use super::Waiting;
use super::batch::Batches;
use super::family::Family;
use super::forecast::Forecast;
use super::lane::{Key, Lane, NUMBERS, Waiter};
use super::lengths::{Lengths, Micros};
use super::outside::Outsiders;
use super::pace::{Depth, Heavy};
use super::sync::{self, AtomicBool, AtomicU64, AtomicUsize, Mutex, Thread};
use crate::backend::{Driver, Event, Stream};
use crate::error::{Error, ErrorKind, Result};
use crate::label::Label;
use crate::order::Ticket;
use crate::threads::Table;
use crate::trace::{self, Track};

/// How many tasks a fault's message names.
const NAMED: usize = 8;

/// Told of the fault just before anybody else can see it, by each thread that finds it then. It does not block.
type Alarm = Box<dyn Fn(&Error) + Send + Sync>;

pub(crate) struct Timeline {
    pub(super) lanes: Box<Table<Box<Lane>, NUMBERS>>,
    /// By priority, the streams that no lane has yet.
    pub(super) unused: crate::threads::Mutex<[Vec<Stream>; 3]>,
    /// How many more the driver is thought to have at hand for graphs.
    pub(super) free_branches: Arc<std::sync::atomic::AtomicUsize>,
    /// The number of the first within the runtime.
    pub(super) first_lane: usize,
    pub depth: Depth,
    pub(super) waiting: Waiting,
    pub(super) forecast: Forecast,
    pub(super) lengths: Lengths,
    pub(super) processors: u32,
    /// The work in flight that counts in the device's load.
    pub(super) heavy: crate::threads::Mutex<Vec<Heavy>>,
    /// The shares of the device that this work last asked for at once.
    pub(super) crowd: std::sync::atomic::AtomicU64,
    /// By priority and by what is scarce, whether tasks stand in line.
    pub(super) in_line: [[std::sync::atomic::AtomicBool; 2]; 3],
    /// Told when there may be room for them. It does not block.
    pub(super) on_room: OnceLock<Box<dyn Fn() + Send + Sync>>,
    epoch: Instant,
    fault: OnceLock<Error>,
    alarm: Alarm,
    /// The timelines in its context, itself included, any of whose tasks can cause its fault.
    pub family: Arc<Family>,
    /// Ticks with each piece of work, to find the least recently used lane.
    pub(super) clock: CachePadded<AtomicU64>,
    /// The prompt waiters of all lanes.
    pub(super) prompt: CachePadded<AtomicUsize>,
    pub(super) reactor: OnceLock<Thread>,
    /// The reactor sleeps until it is unparked.
    pub(super) idle: AtomicBool,
    /// A prompt waiter has arrived since the reactor last looked.
    pub(super) poked: CachePadded<AtomicBool>,
    pub(super) stopping: AtomicBool,
    pub(super) outsiders: Mutex<Outsiders>,
    pub(super) track: Option<Track>,
    /// Absent if it does not batch.
    pub(super) batches: Option<Batches>,
    /// Streams for callers, while nobody has them.
    pub(super) spares: Mutex<Vec<Stream>>,
    pub(super) driver: Arc<dyn Driver>,
}

impl Timeline {
    /// The timeline of engine `index`.
    pub fn new(
        driver: Arc<dyn Driver>,
        index: usize,
        waiting: Waiting,
        depth: Depth,
        family: Arc<Family>,
        alarm: Alarm,
    ) -> Result<Self> {
        let timeline = Self {
            lanes: Box::default(),
            unused: Default::default(),
            free_branches: Arc::default(),
            lengths: Lengths::new(),
            processors: driver.device().processors,
            heavy: Default::default(),
            in_line: Default::default(),
            crowd: Default::default(),
            on_room: OnceLock::new(),
            epoch: sync::now(),
            first_lane: index * NUMBERS,
            depth,
            waiting,
            forecast: Forecast::new(),
            fault: OnceLock::new(),
            alarm,
            family,
            clock: CachePadded::default(),
            prompt: CachePadded::default(),
            reactor: OnceLock::new(),
            idle: AtomicBool::new(false),
            poked: CachePadded::default(),
            stopping: AtomicBool::new(false),
            outsiders: Mutex::default(),
            track: None,
            batches: None,
            spares: Mutex::default(),
            driver,
        };
        timeline.make_streams().map(|()| timeline)
    }

    /// Microseconds on a clock of its own, from one.
    pub(super) fn micros(&self) -> Micros {
        self.micros_at(sync::now())
    }

    pub(super) fn micros_at(&self, time: Instant) -> Micros {
        time.saturating_duration_since(self.epoch).as_micros() as Micros + 1
    }

    /// Has the times of all its work written to a trace. Blocks.
    pub fn trace(&mut self, to: &trace::Timeline, index: usize, title: String) -> Result<()> {
        // SAFETY: the stream lives as long as the timeline.
        self.track = Some(unsafe { to.track(index, title, &self.driver, self.lane(0).stream) }?);
        Ok(())
    }

    #[inline(always)]
    pub fn has_failed(&self) -> bool {
        self.fault.get().is_some()
    }

    /// The device's fault, if it has one.
    #[inline]
    pub fn health(&self) -> Result<()> {
        self.fault.get().map_or(Ok(()), |fault| Err(fault.clone()))
    }

    /// Fails the device, and returns its first fault. The caller holds no lane.
    #[cold]
    pub fn fail(&self, cause: Error) -> Error {
        self.latch(|| {
            let device = self.driver.device();
            cause.reclassify(ErrorKind::DeviceFault, format!("{device} has failed{}", self.suspects()))
        })
    }

    /// Fails its whole family with a fault that one of them has.
    pub fn fail_family(&self, fault: &Error) {
        self.family.members().iter().for_each(|timeline| drop(timeline.latch(|| fault.clone())));
    }

    fn latch(&self, fault: impl FnOnce() -> Error) -> Error {
        let fault = self.fault.get().unwrap_or_else(|| {
            let fault = fault();
            (self.alarm)(&fault);
            self.fault.get_or_init(|| fault)
        });
        self.poke();
        fault.clone()
    }

    /// Fails the device if `error` says that it is lost. The caller holds no lane.
    pub fn escalate(&self, error: Error) -> Error {
        if error.kind() == ErrorKind::DeviceFault { self.fail(error) } else { error }
    }

    fn suspects(&self) -> String {
        let (mut names, family) = (Vec::new(), self.family.members());
        for lane in family.iter().flat_map(|timeline| timeline.lanes()) {
            let tail = lane.tail.lock();
            for label in (lane.completed() + 1..=lane.issued()).filter_map(|at| tail.labels[Lane::slot(at)]) {
                let name = label.to_string();
                if names.len() < NAMED && !names.contains(&name) {
                    names.push(name);
                }
            }
        }
        if names.is_empty() { String::new() } else { format!(" with {} in flight", names.join(", ")) }
    }

    /// Asks the driver whether the lane has reached `sequence`, unless that is known.
    pub(super) fn check(&self, lane: &Lane, sequence: u64) -> Result<bool> {
        if lane.completed() >= sequence {
            return Ok(true);
        }
        self.health()?;
        self.flush(lane, sequence)?;
        // SAFETY: an issued sequence number has an event, which lives as long as the timeline.
        let reached = unsafe { self.driver.query(lane.event(sequence)) }.map_err(|error| self.fail(error))?;
        if reached {
            self.advance(lane, sequence);
        }
        Ok(reached)
    }

    #[inline]
    fn advance(&self, lane: &Lane, sequence: u64) {
        let before = lane.completed.fetch_max(sequence, Ordering::AcqRel);
        if lane.timed.load(Ordering::Relaxed) > before || lane.stalled.load(Ordering::Relaxed) {
            self.observe(lane, None);
        }
    }

    #[cfg(test)]
    pub fn lane_count(&self) -> usize {
        self.lanes().count()
    }

    /// Like [`check`](Self::check), for a caller that holds a lane. A fault is left to the reactor.
    #[inline]
    pub(super) fn peek(&self, lane: &Lane, sequence: u64) -> bool {
        if lane.completed() >= sequence {
            return true;
        }
        // SAFETY: as in `check`.
        let reached = self.fault.get().is_none()
            && lane.has_event(sequence)
            && unsafe { self.driver.query(lane.event(sequence)) }.unwrap_or(false);
        if reached {
            self.advance(lane, sequence);
        }
        reached
    }

    /// Finds out exactly how far the lane has come, in one query if it has not moved. It leaves a batch open.
    pub(super) fn refresh(&self, lane: &Lane) -> Result<()> {
        if lane.sent() <= lane.completed() {
            return Ok(());
        }
        let now = self.micros();
        self.search(lane).map(|()| self.observe(lane, Some(now)))
    }

    fn search(&self, lane: &Lane) -> Result<()> {
        let (mut reached, mut beyond) = (lane.completed() + 1, lane.sent());
        if reached > beyond || !self.check(lane, reached)? || self.check(lane, beyond)? {
            return Ok(());
        }
        while beyond - reached > 1 {
            let middle = reached.midpoint(beyond);
            if self.check(lane, middle)? {
                reached = middle;
            } else {
                beyond = middle;
            }
        }
        Ok(())
    }

    /// Has the reactor fire `waiter` once the lane reaches `sequence` or the device fails.
    pub(super) fn watch(&self, lane: &Lane, sequence: u64, waiter: Waiter) -> Key {
        let prompt = waiter.is_prompt();
        if prompt {
            // A fault fires the waiter too.
            let _ = self.flush(lane, sequence);
        }
        let mut waiters = lane.waiters.lock();
        waiters.next += 1;
        let key = (sequence, waiters.next);
        waiters.by_sequence.insert(key, waiter);
        lane.watchers.fetch_add(1, Ordering::SeqCst);
        if prompt {
            lane.prompt.fetch_add(1, Ordering::Relaxed);
            self.prompt.fetch_add(1, Ordering::Relaxed);
        }
        drop(waiters);
        if prompt {
            self.poke();
        } else {
            self.rouse();
        }
        key
    }

    /// Points a task's waiter at `waker`. False if it has fired.
    pub(super) fn rewatch(lane: &Lane, key: Key, waker: &Waker) -> bool {
        // The old waker is dropped after the lock, as that can run anything.
        let mut waker = waker.clone();
        let mut waiters = lane.waiters.lock();
        let Some(Waiter::Task(old, _)) = waiters.by_sequence.get_mut(&key) else { return false };
        std::mem::swap(old, &mut waker);
        true
    }

    pub(super) fn unwatch(&self, lane: &Lane, key: Key) {
        let waiter = lane.waiters.lock().by_sequence.remove(&key);
        if let Some(waiter) = waiter {
            self.uncount(lane, &waiter);
        }
    }

    pub(super) fn uncount(&self, lane: &Lane, waiter: &Waiter) {
        lane.watchers.fetch_sub(1, Ordering::Relaxed);
        if waiter.is_prompt() {
            lane.prompt.fetch_sub(1, Ordering::Relaxed);
            self.prompt.fetch_sub(1, Ordering::Relaxed);
        }
    }

    /// Makes the reactor look now.
    pub(super) fn poke(&self) {
        self.poked.store(true, Ordering::Release);
        if let Some(reactor) = self.reactor.get() {
            reactor.unpark();
        }
    }

    /// Makes sure that the reactor will look at some time.
    #[inline]
    pub(super) fn rouse(&self) {
        if self.idle.load(Ordering::SeqCst)
            && let Some(reactor) = self.reactor.get()
        {
            reactor.unpark();
        }
    }

    /// The last work issued on each lane that has any in flight.
    pub fn tails(&self) -> impl Iterator<Item = Ticket> {
        let busy = self.lanes().filter(|lane| lane.in_flight() > 0);
        busy.map(|lane| Ticket::new(lane.number, lane.issued()))
    }

    /// A time that advances with each piece of work.
    #[inline]
    pub fn now(&self) -> u64 {
        self.clock.load(Ordering::Relaxed)
    }

    /// The task at the head of each lane.
    pub fn heads(&self) -> Vec<(Ticket, Label)> {
        let head = |lane: &Lane| {
            let sequence = Some(lane.completed() + 1).filter(|&next| next <= lane.issued())?;
            Some((Ticket::new(lane.number, sequence), lane.tail.try_lock()?.labels[Lane::slot(sequence)]?))
        };
        self.lanes().filter_map(head).collect()
    }

    pub fn in_flight(&self) -> usize {
        self.lanes().map(|lane| lane.in_flight() as usize).sum()
    }

    /// How many tasks have been issued.
    pub fn tasks(&self) -> u64 {
        self.lanes().map(|lane| lane.tail.lock().tasks).sum()
    }

    /// How many of them went in the graph of a batch.
    pub fn batched(&self) -> u64 {
        self.lanes().map(|lane| lane.tail.lock().batched).sum()
    }

    /// Blocks until no stream runs anything, which tickets cannot tell after a fault.
    pub fn quiesce(&self) {
        // Whoever sends a batch after this has seen the fault.
        self.lanes().for_each(|lane| drop(lane.tail.lock()));
        for stream in self.streams() {
            // SAFETY: the stream lives as long as the timeline.
            let _ = unsafe { self.driver.synchronize(stream) };
        }
    }
}

impl Drop for Timeline {
    fn drop(&mut self) {
        for event in self.lanes().flat_map(|lane| *lane.tail.lock().events).filter(|&event| event != 0) {
            // SAFETY: the timeline made it, and nothing else can name it.
            unsafe { self.driver.destroy_event(Event(event)) };
        }
        self.destroy_side_events();
        for stream in self.streams().into_iter().chain(self.unused.lock().concat()) {
            // SAFETY: the reactor holds the timeline until its streams are idle or have failed.
            unsafe { self.driver.destroy_stream(stream) };
        }
    }
}
