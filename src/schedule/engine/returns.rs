//! Things on their way out, behind the one stream that used them.
//!
//! A loop that makes and drops temporaries or closures would otherwise pay for a callback each. Here a run of them
//! shares one.

use std::collections::VecDeque;
use std::sync::Arc;

use crossbeam_utils::CachePadded;
use tokio::sync::watch::Sender;

use super::quarantine::Quarantine;
use crate::order::{Ticket, Tickets};
use crate::reactor::{Haste, Timelines};
use crate::threads::{Cleaner, Mutex};

/// The tickets of one lane, in order. While it is not empty, a callback waits for the first.
struct Run<T> {
    queue: Mutex<VecDeque<(Ticket, T)>>,
    /// Who drops them, unless the reactor may, and the scheduler's `retiring`.
    cleaner: Option<(Cleaner, Sender<()>)>,
}

/// Lanes share these.
pub(super) struct Returns<T>([Arc<CachePadded<Run<T>>>; 16]);

impl<T: Send + 'static> Returns<T> {
    pub fn new(cleaner: Option<(Cleaner, Sender<()>)>) -> Self {
        Self(std::array::from_fn(|_| {
            Arc::new(Run { queue: Mutex::default(), cleaner: cleaner.clone() }.into())
        }))
    }

    /// Gives the thing back if it does not fit into the run.
    pub fn add(
        &self,
        ticket: Ticket,
        thing: T,
        timelines: &Timelines,
        quarantine: &Arc<Quarantine>,
    ) -> Option<T> {
        let run = &self.0[ticket.lane() % self.0.len()];
        let mut queue = run.queue.lock();
        let last = queue.back().map(|&(last, _)| last);
        if last.is_some_and(|last| last.lane() != ticket.lane() || last > ticket) {
            return Some(thing);
        }
        queue.push_back((ticket, thing));
        drop(queue);
        if last.is_none() {
            watch(Arc::clone(run), ticket, timelines, Arc::clone(quarantine));
        }
        None
    }

    pub fn trim(&self) {
        self.0.iter().for_each(|run| run.queue.lock().shrink_to_fit());
    }
}

fn watch<T: Send + 'static>(
    run: Arc<CachePadded<Run<T>>>,
    first: Ticket,
    timelines: &Timelines,
    quarantine: Arc<Quarantine>,
) {
    let (all, pending) = (timelines.clone(), run.cleaner.as_ref().map(|(_, retiring)| retiring.subscribe()));
    timelines.after(Tickets::from_iter([first]), Haste::Lazy, move |done| {
        let mut queue = run.queue.lock();
        if done.is_err() {
            let lost = std::mem::take(&mut *queue);
            drop(queue);
            return lost.into_iter().for_each(|(_, thing)| quarantine.confine(Box::new(thing)));
        }
        let count = queue.partition_point(|&(ticket, _)| all.is_complete(ticket));
        let (free, next) = (Vec::from_iter(queue.drain(..count)), queue.front().map(|&(next, _)| next));
        drop(queue);
        match &run.cleaner {
            Some((cleaner, _)) => {
                let pending = pending.clone();
                cleaner.run(|| {
                    free.into_iter().for_each(crate::threads::discard);
                    drop(pending);
                });
            }
            None => drop(free),
        }
        if let Some(next) = next {
            watch(run, next, &all, quarantine);
        }
    });
}
