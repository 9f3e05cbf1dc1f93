//! The user code that is running on the host, and ending it at a deadline.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::Mutex;

use super::{HeldTask, HostAccess, Scheduler};
use crate::error::{Error, Label};

/// How many tasks a deadline's error names.
const NAMED: usize = 8;

/// The user code that has its turn on the host.
#[derive(Default)]
pub(crate) struct Running(Mutex<(u64, BTreeMap<u64, Entry>)>);

pub(super) struct Entry {
    label: Label,
    pub since: Instant,
    /// A guard is in nobody's way until a task waits for it.
    is_guard: bool,
    lease: Weak<HostAccess>,
    pub logged: bool,
}

/// Takes its entry off the list when it is dropped.
pub(super) struct Watched(Arc<Running>, u64);

impl Running {
    pub(super) fn watch(self: &Arc<Self>, label: Label, is_guard: bool, lease: Weak<HostAccess>) -> Watched {
        let (next, entries) = &mut *self.0.lock();
        *next += 1;
        entries.insert(*next, Entry { label, since: Instant::now(), is_guard, lease, logged: false });
        Watched(Arc::clone(self), *next)
    }

    pub(super) fn note_logged(&self, key: u64) {
        self.0.lock().1.entry(key).and_modify(|entry| entry.logged = true);
    }

    /// Those that `wanted` picks, outside the lock, as dropping a lease runs tasks.
    pub(super) fn list(
        &self,
        wanted: impl Fn(&Entry) -> bool,
    ) -> Vec<(u64, Label, bool, Option<Arc<HostAccess>>)> {
        let entries = &self.0.lock().1;
        entries
            .iter()
            .filter(|(_, it)| wanted(it))
            .map(|(&key, it)| (key, it.label, it.is_guard, it.lease.upgrade()))
            .collect()
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        if !crate::exit::forked() {
            self.0.0.lock().1.remove(&self.1);
        }
    }
}

impl Scheduler {
    /// Stops every task that is on the host, and every request behind a guard. Returns the names of some of
    /// what is running.
    pub fn stop_all(&self, why: &Error) -> Vec<String> {
        let running = self.running.list(|_| true);
        let mut nodes: Vec<Arc<HeldTask>> =
            self.all_engines().flat_map(|engine| &engine.scopes).flat_map(|scope| scope.nodes()).collect();
        let mut names = Vec::new();
        for (_, label, is_guard, lease) in running {
            let waiters = lease.map(|lease| lease.waiters()).unwrap_or_default();
            match is_guard {
                true if waiters.is_empty() => {}
                true => names.push(format!("the guard {label}")),
                false => names.push(format!("task {label}")),
            }
            nodes.extend(waiters);
        }
        names.extend(
            self.all_engines()
                .flat_map(|engine| engine.timeline.heads())
                .map(|(_, label)| format!("task {label}")),
        );
        names.truncate(NAMED);
        // Last first, so that stopping one does not let the next one start.
        nodes.iter().rev().for_each(|node| node.stop(why.clone()));
        names
    }
}
