//! Starting a runtime, and adding engines to it.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak, mpsc};

use tokio::sync::{Semaphore, watch};

use super::engine::{Engine, Engines, Purpose};
use super::library::Library;
use super::quarantine::Quarantine;
use super::release::{Release, Resources};
use super::returns::Returns;
use super::scheduler::Scheduler;
use super::settings::Settings;
use super::watchdog;
use crate::backend::Driver;
use crate::backend::host::HostDriver;
use crate::error::{Error, Result};
use crate::exit;
use crate::memory::{DevicePool, PinnedPool};
use crate::reactor::{Family, MAX_ENGINES, Need, Timeline, TimelineChore, Timelines};
use crate::schedule::wait::{Admission, Dispatcher, WaitList};
use crate::threads::{self, Cleaner, Mutex, Pool};
use crate::trace::Tracer;

/// Compiles, slow allocations and stream tasks that can run at once.
const WORKERS: usize = 32;
/// More threads than this do not make a staged copy faster.
const COPIERS: usize = 8;

/// Blocks.
pub(crate) fn start(
    drivers: Vec<Arc<dyn Driver>>,
    settings: Settings,
    cleaner: Cleaner,
) -> Result<Arc<Scheduler>> {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    exit::watch_forks();
    let first = drivers.first().ok_or_else(|| Error::invalid("a runtime needs at least one device"))?;
    let resources = Resources {
        pinned: PinnedPool::new(Arc::clone(first), settings.pinned_limit),
        tracer: Tracer::start(settings.trace.as_deref(), settings.task_graph)?,
        quarantine: Arc::<Quarantine>::default(),
        timelines: Timelines::default(),
        engines: Engines::default(),
    };
    let reach = |owner: &Arc<dyn Driver>| {
        drivers.iter().rev().fold(0, |reach, peer| reach << 1 | u64::from(owner.share_with(peer.device())))
    };
    let (Resources { tracer, quarantine, pinned, timelines, engines }, (watchdog, news)) =
        (resources.clone(), mpsc::channel());
    let retiring = tokio::sync::watch::Sender::new(());
    let scheduler = Arc::new(Scheduler {
        id: NEXT.fetch_add(1, Ordering::Relaxed),
        devices: drivers.iter().map(|driver| driver.device().clone()).collect(),
        host: HostDriver::new(0, None).device().clone(),
        reach: drivers.iter().map(reach).collect(),
        engines,
        added: Mutex::default(),
        timelines,
        pinned,
        workers: Pool::start("cutask-worker", WORKERS)?,
        memory_waits: Arc::new(Semaphore::new(WORKERS / 2)),
        runners: Pool::start("cutask-runner", WORKERS)?,
        copiers: Pool::start("cutask-copier", threads::cores().div_ceil(2).min(COPIERS))?,
        admission: Admission::new(settings.max_held, settings.depth.most()),
        tracer,
        settings,
        closed: AtomicBool::new(false),
        flows: Default::default(),
        unseen: Arc::default(),
        deadlines: Arc::default(),
        first_gpu_error: OnceLock::new(),
        quarantine,
        returns: Returns::new(None),
        closures: Returns::new(Some((cleaner.clone(), retiring.clone()))),
        retiring,
        running: Mutex::default(),
        borrowed: Mutex::default(),
        watchdog,
        cleaner: cleaner.clone(),
        _release: Release { resources: Some(resources), cleaner },
    });
    let weak = Arc::downgrade(&scheduler);
    scheduler
        .quarantine
        .serve
        .get_or_init(|| Box::new(move || on_worker(&weak, Scheduler::empty_quarantine)));
    watchdog::start(&scheduler, news)?;
    for (index, driver) in drivers.into_iter().enumerate() {
        let Settings { memory_budget, zero_memory, .. } = scheduler.settings;
        let memory =
            DevicePool::new(Arc::clone(&driver), memory_budget, zero_memory, scheduler.cleaner.clone())?;
        scheduler.add_engine(driver, index, memory, None)?;
    }
    Ok(scheduler)
}

fn on_worker(scheduler: &Weak<Scheduler>, work: impl FnOnce(&Scheduler) + Send + 'static) {
    if let Some(scheduler) = scheduler.upgrade().filter(|_| !exit::forked()) {
        Arc::clone(&scheduler).workers.run(move || work(&scheduler));
    }
}

impl Scheduler {
    /// The engines for `purpose`, which are added unless they are there. Blocks.
    pub fn add_engines(
        self: &Arc<Self>,
        device: usize,
        purpose: Purpose,
        open: impl FnOnce() -> Result<Vec<Box<dyn Driver>>>,
    ) -> Result<Vec<usize>> {
        self.check_open()?;
        let mut added = self.added.lock();
        if let Some(engines) = added.get(&(device, purpose)) {
            return Ok(engines.clone());
        }
        let own = &self.engines[device];
        // Making contexts and streams waits for running kernels.
        let engines =
            own.timeline.family.quietly(Need::Soon, || self.add_contexts(device, purpose, open()?))?;
        Ok(added.entry((device, purpose)).or_insert(engines).clone())
    }

    fn add_contexts(
        self: &Arc<Self>,
        device: usize,
        purpose: Purpose,
        drivers: Vec<Box<dyn Driver>>,
    ) -> Result<Vec<usize>> {
        let own = &self.engines[device];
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
        engines.collect()
    }

    /// Only one thread calls it at a time.
    fn add_engine(
        self: &Arc<Self>,
        driver: Arc<dyn Driver>,
        device: usize,
        memory: Arc<DevicePool>,
        library: Option<Arc<Library>>,
    ) -> Result<usize> {
        let (index, quarantine, weak) =
            (self.engines.count(), Arc::clone(&self.quarantine), Arc::downgrade(self));
        let alarm = Box::new(move |fault: &Error| {
            quarantine.any_fault.store(true, Ordering::Release);
            let fault = fault.clone();
            on_worker(&weak, move |scheduler| scheduler.fail_engine(index, &fault));
        });
        let (ordinal, is_foreign) = (driver.device().ordinal(), index != device && library.is_none());
        // A primary context fails with its green contexts, and with the same GPU opened again.
        let related =
            |other: &&Arc<Engine>| !is_foreign && !other.is_foreign && other.description.ordinal() == ordinal;
        let family = self.all_engines().find(related).map(|other| Arc::clone(&other.timeline.family));
        let family = family.unwrap_or_else(|| Family::new(self.settings.needs_quiet(driver.device())));
        let mut timeline = Timeline::new(
            Arc::clone(&driver),
            index,
            self.settings.waiting,
            self.settings.depth,
            family,
            alarm,
        )?;
        if let Some(trace) = self.tracer.as_ref().and_then(|tracer| tracer.timeline.as_ref()) {
            let context = if index == device { String::new() } else { format!(", context {index}") };
            timeline.trace(trace, index, format!("{}{context}", driver.device()))?;
        }
        if let Some(rules) = self.settings.batching {
            let weak = Arc::downgrade(self);
            let run =
                move |chore: TimelineChore| on_worker(&weak, move |it| chore(&it.engines[index].timeline));
            timeline.batch(rules, Box::new(run))?;
        }
        timeline.add_branches(0)?;
        let timeline = Arc::new(timeline);
        // Before anybody can wait for the engine.
        let dispatcher = Dispatcher::new(Arc::clone(&timeline));
        let threads = vec![timeline.start(index)?, dispatcher.start(index).inspect_err(|_| timeline.stop())?];
        timeline.family.add(&timeline);
        self.timelines.push(Arc::clone(&timeline));
        self.engines.push(Arc::new(Engine {
            has_control: AtomicBool::new(false),
            device,
            description: driver.device().clone(),
            memory,
            room: Default::default(),
            library: library.unwrap_or_else(|| Arc::new(Library::new(Arc::clone(&driver)))),
            #[cfg(feature = "linalg")]
            extension: Default::default(),
            timeline,
            dispatcher,
            scopes: Default::default(),
            counters: Default::default(),
            failure: watch::Sender::new(None),
            until_quiet: Mutex::new(Some(WaitList::default())),
            threads: Mutex::new(threads),
            is_foreign,
            cudarc: Default::default(),
            driver,
        }));
        Ok(index)
    }
}
