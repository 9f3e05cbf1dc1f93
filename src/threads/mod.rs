//! The threads that do whatever could block an executor, and the locks and lists that all threads share.

mod cleaner;
mod list;
mod lock;
mod numbered;
mod pool;
mod spin;
mod table;
mod user;

use std::thread::JoinHandle;

pub(crate) use cleaner::Cleaner;
pub(crate) use list::WeakList;
pub(crate) use lock::{Mutex, MutexGuard, SpinGuard, SpinLock, rank};
pub(crate) use numbered::NumberMap;
pub(crate) use pool::Pool;
pub(crate) use table::Table;
pub(crate) use user::{contain, discard, wake};

use crate::error::{Error, ErrorKind, Result};

pub(crate) type Chore = Box<dyn FnOnce() + Send>;

pub(crate) fn spawn(name: String, body: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    std::thread::Builder::new().name(name).spawn(body).map_err(|error| {
        Error::new(ErrorKind::Unavailable, format!("cannot start a thread ({error}); raise the thread limit"))
    })
}

pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
