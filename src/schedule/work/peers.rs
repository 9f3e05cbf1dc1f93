//! Work that other ranks take part in, which can fail after it has been issued.

use std::any::Any;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use super::attempt::Attempt;
use crate::error::{Error, ErrorKind, Result};
use crate::label::Label;
use crate::order::{Confirmation, Ticket, Tickets};
use crate::reactor::LaneGuard;
use crate::threads::Chore;

/// A communicator. No method blocks, and all but `run` can be called under any lock.
pub(crate) trait Peers: Send + Sync {
    /// That of its confirmations.
    fn source(&self) -> u64;
    /// Keeps it from closing, or says why it takes no more work.
    fn hold(&self) -> Result<Box<dyn Any + Send + Sync>>;
    /// Runs `chore` on the one thread that calls its library.
    fn run(&self, chore: Chore);
    /// Announces the next work, which can begin `after` these tickets.
    fn begin(&self, label: Label, after: Tickets) -> Result<Arc<Confirmation>>;
    /// That work is on its stream.
    fn issued(&self, ticket: Ticket);
    /// Its library cannot end it while a graph has its work.
    fn captured_in(&self, graph: Weak<dyn Discard>);
    /// Some work will never be issued.
    fn skip(&self, error: Error);
}

pub(crate) trait Discard: Send + Sync {
    #[cfg_attr(not(feature = "nccl"), allow(dead_code))]
    fn discard(&self);
}

/// What an accepted task owes to other ranks. If it is dropped unpaid they are out of step, so its communicators fail.
pub(crate) struct Due {
    peers: Vec<(Arc<dyn Peers>, Box<dyn Any + Send + Sync>)>,
    label: Label,
    accepted: AtomicBool,
    paid: AtomicBool,
}

impl Due {
    /// Fails if one of them takes no more work.
    pub fn new(peers: &[Arc<dyn Peers>], label: Label) -> Result<Arc<Self>> {
        let held = peers.iter().map(|it| Ok((Arc::clone(it), it.hold()?))).collect::<Result<_>>();
        let peers = held.map_err(|error| error.in_task(label, "was refused"))?;
        Ok(Arc::new(Self { peers, label, accepted: false.into(), paid: false.into() }))
    }

    pub fn accept(&self) {
        self.accepted.store(true, Relaxed);
    }

    pub fn pay(&self) {
        self.paid.store(true, Relaxed);
    }
}

impl Drop for Due {
    fn drop(&mut self) {
        if *self.accepted.get_mut() && !*self.paid.get_mut() {
            let message = format!("task {} did not finish, which left the ranks out of step", self.label);
            self.peers.iter().for_each(|(it, _)| it.skip(Error::new(ErrorKind::Unavailable, &message)));
        }
    }
}

/// The work that has to end before what is next on the lane can begin.
pub(crate) fn work_before(attempt: &Attempt<'_, '_>, lane: &LaneGuard<'_>) -> Tickets {
    attempt.data.needs.waits.iter().chain(lane.previous()).collect()
}
