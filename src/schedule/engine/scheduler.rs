//! What all tasks of one runtime share.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, Weak, mpsc};
use std::time::Instant;

use crossbeam_utils::CachePadded;
use tokio::sync::Semaphore;

use super::engine::{Engine, Engines, Purpose};
use super::quarantine::Quarantine;
use super::release::Release;
use super::returns::Returns;
use super::settings::Settings;
use super::terms::Deadlines;
use super::unseen::Unseen;
use crate::code::KernelRef;
use crate::device::{Device, Feature};
use crate::error::{Error, ErrorKind, Result};
use crate::exit;
use crate::memory::{Buffer, PinnedPool};
use crate::order::{Ticket, Tickets};
use crate::reactor::{Haste, Need, Timelines};
use crate::schedule::wait::{Admission, Barrier, Running, Waiter};
use crate::threads::{Cleaner, Mutex, Pool, WeakList, rank};
use crate::trace::Tracer;

/// Flows, tasks and bound data all keep it alive.
pub(crate) struct Scheduler {
    pub id: u64,
    pub devices: Vec<Device>,
    /// What `Place::host` is.
    pub host: Device,
    /// By device, a bit for each device that can use its memory.
    pub reach: Vec<u64>,
    pub engines: Engines,
    pub(super) added: Mutex<HashMap<(usize, Purpose), Vec<usize>>, { rank::SETUP }>,
    pub timelines: Timelines,
    pub pinned: Arc<PinnedPool>,
    pub workers: Pool,
    /// Permits for workers to block on device memory outside the line for it. They are limited so that other
    /// workers stay free to release memory.
    pub memory_waits: Arc<Semaphore>,
    /// For tasks whose place is the host, which would else keep the workers from what devices wait for.
    pub runners: Pool,
    pub copiers: Pool,
    pub admission: Admission,
    pub tracer: Option<Arc<Tracer>>,
    pub settings: Settings,
    pub closed: AtomicBool,
    pub flows: CachePadded<AtomicUsize>,
    pub unseen: Arc<Unseen>,
    pub deadlines: Arc<Deadlines>,
    pub first_gpu_error: OnceLock<Error>,
    pub quarantine: Arc<Quarantine>,
    pub(super) returns: Returns<Buffer>,
    pub(super) closures: Returns<Box<dyn Send>>,
    pub running: Mutex<WeakList<dyn Running>>,
    /// The arrays that shutdown writes back to their owners.
    pub borrowed: Mutex<WeakList<dyn std::any::Any + Send + Sync>>,
    pub(super) watchdog: mpsc::Sender<()>,
    /// Has a receiver for each slow drop that is still to come, so that shutdown can wait for them.
    pub retiring: tokio::sync::watch::Sender<()>,
    pub cleaner: Cleaner,
    /// Last, so that it hands over the last references to all of the above.
    pub(super) _release: Release,
}

/// Starts a thread for its chore when it is dropped.
struct OnDrop(Option<Box<dyn FnOnce() + Send>>);

impl Drop for OnDrop {
    fn drop(&mut self) {
        if let Some(chore) = self.0.take() {
            let _ = crate::threads::spawn("cutask-unload".into(), || {
                let _alive = exit::guard();
                chore();
            });
        }
    }
}

impl Scheduler {
    #[inline]
    pub fn device(&self, index: usize) -> Result<&Device> {
        self.devices.get(index).ok_or_else(|| {
            let count = self.devices.len();
            Error::new(
                ErrorKind::Unavailable,
                format!("there is no device {index}; use an index below {count}"),
            )
        })
    }

    pub fn all_engines(&self) -> impl Iterator<Item = &Arc<Engine>> {
        self.engines.iter()
    }

    /// The tasks in flight or held on a device.
    pub fn load(&self, device: usize) -> usize {
        let engines = self.all_engines().filter(|engine| engine.device == device);
        engines.map(|engine| engine.timeline.in_flight() + engine.held()).sum()
    }

    /// Covers the tasks of one device, or of all.
    pub fn barrier(&self, device: Option<usize>) -> Barrier {
        let engines =
            || self.all_engines().filter(|engine| device.is_none_or(|device| device == engine.device));
        let barrier = Barrier::over(engines().flat_map(|engine| &engine.scopes).map(|scope| &**scope));
        // After the scopes, so that a task which leaves one meanwhile is found here.
        barrier.with(
            engines().flat_map(|engine| engine.timeline.tails()),
            self.unseen.on(device).into_iter().next(),
        )
    }

    /// Runs `work`, which may block, on a worker thread.
    pub async fn on_worker<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Arc<Self>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.check_process()?;
        let scheduler = Arc::clone(self);
        self.workers
            .ask(move || work(&scheduler))
            .await
            .map_err(|_| Error::new(ErrorKind::Task, "a worker thread panicked"))?
    }

    /// Loads the kernel on an engine, unless that has been tried for good. Blocks.
    pub fn load_kernel(&self, engine: usize, kernel: &KernelRef) -> Result<()> {
        let engine = &self.engines[engine];
        self.unload_unused(engine);
        engine
            .library
            .load(kernel, &self.settings, &engine.timeline.family)
            .map_err(|error| engine.timeline.escalate(error))
    }

    fn unload_unused(&self, engine: &Engine) {
        let unused = engine.library.take_unused();
        if !unused.is_empty() {
            // The drop that unloads waits for a quiet moment, so a thread of its own does it.
            let (family, pending) = (Arc::clone(&engine.timeline.family), self.retiring.subscribe());
            let unload = move || {
                let ids = HashSet::<_>::from_iter(unused.iter().flatten().map(|loaded| loaded.code.id()));
                family.forget(&|code| ids.contains(&code.id()));
                family.quietly(Need::Whenever, || drop(unused));
                drop(pending);
            };
            self.retire(self.timelines.tails().collect(), OnDrop(Some(Box::new(unload))), false);
        }
    }

    /// Gives all unused memory back to the system. Blocks.
    pub fn trim(&self) {
        for engine in self.all_engines() {
            self.unload_unused(engine);
            engine.timeline.trim_graphs();
            engine.room.trim();
        }
        for Engine { memory, description, timeline, .. } in
            self.all_engines().take(self.devices.len()).map(|it| &**it)
        {
            match description.supports(Feature::MemoryPools) {
                true => memory.trim(),
                false => timeline.family.quietly(Need::Whenever, || memory.trim()),
            }
        }
        self.trim_pinned(Need::Whenever);
        self.returns.trim();
        self.closures.trim();
        self.running.lock().trim();
    }

    /// Blocks.
    pub fn trim_pinned(&self, need: Need) {
        self.pinned.trim(|unpin| self.engines[0].timeline.family.quietly(need, unpin));
    }

    /// Has the held task given up at its deadline.
    pub fn expire_at(&self, deadline: Instant, task: Weak<dyn Waiter>) {
        if self.deadlines.add(deadline, task) {
            let _ = self.watchdog.send(());
        }
    }

    /// Fails if the runtime takes no more work.
    #[inline(always)]
    pub fn check_open(&self) -> Result<()> {
        if self.closed.load(Ordering::Acquire) {
            return Err(Error::new(ErrorKind::Shutdown, "the runtime has been shut down; start a new one"));
        }
        self.check_process()
    }

    /// Fails in a child that was forked since the runtime started.
    #[inline]
    pub fn check_process(&self) -> Result<()> {
        if exit::forked() {
            return Err(Error::new(
                ErrorKind::Unavailable,
                "a forked child cannot use its parent's runtime; exec first",
            ));
        }
        Ok(())
    }

    /// Drops `payload` once `tickets` are complete. Unless it is `quick`, the cleaner does that.
    pub fn retire(&self, tickets: Tickets, payload: impl Send + 'static, quick: bool) {
        self.retire_with(Haste::Lazy, tickets, payload, quick);
    }

    pub fn retire_with(&self, haste: Haste, tickets: Tickets, payload: impl Send + 'static, quick: bool) {
        let cleaner = (!quick).then(|| (self.cleaner.clone(), self.retiring.subscribe()));
        let quarantine = Arc::clone(&self.quarantine);
        self.timelines.after(tickets, haste, move |done| match (done, cleaner) {
            (Err(_), _) => quarantine.confine(Box::new(payload)),
            (Ok(()), Some((cleaner, pending))) => cleaner.run(|| drop((payload, pending))),
            (Ok(()), None) => drop(payload),
        });
    }

    /// Like [`retire`](Self::retire), for a block that is quick to drop.
    pub fn retire_block(&self, ticket: Ticket, buffer: Buffer) {
        if let Some(buffer) = self.returns.add(ticket, buffer, &self.timelines, &self.quarantine) {
            self.retire(Tickets::from_iter([ticket]), buffer, true);
        }
    }

    /// Like [`retire`](Self::retire), for the closure of a stream task.
    pub fn retire_closure(&self, ticket: Ticket, closure: Box<dyn Send>) {
        if let Some(closure) = self.closures.add(ticket, closure, &self.timelines, &self.quarantine) {
            self.retire(Tickets::from_iter([ticket]), closure, false);
        }
    }

    /// Remembers the first cause of a failure on `device`.
    pub fn note_failure(&self, device: usize, error: &Error) {
        tracing::debug!(%error, "a task failed");
        if error.driver_code().is_some() {
            let _ = self.first_gpu_error.set(error.clone());
        }
        if self.unseen.add(device, error) {
            let _ = self.watchdog.send(());
        }
    }

    pub fn note_fallback(&self, error: &Error) {
        if self.first_gpu_error.set(error.clone()).is_ok() {
            tracing::warn!(%error, "tasks fall back to the CPU");
        }
    }
}
