//! The life of the process: its threads, the GIL, exit and fork.

use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{OnceLock, mpsc};
use std::time::Duration;

use cutask::{Error, ErrorKind};
pub use cutask_bindings::process::is_forked;
use cutask_bindings::process::no_thread;
use pyo3::prelude::*;

use crate::error::Result;
use crate::helper;

// `attach` writes the second and reads the first, and `at_exit` does the reverse, so one of them sees the other.
static EXITING: AtomicBool = AtomicBool::new(false);
static CALLBACKS: AtomicUsize = AtomicUsize::new(0);

type Chore = Box<dyn FnOnce(Python<'_>) + Send>;

/// To a thread that takes the GIL for those that must not.
static CHORES: OnceLock<mpsc::Sender<Chore>> = OnceLock::new();

/// Called once, at import.
#[pyfunction]
pub fn start(wheel_folders: Vec<PathBuf>) {
    wheel_folders.into_iter().for_each(cutask::dynamic::add_wheel_folder);
    cutask_bindings::logging::start(|text| {
        later(move |py| {
            let logger = helper!(py, "logging", "getLogger").and_then(|get| get.call1(("cutask",)));
            drop(logger.and_then(|logger| logger.call_method1("warning", (text,))));
        });
    });
}

#[inline]
pub fn check() -> Result<()> {
    let why = "cutask was used before this process was forked; start it with multiprocessing's `spawn`";
    if is_forked() { Err(Error::of_kind(ErrorKind::Unavailable, why).into()) } else { Ok(()) }
}

pub fn check_not_exiting() -> cutask::Result<()> {
    if EXITING.load(SeqCst) { Err(Error::of_kind(ErrorKind::Shutdown, "Python is exiting")) } else { Ok(()) }
}

/// Starts the package's threads, and gives the executor. The caller has the GIL.
pub fn executor() -> Result<&'static tokio::runtime::Runtime> {
    check()?;
    let executor = cutask_bindings::process::executor()?;
    if CHORES.get().is_some() {
        return Ok(executor);
    }
    let (chores, queue) = mpsc::channel::<Chore>();
    let serve = move || {
        while let Ok(first) = queue.recv() {
            let _ =
                attach(|py| [first].into_iter().chain(queue.try_iter().take(64)).for_each(|chore| chore(py)));
        }
    };
    std::thread::Builder::new().name("cutask-chores".into()).spawn(serve).map_err(no_thread)?;
    CHORES.get_or_init(|| chores);
    Ok(executor)
}

/// Takes the GIL on one of cutask's threads, unless Python is exiting: it ends or hangs a thread that takes it late.
pub fn attach<T>(work: impl FnOnce(Python<'_>) -> T) -> cutask::Result<T> {
    struct Running;
    impl Drop for Running {
        fn drop(&mut self) {
            CALLBACKS.fetch_sub(1, SeqCst);
        }
    }
    CALLBACKS.fetch_add(1, SeqCst);
    let _running = Running;
    check_not_exiting().map(|()| Python::attach(work))
}

/// Has `chore` run with the GIL soon. Any thread may call this, under any lock.
pub fn later(chore: impl FnOnce(Python<'_>) + Send + 'static) {
    match CHORES.get() {
        _ if is_forked() || EXITING.load(SeqCst) => std::mem::forget(chore),
        Some(chores) => drop(chores.send(Box::new(chore))),
        // Until then the core has no threads and holds no lock, so this one has the GIL.
        None => Python::attach(chore),
    }
}

/// Cancels held tasks, skips the callbacks that have not begun, and waits for the others. It does not wait for a device.
#[pyfunction]
pub fn at_exit(py: Python<'_>) -> PyResult<()> {
    if is_forked() {
        return Ok(());
    }
    let (done, flushed) = mpsc::channel::<()>();
    later(move |_| drop(done));
    py.detach(move || flushed.recv_timeout(Duration::from_millis(100)).ok());
    EXITING.store(true, SeqCst);
    crate::runtime::stop_all(py);
    while CALLBACKS.load(SeqCst) > 0 {
        py.detach(|| std::thread::sleep(Duration::from_millis(1)));
        py.check_signals()?;
    }
    Ok(())
}

/// A Python object that the core owns. Dropping it never runs Python code on that thread.
pub struct Owned(ManuallyDrop<Py<PyAny>>);

impl From<Bound<'_, PyAny>> for Owned {
    fn from(object: Bound<'_, PyAny>) -> Self {
        Self(ManuallyDrop::new(object.unbind()))
    }
}

impl Deref for Owned {
    type Target = Py<PyAny>;

    fn deref(&self) -> &Py<PyAny> {
        &self.0
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: it is not used again.
        let object = unsafe { ManuallyDrop::take(&mut self.0) };
        later(move |_| drop(object));
    }
}

/// A handle of the core that a Python object owns. In a forked child it is out of reach, and there and at exit it leaks.
pub struct Handle<T>(ManuallyDrop<T>);

impl<T> Handle<T> {
    #[inline]
    pub fn new(value: T) -> Self {
        Self(ManuallyDrop::new(value))
    }

    #[inline]
    pub fn get(&self) -> Result<&T> {
        check().map(|()| &*self.0)
    }
}

impl<T> Drop for Handle<T> {
    #[inline]
    fn drop(&mut self) {
        if !is_forked() && !EXITING.load(SeqCst) {
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.0) };
        }
    }
}
