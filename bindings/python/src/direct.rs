//! Streams and contexts, for work outside of tasks.

use std::cell::RefCell;
use std::sync::Arc;

use cutask::{PooledStream, dynamic};
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::call::submitting;
use crate::convert::StreamHandle;
use crate::error::{Result, invalid};
use crate::flow::Flow;
use crate::process::{Handle, Owned};
use crate::waitable::{Waitable, output};

thread_local! {
    /// A place is left on the thread that entered it.
    static ENTERED: RefCell<Vec<Handle<cutask::Entered>>> = const { RefCell::new(Vec::new()) };
}

/// A CUDA stream, which libraries take through `__cuda_stream__`. Its handle stays valid for good.
#[pyclass(frozen, weakref, module = "cutask")]
pub struct Stream {
    /// The `CUstream`.
    #[pyo3(get)]
    handle: usize,
    /// CUDA's ordinal of its GPU.
    #[pyo3(get)]
    ordinal: usize,
    _pooled: Handle<Option<PooledStream>>,
}

impl Stream {
    pub fn new(stream: &dynamic::Stream, pooled: Option<PooledStream>) -> Self {
        Self {
            handle: stream.cu_stream().addr(),
            ordinal: stream.device().ordinal(),
            _pooled: Handle::new(pooled),
        }
    }
}

#[pymethods]
impl Stream {
    fn __cuda_stream__(&self) -> (u8, usize) {
        (0, self.handle)
    }

    fn __repr__(&self) -> String {
        format!("<Stream {:#x} on cuda:{}>", self.handle, self.ordinal)
    }
}

/// Keeps a place's context current on this thread within a `with`, so do not await there. It gives the `CUcontext`.
#[pyclass(frozen, module = "cutask")]
pub struct Entered(pub Handle<(Arc<cutask::Runtime>, cutask::Place)>);

#[pymethods]
impl Entered {
    fn __enter__(&self) -> Result<Option<usize>> {
        let (runtime, place) = self.0.get()?;
        let entered = runtime.enter(place)?;
        let context = entered.cu_context().map(|it| it.addr());
        ENTERED.with_borrow_mut(|all| all.push(Handle::new(entered)));
        Ok(context)
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyAny>) -> Result<()> {
        ENTERED.with_borrow_mut(Vec::pop).map(drop).ok_or_else(|| invalid("this thread has entered no place"))
    }

    fn __aenter__(&self) -> Result<Waitable> {
        self.__enter__().map(output).map(Waitable::ready)
    }

    #[pyo3(signature = (*exception))]
    fn __aexit__(&self, exception: &Bound<'_, PyAny>) -> Result<Waitable> {
        self.__exit__(exception).map(crate::waitable::nothing).map(Waitable::ready)
    }
}

/// A flow on one of your streams, from `Flow.on_stream`.
#[pyclass(frozen, extends = Flow, module = "cutask")]
pub struct StreamFlow(Handle<Mutex<Option<(cutask::StreamFlow, Owned)>>>);

impl StreamFlow {
    pub fn new(flow: cutask::StreamFlow, stream: Owned) -> Self {
        Self(Handle::new(Mutex::new(Some((flow, stream)))))
    }
}

#[pymethods]
impl StreamFlow {
    /// Makes the stream wait for the flow's tasks, or puts them into its capture. It does not wait for them to run.
    fn join(&self, py: Python<'_>) -> Result<Waitable> {
        let taken = self.0.get()?.lock().take();
        let (flow, stream) =
            taken.ok_or_else(|| invalid("the flow has been joined already; open another"))?;
        let joined = py.detach(|| flow.join());
        Waitable::driven(py, async {
            joined.await.inspect(|_| drop(stream)).map(|it| output(Joined(Handle::new(it))))
        })
    }
}

/// Keeps the memory and code of captured tasks alive. Hold it for as long as your graph can run.
#[pyclass(frozen, module = "cutask")]
pub struct Joined(Handle<cutask::Joined>);

#[pymethods]
impl Joined {
    /// Tells the runtime that your graph has been launched on `stream`, so that later tasks wait for it.
    fn launched(&self, py: Python<'_>, stream: StreamHandle) -> Result<Waitable> {
        // SAFETY: the caller's stream lives through this call, and the rest is the user's promise.
        submitting(py, || Ok(Waitable::task(unsafe { self.0.get()?.launched(stream.pointer()) }?)))
    }
}
