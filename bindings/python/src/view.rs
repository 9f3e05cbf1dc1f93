//! Memory that other libraries take through DLPack and the array interfaces.

use std::any::Any;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use cutask::dynamic::{self, MemoryHold};
use cutask::{Error, ErrorKind};
use parking_lot::Mutex;
use pyo3::exceptions::{PyAttributeError, PyBufferError};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::convert::{StreamHandle, public_type, tuple};
use crate::error::Result;
use crate::memory::Elements;
use crate::{dlpack, helper, process};

/// DLPack's names for no stream at all, and for the legacy default one.
const UNORDERED: i64 = -1;
const LEGACY: usize = 1;

/// The time for which some views are valid, and their stream.
pub struct Scope {
    pub stream: Option<dynamic::Stream>,
    /// That of the GPU whose memory they are.
    pub ordinal: Option<usize>,
    pub is_capturing: bool,
    is_open: AtomicBool,
    /// The consumers' streams that wait for ours.
    forked: Mutex<Vec<usize>>,
    _owner: Box<dyn Any + Send + Sync>,
}

impl Scope {
    pub fn of_task(stream: Option<dynamic::Stream>, is_capturing: bool) -> Arc<Self> {
        let ordinal = stream.as_ref().map(|stream| stream.device().ordinal());
        Arc::new(Self { stream, is_capturing, ..Self::lasting(ordinal, ()) })
    }

    /// It lasts as long as its views.
    pub fn lasting(ordinal: Option<usize>, owner: impl Any + Send + Sync) -> Self {
        let (is_open, forked) = (AtomicBool::new(true), Mutex::default());
        Self { stream: None, ordinal, is_capturing: false, is_open, forked, _owner: Box::new(owner) }
    }

    pub fn check_open(&self) -> Result<()> {
        process::check()?;
        match self.is_open.load(Ordering::Relaxed) {
            true => Ok(()),
            false => {
                Err(PyBufferError::new_err("the block or task of this view has ended; open another").into())
            }
        }
    }

    /// Makes its stream wait for the consumers' streams.
    pub fn close(&self) -> cutask::Result<()> {
        self.is_open.store(false, Ordering::Relaxed);
        let (forked, Some(stream)) = (std::mem::take(&mut *self.forked.lock()), &self.stream) else {
            return Ok(());
        };
        // SAFETY: the task still has its stream, and a consumer keeps its own until the end of the block.
        forked.into_iter().map(|other| unsafe { stream.join(other as _) }).fold(Ok(()), cutask::Result::and)
    }

    /// Orders the stream that a consumer has named behind ours.
    fn admit(&self, consumer: Option<&Bound<'_, PyAny>>) -> Result<()> {
        let Some(stream) = &self.stream else { return Ok(()) };
        if consumer.is_some_and(|it| it.extract::<i64>().is_ok_and(|it| it == UNORDERED)) {
            return Ok(());
        }
        let other = consumer
            .map(|it| it.extract::<StreamHandle>())
            .transpose()?
            .map_or(LEGACY, |it| it.0.max(LEGACY));
        if other == stream.cu_stream().addr() {
            return Ok(());
        }
        if self.is_capturing && other == LEGACY {
            return Err(PyBufferError::new_err(
                "a recording cannot use the default stream; make `t.stream` current",
            )
            .into());
        }
        // SAFETY: the scope is open, and DLPack's consumer vouches for its stream.
        unsafe { stream.fork(other as _) }?;
        let mut forked = self.forked.lock();
        if !forked.contains(&other) {
            forked.push(other);
        }
        Ok(())
    }
}

/// Memory for other libraries: it has DLPack, and `__cuda_array_interface__` on a GPU or else `__array_interface__`.
///
/// After its block, exporting it raises `BufferError`. Arrays that were made earlier keep the memory alive, but using
/// them races with the data's later tasks.
#[pyclass(frozen, weakref, module = "cutask")]
pub struct View {
    elements: Elements,
    scope: Arc<Scope>,
    /// From its first export.
    hold: OnceLock<Arc<MemoryHold>>,
}

impl View {
    pub fn new(elements: Elements, scope: &Arc<Scope>) -> Self {
        Self { elements, scope: Arc::clone(scope), hold: OnceLock::new() }
    }

    fn hold(&self) -> Result<&Arc<MemoryHold>> {
        self.scope
            .check_open()
            .map(|()| self.hold.get_or_init(|| Arc::new(MemoryHold::new(self.elements.address))))
    }

    pub fn capsule<'py>(&self, py: Python<'py>, versioned: bool) -> Result<Bound<'py, PyAny>> {
        Ok(dlpack::export(py, (&self.elements, self.scope.ordinal), versioned, Arc::clone(self.hold()?))?)
    }

    pub fn numpy<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        self.scope.check_open()?;
        let why =
            "the memory is on a GPU, where NumPy cannot use it; use `t.torch()`, `t.cupy()` or a host task";
        self.scope.ordinal.map_or_else(
            || self.elements.array(py),
            |_| Err(Error::of_kind(ErrorKind::Unsupported, why).into()),
        )
    }

    fn interface<'py>(&self, py: Python<'py>, on_gpu: bool) -> Result<Bound<'py, PyAny>> {
        if on_gpu != self.scope.ordinal.is_some() {
            let place = if on_gpu { "the host" } else { "a GPU" };
            return Err(PyAttributeError::new_err(format!("the view's memory is on {place}")).into());
        }
        self.hold()?;
        let Elements { address, dtype, ref shape, writable, .. } = self.elements;
        let parts =
            (address, dtype.to_string(), tuple(py, shape)?, self.elements.byte_strides(), writable, on_gpu);
        Ok(helper!(py, "cutask._arrays", "interface")?.call1(parts)?)
    }
}

#[pymethods]
impl View {
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyTuple>> {
        tuple(py, &self.elements.shape)
    }

    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        public_type(py, self.elements.dtype)
    }

    /// That of the first element, for calls of your own. The memory lasts as long as the view.
    #[getter]
    fn address(&self) -> Result<u64> {
        self.hold().map(|_| self.elements.address)
    }

    #[getter]
    fn __cuda_array_interface__<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        self.interface(py, true)
    }

    #[getter]
    fn __array_interface__<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        self.interface(py, false)
    }

    /// Without this, NumPy would wrap a GPU's view as one object.
    #[pyo3(signature = (*args, **options))]
    fn __array__<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        options: Option<&Bound<'py, pyo3::types::PyDict>>,
    ) -> Result<Bound<'py, PyAny>> {
        Ok(self.numpy(args.py())?.call_method("__array__", args, options)?)
    }

    fn __dlpack_device__(&self) -> (i32, i32) {
        dlpack::device(self.scope.ordinal).into()
    }

    #[pyo3(signature = (*, stream=None, max_version=None, dl_device=None, copy=None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<&Bound<'py, PyAny>>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> Result<Bound<'py, PyAny>> {
        if copy == Some(true) || dl_device.is_some_and(|it| it != self.__dlpack_device__()) {
            return Err(PyBufferError::new_err(
                "a view is never copied or moved; copy the array that you get",
            )
            .into());
        }
        self.scope.check_open()?;
        self.scope.admit(stream)?;
        self.capsule(py, max_version.is_some_and(|(major, _)| major >= 1))
    }

    fn __repr__(&self) -> String {
        format!("<View of {}, shape {:?}>", self.elements.dtype, self.elements.shape)
    }
}
