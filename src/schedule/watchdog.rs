//! Logging work that takes too long, and ending it at a deadline.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{Core, Lease, Node};
use crate::error::{Error, Label, Result};
use crate::threads;

/// How many tasks a deadline's error names.
const NAMED: usize = 8;

/// The user code that has its turn on the host.
#[derive(Default)]
pub(crate) struct Running(Mutex<(u64, BTreeMap<u64, Entry>)>);

struct Entry {
    label: Label,
    since: Instant,
    /// A guard is in nobody's way until a task waits for it.
    is_guard: bool,
    lease: Weak<Lease>,
    logged: bool,
}

/// Takes its entry off the list when it is dropped.
pub(super) struct Watched(Arc<Running>, u64);

impl Running {
    pub(super) fn watch(self: &Arc<Self>, label: Label, is_guard: bool, lease: Weak<Lease>) -> Watched {
        let (next, entries) = &mut *self.0.lock();
        *next += 1;
        entries.insert(*next, Entry { label, since: Instant::now(), is_guard, lease, logged: false });
        Watched(Arc::clone(self), *next)
    }

    /// Those that `wanted` picks, outside the lock, as dropping a lease runs tasks.
    fn list(&self, wanted: impl Fn(&Entry) -> bool) -> Vec<(u64, Label, bool, Option<Arc<Lease>>)> {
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

/// Starts the thread that logs, which ends when the sender is dropped.
pub(super) fn start(core: Weak<Core>, limit: Duration) -> Result<mpsc::Sender<()>> {
    let (alive, ended) = mpsc::channel();
    let period = (limit / 4).clamp(Duration::from_millis(5), Duration::from_secs(5));
    threads::spawn("cutask-watchdog".into(), move || {
        // By lane: the work at its head, since when it has been there, and whether that has been logged.
        let mut heads = HashMap::new();
        while ended.recv_timeout(period) == Err(mpsc::RecvTimeoutError::Timeout) {
            let Some(core) = core.upgrade() else { return };
            let _alive = crate::exit::guard();
            threads::contain(|| look(&core, limit, &mut heads));
        }
    })?;
    Ok(alive)
}

fn look(core: &Core, limit: Duration, heads: &mut HashMap<usize, (u64, Instant, bool)>) {
    for engine in core.all_engines().filter(|engine| engine.timeline.health().is_ok()) {
        for (ticket, label) in engine.timeline.heads() {
            let fresh = (ticket.sequence(), Instant::now(), false);
            let head = heads.entry(ticket.lane()).or_insert(fresh);
            if head.0 != ticket.sequence() {
                *head = fresh;
            } else if head.1.elapsed() > limit && !std::mem::replace(&mut head.2, true) {
                let device = engine.driver.device();
                tracing::warn!(task = label.name, site = %label.site, "task {label} has been on {device} for more than {limit:?}");
            }
        }
    }
    for (key, label, is_guard, lease) in
        core.running.list(|entry| !entry.logged && entry.since.elapsed() > limit)
    {
        let waiter = lease.and_then(|lease| lease.waiters().first().map(|node| node.origin().label));
        match (is_guard, waiter) {
            (true, None) => continue,
            (true, Some(waiter)) => {
                tracing::warn!(task = waiter.name, site = %label.site, "task {waiter} waits for the guard {label}, which has been held for more than {limit:?}");
            }
            (false, _) => {
                tracing::warn!(task = label.name, site = %label.site, "task {label} has been on the host for more than {limit:?}")
            }
        }
        core.running.0.lock().1.entry(key).and_modify(|entry| entry.logged = true);
    }
}

impl Core {
    /// Stops every task that is on the host, and every request behind a guard. Returns the names of some of
    /// what is running.
    pub fn stop_all(&self, why: &Error) -> Vec<String> {
        let running = self.running.list(|_| true);
        let mut nodes: Vec<Arc<Node>> =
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
