//! NumPy arrays over the core's memory, and copies of it.

use std::any::Any;
use std::ffi::c_int;

use cutask::dynamic::{Access, DType, MemoryHold, Span};
use cutask::{Error, ErrorKind};
use cutask_bindings::copies;
use pyo3::ffi;
use pyo3::prelude::*;
use smallvec::SmallVec;

use crate::convert::tuple;
use crate::error::Result;
use crate::helper;
use crate::waitable::{Output, Waitable};

/// Where some elements lie.
#[derive(Clone)]
pub struct Elements {
    pub address: u64,
    pub dtype: DType,
    pub shape: SmallVec<[usize; 4]>,
    /// That of a tile.
    pub leading: Option<usize>,
    pub writable: bool,
}

impl From<&Span> for Elements {
    fn from(span: &Span) -> Self {
        let (address, dtype, shape) = (span.address(), span.dtype(), span.shape().into());
        Self { address, dtype, shape, leading: span.leading_dimension(), writable: span.is_writable() }
    }
}

impl Elements {
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// In elements.
    pub fn strides(&self) -> SmallVec<[usize; 4]> {
        let (mut strides, mut step) = (self.shape.clone(), 1usize);
        for (stride, &axis) in strides.iter_mut().zip(&self.shape).rev() {
            (*stride, step) = (step, self.leading.unwrap_or(step.saturating_mul(axis.max(1))));
        }
        strides
    }

    /// In bytes, unless it has no gaps.
    pub fn byte_strides(&self) -> Option<[usize; 2]> {
        self.leading
            .filter(|_| !self.is_empty())
            .map(|leading| [leading * self.dtype.size(), self.dtype.size()])
    }

    /// From the first element to the last.
    fn bytes(&self) -> usize {
        let last =
            || self.shape.iter().zip(self.strides()).map(|(axis, stride)| (axis - 1) * stride).sum::<usize>();
        if self.is_empty() { 0 } else { (last() + 1) * self.dtype.size() }
    }

    /// An array over host memory that is valid now. It keeps that alive.
    pub fn array<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        self.array_with(py, MemoryHold::new(self.address))
    }

    fn array_with<'py>(&self, py: Python<'py>, owner: impl Any + Send + Sync) -> Result<Bound<'py, PyAny>> {
        let memory = Memory {
            address: self.address,
            bytes: self.bytes(),
            writable: self.writable,
            _owner: Box::new(owner),
        };
        let parts = (memory, self.dtype.to_string(), tuple(py, &self.shape)?, self.byte_strides());
        Ok(helper!(py, "cutask._arrays", "over")?.call1(parts)?)
    }
}

/// A copy of a span, which becomes an array.
pub struct Copied(Elements, Vec<u128>);

impl Copied {
    /// # Safety
    /// The span is of host memory, and valid now.
    pub unsafe fn of(span: &Span) -> cutask::Result<Self> {
        let (bytes, mut storage) = (copies::bytes(span), Vec::<u128>::new());
        let short =
            |_| Error::of_kind(ErrorKind::OutOfMemory, format!("cannot allocate {bytes} bytes for a copy"));
        storage.try_reserve_exact(bytes / 16 + 1).map_err(short)?;
        let address = storage.as_mut_ptr() as u64;
        // SAFETY: by the caller's promise, and the storage has room.
        unsafe { copies::copy_out(span, address as _) };
        Ok(Self(Elements { address, leading: None, writable: true, ..span.into() }, storage))
    }

    pub fn array(self, py: Python<'_>) -> Result<Bound<'_, PyAny>> {
        self.0.array_with(py, self.1)
    }
}

/// A copy of what `access` reads, which takes its place in the order now.
pub fn to_numpy(py: Python<'_>, access: Access) -> Result<Waitable> {
    let copy = |span: &Span| -> cutask::Result<Output> {
        // SAFETY: `read` gives the span of a guard that it holds.
        let copy = unsafe { Copied::of(span) }?;
        Ok(Box::new(|py| Ok(helper!(py, "cutask._arrays", "result")?.call1((copy.array(py)?,))?.unbind())))
    };
    Waitable::driven(py, copies::read(access, copy))
}

/// Host memory, with what keeps it alive.
#[pyclass(frozen, module = "cutask._cutask")]
struct Memory {
    address: u64,
    bytes: usize,
    writable: bool,
    _owner: Box<dyn Any + Send + Sync>,
}

#[pymethods]
impl Memory {
    unsafe fn __getbuffer__(this: Bound<'_, Self>, view: *mut ffi::Py_buffer, flags: c_int) -> PyResult<()> {
        let &Self { address, bytes, writable, .. } = this.get();
        // SAFETY: Python gives a view to fill, and it keeps this object, which keeps the memory.
        match unsafe {
            ffi::PyBuffer_FillInfo(view, this.as_ptr(), address as _, bytes as _, (!writable).into(), flags)
        } {
            0 => Ok(()),
            _ => Err(PyErr::fetch(this.py())),
        }
    }
}
