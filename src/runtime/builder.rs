//! Options for a runtime, and the choice of its backend.

use std::env;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;

use super::Runtime;
use crate::backend::Driver;
use crate::backend::host::HostDriver;
use crate::code::compile::default_cache;
use crate::device::Backend;
use crate::error::{Error, ErrorKind, Result};
use crate::probe::Probe;
use crate::reactor::{Batching, Depth, Waiting};
use crate::schedule::{self, Scheduler, Settings};
use crate::threads::Cleaner;

const MAX_DEVICES: usize = 64;
/// What the CPU backend compiles for when it checks CUDA code. It has every launch feature.
const CHECKED_CAPABILITY: (u32, u32) = (9, 0);

/// Options for a [`Runtime`].
///
/// ```
/// # #[tokio::main] async fn main() -> cutask::Result<()> {
/// use cutask::{Backend, Runtime};
///
/// let runtime = Runtime::builder().backend(Backend::Host).host_devices(2).build().await?;
/// assert_eq!(runtime.devices().len(), 2);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    backend: Option<Backend>,
    gpus: Option<Vec<usize>>,
    host_devices: usize,
    shuffle: Option<u64>,
    check_cuda: Option<bool>,
    precompiled: Vec<&'static [u8]>,
    settings: Settings,
    #[cfg(test)]
    wrap: Option<spy::Wrap>,
}

impl Default for Builder {
    fn default() -> Self {
        let settings = Settings {
            waiting: Waiting::default(),
            depth: Depth::DEFAULT,
            batching: Some(Batching::DEFAULT),
            max_held: 1 << 20,
            pinned_limit: 2 << 30,
            memory_budget: None,
            kernel_cache: default_cache(),
            precompiled: Default::default(),
            check_cuda: None,
            device_control_flow: env::var_os("CUTASK_DEVICE_CONTROL_FLOW").is_none_or(|value| value != "0"),
            trace: env::var_os("CUTASK_TRACE").filter(|file| !file.is_empty()).map(Into::into),
            task_graph: false,
            fallback: false,
            zero_memory: false,
            slow_task: Some(Duration::from_secs(10)),
            driver_major: None,
            no_gpu: None,
            executor: None,
            built_on: None,
            #[cfg(test)]
            hold_all: false,
            #[cfg(test)]
            always_quiet: false,
        };
        Self {
            backend: None,
            gpus: None,
            host_devices: 1,
            shuffle: None,
            check_cuda: None,
            precompiled: Vec::new(),
            settings,
            #[cfg(test)]
            wrap: None,
        }
    }
}

impl Builder {
    /// Forces a backend. Forcing [`Backend::Cuda`] without a GPU is an error.
    ///
    /// Without this, `CUTASK_BACKEND=cuda` or `host` in the environment forces one.
    pub fn backend(mut self, backend: Backend) -> Self {
        self.backend = Some(backend);
        self
    }

    /// Uses the GPUs with these ordinals instead of all that are free, and requires them unless the CPU
    /// backend is forced. An ordinal that repeats gives several devices on one GPU.
    pub fn gpus(mut self, ordinals: impl IntoIterator<Item = usize>) -> Self {
        self.gpus = Some(ordinals.into_iter().take(MAX_DEVICES + 1).collect());
        self
    }

    /// How many devices the CPU backend has, each with memory and streams of its own. The default is one.
    pub fn host_devices(mut self, count: usize) -> Self {
        self.host_devices = count;
        self
    }

    /// Makes the CPU backend delay and reorder whatever is not ordered, so that tests find missing
    /// declarations.
    pub fn shuffle(mut self, seed: u64) -> Self {
        self.shuffle = Some(seed);
        self
    }

    /// Makes the CPU backend compile each kernel's CUDA code and check it against its declaration, which
    /// needs NVRTC but no GPU. Without this, `CUTASK_CHECK_CUDA=1` in the environment turns it on.
    pub fn check_cuda(mut self, check: bool) -> Self {
        self.check_cuda = Some(check);
        self
    }

    /// With `false`, the host drives all loops and branches, as it does on a driver older than 12.4. Without
    /// this, `CUTASK_DEVICE_CONTROL_FLOW=0` in the environment does the same.
    pub fn device_control_flow(mut self, on_device: bool) -> Self {
        self.settings.device_control_flow = on_device;
        self
    }

    /// Lets kernels with a Rust twin go on on the CPU after a GPU error, and when the GPU or device that was
    /// asked for is absent. The [`Report`](super::Report) says so. By default they fail.
    pub fn fallback(mut self, allow: bool) -> Self {
        self.settings.fallback = allow;
        self
    }

    /// Zeroes device memory between uses, so that no task can see what other data left there. It costs a write
    /// of each block, and a hand-over for each that is not cached.
    pub fn zero_memory(mut self, zero: bool) -> Self {
        self.settings.zero_memory = zero;
        self
    }

    /// Whether bursts of short kernels go to the device in batches, as graphs that are cached and patched. It is on by
    /// default. A batched task's future can resolve as late as its batch; see [`Flow::unbatched`](crate::Flow::unbatched).
    pub fn batching(mut self, on: bool) -> Self {
        self.settings.batching = on.then_some(Batching::DEFAULT);
        self
    }

    /// Logs a `tracing` warning for each task that runs longer than this, and for each guard that keeps a task
    /// waiting as long. The default is ten seconds.
    pub fn slow_task(mut self, limit: Option<Duration>) -> Self {
        self.settings.slow_task = limit;
        self
    }

    /// Trades the latency of an `await` against CPU time.
    pub fn waiting(mut self, waiting: Waiting) -> Self {
        self.settings.waiting = waiting;
        self
    }

    /// How many tasks may wait on the host before more are refused as overloaded. The default is
    /// 1,048,576. Up to 1,984 more that only wait for room on a device do not count. See also
    /// [`Flow::reserve`](crate::Flow::reserve).
    pub fn max_held(mut self, tasks: usize) -> Self {
        self.settings.max_held = tasks;
        self
    }

    /// The most memory to use on each device. Beyond it, the least recently used data moves to the host. The
    /// default is all that the driver will give.
    pub fn memory_budget(mut self, bytes: usize) -> Self {
        self.settings.memory_budget = Some(bytes);
        self
    }

    /// The most host memory to pin for data. The default is 2 GiB. Staging buffers take up to 32 MiB more, and
    /// copies of ordinary memory up to a quarter of the limit or 512 MiB, whichever is less.
    pub fn pinned_limit(mut self, bytes: usize) -> Self {
        self.settings.pinned_limit = bytes;
        self
    }

    /// The folder that keeps compiled kernels, or `None` to keep none.
    ///
    /// The default is `CUTASK_CACHE_DIR`, or else `cutask` in the user's cache folder.
    pub fn kernel_cache(mut self, folder: Option<PathBuf>) -> Self {
        self.settings.kernel_cache = folder;
        self
    }

    /// Adds the kernels of a file from [`precompile`](crate::precompile), usually through `include_bytes!`. They then need
    /// no compiler, and no source files. Other kernels are compiled as ever.
    pub fn precompiled(mut self, file: &'static [u8]) -> Self {
        self.precompiled.push(file);
        self
    }

    /// The file to write a timeline to, which Perfetto opens, or `None` to write none. The default is
    /// `CUTASK_TRACE`.
    pub fn trace(mut self, file: Option<PathBuf>) -> Self {
        self.settings.trace = file;
        self
    }

    /// Keeps the first 100,000 tasks and their dependencies for [`Runtime::task_graph`].
    pub fn task_graph(mut self, keep: bool) -> Self {
        self.settings.task_graph = keep;
        self
    }

    /// The tokio runtime that runs host tasks.
    ///
    /// By default a host task runs on the one that it was submitted from, or else on the one that this
    /// runtime was built on.
    pub fn executor(mut self, executor: Handle) -> Self {
        self.settings.executor = Some(executor);
        self
    }

    /// Starts the runtime. The driver is loaded on another thread, so this never blocks.
    pub async fn build(mut self) -> Result<Runtime> {
        if self.settings.max_held == 0 {
            return Err(Error::invalid("with `max_held(0)` every task would be refused; allow at least one"));
        }
        if crate::exit::forked() {
            return Err(Error::new(
                ErrorKind::Unavailable,
                "a forked child cannot start a runtime after its parent has; exec first",
            ));
        }
        self.settings.built_on = Handle::try_current().ok();
        let cleaner = Cleaner::start()?;
        let started = cleaner.clone().ask(move || self.start(cleaner)).await;
        let scheduler =
            started.map_err(|_| Error::new(ErrorKind::Unavailable, "starting the runtime panicked"))??;
        #[cfg(feature = "metrics")]
        super::metrics::start(Arc::downgrade(&scheduler))?;
        Ok(Runtime { scheduler })
    }

    /// Blocks.
    fn start(mut self, cleaner: Cleaner) -> Result<Arc<Scheduler>> {
        self.precompiled.iter().try_for_each(|file| self.settings.precompiled.add(file))?;
        let forced = self.backend.map_or_else(forced_by_environment, |backend| Ok(Some(backend)))?;
        let mut absent = None;
        let drivers = match forced {
            Some(Backend::Host) => self.open_host()?,
            None if self.gpus.is_none() && Probe::new().unavailable().is_some() => {
                self.settings.no_gpu = Probe::new().unavailable().cloned();
                if let Some(why) = &self.settings.no_gpu {
                    tracing::warn!(%why, "no GPU can be used, so cutask runs on the CPU");
                }
                self.open_host()?
            }
            _ => match self.open_gpus() {
                Err(error) if self.settings.fallback && error.kind() != ErrorKind::InvalidInput => {
                    self.settings.no_gpu = Probe::new().unavailable().cloned();
                    absent = Some(error);
                    self.open_host()?
                }
                opened => opened?,
            },
        };
        #[cfg(test)]
        let drivers = spy::apply(self.wrap, drivers);
        schedule::start(drivers, self.settings, cleaner)
            .inspect(|scheduler| absent.iter().for_each(|why| scheduler.note_fallback(why)))
    }

    fn open_host(&mut self) -> Result<Vec<Arc<dyn Driver>>> {
        let asked =
            || env::var_os("CUTASK_CHECK_CUDA").is_some_and(|value| !value.is_empty() && value != "0");
        self.settings.check_cuda = self.check_cuda.unwrap_or_else(asked).then_some(CHECKED_CAPABILITY);
        check_count(self.host_devices)?;
        Ok((0..self.host_devices)
            .map(|ordinal| Arc::new(HostDriver::new(ordinal, self.shuffle)) as _)
            .collect())
    }

    fn open_gpus(&mut self) -> Result<Vec<Arc<dyn Driver>>> {
        let probe = Probe::new();
        if let Some(why) = probe.unavailable() {
            let message = format!("a GPU is required, but none can be used: {why}");
            return Err(Error::new(ErrorKind::Unavailable, message));
        }
        self.settings.driver_major = probe.driver_version().map(|(major, _)| major);
        let Some(ordinals) = self.gpus.take() else {
            check_count(probe.devices().len())?;
            return Ok(probe.open_all()?.into_iter().map(Arc::from).collect());
        };
        check_count(ordinals.len())?;
        ordinals.into_iter().map(|ordinal| probe.open(ordinal).map(Arc::from)).collect()
    }
}

fn check_count(devices: usize) -> Result<()> {
    if (1..=MAX_DEVICES).contains(&devices) {
        return Ok(());
    }
    Err(Error::invalid(format!("a runtime cannot have {devices} devices; ask for 1 to {MAX_DEVICES}")))
}

fn forced_by_environment() -> Result<Option<Backend>> {
    let value = env::var_os("CUTASK_BACKEND").unwrap_or_default();
    match value.to_string_lossy().trim().to_ascii_lowercase().as_str() {
        "" => Ok(None),
        "cuda" => Ok(Some(Backend::Cuda)),
        "host" => Ok(Some(Backend::Host)),
        _ => Err(Error::invalid(format!(
            "CUTASK_BACKEND is {value:?}; set it to `cuda` or `host`, or unset it"
        ))),
    }
}

/// Lets tests stand between the scheduler and its drivers.
#[cfg(test)]
mod spy {
    use super::*;

    type Shared = Arc<dyn Driver>;

    #[derive(Clone)]
    pub(super) struct Wrap(Arc<dyn Fn(Shared) -> Shared + Send + Sync>);

    impl std::fmt::Debug for Wrap {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("Wrap")
        }
    }

    impl Builder {
        pub(crate) fn tweak(mut self, change: impl FnOnce(&mut Settings)) -> Self {
            change(&mut self.settings);
            self
        }

        pub(crate) fn wrap(
            self,
            wrap: impl Fn(Arc<dyn Driver>) -> Arc<dyn Driver> + Send + Sync + 'static,
        ) -> Self {
            Self { wrap: Some(Wrap(Arc::new(wrap))), ..self }
        }
    }

    pub(super) fn apply(wrap: Option<Wrap>, drivers: Vec<Arc<dyn Driver>>) -> Vec<Arc<dyn Driver>> {
        let Some(Wrap(wrap)) = wrap else { return drivers };
        drivers.into_iter().map(&*wrap).collect()
    }
}
