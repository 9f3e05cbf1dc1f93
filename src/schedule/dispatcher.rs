//! The thread that issues held tasks when nobody else does.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::{Condvar, Mutex};

use super::HeldTask;
use super::wave::ReadyList;
use crate::backend::Priority;
use crate::error::Result;
use crate::reactor::{Class, LANES, Timeline};
use crate::{exit, threads};

const BY_URGENCY: [Priority; 3] = [Priority::High, Priority::Normal, Priority::Low];

pub(crate) struct Dispatcher {
    state: Mutex<State>,
    news: Condvar,
    timeline: Arc<Timeline>,
}

#[derive(Default)]
struct State {
    /// By priority.
    ready: [VecDeque<Arc<HeldTask>>; 3],
    /// Tasks that wait for room, by lane.
    parked: [VecDeque<Arc<HeldTask>>; LANES],
    /// The lanes whose draining the reactor will announce.
    watched: [bool; LANES],
    stopped: bool,
}

impl Dispatcher {
    pub fn new(timeline: Arc<Timeline>) -> Arc<Self> {
        Arc::new(Self { state: Mutex::default(), news: Condvar::new(), timeline })
    }

    pub fn start(self: &Arc<Self>, index: usize) -> Result<JoinHandle<()>> {
        let dispatcher = Arc::clone(self);
        threads::spawn(format!("cutask-issue{index}"), move || {
            while let Some(node) = dispatcher.next() {
                let _alive = exit::guard();
                let mut turn = ReadyList { on_dispatcher: true, ..ReadyList::default() };
                threads::contain(|| {
                    node.run(&mut turn);
                    drop(node);
                    // Back through the queues, where more urgent work may have arrived.
                    turn.run(0);
                });
            }
        })
    }

    pub fn stop(&self) {
        self.tell(|state| state.stopped = true);
    }

    pub(super) fn push(&self, node: Arc<HeldTask>) {
        self.tell(|state| state.ready[node.origin().priority as usize].push_back(node));
    }

    /// Runs `node` again when `lane` has room.
    pub(super) fn park(&self, lane: usize, node: Arc<HeldTask>) {
        self.tell(|state| {
            state.parked[lane].push_back(node);
            self.timeline.reserve(lane, true);
        });
    }

    /// A stream task has given its lane back.
    pub(super) fn lane_returned(&self) {
        self.tell(|_| {});
    }

    fn tell(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        self.news.notify_one();
    }

    fn next(self: &Arc<Self>) -> Option<Arc<HeldTask>> {
        let mut state = self.state.lock();
        while !state.stopped {
            for priority in BY_URGENCY {
                let lanes = Class::ALL
                    .into_iter()
                    .filter(|class| class.priority() == priority)
                    .flat_map(Class::lanes);
                let mut parked = lanes.filter_map(|lane| self.unpark(&mut state, lane));
                if let Some(node) = parked.next().or_else(|| state.ready[priority as usize].pop_front()) {
                    return Some(node);
                }
            }
            self.news.wait(&mut state);
        }
        None
    }

    fn unpark(self: &Arc<Self>, state: &mut State, lane: usize) -> Option<Arc<HeldTask>> {
        if state.parked[lane].is_empty() || state.watched[lane] {
            return None;
        }
        let dispatcher = Arc::downgrade(self);
        let announce =
            move || drop(dispatcher.upgrade().inspect(|it| it.tell(|state| state.watched[lane] = false)));
        state.watched[lane] = self.timeline.when_drained(lane, announce);
        if state.watched[lane] || self.timeline.is_lent(lane) {
            return None;
        }
        let node = state.parked[lane].pop_front();
        self.timeline.reserve(lane, !state.parked[lane].is_empty());
        node
    }
}
