//! What a runtime owns, and the order in which it lets go of it.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::thread::JoinHandle;

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::admission::Admission;
use super::dispatcher::Dispatcher;
use super::library::Library;
use super::room::Room;
use super::scope::Scope;
use crate::backend::Driver;
use crate::device::Device;
use crate::error::{Error, ErrorKind, Result};
use crate::exit;
use crate::memory::{DevicePool, PinnedPool};
use crate::order::Tickets;
use crate::probe::Unavailable;
use crate::reactor::{Haste, Timeline, Timelines, Waiting};
use crate::threads::{self, Cleaner, Pool};

/// Held tasks are listed in this many scopes per device, so that flows seldom share a lock.
const SHARDS: usize = 8;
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
    pub driver_major: Option<u32>,
    /// Why the runtime fell back to the CPU.
    pub no_gpu: Option<Unavailable>,
    pub executor: Option<Handle>,
    pub built_on: Option<Handle>,
}

/// One device of a runtime.
pub(crate) struct Engine {
    pub memory: Arc<DevicePool>,
    pub(super) room: Room,
    pub library: Library,
    pub timeline: Arc<Timeline>,
    pub dispatcher: Arc<Dispatcher>,
    pub scopes: [CachePadded<Scope>; SHARDS],
    pub counters: CachePadded<Counters>,
    pub driver: Arc<dyn Driver>,
}

#[derive(Default)]
pub(crate) struct Counters {
    pub host_tasks: AtomicU64,
    pub failed: AtomicU64,
    /// Loops and branches that the host drove.
    pub driven: AtomicU64,
    pub uploaded: AtomicU64,
    pub downloaded: AtomicU64,
    /// Bytes from and to other devices.
    pub received: AtomicU64,
    pub sent: AtomicU64,
}

type Quarantine = Arc<Mutex<Vec<Box<dyn Send>>>>;

/// Everything that has to be released in order.
struct Resources {
    threads: Vec<JoinHandle<()>>,
    /// What work on a failed device may still be using.
    quarantine: Quarantine,
    pinned: Option<Arc<PinnedPool>>,
    timelines: Option<Timelines>,
    engines: Vec<Arc<Engine>>,
}

/// A runtime's shared state. Flows, tasks and bound data all keep it alive.
pub(crate) struct Core {
    pub devices: Vec<Device>,
    pub engines: Vec<Arc<Engine>>,
    pub timelines: Timelines,
    pub pinned: Arc<PinnedPool>,
    pub workers: Pool,
    pub copiers: Pool,
    pub admission: Admission,
    pub settings: Settings,
    pub closed: AtomicBool,
    pub flows: CachePadded<AtomicUsize>,
    /// First causes by device, until somebody is handed them.
    unseen: Mutex<Vec<(usize, Error)>>,
    pub first_driver_error: std::sync::OnceLock<Error>,
    quarantine: Quarantine,
    pub cleaner: Cleaner,
    /// Last, so that it hands over the last references to all of the above.
    _release: Release,
}

impl Core {
    /// Blocks.
    pub fn start(drivers: Vec<Arc<dyn Driver>>, settings: Settings, cleaner: Cleaner) -> Result<Arc<Self>> {
        let first = drivers.first().ok_or_else(|| Error::invalid("a runtime needs at least one device"))?;
        let pinned = PinnedPool::new(Arc::clone(first), settings.pinned_limit);
        let mut release = Release { resources: None, cleaner: cleaner.clone() };
        let resources = release.resources.insert(Resources {
            threads: Vec::new(),
            quarantine: Quarantine::default(),
            pinned: Some(Arc::clone(&pinned)),
            timelines: None,
            engines: Vec::new(),
        });
        for (index, driver) in drivers.iter().enumerate() {
            let timeline =
                Arc::new(Timeline::new(Arc::clone(driver), index, drivers.len(), settings.waiting)?);
            let engine = Arc::new(Engine {
                memory: DevicePool::new(Arc::clone(driver), settings.memory_budget, cleaner.clone()),
                room: Room::default(),
                library: Library::new(Arc::clone(driver)),
                dispatcher: Dispatcher::new(Arc::clone(&timeline)),
                timeline,
                scopes: Default::default(),
                counters: CachePadded::default(),
                driver: Arc::clone(driver),
            });
            resources.engines.push(Arc::clone(&engine));
            resources.threads.push(engine.timeline.start(index)?);
            resources.threads.push(engine.dispatcher.start(index)?);
        }
        let timelines = Timelines::new(resources.engines.iter().map(|engine| Arc::clone(&engine.timeline)));
        resources.timelines = Some(timelines.clone());
        Ok(Arc::new(Self {
            devices: drivers.iter().map(|driver| driver.device().clone()).collect(),
            engines: resources.engines.clone(),
            timelines,
            pinned,
            workers: Pool::start("cutask-worker", WORKERS)?,
            copiers: Pool::start("cutask-copier", threads::cores().div_ceil(2).min(COPIERS))?,
            admission: Admission::new(settings.max_held),
            settings,
            closed: AtomicBool::new(false),
            flows: CachePadded::default(),
            unseen: Mutex::default(),
            first_driver_error: std::sync::OnceLock::new(),
            quarantine: Arc::clone(&resources.quarantine),
            cleaner,
            _release: release,
        }))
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

    /// Gives all unused memory back to the system. Blocks.
    pub fn trim(&self) {
        self.engines.iter().for_each(|engine| engine.memory.trim());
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
        let quarantine = Arc::clone(&self.quarantine);
        self.timelines.after(tickets, haste, move |done| match (done, cleaner) {
            (Err(_), _) => quarantine.lock().push(Box::new(payload)),
            (Ok(()), Some(cleaner)) => cleaner.run(|| drop(payload)),
            (Ok(()), None) => drop(payload),
        });
    }

    /// Blocks until all work issued so far is over, and what it held has been given back.
    pub fn drain(&self) {
        self.timelines.drain();
        self.cleaner.flush();
    }

    /// Remembers the first cause of a failure on `device`.
    pub fn note_failure(&self, device: usize, error: &Error) {
        tracing::debug!(%error, "a task failed");
        if error.driver_code().is_some() {
            let _ = self.first_driver_error.set(error.clone());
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
        let (Some(mut resources), cleaner) = (self.resources.take(), self.cleaner.clone()) else { return };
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
    fn stop(&mut self) {
        for engine in &self.engines {
            engine.dispatcher.stop();
            engine.timeline.stop();
        }
        // Waiting here must not hold up the process's exit.
        exit::unguarded(|| self.threads.drain(..).for_each(|thread| drop(thread.join())));
        for engine in &self.engines {
            engine.timeline.quiesce();
        }
        threads::contain(|| drop(std::mem::take(&mut *self.quarantine.lock())));
    }

    /// An engine's fields drop in the order memory, modules, events and streams, context.
    fn release(mut self) {
        drop((self.pinned.take(), self.timelines.take()));
    }
}
