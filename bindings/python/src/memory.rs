//! NumPy arrays over the core's memory, and copies of it.

use std::any::Any;
use std::ffi::c_int;

use cutask::dynamic::{Access, DType, Guard, Hold, Span};
use cutask::{Error, ErrorKind};
use pyo3::ffi;
use pyo3::prelude::*;
use smallvec::SmallVec;

use crate::convert::tuple;
use crate::error::Result;
use crate::waitable::{Output, Waitable, patiently};
use crate::{helper, process};

/// A larger copy is made without the GIL, and on no executor.
pub const SMALL: usize = 256 << 10;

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
        self.array_with(py, Hold::new(self.address))
    }

    /// An array of a copy of host memory that is valid now.
    pub fn copy<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        let (copy, storage) = self.copied()?;
        copy.array_with(py, storage)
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

    /// The memory is the host's, and valid now.
    fn copied(&self) -> cutask::Result<(Self, Vec<u128>)> {
        let mut copy = Self { leading: None, writable: true, ..self.clone() };
        let (bytes, mut storage) = (copy.bytes(), Vec::<u128>::new());
        let short =
            |_| Error::of_kind(ErrorKind::OutOfMemory, format!("cannot allocate {bytes} bytes for a copy"));
        storage.try_reserve_exact(bytes / 16 + 1).map_err(short)?;
        copy.address = storage.as_mut_ptr() as u64;
        let (rows, pitch) = self.byte_strides().map_or((1, 0), |[pitch, _]| (self.shape[0], pitch));
        let width = bytes / rows;
        for row in 0..rows {
            let (from, to) = (self.address as usize + row * pitch, copy.address as usize + row * width);
            // SAFETY: the row lies within the elements, and its place within the new storage.
            unsafe { (to as *mut u8).copy_from_nonoverlapping(from as *const u8, width) };
        }
        Ok((copy, storage))
    }
}

/// A copy of what `access` reads, which takes its place in the order now.
pub fn to_numpy(py: Python<'_>, access: Access) -> Result<Waitable> {
    let (acquire, executor) = (access.into_future(), process::executor()?);
    let copy = |guard: Guard| -> cutask::Result<Output> {
        let (copy, storage) = guard.span().map(|span| Elements::from(span).copied()).transpose()?.unzip();
        Ok(Box::new(|py| {
            let array = copy.map(|copy| copy.array_with(py, storage)).transpose()?;
            Ok(helper!(py, "cutask._arrays", "result")?.call1((array,))?.unbind())
        }))
    };
    Waitable::driven(py, async move {
        let guard = patiently(acquire).await?;
        match guard.span().is_some_and(|span| span.len() * span.dtype().size() > SMALL) {
            true => executor.spawn_blocking(move || copy(guard)).await.map_err(Error::other)?,
            false => copy(guard),
        }
    })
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
