//! Sets of tasks that fences and cancellation apply to.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use super::wave::ReadyList;
use super::{ArrayView, HeldTask, HostAccess, Outcome, Scheduler, current};
use crate::error::{Error, Result};
use crate::order::{Ticket, Tickets};
use crate::threads::{self, SpinLock};

/// What all handles of one flow share.
pub(crate) struct FlowState {
    pub number: usize,
    pub(super) scope: Scope,
    pub(super) cancelled: AtomicBool,
    on_cancel: tokio::sync::Notify,
    /// A token that every task reads, once the flow has been told to wait for a fence.
    pub gate: OnceLock<Arc<ArrayView>>,
    /// For the parts of a replay: its turns, which last until the last part has left the host.
    pub(super) outer: Option<Arc<HostAccess>>,
    pub scheduler: Arc<Scheduler>,
}

impl FlowState {
    pub fn new(scheduler: Arc<Scheduler>) -> Arc<Self> {
        Self::within(scheduler, None)
    }

    pub fn inside(scheduler: Arc<Scheduler>, replay: Arc<HostAccess>) -> Arc<Self> {
        Self::within(scheduler, Some(replay))
    }

    fn within(scheduler: Arc<Scheduler>, outer: Option<Arc<HostAccess>>) -> Arc<Self> {
        let number = scheduler.flows.fetch_add(1, Ordering::Relaxed);
        Arc::new(Self {
            number,
            scope: Scope::default(),
            cancelled: AtomicBool::new(false),
            on_cancel: tokio::sync::Notify::new(),
            gate: OnceLock::new(),
            outer,
            scheduler,
        })
    }

    pub fn cancel(&self) {
        self.cancelled.store(true, Ordering::SeqCst);
        // The threads that would take the tasks further are in the parent.
        if crate::exit::forked() {
            return;
        }
        // Last first, so that stopping one does not let the next one start.
        self.scope.nodes().iter().rev().for_each(|node| node.cancel());
        crate::threads::contain(|| self.on_cancel.notify_waiters());
    }

    pub async fn until_cancelled(&self) {
        let notified = self.on_cancel.notified();
        if !self.cancelled.load(Ordering::SeqCst) {
            notified.await;
        }
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancelled.load(Ordering::Acquire)
    }

    pub fn take_failure(&self) -> Option<Error> {
        let state = &mut *self.scope.0.lock();
        // The fences that exist keep their failures, and pass none on to those made later.
        let mut passed = None;
        for fence in &mut state.fences {
            passed = earliest(passed, fence.failure.take());
            fence.kept = earliest(fence.kept.take(), passed.clone());
        }
        state.failure.take().map(|(_, error)| error)
    }
}

#[derive(Default)]
pub(crate) struct Scope(SpinLock<State>);

#[derive(Default)]
struct State {
    /// The position of the next task.
    next: u64,
    held: BTreeMap<u64, Arc<HeldTask>>,
    /// The completions of the tasks that have left the host.
    tickets: Tickets,
    /// The earliest failure, by position.
    failure: Option<(u64, Error)>,
    /// In order of position. A task reports only to the first that covers it, which passes it on.
    fences: VecDeque<Due>,
}

/// One scope's share of a fence.
pub(super) struct Due {
    position: u64,
    tickets: Tickets,
    failure: Option<(u64, Error)>,
    /// A failure that is not passed on, as the flow may have been cleared since.
    kept: Option<(u64, Error)>,
    latch: Arc<Latch>,
}

fn earliest(a: Option<(u64, Error)>, b: Option<(u64, Error)>) -> Option<(u64, Error)> {
    a.into_iter().chain(b).min_by_key(|&(position, _)| position)
}

fn keep_earliest(kept: &mut Option<(u64, Error)>, position: u64, error: &Error) {
    if kept.as_ref().is_none_or(|(earliest, _)| position < *earliest) {
        *kept = Some((position, error.clone()));
    }
}

impl Scope {
    pub(super) fn id(&self) -> usize {
        std::ptr::from_ref(self) as usize
    }

    pub(super) fn nodes(&self) -> Vec<Arc<HeldTask>> {
        self.0.lock().held.values().cloned().collect()
    }

    pub(super) fn len(&self) -> usize {
        self.0.lock().held.len()
    }

    /// Notes a task that was never held.
    #[inline]
    pub(super) fn note(&self, outcome: &Outcome) {
        let state = &mut *self.0.lock();
        match outcome {
            Ok(tickets) => state.tickets.extend(tickets.iter()),
            Err(error) => keep_earliest(&mut state.failure, state.next, error),
        }
    }

    #[inline]
    pub(super) fn note_ticket(&self, ticket: Ticket) {
        self.0.lock().tickets.insert(ticket);
    }

    pub(super) fn enter(&self, node: Arc<HeldTask>) -> u64 {
        let state = &mut *self.0.lock();
        state.held.insert(state.next, node);
        state.next += 1;
        state.next - 1
    }

    /// Takes a task out, and returns the fences that wait for no other. If the scope `latches`,
    /// later fences get the outcome too.
    pub(super) fn leave(&self, position: u64, outcome: Option<&Outcome>, latches: bool) -> Vec<Due> {
        let state = &mut *self.0.lock();
        state.held.remove(&position);
        let first = state.fences.partition_point(|fence| fence.position <= position);
        let fence = state.fences.get_mut(first).map(|fence| (&mut fence.tickets, &mut fence.failure));
        for (tickets, failure) in
            fence.into_iter().chain(latches.then_some((&mut state.tickets, &mut state.failure)))
        {
            match outcome {
                Some(Ok(issued)) => tickets.extend(issued.iter()),
                Some(Err(error)) => keep_earliest(failure, position, error),
                None => {}
            }
        }

        let oldest = state.held.first_key_value().map_or(u64::MAX, |(&oldest, _)| oldest);
        let mut due = Vec::new();
        while let Some(fence) = state.fences.pop_front_if(|fence| fence.position <= oldest) {
            if let Some(next) = state.fences.front_mut() {
                next.tickets.extend(fence.tickets.iter());
                if let Some((position, error)) = &fence.failure {
                    keep_earliest(&mut next.failure, *position, error);
                }
            }
            due.push(fence);
        }
        due
    }

    /// Makes `barrier` cover the tasks that are in the scope now.
    fn cover(&self, barrier: &mut Barrier) {
        let state = &mut *self.0.lock();
        barrier.tickets.extend(state.tickets.iter());
        let latched = state.failure.clone();
        if state.held.is_empty() {
            barrier.failure = barrier.failure.take().or(latched.map(|(_, error)| error));
        } else {
            let latch = Arc::clone(barrier.latch.get_or_insert_default());
            latch.0.lock().open.push((self.id(), state.next));
            state.fences.push_back(Due {
                position: state.next,
                tickets: Tickets::default(),
                failure: None,
                // A task that is still held may come before it.
                kept: latched,
                latch,
            });
        }
    }
}

impl Due {
    pub(super) fn deliver(self, turn: &mut ReadyList) {
        let mut latch = self.latch.0.lock();
        latch.tickets.extend(self.tickets.iter());
        latch.failure = latch.failure.take().or(earliest(self.kept, self.failure).map(|(_, error)| error));
        latch.delivered += 1;
        if !latch.is_open() {
            turn.ready.append(&mut latch.nodes);
            let wakers = std::mem::take(&mut latch.wakers);
            drop(latch);
            wakers.into_values().map(Some).for_each(threads::wake);
        }
    }
}

/// The part of a fence that waits for held tasks.
#[derive(Default)]
pub(crate) struct Latch(Mutex<LatchState>);

#[derive(Default)]
struct LatchState {
    /// The scopes that it waits for, each with the fence's position there.
    open: Vec<(usize, u64)>,
    delivered: usize,
    tickets: Tickets,
    failure: Option<Error>,
    wakers: BTreeMap<u64, Waker>,
    pollers: u64,
    nodes: Vec<Arc<HeldTask>>,
}

impl LatchState {
    fn is_open(&self) -> bool {
        self.delivered < self.open.len()
    }
}

impl Latch {
    pub(super) fn hold(&self, node: Arc<HeldTask>, turn: &mut ReadyList) {
        let mut state = self.0.lock();
        if state.is_open() { state.nodes.push(node) } else { turn.push(node) }
    }
}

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
        let mut barrier = Self::default();
        barrier.failure = Some(error);
        barrier
    }

    pub fn of_flow(flow: &FlowState) -> Self {
        let mut barrier = Self::default();
        flow.scope.cover(&mut barrier);
        barrier
    }

    /// Covers one device, or all.
    pub fn of_devices(scheduler: &Scheduler, device: Option<usize>) -> Self {
        let engines =
            || scheduler.all_engines().filter(|engine| device.is_none_or(|device| device == engine.device));
        let mut barrier = Self::default();
        for scope in engines().flat_map(|engine| &engine.scopes) {
            scope.cover(&mut barrier);
        }
        // After the scopes, so that a task which leaves one meanwhile is found here.
        barrier.tickets.extend(engines().flat_map(|engine| engine.timeline.tails()));
        barrier.failure = scheduler.unseen(device).into_iter().next();
        barrier
    }

    /// The tickets and the first failure, or the latch while some task is still held.
    pub fn outcome(&self) -> Result<(Tickets, Option<Error>), Arc<Latch>> {
        let (mut tickets, mut failure) = (self.tickets.clone(), self.failure.clone());
        if let Some(latch) = &self.latch {
            let state = latch.0.lock();
            if state.is_open() {
                return Err(Arc::clone(latch));
            }
            tickets.extend(state.tickets.iter());
            failure = failure.or_else(|| state.failure.clone());
        }
        Ok((tickets, failure))
    }

    pub fn poll(&mut self, cx: &Context<'_>) -> Poll<Result<(Tickets, Option<Error>)>> {
        loop {
            let latch = match self.outcome() {
                Ok(outcome) => return Poll::Ready(Ok(outcome)),
                Err(latch) => latch,
            };
            let covers = |node: &HeldTask, _: &_| {
                let open = latch.0.lock().open.clone();
                open.into_iter().any(|(scope, position)| node.is_before(scope, position))
            };
            current::refuse("a fence that covers it", covers)?;
            let mut state = latch.0.lock();
            if state.is_open() {
                state.pollers += 1;
                let key = *self.poller.get_or_insert(state.pollers);
                let _old = state.wakers.insert(key, cx.waker().clone());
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
        if let (Some(latch), Some(key)) = (&self.latch, self.poller) {
            let _waker = latch.0.lock().wakers.remove(&key);
        }
    }
}
