//! Which coroutine holds what, for the core's deadlock checks.

use std::sync::Arc;

use cutask::dynamic::Holder;
pub use cutask_bindings::holders::Held;
use cutask_bindings::holders::{self, on_this_thread};
use pyo3::prelude::*;

use crate::helper;

/// The address of the asyncio task that is running.
fn coroutine(py: Python<'_>) -> PyResult<Option<usize>> {
    let running = helper!(py, "asyncio", "_get_running_loop")?.call0()?;
    let task = (!running.is_none())
        .then(|| helper!(py, "asyncio", "current_task")?.call1((running,)))
        .transpose()?;
    Ok(task.filter(|task| !task.is_none()).map(|task| task.as_ptr().addr()))
}

pub fn register(py: Python<'_>, holder: Holder) -> PyResult<Arc<Held>> {
    Ok(holders::register(holder, coroutine(py)?))
}

/// Those that cannot end while the caller awaits.
pub fn stalled(py: Python<'_>) -> PyResult<Vec<Arc<Held>>> {
    let mut held = on_this_thread();
    if !held.is_empty() {
        let own = coroutine(py)?;
        held.retain(|it| it.coroutine.is_none() || it.coroutine == own);
    }
    Ok(held)
}
