//! The operations of a communicator that have begun, and are yet to be confirmed.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::error::{Error, Result};
use crate::label::Label;
use crate::order::{Confirmation, Ticket, Tickets};

pub(super) type Outcomes = Vec<(Arc<Confirmation>, Result<()>)>;

/// In order. Each comes after the one before on the device too.
pub(super) struct Unconfirmed {
    entries: VecDeque<Entry>,
    begun: u64,
    /// When the first was last known not to be running yet. Nothing is asked of the driver to time it, as that can be locked
    /// by a module load that waits for the very kernel that is stuck.
    since: Instant,
}

struct Entry {
    confirmation: Arc<Confirmation>,
    label: Label,
    after: Tickets,
    ticket: Option<Ticket>,
    /// When its ticket was first seen complete.
    ended: Option<Instant>,
}

impl Unconfirmed {
    pub fn new() -> Self {
        Self { entries: VecDeque::new(), begun: 0, since: Instant::now() }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn begin(&mut self, source: u64, label: Label, after: Tickets) -> Arc<Confirmation> {
        if self.is_empty() {
            self.restart_clock();
        }
        self.begun += 1;
        let confirmation = Arc::new(Confirmation::new(source, self.begun));
        self.entries.push_back(Entry {
            confirmation: Arc::clone(&confirmation),
            label,
            after,
            ticket: None,
            ended: None,
        });
        confirmation
    }

    pub fn issued(&mut self, ticket: Ticket) {
        self.entries.back_mut().into_iter().for_each(|entry| entry.ticket = Some(ticket));
    }

    pub fn tickets(&self) -> impl Iterator<Item = Ticket> {
        self.entries.iter().map_while(|entry| entry.ticket)
    }

    /// What the first has to wait for on this rank.
    pub fn work_before(&self) -> Tickets {
        self.entries.front().map(|entry| entry.after.clone()).unwrap_or_default()
    }

    pub fn restart_clock(&mut self) {
        self.since = Instant::now();
    }

    pub fn running_for(&self) -> Duration {
        if self.is_empty() { Duration::ZERO } else { self.since.elapsed() }
    }

    /// The first `count` have ended. Takes out those that did so at least `grace` ago.
    pub fn take_ended(&mut self, count: usize, grace: Duration) -> Outcomes {
        let now = Instant::now();
        let times = self.entries.iter_mut().take(count).map(|entry| *entry.ended.get_or_insert(now));
        let due = times.filter(|&ended| now - ended >= grace).count();
        self.since = if due > 0 { now } else { self.since };
        self.entries.drain(..due).map(|entry| (entry.confirmation, Ok(()))).collect()
    }

    pub fn take_failed(&mut self, cause: &Error) -> Outcomes {
        let fail = |entry: Entry| (entry.confirmation, Err(cause.clone().ending(entry.label)));
        self.entries.drain(..).map(fail).collect()
    }
}
