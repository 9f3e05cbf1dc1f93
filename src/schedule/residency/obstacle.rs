//! What keeps a task from going on.

use std::sync::Arc;

use super::fill::Fill;
use crate::code::KernelRef;
use crate::error::{Error, Result};
use crate::label::Label;
use crate::order::{Confirmation, Region, Ticket};
use crate::reactor::Full;
use crate::schedule::array::ArrayView;
use crate::schedule::engine::{Engine, Scheduler};
use crate::schedule::wait::{Failure, Latch};

pub(crate) enum Stop {
    Blocked(Obstacle),
    Failed(Failure),
    /// It has failed after some of its work was issued, which ends at the ticket.
    Broken(Box<(Failure, Ticket)>),
}

type SlowCall = Box<dyn FnOnce(&Scheduler) -> Result<()> + Send>;

/// What a task has to be held for.
pub(crate) enum Obstacle {
    /// Another task is filling a copy of this region, or pinning the array's memory.
    Settling(Box<(Arc<ArrayView>, Region)>),
    /// A copy that has to run on other threads.
    Staged(Box<Fill>),
    /// A call that blocks, for a worker to make. It is made also if the task is given up meanwhile.
    Worker(Arc<Scheduler>, SlowCall),
    /// Memory on a device.
    Room(usize),
    /// The end of all that a failed engine was running.
    Quiet(Arc<Engine>),
    Code(KernelRef),
    /// Room among the lanes of an engine.
    Lane(Arc<Engine>, Full),
    Fence(Arc<Latch>),
    /// The end of earlier work.
    Ticket(Ticket),
    Confirmation(Arc<Confirmation>),
    /// A thread that may take its time.
    Dispatcher,
    /// Nothing any more.
    None,
}

impl Obstacle {
    pub fn worker(
        scheduler: &Arc<Scheduler>,
        call: impl FnOnce(&Scheduler) -> Result<()> + Send + 'static,
    ) -> Self {
        Self::Worker(Arc::clone(scheduler), Box::new(call))
    }
}

impl From<Obstacle> for Stop {
    fn from(obstacle: Obstacle) -> Self {
        Self::Blocked(obstacle)
    }
}

impl Stop {
    #[cold]
    pub fn failed(label: Label, error: Error) -> Self {
        Self::Failed(Failure::new(label, error))
    }
}
