//! Python's functions and coroutines as tasks.

use std::sync::{Arc, OnceLock};

use cutask::dynamic::{self, Guard, Holder, Span};
use cutask::{BoxError, Error, ErrorKind};
use parking_lot::Mutex;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use tokio::sync::oneshot;

use crate::block::StreamContext;
use crate::convert::wrong;
use crate::error::{Result, raised};
use crate::helper;
use crate::holders::{self, Held};
use crate::memory::Elements;
use crate::process::{self, Handle, Owned};
use crate::view::Scope;
use crate::waitable::{Output, Waitable, patiently};

pub fn check_callable(function: &Bound<'_, PyAny>) -> Result<()> {
    if function.is_callable() { Ok(()) } else { Err(wrong(function, "a function")) }
}

/// Calls a function that has to do its work before it returns.
pub fn call_plain<'py>(
    function: &Bound<'py, PyAny>,
    args: impl pyo3::call::PyCallArgs<'py>,
) -> Result<Bound<'py, PyAny>> {
    Ok(helper!(function.py(), "cutask._loop", "refuse_coroutine")?.call1((function.call1(args)?,))?)
}

/// Runs `work` with the GIL on one of the core's threads.
pub fn callback<T>(work: impl FnOnce(Python<'_>) -> Result<T>) -> cutask::Result<T> {
    process::attach(|py| work(py).map_err(|failure| failure.into_core(py)))?
}

pub fn stream_task<'py>(
    flow: &cutask::Flow,
    function: Bound<'py, PyAny>,
    access: Vec<dynamic::Access>,
) -> Result<Bound<'py, PyAny>> {
    check_callable(&function)?;
    let (py, function, slot) = (function.py(), Owned::from(function), Arc::new(OnceLock::<Owned>::new()));
    let own = Arc::clone(&slot);
    let body = move |context: &cutask::StreamContext<'_>,
                     spans: Vec<Option<Span>>|
          -> std::result::Result<(), BoxError> {
        let stream = dynamic::Stream::of_task(context);
        let is_capturing = stream.as_ref().map(dynamic::Stream::is_capturing).transpose()?.unwrap_or(false);
        Ok(callback(|py| {
            // The submitter sets it before it lets go of the GIL.
            let task = own.get().map_or_else(|| py.None(), |task| task.clone_ref(py));
            let t =
                Bound::new(py, StreamContext::new(py, Scope::of_task(stream, is_capturing), &spans, task)?)?;
            let undo = is_capturing
                .then(|| helper!(py, "cutask._libraries", "enter_capture")?.call0())
                .transpose()?;
            let (called, kept) = (call_plain(function.bind(py), (&t,)), t.get().close(py));
            undo.map(|undo| undo.call0()).transpose()?;
            if let (true, Ok(kept)) = (is_capturing, &kept) {
                context.keep(Owned::from(kept.into_bound_py_any(py)?));
            }
            called.and(kept).map(drop)
        })?)
    };
    // SAFETY: as for a block.
    let task = Waitable::task(unsafe { flow.stream_task(access, body) }?).into_bound_py_any(py)?;
    drop(slot.set(task.clone().into()));
    Ok(task)
}

/// Calls a function on a worker. If it returns a coroutine, that runs on the loop of whoever has made this.
pub struct Caller(Arc<Owned>, &'static tokio::runtime::Runtime);

impl Caller {
    pub fn new(function: &Bound<'_, PyAny>) -> Result<Self> {
        check_callable(function)?;
        let caller = helper!(function.py(), "cutask._loop", "HostFunction")?.call1((function,))?;
        Ok(Self(Arc::new(caller.into()), process::executor()?))
    }

    /// The function gets an array for each guard, and then the `rest`. Dropping the future cancels a coroutine.
    pub fn call<R>(
        &self,
        guards: Vec<Guard>,
        rest: R,
    ) -> impl Future<Output = cutask::Result<Owned>> + Send + use<R>
    where
        R: for<'py> FnOnce(Python<'py>) -> Result<Vec<Bound<'py, PyAny>>> + Send + 'static,
    {
        let ((done, result), (canceller, cancellation)) = (oneshot::channel(), oneshot::channel());
        let (caller, run) =
            (Arc::clone(&self.0), Run { guards, holder: Holder::current(), held: None, done });
        self.1.spawn_blocking(move || {
            process::attach(|py| drop(canceller.send(run.start(caller.bind(py), rest))))
        });
        async move {
            let _cancellation = cancellation;
            result.await.map_err(|_| {
                Error::of_kind(ErrorKind::Cancelled, "its event loop was closed, or Python is exiting")
            })?
        }
    }
}

pub fn host(
    flow: &cutask::Flow,
    function: &Bound<'_, PyAny>,
    access: Vec<dynamic::Access>,
) -> Result<Waitable> {
    let (caller, slot) = (Caller::new(function)?, Arc::new(Mutex::new(None)));
    let filled = Arc::downgrade(&slot);
    let task = flow.host_repeatable(access, move |guards: Vec<Guard>| {
        let (called, filled) = (caller.call(guards, |_| Ok(Vec::new())), filled.clone());
        async move {
            let value = called.await?;
            filled.upgrade().into_iter().zip([value]).for_each(|(slot, value)| *slot.lock() = Some(value));
            Ok::<_, Error>(())
        }
    })?;
    Ok(Waitable::new(async move {
        patiently(task).await?;
        let value = slot.lock().take();
        Ok::<Output, _>(Box::new(|py| Ok(value.map_or_else(|| py.None(), |value| value.clone_ref(py)))))
    }))
}

/// Cancels a coroutine when the core drops its task. That does nothing to one that has ended.
struct Canceller(Arc<Owned>);

impl Drop for Canceller {
    fn drop(&mut self) {
        let cancel = Arc::clone(&self.0);
        process::later(move |py| drop(cancel.call0(py)));
    }
}

/// One run of a host task. Its data is held until the function or the coroutine has really ended.
struct Run {
    guards: Vec<Guard>,
    holder: Option<Holder>,
    held: Option<Arc<Held>>,
    done: oneshot::Sender<cutask::Result<Owned>>,
}

impl Run {
    fn start<'py>(
        self,
        caller: &Bound<'py, PyAny>,
        rest: impl FnOnce(Python<'py>) -> Result<Vec<Bound<'py, PyAny>>>,
    ) -> Option<Canceller> {
        let py = caller.py();
        // It was cancelled while it waited for the GIL.
        if self.done.is_closed() {
            return None;
        }
        let arrays = self.guards.iter().filter_map(Guard::span).map(|span| Elements::from(span).array(py));
        let arrays = arrays.collect::<Result<Vec<_>>>().and_then(|arrays| Ok([arrays, rest(py)?].concat()));
        let run = Bound::new(py, HostRun(Handle::new(Mutex::new(Some(self))))).ok()?;
        let started = arrays.and_then(|arrays| Ok(caller.call1((&run, PyTuple::new(py, arrays)?))?));
        match started {
            Ok(cancel) => (!cancel.is_none()).then(|| Canceller(Arc::new(cancel.into()))),
            Err(failure) => run.get().end(Err(failure.into_core(py))).ok().and(None),
        }
    }
}

/// How `_loop.HostFunction` reports on a run.
#[pyclass(frozen, module = "cutask._cutask")]
pub struct HostRun(Handle<Mutex<Option<Run>>>);

impl HostRun {
    fn end(&self, result: cutask::Result<Owned>) -> Result<()> {
        let run = self.0.get()?.lock().take();
        if let Some(Run { guards, holder, held, done }) = run {
            drop((guards, holder, held));
            drop(done.send(result));
        }
        Ok(())
    }
}

#[pymethods]
impl HostRun {
    /// From now on the caller's waits are the task's own, and nobody else's are.
    fn enter(&self, py: Python<'_>) -> Result<()> {
        let holder = self.0.get()?.lock().as_ref().and_then(|run| run.holder.clone());
        let held = holder.map(|holder| holders::register(py, holder)).transpose()?;
        self.0.get()?.lock().iter_mut().zip([held]).for_each(|(run, held)| run.held = held);
        Ok(())
    }

    /// The caller's waits are its own again.
    fn leave(&self) -> Result<()> {
        self.0.get().map(|run| run.lock().iter_mut().for_each(|run| run.held = None))
    }

    fn succeed(&self, value: Bound<'_, PyAny>) -> Result<()> {
        self.end(Ok(value.into()))
    }

    fn fail(&self, exception: &Bound<'_, PyAny>) -> Result<()> {
        self.end(Err(raised(exception)))
    }
}
