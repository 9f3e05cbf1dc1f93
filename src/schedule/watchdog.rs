//! Logging work that takes too long.

use std::collections::HashMap;
use std::sync::{Weak, mpsc};
use std::time::{Duration, Instant};

use super::Scheduler;
use crate::error::Result;
use crate::threads;

/// Starts the thread that logs, which ends when the sender is dropped.
pub(super) fn start(scheduler: Weak<Scheduler>, limit: Duration) -> Result<mpsc::Sender<()>> {
    let (alive, ended) = mpsc::channel();
    let period = (limit / 4).clamp(Duration::from_millis(5), Duration::from_secs(5));
    threads::spawn("cutask-watchdog".into(), move || {
        // By lane: the work at its head, since when it has been there, and whether that has been logged.
        let mut heads = HashMap::new();
        while ended.recv_timeout(period) == Err(mpsc::RecvTimeoutError::Timeout) {
            let Some(scheduler) = scheduler.upgrade() else { return };
            let _alive = crate::exit::guard();
            threads::contain(|| look(&scheduler, limit, &mut heads));
        }
    })?;
    Ok(alive)
}

fn look(scheduler: &Scheduler, limit: Duration, heads: &mut HashMap<usize, (u64, Instant, bool)>) {
    for engine in scheduler.all_engines().filter(|engine| engine.timeline.health().is_ok()) {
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
        scheduler.running.list(|entry| !entry.logged && entry.since.elapsed() > limit)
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
        scheduler.running.note_logged(key);
    }
}
