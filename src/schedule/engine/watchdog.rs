//! The thread that keeps deadlines, and logs work that takes too long and failures that nobody looks at.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::scheduler::Scheduler;
use super::unseen::GRACE;
use crate::error::Result;
use crate::schedule::wait::Activity;
use crate::threads;

/// By lane: the work at its head, since when it has been there, and whether that has been logged.
type Heads = HashMap<usize, (u64, Instant, bool)>;

/// The thread looks whenever it gets a message, and ends when the sender is dropped.
pub(super) fn start(scheduler: &Arc<Scheduler>, news: Receiver<()>) -> Result<()> {
    let (limit, unseen, weak) =
        (scheduler.settings.slow_task, Arc::clone(&scheduler.unseen), Arc::downgrade(scheduler));
    let deadlines = Arc::clone(&scheduler.deadlines);
    let period = limit
        .map_or(Duration::MAX, |limit| (limit / 4).clamp(Duration::from_millis(5), Duration::from_secs(5)));
    let watch = move || {
        let (mut heads, mut next, mut looked) = (Heads::new(), period, Instant::now());
        while news.recv_timeout(next) != Err(RecvTimeoutError::Disconnected) {
            let _alive = crate::exit::guard();
            threads::contain(|| {
                if let Some(limit) = limit.filter(|_| looked.elapsed() >= period) {
                    look(&weak, limit, &mut heads);
                    looked = Instant::now();
                }
                let soonest = [unseen.log(GRACE), deadlines.expire()].into_iter().flatten();
                next = soonest.fold(period.saturating_sub(looked.elapsed()), Duration::min);
            });
        }
        threads::contain(|| _ = unseen.log(Duration::ZERO));
    };
    threads::spawn("cutask-watchdog".into(), watch).map(drop)
}

fn look(scheduler: &Weak<Scheduler>, limit: Duration, heads: &mut Heads) {
    let Some(scheduler) = scheduler.upgrade() else { return };
    for engine in scheduler.all_engines().filter(|engine| !engine.timeline.has_failed()) {
        for (ticket, label) in engine.timeline.heads() {
            let fresh = (ticket.sequence(), Instant::now(), false);
            let head = heads.entry(ticket.lane()).or_insert(fresh);
            if head.0 != ticket.sequence() {
                *head = fresh;
            } else if head.1.elapsed() > limit && !std::mem::replace(&mut head.2, true) {
                let device = &engine.description;
                tracing::warn!(task = label.name, site = %label.site, "task {label} has been on {device} for more than {limit:?}");
            }
        }
    }
    let running = scheduler.running.lock().members();
    for running in running {
        let Activity { label, since, is_guard, logged } = running.activity();
        if logged.load(Relaxed) || since.elapsed() <= limit {
            continue;
        }
        if !is_guard {
            tracing::warn!(task = label.name, site = %label.site, "task {label} has been on the host for more than {limit:?}");
        } else {
            let Some(waiter) = running.behind() else { continue };
            tracing::warn!(task = waiter.name, site = %label.site, "task {waiter} waits for the guard {label}, which has been held for more than {limit:?}");
        }
        logged.store(true, Relaxed);
    }
}
