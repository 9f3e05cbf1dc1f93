//! What a runtime owns, and the order in which it lets go of it.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::Target;
use super::admission::Admission;
use super::engine::{Engine, Purpose};
use super::fault::Faults;
use super::returns::Returns;
use super::running::Running;
use super::watchdog;
use crate::backend::Driver;
use crate::backend::host::HostDriver;
use crate::device::Device;
use crate::error::{Error, ErrorKind, Result};
use crate::exit;
use crate::memory::{DevicePool, PinnedPool};
use crate::order::Tickets;
use crate::probe::Unavailable;
use crate::reactor::{Haste, Timelines, Waiting};
use crate::threads::{self, Cleaner, Pool};
use crate::trace::Tracer;

/// Compiles, slow allocations and stream tasks that can run at once.
const WORKERS: usize = 32;
/// More threads than this do not make a staged copy faster.
const COPIERS: usize = 8;
/// How many failures that nobody has seen are remembered.
const UNSEEN: usize = 64;

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub waiting: Waiting,
    pub max_held: usize,
    pub pinned_limit: usize,
    pub memory_budget: Option<usize>,
    pub kernel_cache: Option<PathBuf>,
    /// The capability for which the CPU backend compiles each kernel's CUDA code, to check it.
    pub check_cuda: Option<(u32, u32)>,
    pub device_control_flow: bool,
    pub trace: Option<PathBuf>,
    pub task_graph: bool,
    pub fallback: bool,
    pub zero_memory: bool,
    pub slow_task: Option<Duration>,
    pub driver_major: Option<u32>,
    /// Why the runtime fell back to the CPU.
    pub no_gpu: Option<Unavailable>,
    pub executor: Option<Handle>,
    pub built_on: Option<Handle>,
}

/// Those of the devices come first.
type Engines = Arc<boxcar::Vec<Arc<Engine>>>;

/// Everything that has to be released in order.
struct Resources {
    tracer: Option<Arc<Tracer>>,
    faults: Arc<Faults>,
    pinned: Arc<PinnedPool>,
    timelines: Timelines,
    engines: Engines,
}

/// A runtime's shared state. Flows, tasks and bound data all keep it alive.
pub(crate) struct Scheduler {
    pub id: u64,
    pub devices: Vec<Device>,
    /// What `Place::host` is.
    pub host: Device,
    /// By device, a bit for each device that can use its memory.
    pub reach: Vec<u64>,
    pub engines: Engines,
    pub(super) added: Mutex<HashMap<(usize, Purpose), Vec<usize>>>,
    pub timelines: Timelines,
    pub pinned: Arc<PinnedPool>,
    pub workers: Pool,
    /// For tasks whose place is the host, which would else keep the workers from what devices wait for.
    pub(super) runners: Pool,
    pub copiers: Pool,
    pub admission: Admission,
    pub tracer: Option<Arc<Tracer>>,
    pub settings: Settings,
    pub closed: AtomicBool,
    pub flows: CachePadded<AtomicUsize>,
    /// First causes by device, until somebody is handed them.
    unseen: Mutex<Vec<(usize, Error)>>,
    pub first_gpu_error: OnceLock<Error>,
    pub faults: Arc<Faults>,
    pub(super) returns: Returns,
    pub(super) running: Arc<Running>,
    /// Dropping it ends the watchdog's thread.
    watchdog: OnceLock<mpsc::Sender<()>>,
    pub cleaner: Cleaner,
    /// Last, so that it hands over the last references to all of the above.
    _release: Release,
}

impl Scheduler {
    /// Blocks.
    pub fn start(drivers: Vec<Arc<dyn Driver>>, settings: Settings, cleaner: Cleaner) -> Result<Arc<Self>> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        exit::watch_forks();
        let first = drivers.first().ok_or_else(|| Error::invalid("a runtime needs at least one device"))?;
        let pinned = PinnedPool::new(Arc::clone(first), settings.pinned_limit);
        let (faults, timelines, engines) =
            (Arc::<Faults>::default(), Timelines::default(), Engines::default());
        let tracer = Tracer::start(settings.trace.as_deref(), settings.task_graph)?;
        let resources = Resources {
            tracer: tracer.clone(),
            faults: Arc::clone(&faults),
            pinned: Arc::clone(&pinned),
            timelines: timelines.clone(),
            engines: Arc::clone(&engines),
        };
        let reach = |owner: &Arc<dyn Driver>| {
            drivers
                .iter()
                .rev()
                .fold(0, |reach, peer| reach << 1 | u64::from(owner.share_with(peer.device())))
        };
        let scheduler = Arc::new(Self {
            id: NEXT.fetch_add(1, Ordering::Relaxed),
            devices: drivers.iter().map(|driver| driver.device().clone()).collect(),
            host: HostDriver::new(0, None).device().clone(),
            reach: drivers.iter().map(reach).collect(),
            engines,
            returns: Returns::default(),
            added: Mutex::default(),
            timelines,
            pinned,
            workers: Pool::start("cutask-worker", WORKERS)?,
            runners: Pool::start("cutask-runner", WORKERS)?,
            copiers: Pool::start("cutask-copier", threads::cores().div_ceil(2).min(COPIERS))?,
            admission: Admission::new(settings.max_held),
            tracer,
            settings,
            closed: AtomicBool::new(false),
            flows: CachePadded::default(),
            unseen: Mutex::default(),
            first_gpu_error: OnceLock::new(),
            faults,
            running: Arc::default(),
            watchdog: OnceLock::new(),
            cleaner: cleaner.clone(),
            _release: Release { resources: Some(resources), cleaner },
        });
        scheduler.faults.scheduler.get_or_init(|| Arc::downgrade(&scheduler));
        if let Some(limit) = scheduler.settings.slow_task {
            let _ = scheduler.watchdog.set(watchdog::start(Arc::downgrade(&scheduler), limit)?);
        }
        for (index, driver) in drivers.into_iter().enumerate() {
            let memory = DevicePool::new(
                Arc::clone(&driver),
                scheduler.settings.memory_budget,
                scheduler.settings.zero_memory,
                scheduler.cleaner.clone(),
            )?;
            scheduler.add_engine(driver, index, memory, None)?;
        }
        Ok(scheduler)
    }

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

    /// What runs the tasks of a spot.
    #[inline]
    pub fn device_at(&self, target: Target) -> &Device {
        if target.on_host { &self.host } else { self.engines[target.engine].driver.device() }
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

    /// Gives all unused memory back to the system. Blocks.
    pub fn trim(&self) {
        (0..self.devices.len()).for_each(|device| self.engines[device].memory.trim());
        self.pinned.trim();
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        !self.closed.load(Ordering::Acquire) && !exit::forked()
    }

    /// Fails if the runtime takes no more work.
    #[inline]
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
        let cleaner = (!quick).then(|| self.cleaner.clone());
        let faults = Arc::clone(&self.faults);
        self.timelines.after(tickets, haste, move |done| match (done, cleaner) {
            (Err(_), _) => faults.confine(Box::new(payload)),
            (Ok(()), Some(cleaner)) => cleaner.run(|| drop(payload)),
            (Ok(()), None) => drop(payload),
        });
    }

    /// Blocks until all work issued so far is over, and what it held has been given back.
    pub fn drain(&self) {
        self.timelines.drain();
        if self.faults.any() {
            self.empty_quarantine();
        }
        self.cleaner.flush();
    }

    /// Remembers the first cause of a failure on `device`.
    pub fn note_failure(&self, device: usize, error: &Error) {
        tracing::debug!(%error, "a task failed");
        if error.driver_code().is_some() {
            let _ = self.first_gpu_error.set(error.clone());
        }
        let mut unseen = self.unseen.lock();
        let seen: Vec<_> = unseen.extract_if(.., |(_, error)| error.was_seen()).collect();
        if unseen.len() < UNSEEN {
            unseen.push((device, error.clone()));
        }
        // They can hold a user's error, whose drop is user code.
        drop(unseen);
        drop(seen);
    }

    /// The failures that nobody has been handed, on one device or on all.
    pub fn unseen(&self, device: Option<usize>) -> Vec<Error> {
        let unseen = self.unseen.lock();
        let wanted = unseen
            .iter()
            .filter(|(at, error)| device.is_none_or(|device| device == *at) && !error.was_seen());
        wanted.map(|(_, error)| error.clone()).collect()
    }
}

struct Release {
    resources: Option<Resources>,
    cleaner: Cleaner,
}

impl Drop for Release {
    fn drop(&mut self) {
        let (Some(resources), cleaner) = (self.resources.take(), self.cleaner.clone()) else { return };
        if exit::forked() {
            // The threads that would release it are in the parent.
            return std::mem::forget(resources);
        }
        self.cleaner.run(move || {
            resources.stop();
            // Behind whatever the reactors handed over in their last turns.
            cleaner.run(|| resources.release());
        });
    }
}

impl Resources {
    fn stop(&self) {
        let engines = || self.engines.iter().map(|(_, engine)| engine);
        for engine in engines() {
            engine.dispatcher.stop();
            engine.timeline.stop();
        }
        let threads: Vec<_> =
            engines().flat_map(|engine| std::mem::take(&mut *engine.threads.lock())).collect();
        // Waiting here must not hold up the process's exit.
        exit::unguarded(|| threads.into_iter().for_each(|thread| drop(thread.join())));
        engines().for_each(|engine| engine.timeline.quiesce());
        self.tracer
            .iter()
            .filter_map(|tracer| tracer.timeline.as_ref())
            .for_each(|timeline| timeline.finish());
        self.faults.release();
    }

    /// Memory goes first, and the contexts on a device before the device.
    fn release(self) {
        let Self { pinned, timelines, engines, .. } = self;
        let (devices, contexts): (Vec<_>, Vec<_>) = engines
            .iter()
            .map(|(index, engine)| (index, Arc::clone(engine)))
            .partition(|(index, engine)| engine.device == *index);
        drop((pinned, timelines, engines));
        contexts.iter().for_each(|(_, engine)| engine.memory.trim());
        drop((contexts, devices));
    }
}
