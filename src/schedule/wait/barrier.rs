//! What a fence waits for.

use std::sync::Arc;
use std::task::{Context, Poll};

use super::latch::Latch;
use super::ready::Waiter;
use super::scope::Scope;
use crate::error::{Error, Result};
use crate::order::{Ticket, Tickets};
use crate::threads;

/// The tasks of some scopes, as they were at one moment.
#[derive(Default)]
pub(crate) struct Barrier {
    tickets: Tickets,
    failure: Option<Error>,
    latch: Option<Arc<Latch>>,
    /// This copy's key among the latch's wakers.
    poller: Option<u64>,
}

impl Barrier {
    pub fn failed(error: Error) -> Self {
        Self::default().with([], Some(error))
    }

    pub(in crate::schedule) fn over<'a>(scopes: impl IntoIterator<Item = &'a Scope>) -> Self {
        let mut barrier = Self::default();
        for scope in scopes {
            let failure = scope.cover(&mut barrier.tickets, &mut barrier.latch);
            barrier.failure = barrier.failure.take().or(failure);
        }
        barrier
    }

    /// Adds work that is in no scope, and a failure that comes before all others.
    pub(in crate::schedule) fn with(
        mut self,
        tickets: impl IntoIterator<Item = Ticket>,
        failure: Option<Error>,
    ) -> Self {
        self.tickets.extend(tickets);
        self.failure = failure;
        self
    }

    /// The tickets and the first failure, or the latch while some task is still held.
    pub(in crate::schedule) fn outcome(&self) -> Result<(Tickets, Option<Error>), Arc<Latch>> {
        let (mut tickets, mut failure) = (self.tickets.clone(), self.failure.clone());
        if let Some(latch) = &self.latch {
            let state = latch.0.lock();
            if state.is_pending() {
                return Err(Arc::clone(latch));
            }
            tickets.extend(state.tickets.iter());
            failure = failure.or_else(|| state.failure.clone());
        }
        Ok((tickets, failure))
    }

    /// The tasks that it covers and that are still held.
    pub(in crate::schedule) fn held_tasks(&self) -> Vec<Arc<dyn Waiter>> {
        let spans = self.latch.iter().flat_map(|latch| latch.0.lock().scopes.clone());
        spans.flat_map(|span| span.held_tasks()).collect()
    }

    /// `may_wait` can refuse to wait for the latch.
    pub(in crate::schedule) fn poll(
        &mut self,
        cx: &Context<'_>,
        may_wait: impl Fn(&Latch) -> Result<()>,
    ) -> Poll<Result<(Tickets, Option<Error>)>> {
        loop {
            let latch = match self.outcome() {
                Ok(outcome) => return Poll::Ready(Ok(outcome)),
                Err(latch) => latch,
            };
            may_wait(&latch)?;
            let waker = cx.waker().clone();
            let mut state = latch.0.lock();
            if state.is_pending() {
                state.pollers += 1;
                let key = *self.poller.get_or_insert(state.pollers);
                let _old = state.wakers.insert(key, waker);
                drop(state);
                return Poll::Pending;
            }
        }
    }
}

impl Clone for Barrier {
    fn clone(&self) -> Self {
        Self {
            tickets: self.tickets.clone(),
            failure: self.failure.clone(),
            latch: self.latch.clone(),
            poller: None,
        }
    }
}

impl Drop for Barrier {
    fn drop(&mut self) {
        let waker =
            self.latch.as_ref().zip(self.poller).and_then(|(latch, key)| latch.0.lock().wakers.remove(&key));
        waker.into_iter().for_each(threads::discard);
    }
}
