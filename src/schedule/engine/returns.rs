//! Blocks on their way back to their pool, behind the one stream that used them.
//!
//! A loop that makes and drops temporaries would otherwise pay for a callback each. Here a run of them shares one.

use std::collections::VecDeque;
use std::sync::Arc;

use crossbeam_utils::CachePadded;

use super::quarantine::Quarantine;
use crate::memory::Buffer;
use crate::order::{Ticket, Tickets};
use crate::reactor::{Haste, Timelines};
use crate::threads::Mutex;

/// The tickets of one lane, in order. While it is not empty, a callback waits for the first.
type Run = Mutex<VecDeque<(Ticket, Buffer)>>;

/// Lanes share these.
#[derive(Default)]
pub(super) struct Returns([Arc<CachePadded<Run>>; 16]);

impl Returns {
    /// Gives the block back if it does not fit into the run.
    pub fn add(
        &self,
        ticket: Ticket,
        buffer: Buffer,
        timelines: &Timelines,
        quarantine: &Arc<Quarantine>,
    ) -> Option<Buffer> {
        let run = &self.0[ticket.lane() % self.0.len()];
        let mut queue = run.lock();
        let last = queue.back().map(|&(last, _)| last);
        if last.is_some_and(|last| last.lane() != ticket.lane() || last > ticket) {
            return Some(buffer);
        }
        queue.push_back((ticket, buffer));
        drop(queue);
        if last.is_none() {
            watch(Arc::clone(run), ticket, timelines, Arc::clone(quarantine));
        }
        None
    }

    pub fn trim(&self) {
        self.0.iter().for_each(|run| run.lock().shrink_to_fit());
    }
}

fn watch(run: Arc<CachePadded<Run>>, first: Ticket, timelines: &Timelines, quarantine: Arc<Quarantine>) {
    let all = timelines.clone();
    timelines.after(Tickets::from_iter([first]), Haste::Lazy, move |done| {
        let mut queue = run.lock();
        if done.is_err() {
            let lost = std::mem::take(&mut *queue);
            drop(queue);
            return quarantine.confine(Box::new(lost));
        }
        let count = queue.partition_point(|&(ticket, _)| all.is_complete(ticket));
        let (free, next) = (Vec::from_iter(queue.drain(..count)), queue.front().map(|&(next, _)| next));
        drop(queue);
        drop(free);
        if let Some(next) = next {
            watch(run, next, &all, quarantine);
        }
    });
}
