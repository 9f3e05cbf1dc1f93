//! What a communicator's calling thread has to do.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::threads::Chore;

#[derive(Default)]
pub(super) struct Chores {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Chore>,
    woken: bool,
    closed: bool,
}

impl Chores {
    /// Once the thread has gone the communicator has too, and a chore only fails. So it then runs here.
    pub fn add(&self, chore: Chore) {
        let mut state = self.state.lock();
        if state.closed {
            drop(state);
            return chore();
        }
        state.queue.push_back(chore);
        self.changed.notify_one();
    }

    pub fn next(&self) -> Option<Chore> {
        self.state.lock().queue.pop_front()
    }

    pub fn wake(&self) {
        self.state.lock().woken = true;
        self.changed.notify_one();
    }

    pub fn close(&self) {
        self.state.lock().closed = true;
        self.changed.notify_one();
    }

    /// Blocks until there is news, or for `longest`. Returns false if there will be no more chores.
    pub fn wait(&self, longest: Duration) -> bool {
        let mut state = self.state.lock();
        self.changed.wait_while_for(&mut state, |it| it.queue.is_empty() && !it.woken && !it.closed, longest);
        state.woken = false;
        !state.closed || !state.queue.is_empty()
    }
}
