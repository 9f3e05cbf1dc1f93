//! Running the tasks that a thread has made ready.

use std::cmp::Reverse;
use std::sync::Arc;

use super::HeldTask;

/// How many tasks a thread issues for others before it leaves the rest to the dispatchers.
const BATCH: usize = 4;

/// The nodes that one thread has made ready. A list, so that long chains need no recursion.
#[derive(Default)]
pub(super) struct ReadyList {
    pub ready: Vec<Arc<HeldTask>>,
    /// The thread is a dispatcher, which serves reserved lanes.
    pub on_dispatcher: bool,
}

impl ReadyList {
    pub fn push(&mut self, node: Arc<HeldTask>) {
        self.ready.push(node);
    }

    /// Removes one of the node's blockers.
    pub fn unblock(&mut self, node: Arc<HeldTask>) {
        if node.unblock() {
            self.push(node);
        }
    }

    /// Runs the ready nodes, or passes them on.
    #[inline]
    pub fn finish(self) {
        if !self.ready.is_empty() {
            self.run(BATCH);
        }
    }

    pub fn run(mut self, mut budget: usize) {
        while !self.ready.is_empty() {
            let mut wave = std::mem::take(&mut self.ready);
            wave.sort_by_key(|node| Reverse(node.origin().priority));
            for node in wave {
                if budget == 0 && node.origin().flow.is_some() {
                    node.dispatch()
                } else {
                    node.run(&mut self)
                }
                budget = budget.saturating_sub(1);
            }
        }
    }
}
