//! What runs the tasks of a device, or of a context on one.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::JoinHandle;

use crossbeam_utils::CachePadded;
use cudarc::driver::CudaContext;
use tokio::sync::watch;

use super::library::Library;
use super::room::Room;
use crate::backend::Driver;
use crate::device::Device;
use crate::error::{Error, Result};
use crate::memory::DevicePool;
use crate::reactor::{MAX_ENGINES, Need, Timeline};
use crate::schedule::wait::{Dispatcher, Scope, WaitList};
use crate::threads::{Mutex, Table};

/// Held tasks are listed in this many scopes per engine, so that flows seldom share a lock.
const SHARDS: usize = 8;

/// Those of the devices come first.
pub(crate) type Engines = Arc<Table<Arc<Engine>, MAX_ENGINES>>;

/// Its fields drop in the order memory, modules, events and streams, context.
pub(crate) struct Engine {
    /// The code for control nodes has been loaded.
    pub(super) has_control: AtomicBool,
    /// The index of its device, whose own engine has the same index and keeps the books of its memory.
    pub device: usize,
    /// The driver's, to be had without a call.
    pub description: Device,
    pub memory: Arc<DevicePool>,
    pub room: Room,
    pub library: Arc<Library>,
    /// What `linalg` keeps for this context and its streams.
    #[cfg(feature = "linalg")]
    pub extension: std::sync::OnceLock<Box<dyn std::any::Any + Send + Sync>>,
    pub timeline: Arc<Timeline>,
    pub dispatcher: Arc<Dispatcher>,
    pub scopes: [CachePadded<Scope>; SHARDS],
    pub counters: CachePadded<Tally>,
    /// Its fault, or the end of the runtime.
    pub failure: watch::Sender<Option<Error>>,
    /// The tasks that wait until it is quiet after a fault. Absent once it is.
    pub until_quiet: Mutex<Option<WaitList>>,
    pub(super) threads: Mutex<Vec<JoinHandle<()>>>,
    /// It runs in a context of the caller's.
    pub is_foreign: bool,
    /// cudarc's handle for its context, once a task has asked for it.
    pub cudarc: parking_lot::Mutex<Option<Arc<CudaContext>>>,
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

impl Engine {
    /// Blocks.
    pub fn load_control(&self) -> Result<()> {
        if !self.has_control.load(Ordering::Acquire) {
            self.timeline.family.quietly(Need::Soon, || self.driver.load_control())?;
            self.has_control.store(true, Ordering::Release);
        }
        Ok(())
    }

    pub fn held(&self) -> usize {
        self.scopes.iter().map(|scope| scope.len()).sum()
    }
}
