//! What follows the failure of a device, or the deadline of a shutdown.
//!
//! A failed device's tickets never complete, so memory that waits for them goes into quarantine. Once its streams
//! are known to be *quiet*, that memory is freed, and the host may write what they were using.

use std::collections::HashSet;

use super::scheduler::Scheduler;
use crate::error::Error;
use crate::schedule::wait::{Activity, ReadyList, stop_all};
use crate::threads;

/// How many tasks a deadline's error names.
const NAMED: usize = 8;

impl Scheduler {
    /// Blocks until all work issued so far is over, and what it held has been given back.
    pub fn drain(&self) {
        self.timelines.drain();
        if self.quarantine.any_fault() {
            self.empty_quarantine();
        }
        self.cleaner.flush();
    }

    /// Blocks.
    pub(super) fn empty_quarantine(&self) {
        self.quarantine.empty(|| {
            // It may be waiting for healthy devices too.
            self.timelines.drain();
            let failed = self.all_engines().filter(|engine| engine.timeline.has_failed());
            failed.for_each(|engine| engine.timeline.quiesce());
        });
    }

    /// Fails all that needs the engine, and waits until it is quiet. Blocks.
    pub(super) fn fail_engine(&self, index: usize, fault: &Error) {
        let engine = &self.engines[index];
        engine.timeline.fail_family(fault);
        // Another thread may have been first.
        let fault = &engine.timeline.health().err().unwrap_or_else(|| fault.clone());
        threads::contain(|| drop(engine.failure.send_replace(Some(fault.clone()))));
        stop_all(engine.scopes.iter().flat_map(|scope| scope.tasks()).collect(), |task| {
            task.lose_device(fault)
        });
        engine.timeline.quiesce();
        let (mut ready, waiting) = (ReadyList::default(), engine.until_quiet.lock().take());
        ready.take_all(&mut waiting.unwrap_or_default());
        ready.finish();
    }

    /// Stops every task that is on the host, and every request behind a guard. Returns the names of some of what is
    /// running.
    pub fn stop_all(&self, why: &Error) -> Vec<String> {
        let (running, mut arrays, mut names) = (self.running.lock().members(), HashSet::new(), Vec::new());
        let mut tasks: Vec<_> =
            self.all_engines().flat_map(|it| &it.scopes).flat_map(|scope| scope.tasks()).collect();
        for running in running {
            match running.activity() {
                Activity { label, is_guard: false, .. } => names.push(format!("task {label}")),
                Activity { label, .. } => {
                    names.extend(running.behind().map(|_| format!("the guard {label}")))
                }
            }
            tasks.extend(running.waiters(&mut |array| arrays.insert(array)));
        }
        let heads = self.all_engines().flat_map(|engine| engine.timeline.heads());
        names.extend(heads.map(|(_, label)| format!("task {label}")));
        names.truncate(NAMED);
        stop_all(tasks, |task| task.stop(why));
        names
    }
}
