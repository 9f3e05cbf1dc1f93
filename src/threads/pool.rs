//! A pool of threads that grows with demand and shrinks when idle.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures::channel::oneshot;
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::{Chore, contain, spawn};
use crate::error::Result;
use crate::exit;

const KEEP_ALIVE: Duration = Duration::from_secs(10);

thread_local! {
/// While a chore is ending: the pool whose thread this is. And the chore that the thread does next.
static ENDING: Cell<*const Shared> = const { Cell::new(std::ptr::null()) };
static NEXT: Cell<Option<Chore>> = const { Cell::new(None) };
}

/// One thread always stays, so chores make progress even when no other can be started.
pub(crate) struct Pool(Arc<Shared>);

struct Shared {
    name: &'static str,
    limit: usize,
    state: Mutex<State>,
    work: Condvar,
}

struct State {
    chores: VecDeque<Chore>,
    threads: usize,
    idle: usize,
    closed: bool,
}

impl Pool {
    pub fn start(name: &'static str, limit: usize) -> Result<Self> {
        let state = Mutex::new(State { chores: VecDeque::new(), threads: 1, idle: 0, closed: false });
        let shared = Arc::new(Shared { name, limit, state, work: Condvar::new() });
        shared.add_thread(true)?;
        Ok(Self(shared))
    }

    pub fn limit(&self) -> usize {
        self.0.limit
    }

    /// Runs `chore`, and resolves to its result.
    pub fn ask<T, F>(&self, chore: F) -> oneshot::Receiver<T>
    where
        T: Send + 'static,
        F: FnOnce() -> T + Send + 'static,
    {
        let (reply, answer) = oneshot::channel();
        self.run(move || drop(reply.send(chore())));
        answer
    }

    /// Runs the quick end of a chore of this pool. The first chore that it adds stays on this thread, which spares
    /// waking another.
    pub fn lastly(&self, end: impl FnOnce()) {
        ENDING.set(Arc::as_ptr(&self.0));
        contain(end);
        ENDING.set(std::ptr::null());
    }

    pub fn run(&self, chore: impl FnOnce() + Send + 'static) {
        if ENDING.get() == Arc::as_ptr(&self.0) {
            ENDING.set(std::ptr::null());
            return NEXT.set(Some(Box::new(chore)));
        }
        let mut state = self.0.state.lock();
        state.chores.push_back(Box::new(chore));
        let grow = state.chores.len() > state.idle && state.threads < self.0.limit;
        state.threads += usize::from(grow);
        drop(state);
        self.0.work.notify_one();
        if grow && self.0.add_thread(false).is_err() {
            self.0.state.lock().threads -= 1;
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.0.state.lock().closed = true;
        self.0.work.notify_all();
    }
}

impl Shared {
    fn add_thread(self: &Arc<Self>, stays: bool) -> Result<()> {
        let shared = Arc::clone(self);
        spawn(self.name.into(), move || shared.serve(stays)).map(drop)
    }

    fn serve(&self, stays: bool) {
        let mut state = self.state.lock();
        loop {
            while let Some(chore) = state.chores.pop_front() {
                MutexGuard::unlocked(&mut state, || {
                    let _alive = exit::guard();
                    contain(chore);
                    std::iter::from_fn(|| NEXT.take()).for_each(contain);
                });
            }
            if state.closed {
                break;
            }
            state.idle += 1;
            let expired = if stays {
                self.work.wait(&mut state);
                false
            } else {
                self.work.wait_for(&mut state, KEEP_ALIVE).timed_out()
            };
            state.idle -= 1;
            if expired && state.chores.is_empty() {
                break;
            }
        }
        state.threads -= 1;
    }
}
