//! The closures that this thread is recording.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};

thread_local! {
    /// The innermost recorded scope, and the address of its flow.
    static RECORDED: Cell<(u64, usize)> = const { Cell::new((0, 0)) };
}

/// A closure that is being recorded. It holds the scope around it.
pub(crate) struct Recorded((u64, usize));

impl Recorded {
    /// `flow` is the address of the flow's state.
    pub fn enter(flow: usize) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(RECORDED.replace((NEXT.fetch_add(1, Ordering::Relaxed), flow)))
    }

    /// Ends the scope, and returns its id.
    pub fn leave(self) -> u64 {
        Self::scope()
    }

    /// The id of the innermost scope, or zero.
    pub fn scope() -> u64 {
        RECORDED.get().0
    }

    /// Whether this thread is recording on `flow`.
    #[inline]
    pub fn is_on(flow: usize) -> bool {
        RECORDED.get().1 == flow
    }
}

impl Drop for Recorded {
    fn drop(&mut self) {
        RECORDED.set(self.0);
    }
}
