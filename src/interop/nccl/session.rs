//! What a communicator shares with its tasks and its two threads.

use std::any::Any;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::Sender;
use std::sync::{Arc, OnceLock, Weak};
use std::thread::ThreadId;
use std::time::Duration;

use parking_lot::Mutex;

use super::chores::Chores;
use super::handle::Handle;
use super::unconfirmed::Unconfirmed;
use crate::error::{Error, ErrorKind, Result};
use crate::label::Label;
use crate::order::{Confirmation, Ticket, Tickets};
use crate::schedule::{Discard, Peers, Scheduler};
use crate::threads::{Chore, WeakList};

/// How often its threads look, unless the timeout is short.
const TICK: Duration = Duration::from_millis(100);

pub(super) struct Session {
    source: u64,
    pub timeout: Duration,
    pub on_gpu: bool,
    /// Its threads keep it alive, so that the streams and the context outlive the communicator.
    pub scheduler: Weak<Scheduler>,
    /// Always set before an abort, so whoever sees the work end early finds it.
    failure: OnceLock<Error>,
    /// An operation was left out. Those that were issued before can still end, and then this becomes the failure.
    skipped: OnceLock<Error>,
    /// Absent on the CPU, and at the end.
    pub handle: Mutex<Option<Handle>>,
    /// Set when NCCL launches nothing any more.
    pub aborted: OnceLock<()>,
    pub unconfirmed: Mutex<Unconfirmed>,
    pub chores: Chores,
    pub caller: OnceLock<ThreadId>,
    graphs: Mutex<WeakList<dyn Discard>>,
    link: Weak<Link>,
    /// Makes the watchdog look now.
    alarm: Sender<()>,
}

/// A hold on a communicator, which closes when the last is gone and its operations have ended.
pub(super) struct Link(Sender<()>);

impl Drop for Link {
    fn drop(&mut self) {
        let _ = self.0.send(());
    }
}

impl Session {
    pub fn new(
        scheduler: &Arc<Scheduler>,
        timeout: Duration,
        on_gpu: bool,
        alarm: Sender<()>,
    ) -> (Arc<Self>, Arc<Link>) {
        static SOURCES: AtomicU64 = AtomicU64::new(0);
        let link = Arc::new(Link(alarm.clone()));
        let session = Self {
            source: SOURCES.fetch_add(1, Ordering::Relaxed),
            timeout,
            on_gpu,
            scheduler: Arc::downgrade(scheduler),
            failure: OnceLock::new(),
            skipped: OnceLock::new(),
            handle: Mutex::default(),
            aborted: OnceLock::new(),
            unconfirmed: Mutex::new(Unconfirmed::new()),
            chores: Chores::default(),
            caller: OnceLock::new(),
            graphs: Mutex::default(),
            link: Arc::downgrade(&link),
            alarm,
        };
        (Arc::new(session), link)
    }

    pub fn tick(&self) -> Duration {
        (self.timeout / 8).clamp(Duration::from_millis(1), TICK)
    }

    /// The first failure, if there is one.
    pub fn health(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |failure| Err(failure.clone()))
    }

    /// Fails also if an operation has been left out.
    pub fn in_step(&self) -> Result<()> {
        self.health().and_then(|()| self.skipped.get().cloned().map_or(Ok(()), Err))
    }

    /// Breaks the communicator, has it aborted, and returns its first failure.
    pub fn break_with(&self, error: Error) -> Error {
        let first = self.failure.get_or_init(|| error).clone();
        self.alarm();
        first
    }

    pub fn alarm(&self) {
        // A watchdog that has gone has ended the communicator already.
        let _ = self.alarm.send(());
    }

    pub fn is_held(&self) -> bool {
        self.link.strong_count() > 0
    }

    /// Blocks while one of them is being launched.
    pub fn discard_graphs(&self) {
        let graphs = self.graphs.lock().take();
        graphs.filter_map(|graph| graph.upgrade()).for_each(|graph| graph.discard());
    }

    /// The failure of an operation that has had its time.
    pub fn overdue(&self) -> Error {
        timed_out(
            self.timeout,
            "an operation did not end",
            "a rank is lost or late, or has submitted something else",
        )
    }
}

impl Peers for Session {
    fn source(&self) -> u64 {
        self.source
    }

    fn hold(&self) -> Result<Box<dyn Any + Send + Sync>> {
        let advice = "its communicator has failed; connect a new one on every rank";
        self.in_step().map_err(|failure| failure.reclassify(ErrorKind::Unavailable, advice))?;
        let closed =
            || Error::new(ErrorKind::Shutdown, "its communicator has been closed; record it with a new one");
        Ok(Box::new(self.link.upgrade().ok_or_else(closed)?))
    }

    fn run(&self, chore: Chore) {
        self.chores.add(chore);
    }

    fn begin(&self, label: Label, after: Tickets) -> Result<Arc<Confirmation>> {
        // Under the lock, so that the watchdog finds every entry that has missed the failure.
        let mut unconfirmed = self.unconfirmed.lock();
        self.in_step().map(|()| unconfirmed.begin(self.source, label, after))
    }

    fn issued(&self, ticket: Ticket) {
        self.unconfirmed.lock().issued(ticket);
        self.chores.wake();
    }

    fn captured_in(&self, graph: Weak<dyn Discard>) {
        self.graphs.lock().push(graph);
    }

    fn skip(&self, error: Error) {
        self.skipped.get_or_init(|| error);
        self.alarm();
    }
}

pub(super) fn timed_out(timeout: Duration, what: &str, why: &str) -> Error {
    Error::new(
        ErrorKind::Unavailable,
        format!("{what} within the communicator's timeout of {timeout:?}: {why}"),
    )
}
