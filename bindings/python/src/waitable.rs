//! What Python waits for.

use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use cutask::{Error, ErrorKind};
use cutask_bindings::holders::on_this_thread;
pub use cutask_bindings::waiting::patiently;
use cutask_bindings::waiting::{Shared, unparker};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyType;

use crate::convert::Seconds;
use crate::error::Result;
use crate::listener::{Bell, Listener};
use crate::process::{self, Handle};
use crate::{helper, holders};

/// How often a blocking wait looks for Ctrl-C.
const SIGNALS: Duration = Duration::from_millis(50);

/// Makes the Python value of a result, which a future cannot do without the GIL.
pub type Output = Box<dyn FnOnce(Python<'_>) -> Result<Py<PyAny>> + Send>;

pub fn output<T: for<'py> IntoPyObject<'py> + Send + 'static>(value: T) -> Output {
    Box::new(|py| Ok(value.into_py_any(py)?))
}

pub fn nothing((): ()) -> Output {
    Box::new(|py| Ok(py.None()))
}

/// The result of something that takes time. Use `await w` or `w.wait()`, any number of times.
///
/// Neither a timeout nor a cancelled `await` stops the work.
#[pyclass(frozen, subclass, weakref, module = "cutask")]
pub struct Waitable {
    pub shared: Handle<Arc<Shared<Output>>>,
    value: PyOnceLock<PyResult<Py<PyAny>>>,
    /// It is the entry of a `with`, which has one waiter and is withdrawn when that leaves.
    pub is_entry: bool,
}

impl Waitable {
    /// For a future whose work goes on whether or not it is polled.
    pub fn new(future: impl Future<Output = cutask::Result<Output>> + Send + 'static) -> Self {
        Self { shared: Handle::new(Shared::new(future)), value: PyOnceLock::new(), is_entry: false }
    }

    pub fn task(task: impl Future<Output = cutask::Result<()>> + Send + Unpin + 'static) -> Self {
        Self::new(async { patiently(task).await.map(nothing) })
    }

    pub fn entry(future: impl Future<Output = cutask::Result<Output>> + Send + 'static) -> Self {
        Self { is_entry: true, ..Self::new(future) }
    }

    pub fn ready(value: Output) -> Self {
        Self::new(async { Ok(value) })
    }

    /// For a future that has to be polled to get on. It starts now, and the executor sees to the rest.
    pub fn driven(
        py: Python<'_>,
        future: impl Future<Output = cutask::Result<Output>> + Send + 'static,
    ) -> Result<Self> {
        process::executor()?;
        let waitable = Self::new(future);
        waitable.shared.get()?.drive(&holders::stalled(py)?)?;
        Ok(waitable)
    }

    /// Blocks without the GIL, and returns the result.
    pub fn block(&self, py: Python<'_>, timeout: Option<Duration>) -> Result<Py<PyAny>> {
        // It stalls every coroutine of its thread.
        let (shared, holders, waker) = (self.shared.get()?, on_this_thread(), unparker());
        let (mut polled, start) = (shared.poll(&waker, &holders), Instant::now());
        loop {
            if let Poll::Ready(refusal) = polled {
                return refusal.map_err(Into::into).and_then(|()| self.result(py));
            }
            process::check_not_exiting()?;
            let left = timeout.map_or(SIGNALS, |timeout| timeout.saturating_sub(start.elapsed()));
            if left.is_zero() {
                let why = format!(
                    "it has not ended within {:?}, and goes on; wait again",
                    timeout.unwrap_or_default()
                );
                return Err(Error::of_kind(ErrorKind::Timeout, why).into());
            }
            let until = Instant::now() + left.min(SIGNALS);
            polled = py.detach(|| shared.park(&waker, &holders, until));
            if polled.is_pending() {
                py.check_signals()?;
            }
        }
    }

    /// Its future has ended.
    pub fn result(&self, py: Python<'_>) -> Result<Py<PyAny>> {
        let shared = self.shared.get()?;
        shared.check()?;
        let convert = || Ok(shared.take().map_err(crate::error::Failure::from)?(py)?);
        Ok(self.value.get_or_init(py, convert).as_ref().map_err(|error| error.clone_ref(py))?.clone_ref(py))
    }
}

#[pymethods]
impl Waitable {
    /// Blocks this thread, for at most `timeout` seconds, and returns the result.
    #[pyo3(signature = (timeout=None))]
    fn wait(&self, py: Python<'_>, timeout: Option<Seconds>) -> Result<Py<PyAny>> {
        self.block(py, timeout.map(|it| it.0))
    }

    /// Whether waiting would end at once.
    fn done(&self) -> Result<bool> {
        Ok(matches!(self.shared.get()?.poll(Waker::noop(), &[]), Poll::Ready(Ok(()))))
    }

    fn __await__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        helper!(this.py(), "cutask._loop", "wait_for")?.call1((this,))
    }

    #[classmethod]
    fn __class_getitem__<'py>(
        class: &Bound<'py, PyType>,
        key: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        helper!(class.py(), "types", "GenericAlias")?.call1((class, key))
    }

    fn _listen(this: Py<Self>, bell: &Bell) -> Result<Listener> {
        Listener::new(this, bell)
    }
}
