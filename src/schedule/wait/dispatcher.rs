//! The thread that issues held tasks when nobody else does.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock, Weak};
use std::thread::{self, JoinHandle, Thread};

use super::ready::{ReadyList, WaitList, Waiter};
use crate::backend::Priority;
use crate::error::Result;
use crate::reactor::{Class, Full, LANES, Timeline};
use crate::threads::{Mutex, rank};
use crate::{exit, threads};

const BY_URGENCY: [Priority; 3] = [Priority::High, Priority::Normal, Priority::Low];

pub(crate) struct Dispatcher {
    state: Mutex<State, { rank::DISPATCHER }>,
    thread: OnceLock<Thread>,
    timeline: Arc<Timeline>,
}

struct State {
    /// By priority.
    ready: [VecDeque<Arc<dyn Waiter>>; 3],
    /// The stream tasks that wait for another to give its lane back, by priority.
    borrowers: [WaitList; 3],
    /// The tasks that wait for room, by lane.
    parked: [WaitList; LANES],
    /// The lanes whose draining the reactor will announce.
    watched: [bool; LANES],
    stopped: bool,
}

impl Dispatcher {
    pub fn new(timeline: Arc<Timeline>) -> Arc<Self> {
        let ((ready, borrowers), parked) = (Default::default(), std::array::from_fn(|_| WaitList::default()));
        let state = Mutex::new(State { ready, borrowers, parked, watched: [false; LANES], stopped: false });
        Arc::new(Self { state, thread: OnceLock::new(), timeline })
    }

    pub fn start(self: &Arc<Self>, index: usize) -> Result<JoinHandle<()>> {
        let dispatcher = Arc::clone(self);
        let handle = threads::spawn(format!("cutask-issue{index}"), move || {
            while let Some(task) = dispatcher.next() {
                let _alive = exit::guard();
                threads::contain(|| {
                    let mut ready = ReadyList::for_dispatcher();
                    task.run(&mut ready);
                    // Back through the queues, where more urgent work may have arrived.
                    ready.dispatch();
                });
            }
        })?;
        self.thread.get_or_init(|| handle.thread().clone());
        Ok(handle)
    }

    pub fn stop(&self) {
        self.tell(|state| state.stopped = true);
    }

    pub fn push(&self, task: Arc<dyn Waiter>) {
        self.tell(|state| state.ready[task.priority() as usize].push_back(task));
    }

    /// Runs `task` again when there is room.
    pub fn park(&self, full: Full, task: Weak<dyn Waiter>) {
        self.tell(|state| match full {
            Full::Lent(class) => state.borrowers[class.priority() as usize].push(task),
            Full::Lane(lane) => {
                state.parked[lane].push(task);
                self.timeline.reserve(lane, true);
            }
        });
    }

    /// A stream task has given its lane back.
    pub fn lane_returned(&self) {
        if !self.state.lock().borrowers.iter().all(WaitList::is_empty) {
            self.tell(|_| {});
        }
    }

    fn tell(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        self.thread.get().into_iter().for_each(Thread::unpark);
    }

    fn next(self: &Arc<Self>) -> Option<Arc<dyn Waiter>> {
        loop {
            let mut state = self.state.lock();
            if state.stopped {
                return None;
            }
            if let Some(task) = BY_URGENCY.into_iter().find_map(|priority| self.next_of(&mut state, priority))
            {
                return Some(task);
            }
            drop(state);
            thread::park();
        }
    }

    fn next_of(self: &Arc<Self>, state: &mut State, priority: Priority) -> Option<Arc<dyn Waiter>> {
        let mut lanes =
            Class::ALL.into_iter().filter(|class| class.priority() == priority).flat_map(Class::lanes);
        lanes.find_map(|lane| self.unpark(state, lane)).or_else(|| {
            let borrowers = &mut state.borrowers[priority as usize];
            let may_borrow = !borrowers.is_empty() && !self.timeline.is_all_lent(Class::Lent(priority));
            may_borrow
                .then(|| borrowers.pop())
                .flatten()
                .or_else(|| state.ready[priority as usize].pop_front())
        })
    }

    fn unpark(self: &Arc<Self>, state: &mut State, lane: usize) -> Option<Arc<dyn Waiter>> {
        if state.parked[lane].is_empty() || state.watched[lane] {
            return None;
        }
        let dispatcher = Arc::downgrade(self);
        let announce =
            move || drop(dispatcher.upgrade().inspect(|it| it.tell(|state| state.watched[lane] = false)));
        state.watched[lane] = self.timeline.when_drained(lane, announce);
        if state.watched[lane] {
            return None;
        }
        let task = state.parked[lane].pop();
        self.timeline.reserve(lane, !state.parked[lane].is_empty());
        task
    }
}
