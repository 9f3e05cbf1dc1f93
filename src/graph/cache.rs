//! Eager code that is replayed when it repeats itself.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use super::program::{Program, Snapshot, Streams};
use super::record::Runs;
use crate::error::Result;
use crate::flow::Flow;
use crate::schedule::{Recording, Scheduler, Tape};
use crate::threads::{Mutex, rank};

/// The graphs of [`Flow::cached`]. When it is full, the least recently used one goes.
///
/// Replays of one graph run one at a time, so give each concurrent user a cache of its own.
pub struct GraphCache {
    capacity: usize,
    state: Mutex<State, { rank::GRAPH }>,
}

#[derive(Default)]
struct State {
    /// By the time of their last use, counted in scopes.
    entries: BTreeMap<u64, Entry>,
    /// The hash of each one's structure, with that time.
    by_hash: BTreeSet<(u64, u64)>,
    hits: u64,
    misses: u64,
}

struct Entry {
    program: Arc<Program>,
    tape: Arc<Tape>,
    hash: u64,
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
        let (hash, mut state) = (tape.structure_hash(), self.state.lock());
        let found = state.by_hash.range((hash, 0)..=(hash, u64::MAX)).rev().find_map(|&(_, time)| {
            let entry =
                state.entries.get(&time).filter(|entry| Arc::ptr_eq(&entry.program.scheduler, scheduler))?;
            Some((time, entry.program.for_tape(&entry.tape, tape)?))
        });
        *if found.is_some() { &mut state.hits } else { &mut state.misses } += 1;
        let (time, old) =
            (state.hits + state.misses, found.as_ref().and_then(|&(time, _)| state.remove(time)));
        let program =
            found.map_or_else(|| Program::new(scheduler, tape, Streams::Driven), |(_, program)| program);
        state.entries.insert(time, Entry { program: Arc::clone(&program), tape: Arc::clone(tape), hash });
        state.by_hash.insert((hash, time));
        let oldest = state.entries.keys().next().copied().filter(|_| state.entries.len() > self.capacity);
        let evicted = oldest.and_then(|time| state.remove(time));
        // A tape can own a user's closures, which are dropped after the lock.
        drop((state, old, evicted));
        program
    }
}

impl State {
    fn remove(&mut self, time: u64) -> Option<Entry> {
        self.entries.remove(&time).inspect(|entry| _ = self.by_hash.remove(&(entry.hash, time)))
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
        let _nested = self.nest("cached")?;
        if self.recorder().is_some() {
            return body(self);
        }
        let (value, draft) = self.draft(Runs::Once, body)?;
        let Recording { tape, views, .. } = draft.finish();
        Snapshot { program: cache.program(self.scheduler(), &tape), tape, values: Default::default(), views }
            .submit(self, "cached")?;
        Ok(value)
    }
}

impl fmt::Debug for GraphCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GraphCache").field("capacity", &self.capacity).field("len", &self.len()).finish()
    }
}
