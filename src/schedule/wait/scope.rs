//! Sets of tasks that fences and cancellation apply to.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use super::failure::Outcome;
use super::latch::Latch;
use super::ready::{ReadyList, Waiter};
use crate::error::Error;
use crate::order::{Ticket, Tickets};
use crate::threads::{NumberMap, SpinLock, rank};

#[derive(Default)]
pub(crate) struct Scope(Arc<SpinLock<State, { rank::SCOPE }>>);

/// The tasks of a scope before a position.
#[derive(Clone)]
pub(super) struct Span(Weak<SpinLock<State, { rank::SCOPE }>>, u64);

impl Span {
    pub fn has(&self, scope: usize, position: u64) -> bool {
        self.0.as_ptr().addr() == scope && position < self.1
    }

    pub fn held_tasks(&self) -> Vec<Arc<dyn Waiter>> {
        self.0.upgrade().map_or_else(Vec::new, |scope| {
            let state = scope.lock();
            state.held.iter().take_while(|&(at, _)| at < self.1).map(|(_, task)| Arc::clone(task)).collect()
        })
    }
}

#[derive(Default)]
struct State {
    /// The position of the next task.
    next: u64,
    held: NumberMap<Arc<dyn Waiter>>,
    /// Of the tasks that have left the host.
    results: Results,
    /// In order of position. A task reports only to the first that covers it, which passes it on.
    fences: VecDeque<FencePart>,
}

/// The completions of some tasks, and their earliest failure with its position.
#[derive(Default)]
struct Results {
    tickets: Tickets,
    failure: Option<(u64, Error)>,
}

/// One scope's share of a fence.
pub(crate) struct FencePart {
    position: u64,
    results: Results,
    /// A failure that is not passed on, as the flow may have been cleared since.
    kept: Option<(u64, Error)>,
    latch: Weak<Latch>,
}

fn earliest(a: Option<(u64, Error)>, b: Option<(u64, Error)>) -> Option<(u64, Error)> {
    a.into_iter().chain(b).min_by_key(|&(position, _)| position)
}

impl Results {
    fn note(&mut self, position: u64, outcome: &Outcome) {
        match outcome {
            Ok(tickets) => self.tickets.extend(tickets.iter()),
            Err(error) => self.failure = earliest(self.failure.take(), Some((position, error.clone()))),
        }
    }

    fn add(&mut self, earlier: &Self) {
        self.tickets.extend(earlier.tickets.iter());
        self.failure = earliest(self.failure.take(), earlier.failure.clone());
    }
}

impl Scope {
    pub fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    pub fn tasks(&self) -> Vec<Arc<dyn Waiter>> {
        self.0.lock().held.iter().map(|(_, task)| Arc::clone(task)).collect()
    }

    pub fn len(&self) -> usize {
        self.0.lock().held.len()
    }

    /// Notes a task that was never held.
    pub fn note(&self, outcome: &Outcome) {
        let state = &mut *self.0.lock();
        state.results.note(state.next, outcome);
    }

    #[inline(always)]
    pub fn note_ticket(&self, ticket: Ticket) {
        self.0.lock().results.tickets.insert(ticket);
    }

    /// Returns the task's position.
    pub fn enter(&self, task: Arc<dyn Waiter>) -> u64 {
        let state = &mut *self.0.lock();
        state.held.insert(state.next, task);
        state.next += 1;
        state.next - 1
    }

    /// Takes a task out, and returns the fences that wait for no other. If the scope `latches`, later fences get
    /// the outcome too.
    pub fn leave(&self, position: u64, outcome: Option<&Outcome>, latches: bool) -> Vec<FencePart> {
        let state = &mut *self.0.lock();
        state.held.remove(position);
        if let Some(outcome) = outcome {
            let first = state.fences.partition_point(|fence| fence.position <= position);
            let fence = state.fences.get_mut(first).map(|fence| &mut fence.results);
            fence
                .into_iter()
                .chain(latches.then_some(&mut state.results))
                .for_each(|it| it.note(position, outcome));
        }
        let oldest = state.held.first().unwrap_or(u64::MAX);
        let mut due = Vec::new();
        while let Some(fence) = state.fences.pop_front_if(|fence| fence.position <= oldest) {
            state.fences.front_mut().into_iter().for_each(|next| next.results.add(&fence.results));
            due.push(fence);
        }
        due
    }

    /// Takes the first failure. The fences that exist keep theirs, and pass none on to those made later.
    pub fn take_failure(&self) -> Option<Error> {
        let (state, mut passed) = (&mut *self.0.lock(), None);
        for fence in &mut state.fences {
            passed = earliest(passed, fence.results.failure.take());
            fence.kept = earliest(fence.kept.take(), passed.clone());
        }
        state.results.failure.take().map(|(_, error)| error)
    }

    /// Adds the tickets of the tasks that have left. Returns the first failure, unless tasks are still held: then
    /// the latch gets it along with theirs.
    pub(super) fn cover(&self, tickets: &mut Tickets, latch: &mut Option<Arc<Latch>>) -> Option<Error> {
        // Declared first, so that it is dropped after the lock.
        let mut dropped = Vec::new();
        let state = &mut *self.0.lock();
        tickets.extend(state.results.tickets.iter());
        let kept = state.results.failure.clone();
        if state.held.is_empty() {
            return kept.map(|(_, error)| error);
        }
        let latch = latch.get_or_insert_default();
        latch.0.lock().scopes.push(Span(Arc::downgrade(&self.0), state.next));
        let (position, results) = (state.next, Results::default());
        state.fences.push_back(FencePart { position, results, kept, latch: Arc::downgrade(latch) });
        // Before the list has to grow, the fences that have been dropped hand what they know to the next.
        if state.fences.len() == state.fences.capacity() {
            let mut passed = Results::default();
            for mut fence in std::mem::take(&mut state.fences) {
                fence.results.add(&std::mem::take(&mut passed));
                if fence.latch.strong_count() > 0 {
                    state.fences.push_back(fence);
                } else {
                    passed.add(&fence.results);
                    dropped.push(fence);
                }
            }
            state.fences.reserve(state.fences.len());
        }
        None
    }
}

impl FencePart {
    pub fn deliver(self, ready: &mut ReadyList) {
        let failure = earliest(self.kept, self.results.failure).map(|(_, error)| error);
        if let Some(latch) = self.latch.upgrade() {
            latch.deliver(&self.results.tickets, failure.as_ref(), ready);
        }
    }
}
