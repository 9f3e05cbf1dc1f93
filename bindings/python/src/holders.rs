//! The guards, blocks and host tasks that this thread is inside of, for the core's deadlock checks.

use std::cell::RefCell;
use std::sync::{Arc, Weak};
use std::thread::ThreadId;

use cutask::dynamic::Holder;
use pyo3::prelude::*;

use crate::helper;

thread_local! {
    static HELD: RefCell<Vec<Weak<Held>>> = const { RefCell::new(Vec::new()) };
}

/// It counts until it is dropped, on whichever thread.
pub struct Held {
    holder: Holder,
    pub caller: Caller,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Caller {
    thread: ThreadId,
    /// The address of its asyncio task.
    task: Option<usize>,
}

impl Caller {
    pub fn current(py: Python<'_>) -> PyResult<Self> {
        let running = helper!(py, "asyncio", "_get_running_loop")?.call0()?;
        let task = (!running.is_none())
            .then(|| helper!(py, "asyncio", "current_task")?.call1((running,)))
            .transpose()?;
        let task = task.filter(|task| !task.is_none()).map(|task| task.as_ptr().addr());
        Ok(Self { thread: std::thread::current().id(), task })
    }
}

pub fn register(py: Python<'_>, holder: Holder) -> PyResult<Arc<Held>> {
    let held = Arc::new(Held { holder, caller: Caller::current(py)? });
    HELD.with_borrow_mut(|all| {
        if all.len() == all.capacity() {
            all.retain(|it| it.strong_count() > 0);
        }
        all.push(Arc::downgrade(&held));
    });
    Ok(held)
}

/// Those that cannot end while the caller waits. A wait that is `blocking` stalls every coroutine of its thread.
pub fn stalled(py: Python<'_>, blocking: bool) -> PyResult<Vec<Holder>> {
    let held = HELD.with_borrow_mut(|all| {
        all.retain(|it| it.strong_count() > 0);
        Vec::from_iter(all.iter().filter_map(Weak::upgrade))
    });
    let caller = (!blocking && !held.is_empty()).then(|| Caller::current(py)).transpose()?;
    let stalls = |held: &&Arc<Held>| held.caller.task.is_none() || caller.is_none_or(|it| it == held.caller);
    Ok(held.iter().filter(stalls).map(|held| held.holder.clone()).collect())
}
