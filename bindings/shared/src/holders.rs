//! The guards, blocks and host tasks that this thread is inside of, for the core's deadlock checks.

use std::cell::RefCell;
use std::sync::{Arc, Weak};

use cutask::dynamic::Holder;

thread_local! {
    static HELD: RefCell<Vec<Weak<Held>>> = const { RefCell::new(Vec::new()) };
}

/// It counts until it is dropped, on whichever thread.
pub struct Held {
    pub holder: Holder,
    /// The coroutine that has it, if it is not the whole thread's.
    pub coroutine: Option<usize>,
}

pub fn register(holder: Holder, coroutine: Option<usize>) -> Arc<Held> {
    let held = Arc::new(Held { holder, coroutine });
    // A thread that is ending goes without the checks.
    let _ = HELD.try_with(|all| {
        let mut all = all.borrow_mut();
        if all.len() == all.capacity() {
            all.retain(|it| it.strong_count() > 0);
        }
        all.push(Arc::downgrade(&held));
    });
    held
}

pub fn on_this_thread() -> Vec<Arc<Held>> {
    let alive = |all: &RefCell<Vec<Weak<Held>>>| {
        all.borrow_mut().retain(|it| it.strong_count() > 0);
        Vec::from_iter(all.borrow().iter().filter_map(Weak::upgrade))
    };
    HELD.try_with(alive).unwrap_or_default()
}
