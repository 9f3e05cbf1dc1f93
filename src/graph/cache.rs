//! Eager code that is replayed when it repeats itself.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use super::program::{Program, Snapshot, Streams};
use super::recorder::Runs;
use crate::error::Result;
use crate::flow::Flow;
use crate::schedule::Scheduler;
use crate::schedule::tape::Tape;

/// The graphs of [`Flow::cached`]. When it is full, the least recently used one goes.
///
/// Replays of one graph run one at a time, so give each concurrent user a cache of its own.
pub struct GraphCache {
    capacity: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The most recently used first.
    entries: VecDeque<(Arc<Program>, Arc<Tape>)>,
    hits: u64,
    misses: u64,
}

impl GraphCache {
    /// A cache of at most `capacity` graphs.
    pub fn new(capacity: usize) -> Self {
        Self { capacity, state: Mutex::default() }
    }

    /// How many graphs it holds.
    pub fn len(&self) -> usize {
        self.state.lock().entries.len()
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many scopes have found their graph.
    pub fn hits(&self) -> u64 {
        self.state.lock().hits
    }

    /// How many scopes have needed a new one.
    pub fn misses(&self) -> u64 {
        self.state.lock().misses
    }

    fn program(&self, scheduler: &Arc<Scheduler>, tape: &Arc<Tape>) -> Arc<Program> {
        let mut state = self.state.lock();
        let found = state.entries.iter().position(|(program, known)| {
            let alike = || known.0.iter().zip(&tape.0).all(|(known, new)| known.has_structure_of(new));
            Arc::ptr_eq(&program.scheduler, scheduler) && known.0.len() == tape.0.len() && alike()
        });
        *if found.is_some() { &mut state.hits } else { &mut state.misses } += 1;
        let old = found.and_then(|at| state.entries.remove(at));
        let program = old
            .as_ref()
            .map_or_else(|| Program::new(scheduler, tape, Streams::Driven), |old| Arc::clone(&old.0));
        state.entries.push_front((Arc::clone(&program), Arc::clone(tape)));
        let evicted = (state.entries.len() > self.capacity).then(|| state.entries.pop_back());
        // A tape can own a user's closures, which are dropped after the lock.
        drop((state, old, evicted));
        program
    }
}

impl Flow {
    /// Calls `body` as a recording, and submits its tasks as one replay, which costs less than launching
    /// them.
    ///
    /// If the cache has a graph of the same kernels on the same pattern of data, the scalars, grids and
    /// addresses that differ are patched into it. Otherwise a new one is made. The result is always that
    /// of this call's tasks. Await it through their data, or through a fence.
    #[track_caller]
    pub fn cached<R>(&self, cache: &GraphCache, body: impl FnOnce(&Flow) -> Result<R>) -> Result<R> {
        if self.recorder().is_some() {
            return body(self);
        }
        let (value, recording) = self.tape(Runs::Once, body)?;
        let tape = Arc::new(recording.tape);
        Snapshot { program: cache.program(self.scheduler(), &tape), tape, views: recording.views }
            .submit(self, "cached")?;
        Ok(value)
    }
}

impl fmt::Debug for GraphCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GraphCache").field("capacity", &self.capacity).field("len", &self.len()).finish()
    }
}
