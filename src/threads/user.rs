//! Calling code that can reach the user's: wakers and destructors.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::task::Waker;

/// How many such calls may be inside each other before further ones are put off.
const NESTED: usize = 8;

thread_local! {
    static DEPTH: Cell<usize> = const { Cell::new(0) };
    static PUT_OFF: RefCell<VecDeque<Box<dyn FnOnce()>>> = const { RefCell::new(VecDeque::new()) };
}

/// Runs `work` so that its panic harms nothing else.
pub(crate) fn contain(work: impl FnOnce()) {
    if catch_unwind(AssertUnwindSafe(work)).is_err() {
        tracing::warn!("a waker or a destructor panicked inside cutask");
    }
}

pub(crate) fn wake(waker: Option<Waker>) {
    if let Some(waker) = waker {
        call(|| waker.wake());
    }
}

/// Drops what may belong to the user. The caller holds no lock.
pub(crate) fn discard(value: impl Sized + 'static) {
    call(|| drop(value));
}

/// A waker or a destructor can end one task, which wakes or drops the next. The outermost call works such a
/// chain off in a loop, so the stack does not grow with it.
fn call(work: impl FnOnce() + 'static) {
    let depth = DEPTH.get();
    // A thread that is ending has no list.
    if depth >= NESTED && PUT_OFF.try_with(|_| ()).is_ok() {
        return PUT_OFF.with_borrow_mut(|later| later.push_back(Box::new(work)));
    }
    DEPTH.set(depth + 1);
    contain(work);
    while depth == 0
        && let Ok(Some(next)) = PUT_OFF.try_with(|later| later.borrow_mut().pop_front())
    {
        contain(next);
    }
    DEPTH.set(DEPTH.get() - 1);
}
