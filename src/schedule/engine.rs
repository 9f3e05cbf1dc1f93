//! What runs the tasks of a device, or of a context on one.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::thread::JoinHandle;

use crossbeam_utils::CachePadded;
use cudarc::driver::CudaContext;
use parking_lot::Mutex;

use super::Scheduler;
use super::dispatcher::Dispatcher;
use super::fault::Aftermath;
use super::library::Library;
use super::room::Room;
use super::scope::Scope;
use crate::backend::Driver;
use crate::error::{Error, Result};
use crate::memory::DevicePool;
use crate::reactor::Timeline;

/// Held tasks are listed in this many scopes per engine, so that flows seldom share a lock.
const SHARDS: usize = 8;
/// Each has two threads.
const MAX_ENGINES: usize = 512;

/// Its fields drop in the order memory, modules, events and streams, context.
pub(crate) struct Engine {
    /// The index of its device, whose own engine has the same index and keeps the books of its memory.
    pub device: usize,
    pub memory: Arc<DevicePool>,
    pub(super) room: Room,
    pub library: Arc<Library>,
    /// What `linalg` keeps for this context and its streams.
    #[cfg(feature = "linalg")]
    pub extension: std::sync::OnceLock<Box<dyn std::any::Any + Send + Sync>>,
    pub timeline: Arc<Timeline>,
    pub dispatcher: Arc<Dispatcher>,
    pub scopes: [CachePadded<Scope>; SHARDS],
    pub counters: CachePadded<Tally>,
    pub aftermath: Aftermath,
    pub(super) threads: Mutex<Vec<JoinHandle<()>>>,
    /// It runs in a context of the caller's.
    pub is_foreign: bool,
    /// cudarc's handle for its context, once a task has asked for it.
    pub cudarc: Mutex<Option<Arc<CudaContext>>>,
    pub driver: Arc<dyn Driver>,
}

#[derive(Default)]
pub(crate) struct Tally {
    pub host_tasks: AtomicU64,
    /// Kernels and stream tasks whose place was the host.
    pub on_host: AtomicU64,
    /// Work that was put on a GPU stream of another library.
    pub on_outside_streams: AtomicU64,
    pub failed: AtomicU64,
    /// Loops and branches that the host drove.
    pub driven: AtomicU64,
    pub uploaded: AtomicU64,
    pub downloaded: AtomicU64,
    /// Bytes from and to other devices.
    pub received: AtomicU64,
    pub sent: AtomicU64,
}

/// Why engines were added to a device.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Purpose {
    /// Into a number of groups of a size.
    Split(usize, u32),
    /// The context with this id.
    Foreign(u64),
}

impl Scheduler {
    /// The engines for `purpose`, which are added unless they are there. Blocks.
    pub fn add_engines(
        &self,
        device: usize,
        purpose: Purpose,
        open: impl FnOnce() -> Result<Vec<Box<dyn Driver>>>,
    ) -> Result<Vec<usize>> {
        self.check_open()?;
        let mut added = self.added.lock();
        if let Some(engines) = added.get(&(device, purpose)) {
            return Ok(engines.clone());
        }
        let (drivers, own) = (open()?, &self.engines[device]);
        if self.engines.count() + drivers.len() > MAX_ENGINES {
            return Err(Error::invalid(format!(
                "a runtime has at most {MAX_ENGINES} devices and contexts; reuse its places"
            )));
        }
        let engines = drivers.into_iter().map(Arc::<dyn Driver>::from).map(|driver| {
            // A green context runs the kernels of its device's primary context.
            let library = matches!(purpose, Purpose::Split(..)).then(|| Arc::clone(&own.library));
            self.add_engine(driver, device, Arc::clone(&own.memory), library)
        });
        let engines = engines.collect::<Result<Vec<_>>>()?;
        Ok(added.entry((device, purpose)).or_insert(engines).clone())
    }

    /// Only one thread calls it at a time.
    pub(super) fn add_engine(
        &self,
        driver: Arc<dyn Driver>,
        device: usize,
        memory: Arc<DevicePool>,
        library: Option<Arc<Library>>,
    ) -> Result<usize> {
        let index = self.engines.count();
        let faults = Arc::clone(&self.faults);
        let alarm = Box::new(move |fault: &Error| faults.raise(index, fault.clone()));
        let mut timeline = Timeline::new(Arc::clone(&driver), index, self.settings.waiting, alarm)?;
        if let Some(trace) = self.tracer.as_ref().and_then(|tracer| tracer.timeline.as_ref()) {
            let context = if index == device { String::new() } else { format!(", context {index}") };
            timeline.trace(trace, index, format!("{}{context}", driver.device()))?;
        }
        let (ordinal, is_foreign) = (driver.device().ordinal(), index != device && library.is_none());
        // A primary context fails with its green contexts, and with the same GPU opened again.
        let related = |other: &&Arc<Engine>| {
            !is_foreign && !other.is_foreign && other.driver.device().ordinal() == ordinal
        };
        if let Some(other) = self.all_engines().find(related) {
            timeline.family = Arc::clone(&other.timeline.family);
        }
        let timeline = Arc::new(timeline);
        // Before anybody can wait for the engine.
        let dispatcher = Dispatcher::new(Arc::clone(&timeline));
        let threads = vec![timeline.start(index)?, dispatcher.start(index).inspect_err(|_| timeline.stop())?];
        timeline.family.lock().push(Arc::downgrade(&timeline));
        self.timelines.push(Arc::clone(&timeline));
        self.engines.push(Arc::new(Engine {
            device,
            memory,
            is_foreign,
            cudarc: Mutex::default(),
            room: Room::default(),
            library: library.unwrap_or_else(|| Arc::new(Library::new(Arc::clone(&driver)))),
            dispatcher,
            #[cfg(feature = "linalg")]
            extension: Default::default(),
            timeline,
            scopes: Default::default(),
            counters: CachePadded::default(),
            aftermath: Aftermath::default(),
            threads: Mutex::new(threads),
            driver,
        }));
        Ok(index)
    }

    pub fn all_engines(&self) -> impl Iterator<Item = &Arc<Engine>> {
        self.engines.iter().map(|(_, engine)| engine)
    }

    /// The tasks in flight or held on a device.
    pub fn load(&self, device: usize) -> usize {
        let engines = self.all_engines().filter(|engine| engine.device == device);
        engines.map(|engine| engine.timeline.in_flight() + engine.held()).sum()
    }
}

impl Engine {
    pub fn held(&self) -> usize {
        self.scopes.iter().map(|scope| scope.len()).sum()
    }
}
