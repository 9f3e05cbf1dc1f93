//! The process's executor, which a forked child lacks.

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use cutask::{Error, ErrorKind, Result};
use tokio::runtime::{Builder, Runtime};

static FORKED: AtomicBool = AtomicBool::new(false);

/// Whether this process was forked from one that had started the executor.
#[inline]
pub fn is_forked() -> bool {
    FORKED.load(Relaxed)
}

/// It runs host tasks, and the futures that go on by themselves.
pub fn executor() -> Result<&'static Runtime> {
    static EXECUTOR: OnceLock<Result<Runtime>> = OnceLock::new();
    extern "C" fn in_child() {
        FORKED.store(true, Relaxed);
    }
    let start = || {
        // SAFETY: the handler only stores to an atomic, which is async-signal-safe.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
        Builder::new_multi_thread()
            .worker_threads(2)
            .thread_name("cutask-executor")
            .build()
            .map_err(no_thread)
    };
    EXECUTOR.get_or_init(start).as_ref().map_err(Error::clone)
}

pub fn no_thread(error: std::io::Error) -> Error {
    Error::of_kind(ErrorKind::Unavailable, format!("cannot start a thread: {error}"))
}
