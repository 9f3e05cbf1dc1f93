//! Blocks on their way back to their pool, behind the one stream that used them.
//!
//! A loop that makes and drops temporaries would otherwise pay for a callback each. Here a run of them shares one.

use std::collections::VecDeque;
use std::sync::Arc;

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;

use super::Scheduler;
use super::fault::Faults;
use crate::memory::Buffer;
use crate::order::{Ticket, Tickets};
use crate::reactor::{Haste, Timelines};

/// The tickets of one lane, in order. While it is not empty, a callback waits for the first.
type Run = Mutex<VecDeque<(Ticket, Buffer)>>;

/// Lanes share these.
#[derive(Default)]
pub(super) struct Returns([Arc<CachePadded<Run>>; 16]);

impl Scheduler {
    /// Like [`retire`](Self::retire), for a block that is quick to drop.
    pub(super) fn retire_block(&self, ticket: Ticket, buffer: Buffer) {
        let run = &self.returns.0[ticket.lane() % self.returns.0.len()];
        let mut queue = run.lock();
        let last = queue.back().map(|&(last, _)| last);
        if last.is_some_and(|last| last.lane() != ticket.lane() || last > ticket) {
            drop(queue);
            return self.retire(Tickets::from_iter([ticket]), buffer, true);
        }
        queue.push_back((ticket, buffer));
        drop(queue);
        if last.is_none() {
            watch(Arc::clone(run), ticket, &self.timelines, Arc::clone(&self.faults));
        }
    }
}

fn watch(run: Arc<CachePadded<Run>>, first: Ticket, timelines: &Timelines, faults: Arc<Faults>) {
    let all = timelines.clone();
    timelines.after(Tickets::from_iter([first]), Haste::Lazy, move |done| {
        let mut queue = run.lock();
        if done.is_err() {
            let lost = std::mem::take(&mut *queue);
            drop(queue);
            return faults.confine(Box::new(lost));
        }
        let count = queue.partition_point(|&(ticket, _)| all.known(ticket).unwrap_or(false));
        let (free, next) = (Vec::from_iter(queue.drain(..count)), queue.front().map(|&(next, _)| next));
        drop(queue);
        drop(free);
        if let Some(next) = next {
            watch(run, next, &all, faults);
        }
    });
}
