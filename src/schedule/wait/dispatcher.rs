//! The thread that issues held tasks when nobody else does.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock, Weak};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

use super::ready::{ReadyList, WaitList, Waiter};
use crate::backend::Priority;
use crate::error::Result;
use crate::reactor::{Class, Scarce, Timeline};
use crate::threads::{Mutex, rank};
use crate::{exit, threads};

const BY_URGENCY: [Priority; 3] = [Priority::High, Priority::Normal, Priority::Low];
/// How often a line is tried without news, as work that overruns its forecast stops counting.
const RETRY: Duration = Duration::from_millis(2);

pub(crate) struct Dispatcher {
    state: Mutex<State, { rank::DISPATCHER }>,
    thread: OnceLock<Thread>,
    timeline: Arc<Timeline>,
}

/// What a task waits for at its engine.
#[derive(Clone, Copy)]
pub(crate) enum Line {
    /// Room on the device, or a lane, which are given in turn.
    Device(Scarce),
    /// An opening after this one, at which a quiet moment ends or lets more through.
    Quiet(u64),

    /// A lane that another stream task gives back.
    Loan,
}

/// Why a task is run.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Why {
    Ready,
    /// What it was paced for may have come.
    Room,
    FirstInLine,
}

#[derive(Default)]
struct State {
    /// By priority.
    queues: [Queues; 3],
    /// How often there may have been more room.
    news: u64,
    stopped: bool,
}

#[derive(Default)]
struct Queues {
    ready: VecDeque<(Arc<dyn Waiter>, Why)>,
    /// By what is scarce.
    device: [Standing; 2],

    /// Each with the opening that it last saw.
    quiet: VecDeque<(u64, Weak<dyn Waiter>)>,
    loan: WaitList,
}

#[derive(Default)]
struct Standing {
    tasks: WaitList,
    /// The news at which the first was last tried, and whether it found no room then.
    tried: u64,
    refused: bool,
}

impl Dispatcher {
    pub fn new(timeline: Arc<Timeline>) -> Arc<Self> {
        let dispatcher = Arc::new(Self { state: Mutex::default(), thread: OnceLock::new(), timeline });
        let weak = Arc::downgrade(&dispatcher);
        dispatcher.timeline.on_room(move || drop(weak.upgrade().inspect(|it| it.tell(State::make_room))));
        dispatcher
    }

    pub fn start(self: &Arc<Self>, index: usize) -> Result<JoinHandle<()>> {
        let dispatcher = Arc::clone(self);
        let handle = threads::spawn(format!("cutask-issue{index}"), move || {
            let mut retried = Instant::now();
            while let Some((task, why)) = dispatcher.next(&mut retried) {
                let _alive = exit::guard();
                threads::contain(|| {
                    let mut ready = ReadyList::for_dispatcher();
                    ready.first_in_line = why == Why::FirstInLine;
                    if why == Why::Ready {
                        task.run(&mut ready)
                    } else {
                        task.retry(&mut ready)
                    }
                    ready.first_in_line = false;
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
        self.tell(|state| state.queues[task.priority() as usize].ready.push_back((task, Why::Ready)));
    }

    /// Tries a task again that has been paced.
    pub fn retry(&self, task: Arc<dyn Waiter>) {
        self.tell(|state| state.queues[task.priority() as usize].ready.push_back((task, Why::Room)));
    }

    /// Runs `task` again when there may be room. One that was `first` in line for the device stays so.
    pub fn park(&self, line: Line, (task, priority): (Weak<dyn Waiter>, Priority), first: bool) {
        self.tell(|state| {
            let queues = &mut state.queues[priority as usize];
            match line {
                Line::Device(scarce) => {
                    let Standing { tasks, refused, .. } = &mut queues.device[scarce as usize];
                    *refused |= first;
                    if first {
                        tasks.push_front(task)
                    } else {
                        tasks.push(task)
                    }
                    self.timeline.set_in_line(priority, scarce, true);
                }
                // One that has missed an opening must not stand behind one that has not.
                Line::Quiet(since) if since != self.timeline.family.openings() => {
                    queues.quiet.push_front((since, task))
                }
                Line::Quiet(since) => queues.quiet.push_back((since, task)),
                Line::Loan => queues.loan.push(task),
            }
        });
    }

    /// A stream task has given its lane back.
    pub fn lane_returned(&self) {
        if !self.state.lock().queues.iter().all(|queues| queues.loan.is_empty()) {
            self.tell(|_| {});
        }
    }

    fn tell(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        self.thread.get().into_iter().for_each(Thread::unpark);
    }

    fn next(&self, retried: &mut Instant) -> Option<(Arc<dyn Waiter>, Why)> {
        loop {
            let mut state = self.state.lock();
            if state.stopped {
                return None;
            }
            if let Some(next) = BY_URGENCY.into_iter().find_map(|priority| self.next_of(&mut state, priority))
            {
                return Some(next);
            }
            let in_line =
                state.queues.iter().any(|queues| queues.device.iter().any(|it| !it.tasks.is_empty()));
            drop(state);
            if in_line {
                thread::park_timeout(RETRY);
                if retried.elapsed() >= RETRY {
                    *retried = Instant::now();
                    self.state.lock().make_room();
                }
            } else {
                thread::park();
            }
        }
    }

    fn next_of(&self, state: &mut State, priority: Priority) -> Option<(Arc<dyn Waiter>, Why)> {
        let (news, queues) = (state.news, &mut state.queues[priority as usize]);
        for (standing, scarce) in queues.device.iter_mut().zip([Scarce::Processors, Scarce::Lanes]) {
            if !standing.refused || standing.tried != news {
                (standing.tried, standing.refused) = (news, false);
                match standing.tasks.pop() {
                    Some(task) => return Some((task, Why::FirstInLine)),
                    None => self.timeline.set_in_line(priority, scarce, false),
                }
            }
        }
        let opened = |(since, _): &mut (u64, _)| *since != self.timeline.family.openings();
        let quiet =
            std::iter::from_fn(|| queues.quiet.pop_front_if(opened)).find_map(|(_, task)| task.upgrade());
        let may_borrow = || !self.timeline.is_all_lent(Class::Lent(priority));
        let borrower = || (!queues.loan.is_empty() && may_borrow()).then(|| queues.loan.pop()).flatten();
        quiet.or_else(borrower).map(|task| (task, Why::Room)).or_else(|| queues.ready.pop_front())
    }
}

impl State {
    fn make_room(&mut self) {
        self.news += 1;
    }
}
