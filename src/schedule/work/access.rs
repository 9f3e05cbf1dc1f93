//! Access to data from the host, for guards and host tasks.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use crate::backend::Address;
use crate::error::Error;
use crate::label::Label;
use crate::order::Site;
use crate::schedule::array::{Effect, Use, Uses};
use crate::schedule::engine::Scheduler;
use crate::schedule::residency::Addresses;
use crate::schedule::wait::{Activity, ReadyList, Running, Waiter};
use crate::threads::Mutex;
use crate::trace::Traced;

/// Turns on some data, with the host's copies in place. Dropping it ends them.
pub struct HostAccess {
    pub(in crate::schedule) uses: Uses,
    /// A replay has none, as its parts keep the state of the data themselves.
    addresses: Option<Addresses>,
    /// All earlier work is complete, and user code has been given the memory.
    exposed: bool,
    failure: OnceLock<Error>,
    /// A guard saw a panic. A host task's own failure says more, and takes its place.
    interrupted: OnceLock<Error>,
    /// The slots whose overwriting was given up.
    abandoned: Mutex<Vec<u32>>,
    trace: Option<Box<Traced>>,
    activity: Activity,
    /// The turns of the replay that it is part of, which have to outlast its guards.
    _outer: Option<Arc<HostAccess>>,
}

impl HostAccess {
    pub(in crate::schedule) fn new(
        uses: Uses,
        addresses: Option<Addresses>,
        activity: Activity,
        trace: Option<Box<Traced>>,
        outer: Option<Arc<Self>>,
    ) -> Self {
        let (failure, interrupted, abandoned) = Default::default();
        Self {
            uses,
            addresses,
            exposed: false,
            failure,
            interrupted,
            abandoned,
            trace,
            activity,
            _outer: outer,
        }
    }

    /// Hands it to user code, once all earlier work is complete. A guard has no `scheduler` of its own.
    pub(in crate::schedule) fn expose(mut self, scheduler: Option<&Arc<Scheduler>>) -> Arc<Self> {
        (self.exposed, self.activity.since) = (self.has_addresses(), Instant::now());
        self.trace.iter_mut().for_each(|trace| trace.began = Some(self.activity.since));
        self.uses.0.iter_mut().filter(|_| self.exposed).for_each(Use::expose);
        let access = Arc::new(self);
        let running = Arc::<Self>::downgrade(&access);
        match (scheduler, access.uses.0.first()) {
            (Some(scheduler), _) => scheduler.running.lock().push(running),
            (None, used) => {
                used.into_iter().zip([running]).for_each(|(used, guard)| used.view.watch_guard(guard))
            }
        }
        access
    }

    /// False for the turns of a replay.
    pub(in crate::schedule) fn has_addresses(&self) -> bool {
        self.addresses.is_some()
    }

    pub(crate) fn label(&self) -> Label {
        self.activity.label
    }

    pub(crate) fn address(&self, slot: usize) -> Address {
        self.addresses.as_ref().map_or(0, |addresses| addresses[slot])
    }

    /// Marks what it writes.
    pub(crate) fn fail(&self, cause: Error) {
        let _ = self.failure.set(cause);
    }

    pub(crate) fn interrupt(&self, cause: Error) {
        let _ = self.interrupted.set(cause);
    }

    pub(crate) fn abandon(&self, slot: usize) {
        self.abandoned.lock().push(slot as u32);
    }

    fn with_turns(&self) -> impl Iterator<Item = &Use> {
        self.uses.0.iter().filter(|used| used.turn != 0)
    }
}

impl Running for HostAccess {
    fn activity(&self) -> &Activity {
        &self.activity
    }

    fn behind(&self) -> Option<Label> {
        self.with_turns().find_map(|used| {
            used.view.state.lock().turns_of(used.inner).behind(&used.turn()).map(|it| it.label())
        })
    }

    fn waiters(&self, is_new: &mut dyn FnMut(usize) -> bool) -> Vec<Arc<dyn Waiter>> {
        let arrays = self.with_turns().filter(|used| !used.inner && is_new(used.view.array_id()));
        arrays.flat_map(|used| Vec::from_iter(used.view.state.lock().turns.waiters().cloned())).collect()
    }
}

impl Drop for HostAccess {
    fn drop(&mut self) {
        self.trace.take().into_iter().for_each(|trace| trace.end(None));
        let (mut ready, abandoned) = (ReadyList::default(), self.abandoned.get_mut());
        abandoned.sort_unstable();
        for used in &self.uses.0 {
            let effect = match self.failure.get().or(self.interrupted.get()) {
                Some(cause) => Effect::Failed(cause, None),
                None if !self.exposed => Effect::Withdrawn,
                None if abandoned.binary_search(&used.slot).is_ok() => Effect::Abandoned,
                None => Effect::Ran(Site::Host, None),
            };
            used.release(effect, &mut ready);
        }
        ready.finish();
    }
}

impl std::fmt::Debug for HostAccess {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("HostAccess").field(&self.uses).finish()
    }
}
