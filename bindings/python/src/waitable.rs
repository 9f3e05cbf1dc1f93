//! Futures that any number of threads and coroutines wait for.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::Thread;
use std::time::{Duration, Instant};

use cutask::dynamic::Holder;
use cutask::{Error, ErrorKind};
use futures::future::BoxFuture;
use parking_lot::Mutex;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyType;
use smallvec::SmallVec;

use crate::convert::Seconds;
use crate::error::{Result, invalid};
use crate::listener::{Bell, Listener};
use crate::process::{self, Handle};
use crate::{helper, holders};

/// How often a blocking wait looks for Ctrl-C.
const SIGNALS: Duration = Duration::from_millis(50);

/// Makes the Python value of a result, which a future cannot do without the GIL.
pub type Output = Box<dyn FnOnce(Python<'_>) -> Result<Py<PyAny>> + Send>;

thread_local! {
    /// The deadlock that the last poll ran into.
    static REFUSAL: Cell<Option<Error>> = const { Cell::new(None) };
    static UNPARK: Waker = Arc::new(Unpark(std::thread::current())).into();
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

pub fn output<T: for<'py> IntoPyObject<'py> + Send + 'static>(value: T) -> Output {
    Box::new(|py| Ok(value.into_py_any(py)?))
}

pub fn nothing((): ()) -> Output {
    Box::new(|py| Ok(py.None()))
}

/// Awaits a future of the core that can refuse one waiter as a deadlock, and still serve the others.
pub async fn patiently<T>(mut future: impl Future<Output = cutask::Result<T>> + Unpin) -> cutask::Result<T> {
    poll_fn(|cx| match Pin::new(&mut future).poll(cx) {
        // A task that has failed in that way has a name.
        Poll::Ready(Err(error)) if error.kind() == ErrorKind::Deadlock && error.task().is_none() => {
            REFUSAL.set(Some(error));
            Poll::Pending
        }
        polled => polled,
    })
    .await
}

/// Everybody who waits. It owns no Python object, as a reactor wakes and drops it.
#[derive(Default)]
struct Wakers(Mutex<SmallVec<[Waker; 2]>>);

impl Wake for Wakers {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let wakers = std::mem::take(&mut *self.0.lock());
        wakers.into_iter().for_each(Waker::wake);
    }
}

enum State {
    Pending(BoxFuture<'static, cutask::Result<Output>>),
    Succeeded(Option<Output>),
    Failed(Error),
}

/// No poll needs the GIL, so a thread that has it can wait for the lock.
pub struct Shared {
    state: Mutex<State>,
    wakers: Arc<Wakers>,
}

impl Shared {
    /// `Err` is a deadlock with one of the `holders`, or with the task that this thread is running.
    pub fn poll(&self, waker: &Waker, holders: &[Holder]) -> Poll<cutask::Result<()>> {
        let mut state = self.state.lock();
        let State::Pending(future) = &mut *state else { return Poll::Ready(Ok(())) };
        let mut wakers = self.wakers.0.lock();
        if !wakers.iter().any(|it| it.will_wake(waker)) {
            wakers.push(waker.clone());
        }
        drop(wakers);
        let all = Waker::from(Arc::clone(&self.wakers));
        let mut poll = || future.as_mut().poll(&mut Context::from_waker(&all));
        let mut polled = if holders.is_empty() { poll() } else { Poll::Pending };
        for holder in holders {
            if polled.is_pending() {
                polled = holder.enter(&mut poll);
            }
        }
        let refusal = REFUSAL.take();
        let Poll::Ready(result) = polled else {
            return refusal.map_or(Poll::Pending, |it| Poll::Ready(Err(it)));
        };
        *state = result.map_or_else(State::Failed, |output| State::Succeeded(Some(output)));
        drop(state);
        self.forget(waker);
        all.wake();
        Poll::Ready(Ok(()))
    }

    pub fn forget(&self, waker: &Waker) {
        self.wakers.0.lock().retain(|it| !it.will_wake(waker));
    }

    /// Drops the future, unless it has ended.
    pub fn withdraw(&self) {
        let mut state = self.state.lock();
        if matches!(*state, State::Pending(_)) {
            *state = State::Failed(Error::of_kind(ErrorKind::Cancelled, "the entry was cancelled"));
        }
    }
}

/// The result of something that takes time. Use `await w` or `w.wait()`, any number of times.
///
/// Neither a timeout nor a cancelled `await` stops the work.
#[pyclass(frozen, subclass, weakref, module = "cutask")]
pub struct Waitable {
    pub shared: Handle<Arc<Shared>>,
    value: PyOnceLock<PyResult<Py<PyAny>>>,
    /// It is the entry of a `with`, which has one waiter and is withdrawn when that leaves.
    pub is_entry: bool,
}

impl Waitable {
    /// For a future whose work goes on whether or not it is polled.
    pub fn new(future: impl Future<Output = cutask::Result<Output>> + Send + 'static) -> Self {
        let shared = Shared { state: Mutex::new(State::Pending(Box::pin(future))), wakers: Arc::default() };
        Self { shared: Handle::new(Arc::new(shared)), value: PyOnceLock::new(), is_entry: false }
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
        let (waitable, executor) = (Self::new(future), process::executor()?);
        let shared = Arc::clone(waitable.shared.get()?);
        if !matches!(shared.poll(Waker::noop(), &holders::stalled(py, false)?), Poll::Ready(Ok(()))) {
            executor.spawn(poll_fn(move |cx| shared.poll(cx.waker(), &[])));
        }
        Ok(waitable)
    }

    /// Blocks without the GIL, and returns the result.
    pub fn block(&self, py: Python<'_>, timeout: Option<Duration>) -> Result<Py<PyAny>> {
        let (shared, holders, waker) =
            (self.shared.get()?, holders::stalled(py, true)?, UNPARK.with(Waker::clone));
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
            polled = py.detach(|| {
                loop {
                    std::thread::park_timeout(until.saturating_duration_since(Instant::now()));
                    let polled = shared.poll(&waker, &holders);
                    if polled.is_ready() || Instant::now() >= until {
                        return polled;
                    }
                }
            });
            if polled.is_pending() {
                py.check_signals()?;
            }
        }
    }

    /// Its future has ended.
    pub fn result(&self, py: Python<'_>) -> Result<Py<PyAny>> {
        let shared = self.shared.get()?;
        if let State::Failed(error) = &*shared.state.lock() {
            return Err(error.clone().into());
        }
        let convert = || {
            let output =
                if let State::Succeeded(output) = &mut *shared.state.lock() { output.take() } else { None };
            Ok(output.ok_or_else(|| invalid("it has not ended; wait for it"))?(py)?)
        };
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
