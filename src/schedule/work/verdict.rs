//! Tasks that can still fail once they have been issued.
//!
//! A *checked* kernel can find bad input. It is given a few words of pinned memory, which it writes only to report a failure.
//! Its task keeps its turns until the kernel has ended and the words have been read. A collective, and what is queued behind
//! one, awaits its confirmation.

use std::sync::Arc;

use super::attempt::{Attempt, Ending};
use crate::backend::Address;
use crate::error::Error;
use crate::label::Label;
use crate::memory::Buffer;
use crate::order::{Confirmation, Ticket};
use crate::schedule::engine::Scheduler;
use crate::schedule::residency::{Obstacle, Stop};
use crate::schedule::wait::Failure;

/// What a kernel reports. The first word is not zero after a failure.
type Report = [u64; 4];

/// Puts a report into words.
pub(crate) type Explain = fn(Report) -> String;

/// What decides a task that has been issued.
pub(crate) struct Verdict {
    pub reports: Option<Reports>,
    pub awaited: Option<Awaited>,
}

pub(crate) struct Awaited {
    pub confirmation: Arc<Confirmation>,
    /// The task is that collective.
    pub is_own: bool,
}

impl Awaited {
    pub fn failure(&self, label: Label) -> Option<Failure> {
        let cause = self.confirmation.outcome()?.clone().err()?;
        Some(if self.is_own { Failure::labelled(cause) } else { Failure::behind_collective(label, cause) })
    }
}

/// The reports of the kernels of one task.
pub(crate) struct Reports {
    memory: Buffer,
    /// A replay's kernels have labels of their own.
    checks: Vec<(Explain, Option<Label>)>,
}

impl Reports {
    pub fn new(scheduler: &Arc<Scheduler>, checks: Vec<(Explain, Option<Label>)>) -> Result<Self, Stop> {
        let bytes = checks.len() * size_of::<Report>();
        // The worker leaves a block in the pool.
        let pin = || Obstacle::worker(scheduler, move |scheduler| scheduler.pinned.take(bytes).map(drop));
        let memory = scheduler.pinned.try_take(bytes).ok_or_else(pin)?;
        // SAFETY: the block is ours alone, and holds at least `bytes`.
        unsafe { (memory.address() as *mut u8).write_bytes(0, bytes) };
        Ok(Self { memory, checks })
    }

    pub fn address(&self, index: usize) -> Address {
        self.memory.address() + (index * size_of::<Report>()) as Address
    }

    /// The kernels have ended.
    fn read(&self) -> Option<Error> {
        self.checks.iter().enumerate().find_map(|(index, &(explain, label))| {
            // SAFETY: the report lies within the block, and nothing writes it any more.
            let report = unsafe { (self.address(index) as *const Report).read_volatile() };
            let error = (report[0] != 0).then(|| Error::invalid(explain(report)))?;
            Some(label.into_iter().fold(error, |error, label| error.in_task(label, "failed")))
        })
    }
}

impl Verdict {
    /// Ends the task, which was issued with `ticket`.
    pub fn read(&self, attempt: &Attempt<'_, '_>, ticket: Ticket) -> Result<Ending, Stop> {
        if let Some(awaited) = &self.awaited {
            if awaited.confirmation.outcome().is_none() {
                return Err(Obstacle::Confirmation(Arc::clone(&awaited.confirmation)).into());
            }
            if let Some(failure) = awaited.failure(attempt.origin.label) {
                return Ok(Ending::Failed(failure, Some(ticket)));
            }
        }
        let Some(reports) = &self.reports else { return Ok(Ending::Ran(ticket)) };
        if !attempt.scheduler.timelines.reached(ticket) {
            return Err(Obstacle::Ticket(ticket).into());
        }
        // After a fault, the ticket carries that.
        let failure = attempt.engine.timeline.health().ok().and_then(|()| reports.read());
        Ok(failure.map_or(Ending::Ran(ticket), |error| {
            Ending::Failed(Failure::new(attempt.origin.label, error), Some(ticket))
        }))
    }
}
