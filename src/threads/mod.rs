//! The threads that do whatever could block an executor.

mod brief;
mod cleaner;
mod pool;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::task::Waker;
use std::thread::JoinHandle;

pub(crate) use brief::{SpinGuard, SpinLock};
pub(crate) use cleaner::Cleaner;
pub(crate) use pool::Pool;

use crate::error::{Error, ErrorKind, Result};

type Chore = Box<dyn FnOnce() + Send>;

pub(crate) fn spawn(name: String, body: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    std::thread::Builder::new().name(name).spawn(body).map_err(|error| {
        Error::new(ErrorKind::Unavailable, format!("cannot start a thread ({error}); raise the thread limit"))
    })
}

/// Runs code that may reach the user's, such as a drop, so that its panic harms nothing else.
pub(crate) fn contain(work: impl FnOnce()) {
    if catch_unwind(AssertUnwindSafe(work)).is_err() {
        tracing::warn!("a waker or a destructor panicked inside cutask");
    }
}

pub(crate) fn wake(waker: Option<Waker>) {
    if let Some(waker) = waker {
        contain(|| waker.wake());
    }
}

pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
