//! Room in the driver for the branches of graphs.
//!
//! Instantiating takes a stream for each branch. When the driver has none to reuse it makes a few dozen, for which it
//! waits for every running kernel and blocks all launches. So streams are made and destroyed ahead, in quiet moments.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::{Need, Timeline};
use crate::backend::graph::{Action, Vertex};
use crate::error::Result;

/// So many are kept free, beyond what a graph is about to take.
const SPARE: usize = 96;
/// Batches leave this many to recordings, which cannot do without.
const LEFT: usize = SPARE / 2;
/// A backend puts wider graphs into about this many chains.
const WIDEST: usize = 256;

/// What one graph has taken. It is dropped after the graph.
pub(crate) struct Branches(usize, Arc<AtomicUsize>);

impl Drop for Branches {
    fn drop(&mut self) {
        self.1.fetch_add(self.0, Relaxed);
    }
}

/// About how many streams the graph takes: one for each chain.
pub(super) fn count(vertices: &[Vertex]) -> usize {
    let (mut is_end, mut chains, mut copies) = (vec![true; vertices.len()], 0, 1);
    for vertex in vertices {
        chains += usize::from(!vertex.after.iter().any(|&earlier| std::mem::take(&mut is_end[earlier])));
        // A loop's body can be there twice, and a capture has a stream and branches of its own.
        if matches!(vertex.action, Action::Control { .. } | Action::Capture) {
            copies = 2;
        }
    }
    chains.min(WIDEST) * copies
}

impl Timeline {
    /// Room for a graph. Only if there is too little does it wait for a quiet moment. Blocks.
    pub fn branches_for(&self, vertices: &[Vertex]) -> Result<Branches> {
        let count = count(vertices);
        loop {
            if let Some(branches) = self.take_branches(count, 0) {
                return Ok(branches);
            }
            self.family.quietly(Need::Soon, || self.add_branches(count))?;
        }
    }

    /// The same for a graph that can be done without, unless long work is in the way. Blocks.
    pub(super) fn spare_branches(&self, vertices: &[Vertex]) -> Option<Branches> {
        let count = count(vertices);
        self.take_branches(count, LEFT).or_else(|| {
            self.family.if_quiet(|| self.add_branches(count))?.ok()?;
            self.take_branches(count, LEFT)
        })
    }

    fn take_branches(&self, count: usize, leaving: usize) -> Option<Branches> {
        let count =
            if self.family.has_calls_that_wait() { count } else { return Some(Branches(0, Arc::default())) };
        let less = |free: usize| free.checked_sub(count).filter(|&left| left >= leaving);
        self.free_branches.fetch_update(Relaxed, Relaxed, less).ok()?;
        Some(Branches(count, Arc::clone(&self.free_branches)))
    }

    /// Has the driver keep [`SPARE`] streams, and `more`. Blocks.
    pub fn add_branches(&self, more: usize) -> Result<()> {
        self.driver.stock_streams(SPARE + more)?;
        self.free_branches.fetch_max(SPARE + more, Relaxed);
        Ok(())
    }
}
