//! The part of a fence that waits for held tasks.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;

use super::ready::{ReadyList, WaitList, Waiter};
use super::scope::Span;
use crate::error::Error;
use crate::order::Tickets;
use crate::threads::{self, Mutex, rank};

#[derive(Default)]
pub(crate) struct Latch(pub(super) Mutex<State, { rank::LATCH }>);

#[derive(Default)]
pub(super) struct State {
    /// What it waits for of each scope.
    pub scopes: Vec<Span>,
    delivered: usize,
    pub tickets: Tickets,
    pub failure: Option<Error>,
    pub wakers: BTreeMap<u64, Waker>,
    pub pollers: u64,
    tasks: WaitList,
}

impl State {
    pub fn is_pending(&self) -> bool {
        self.delivered < self.scopes.len()
    }
}

impl Latch {
    /// Makes `task` ready when no task that the fence covers is held.
    pub fn hold(&self, task: Arc<dyn Waiter>, ready: &mut ReadyList) {
        let mut state = self.0.lock();
        if state.is_pending() { state.tasks.push(Arc::downgrade(&task)) } else { ready.push(task) }
    }

    /// Whether it waits for the task at `position` of the scope with this id.
    pub fn covers(&self, scope: usize, position: u64) -> bool {
        self.0.lock().scopes.iter().any(|span| span.has(scope, position))
    }

    /// Takes one scope's share.
    pub(super) fn deliver(&self, tickets: &Tickets, failure: Option<&Error>, ready: &mut ReadyList) {
        let mut state = self.0.lock();
        state.tickets.extend(tickets.iter());
        state.failure = state.failure.take().or_else(|| failure.cloned());
        state.delivered += 1;
        if !state.is_pending() {
            ready.take_all(&mut state.tasks);
            let wakers = std::mem::take(&mut state.wakers);
            drop(state);
            wakers.into_values().map(Some).for_each(threads::wake);
        }
    }
}
