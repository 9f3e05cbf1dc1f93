//! Blocks, and the `t` that they and stream tasks hand out.

use std::sync::Arc;

use cutask::dynamic::{self, Span};
use parking_lot::Mutex;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::call::submitting;
use crate::direct::Stream;
use crate::error::{Failure, Result, invalid, raised};
use crate::helper;
use crate::holders::{self, Held};
use crate::process::Handle;
use crate::view::{Scope, View};
use crate::waitable::{Output, Waitable, nothing, patiently};

/// What a block or a stream task works with.
#[pyclass(frozen, module = "cutask")]
pub struct StreamContext {
    scope: Arc<Scope>,
    /// A view for each array that the task declared, and none for a token.
    #[pyo3(get)]
    views: Py<PyTuple>,
    /// Completes when the work on the stream has.
    #[pyo3(get)]
    task: Py<PyAny>,
    /// What puts back the libraries that have been set up for the stream, with each one's name.
    undo: Mutex<Vec<(&'static str, Py<PyAny>)>>,
}

impl StreamContext {
    pub fn new(py: Python<'_>, scope: Arc<Scope>, spans: &[Option<Span>], task: Py<PyAny>) -> Result<Self> {
        let views = Vec::from_iter(spans.iter().flatten().map(|span| View::new(span.into(), &scope)));
        Ok(Self { views: PyTuple::new(py, views)?.unbind(), scope, task, undo: Mutex::default() })
    }

    /// Ends its views, and puts the libraries back. Returns what a capture has to keep.
    pub fn close(&self, py: Python<'_>) -> Result<Vec<Py<PyAny>>> {
        let (joined, undo) = (self.scope.close(), std::mem::take(&mut *self.undo.lock()));
        let kept = Vec::from_iter(undo.into_iter().rev().map(|(_, undo)| undo.call0(py)));
        joined?;
        Ok(kept.into_iter().collect::<PyResult<_>>()?)
    }

    /// Has `enter` make the stream the library's current one, unless it is that already.
    fn set_up(&self, library: &'static str, enter: &Bound<'_, PyAny>) -> Result<()> {
        self.scope.check_open()?;
        let is_new = self.undo.lock().iter().all(|&(name, _)| name != library);
        if let Some(stream) = self.scope.stream.as_ref().filter(|_| is_new) {
            let undo =
                enter.call1((stream.cu_stream().addr(), self.scope.ordinal, self.scope.is_capturing))?;
            self.undo.lock().push((library, undo.unbind()));
        }
        Ok(())
    }

    fn each<'py>(
        &self,
        py: Python<'py>,
        make: impl Fn(&View) -> Result<Bound<'py, PyAny>>,
    ) -> Result<Bound<'py, PyTuple>> {
        let made =
            self.views.bind(py).iter().map(|view| make(view.cast::<View>().map_err(PyErr::from)?.get()));
        Ok(PyTuple::new(py, made.collect::<Result<smallvec::SmallVec<[_; 8]>>>()?)?)
    }
}

#[pymethods]
impl StreamContext {
    /// The stream to put work on, or None on the CPU.
    #[getter]
    fn stream(&self) -> Result<Option<Stream>> {
        self.scope.check_open().map(|()| self.scope.stream.as_ref().map(|stream| Stream::new(stream, None)))
    }

    /// A NumPy array for each view, on the CPU.
    fn numpy<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyTuple>> {
        self.each(py, |view| view.numpy(py))
    }

    /// A tensor for each view. Until the block ends, its stream is this thread's current one, so do not await.
    fn torch<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyTuple>> {
        let from_dlpack = helper!(py, "cutask._torch", "from_capsule")?;
        self.set_up("torch", helper!(py, "cutask._torch", "enter")?)?;
        self.each(py, |view| Ok(from_dlpack.call1((view.capsule(py, false)?,))?))
    }

    /// The same for CuPy, which needs a GPU.
    fn cupy<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        self.set_up("cupy", helper!(py, "cutask._libraries", "enter_cupy")?)?;
        Ok(helper!(py, "cutask._libraries", "cupy_arrays")?.call1((&self.views, self.stream()?))?)
    }

    /// A Numba device array for each view, whose own stream is the block's. On the CPU they are NumPy's.
    fn numba<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        let Some(stream) = self.stream()? else { return self.numpy(py).map(Bound::into_any) };
        self.set_up("numba", helper!(py, "cutask._libraries", "enter_numba")?)?;
        Ok(helper!(py, "cutask._libraries", "numba_arrays")?.call1((&self.views, stream))?)
    }
}

enum State {
    New(cutask::Flow, Vec<dynamic::Access>),
    Open(Box<dynamic::Block>, Py<StreamContext>, Arc<Held>),
    /// It is being entered, or has ended.
    Used,
}

/// A stream task as a `with` or an `async with`, from `Flow.stream`. It takes its place in the order when it is entered.
#[pyclass(frozen, module = "cutask")]
pub struct Block(Handle<Mutex<State>>);

impl Block {
    pub fn new(flow: cutask::Flow, access: Vec<dynamic::Access>) -> Self {
        Self(Handle::new(Mutex::new(State::New(flow, access))))
    }

    fn take_if(&self, wanted: fn(&State) -> bool) -> Result<State> {
        let mut state = self.0.get()?.lock();
        Ok(if wanted(&state) { std::mem::replace(&mut *state, State::Used) } else { State::Used })
    }
}

#[pymethods]
impl Block {
    fn __aenter__(this: Py<Self>, py: Python<'_>) -> Result<Waitable> {
        let State::New(flow, access) = this.get().take_if(|state| matches!(state, State::New(..)))? else {
            return Err(invalid("a block is entered only once; call `flow.stream` again"));
        };
        // SAFETY: the views cover only the spans. What a library does with them on the stream is its user's promise.
        let opening = submitting(py, || Ok(unsafe { dynamic::open_block(&flow, access) }?))?;
        Ok(Waitable::entry(async move {
            let (block, spans, task) = patiently(opening).await?;
            Ok::<Output, _>(Box::new(move |py| {
                let (scope, task) =
                    (Scope::of_task(block.stream(), false), Waitable::task(task).into_py_any(py)?);
                let context = Py::new(py, StreamContext::new(py, scope, &spans, task)?)?;
                let held = holders::register(py, block.holder())?;
                *this.get().0.get()?.lock() = State::Open(Box::new(block), context.clone_ref(py), held);
                Ok(context.into_any())
            }))
        }))
    }

    fn __enter__(this: Py<Self>, py: Python<'_>) -> Result<Py<PyAny>> {
        Self::__aenter__(this, py)?.block(py, None)
    }

    #[pyo3(signature = (_class, exception, _traceback, /))]
    fn __exit__(
        &self,
        py: Python<'_>,
        _class: &Bound<'_, PyAny>,
        exception: Option<&Bound<'_, PyAny>>,
        _traceback: &Bound<'_, PyAny>,
    ) -> Result<()> {
        let State::Open(block, context, _held) = self.take_if(|state| matches!(state, State::Open(..)))?
        else {
            return Err(invalid("the block is not open"));
        };
        match (exception, context.get().close(py)) {
            (None, Ok(_)) => block.close(),
            (Some(exception), _) => block.fail(raised(exception)),
            (None, Err(failure)) => {
                let error = failure.into_core(py);
                block.fail(error.clone());
                return Err(Failure::Core(error));
            }
        }
        Ok(())
    }

    #[pyo3(signature = (class, exception, traceback, /))]
    fn __aexit__(
        &self,
        class: &Bound<'_, PyAny>,
        exception: Option<&Bound<'_, PyAny>>,
        traceback: &Bound<'_, PyAny>,
    ) -> Result<Waitable> {
        self.__exit__(class.py(), class, exception, traceback).map(nothing).map(Waitable::ready)
    }
}
