//! Arrays and their tiles.

use std::sync::Arc;

use cutask::dynamic::{self, DType};
use cutask_bindings::copies::SMALL;
use pyo3::buffer::PyBuffer;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::access::Access;
use crate::call::submitting;
use crate::convert::{Axes, Bounds, Count, Type, count, public_type, tuple};
use crate::error::{Result, invalid};
use crate::helper;
use crate::memory::to_numpy;
use crate::partition::Placement;
use crate::place::Place;
use crate::process::{self, Handle, Owned};
use crate::waitable::{Output, Waitable, patiently};

/// A shaped, row-major array that is copied to wherever a task needs it. `Data(array)` copies its argument.
#[pyclass(frozen, weakref, module = "cutask")]
pub struct Data {
    data: Handle<dynamic::Data>,
    /// What it has adopted.
    array: Option<Arc<Owned>>,
}

impl From<dynamic::Data> for Data {
    fn from(data: dynamic::Data) -> Self {
        Self { data: Handle::new(data), array: None }
    }
}

impl Data {
    pub fn adopted(data: dynamic::Data, array: Arc<Owned>) -> Self {
        Self { data: Handle::new(data), array: Some(array) }
    }

    #[inline]
    pub fn core(&self) -> Result<&dynamic::Data> {
        self.data.get()
    }

    fn part(&self, data: dynamic::Data) -> Self {
        Self { data: Handle::new(data), array: self.array.clone() }
    }
}

/// NumPy's default.
pub fn or_float(dtype: Option<Type>) -> DType {
    dtype.map_or(DType::F64, |it| it.0)
}

#[pymethods]
impl Data {
    #[new]
    #[pyo3(signature = (array, dtype=None))]
    fn new(array: &Bound<'_, PyAny>, dtype: Option<&Bound<'_, PyAny>>) -> Result<Self> {
        process::check()?;
        let dense = helper!(array.py(), "cutask._arrays", "dense")?.call1((array, dtype))?;
        let (name, Axes(shape), buffer): (String, _, PyBuffer<u8>) = dense.extract()?;
        let (dtype, address, len) = (name.parse()?, buffer.buf_ptr() as usize, buffer.len_bytes());
        let copy = || {
            let bytes =
                // SAFETY: `dense` gives contiguous bytes, which the buffer keeps in place.
                if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(address as *const u8, len) } };
            dynamic::Data::from_bytes(dtype, &shape[..], bytes)
        };
        Ok(if len > SMALL { array.py().detach(copy) } else { copy() }?.into())
    }

    /// All zeros. No memory is taken until a task needs it.
    #[staticmethod]
    #[pyo3(signature = (shape, dtype=None))]
    fn zeros(shape: Axes, dtype: Option<Type>) -> Result<Self> {
        process::check()?;
        Ok(dynamic::Data::zeros(or_float(dtype), &shape.0[..])?.into())
    }

    /// No contents yet. Reading it before something has overwritten it is an error.
    #[staticmethod]
    #[pyo3(signature = (shape, dtype=None))]
    fn unwritten(shape: Axes, dtype: Option<Type>) -> Result<Self> {
        process::check()?;
        Ok(dynamic::Data::unwritten(or_float(dtype), &shape.0[..])?.into())
    }

    /// One value throughout, made on the host. `Flow.fill` does that on a device.
    #[staticmethod]
    #[pyo3(signature = (shape, value, dtype=None))]
    fn full(shape: Axes, value: &Bound<'_, PyAny>, dtype: Option<&Bound<'_, PyAny>>) -> Result<Self> {
        let py = value.py();
        Self::new(&helper!(py, "cutask._arrays", "full")?.call1((tuple(py, &shape.0)?, value, dtype))?, dtype)
    }

    /// Unwritten data of the same shape and type.
    fn like(&self) -> Result<Self> {
        Ok(dynamic::Data::unwritten(self.core()?.dtype(), self.core()?.shape())?.into())
    }

    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyTuple>> {
        tuple(py, self.core()?.shape())
    }

    /// A NumPy dtype, or "bf16".
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        Ok(public_type(py, self.core()?.dtype())?)
    }

    /// The number of elements.
    #[getter]
    fn size(&self) -> Result<usize> {
        Ok(self.core()?.len())
    }

    #[getter]
    fn name(&self) -> Result<Option<String>> {
        Ok(self.core()?.name())
    }

    #[getter]
    fn is_frozen(&self) -> Result<bool> {
        Ok(self.core()?.is_frozen())
    }

    /// Where its blocks lie, if it is composite.
    #[getter]
    fn placement(&self) -> Result<Option<Placement>> {
        Ok(self.core()?.placement().cloned().map(Placement))
    }

    /// Gives the array a name, which errors use, and returns this handle.
    fn named(this: Py<Self>, name: String) -> Result<Py<Self>> {
        drop(this.get().core()?.clone().named(name));
        Ok(this)
    }

    /// Makes the whole array read-only for good, after the writers that have been submitted.
    fn freeze(&self) -> Result<()> {
        self.core().map(dynamic::Data::freeze)
    }

    /// Another handle to the same array, with a shape of as many elements.
    #[pyo3(signature = (*shape))]
    fn reshape(&self, shape: &Bound<'_, PyTuple>) -> Result<Self> {
        let Axes(shape) = if shape.len() == 1 { shape.get_item(0)?.extract() } else { shape.extract() }?;
        Ok(self.part(self.core()?.reshape(&shape[..])?))
    }

    /// The rows from `start` up to `stop`, or those of a range or a slice, as data of their own. Nothing is copied.
    #[pyo3(signature = (start, stop=None))]
    fn rows(&self, start: &Bound<'_, PyAny>, stop: Option<Count>) -> Result<Self> {
        let data = self.core()?;
        let rows = match stop {
            Some(Count(stop)) => count(start)?..stop,
            None => start.extract::<Bounds>()?.within(data.shape().first().copied().unwrap_or(0)),
        };
        Ok(self.part(data.rows(rows)?))
    }

    /// A rectangle of data with two axes. Each side is a range, a slice or a pair. Nothing is copied.
    fn tile(&self, rows: Bounds, columns: Bounds) -> Result<Tile> {
        Tile(Handle::new(self.core()?.tile(.., ..)?)).tile(rows, columns)
    }

    /// Another handle, which kernels and stream tasks use in the memory of `place`.
    fn at(&self, place: &Place) -> Result<Self> {
        Ok(self.part(self.core()?.at(&place.0)))
    }

    /// Declares reading.
    fn read(&self) -> Result<Access> {
        Ok(Access::new(self.core()?.read()))
    }

    /// Declares reading and writing.
    fn write(&self) -> Result<Access> {
        Ok(Access::new(self.core()?.write()))
    }

    /// Declares writing every element and reading none.
    fn overwrite(&self) -> Result<Access> {
        Ok(Access::new(self.core()?.overwrite()))
    }

    /// Declares adding to it with atomic operations.
    fn accumulate(&self) -> Result<Access> {
        Ok(Access::new(self.core()?.accumulate()))
    }

    /// A waitable copy, as of this call. "bf16" comes as float32.
    fn to_numpy(&self, py: Python<'_>) -> Result<Waitable> {
        submitting(py, || to_numpy(py, self.core()?.read()))
    }

    /// Writes adopted memory back, behind its tasks. The waitable yields the array that was adopted.
    fn give_back(&self, py: Python<'_>) -> Result<Waitable> {
        let task = submitting(py, || Ok(self.core()?.give_back()?))?;
        let array =
            self.array.clone().ok_or_else(|| invalid("give it back by the handle that `adopt` returned"))?;
        Ok(Waitable::new(async {
            patiently(task).await.map(|()| Box::new(move |py: Python<'_>| Ok(array.clone_ref(py))) as Output)
        }))
    }

    /// Without this, NumPy would wrap it as one object.
    #[pyo3(signature = (*_args, **_options))]
    fn __array__(&self, _args: &Bound<'_, PyAny>, _options: Option<&Bound<'_, PyAny>>) -> Result<()> {
        Err(invalid("`Data` is no NumPy array; wait for `x.to_numpy()`, or enter `x.read()`"))
    }

    fn __repr__(&self) -> Result<String> {
        let data = self.core()?;
        let name = data.name().map(|name| format!(" {name:?}")).unwrap_or_default();
        Ok(format!("<Data{name} of {}, shape {:?}>", data.dtype(), data.shape()))
    }
}

/// A rectangle of two-dimensional data, from `Data.tile`. Tasks on tiles that do not overlap run side by side.
#[pyclass(frozen, weakref, module = "cutask")]
pub struct Tile(pub Handle<dynamic::Tile>);

#[pymethods]
impl Tile {
    #[getter]
    fn shape(&self) -> Result<(usize, usize)> {
        Ok(self.0.get()?.shape().into())
    }

    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        Ok(public_type(py, self.0.get()?.dtype())?)
    }

    /// How many elements one row starts after the one before.
    #[getter]
    fn leading_dimension(&self) -> Result<usize> {
        Ok(self.0.get()?.leading_dimension())
    }

    /// A rectangle of this one.
    fn tile(&self, rows: Bounds, columns: Bounds) -> Result<Self> {
        let (tile, (height, width)) = (self.0.get()?, self.shape()?);
        Ok(Self(Handle::new(tile.tile(rows.within(height), columns.within(width))?)))
    }

    fn read(&self) -> Result<Access> {
        Ok(Access::new(self.0.get()?.read()))
    }

    fn write(&self) -> Result<Access> {
        Ok(Access::new(self.0.get()?.write()))
    }

    fn overwrite(&self) -> Result<Access> {
        Ok(Access::new(self.0.get()?.overwrite()))
    }

    fn accumulate(&self) -> Result<Access> {
        Ok(Access::new(self.0.get()?.accumulate()))
    }

    /// A waitable copy, as of this call.
    fn to_numpy(&self, py: Python<'_>) -> Result<Waitable> {
        submitting(py, || to_numpy(py, self.0.get()?.read()))
    }

    fn __repr__(&self) -> Result<String> {
        Ok(format!("<Tile of {}, shape {:?}>", self.0.get()?.dtype(), self.0.get()?.shape()))
    }
}
