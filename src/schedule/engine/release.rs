//! The order in which a runtime lets go of what it owns.

use std::sync::Arc;

use super::engine::Engines;
use super::quarantine::Quarantine;
use crate::exit;
use crate::memory::PinnedPool;
use crate::reactor::Timelines;
use crate::threads::Cleaner;
use crate::trace::Tracer;

/// Everything that has to be released in order.
#[derive(Clone)]
pub(super) struct Resources {
    pub tracer: Option<Arc<Tracer>>,
    pub quarantine: Arc<Quarantine>,
    pub pinned: Arc<PinnedPool>,
    pub timelines: Timelines,
    pub engines: Engines,
}

/// Has the cleaner release them when it is dropped.
pub(super) struct Release {
    pub resources: Option<Resources>,
    pub cleaner: Cleaner,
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
        let engines = || self.engines.iter();
        for engine in engines() {
            engine.dispatcher.stop();
            engine.timeline.stop();
        }
        let threads: Vec<_> =
            engines().flat_map(|engine| std::mem::take(&mut *engine.threads.lock())).collect();
        // Waiting here must not hold up the process's exit.
        exit::unguarded(|| threads.into_iter().for_each(|thread| drop(thread.join())));
        engines().for_each(|engine| engine.timeline.quiesce());
        engines().for_each(|engine| engine.timeline.destroy_graphs());
        self.tracer
            .iter()
            .filter_map(|tracer| tracer.timeline.as_ref())
            .for_each(|timeline| timeline.finish());
        self.quarantine.empty(|| {});
    }

    /// Memory goes first, and the contexts on a device before the device.
    fn release(self) {
        let Self { pinned, timelines, engines, .. } = self;
        let (devices, contexts): (Vec<_>, Vec<_>) =
            engines.iter().cloned().enumerate().partition(|(index, engine)| engine.device == *index);
        drop((pinned, timelines, engines));
        contexts.iter().for_each(|(_, engine)| engine.memory.trim());
        drop((contexts, devices));
    }
}
