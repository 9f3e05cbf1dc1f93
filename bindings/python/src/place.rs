//! Places, and grids of them.

use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::convert::{Axes, Count, range, tuple};
use crate::error::{Result, invalid};
use crate::partition::{Part, Partition};
use crate::records::record;

/// Where a task runs, or where data lies.
#[pyclass(frozen, eq, hash, from_py_object, module = "cutask")]
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Place(pub cutask::Place);

#[pymethods]
impl Place {
    /// The device at this index of `Runtime.devices`.
    #[staticmethod]
    fn device(index: Count) -> Self {
        Self(cutask::Place::device(index.0))
    }

    /// The host, where a kernel runs its twin.
    #[staticmethod]
    fn host() -> Self {
        Self(cutask::Place::host())
    }

    /// Whichever device the runtime picks for each task.
    #[staticmethod]
    fn any() -> Self {
        Self(cutask::Place::any())
    }

    /// The place that this thread has entered, or else its current GPU, or else the first device.
    #[staticmethod]
    fn current() -> Result<Self> {
        crate::process::check().map(|()| Self(cutask::Place::current()))
    }

    #[getter]
    fn device_index(&self) -> Option<usize> {
        self.0.device_index()
    }

    /// Where its tasks use their data.
    #[getter]
    fn data_place(&self) -> Self {
        Self(self.0.data_place())
    }

    /// The same place, whose tasks use their data in the memory of `data`.
    fn with_data_place(&self, data: &Self) -> Self {
        Self(self.0.clone().with_data_place(&data.0))
    }

    fn __repr__(&self) -> String {
        format!("<Place: {:?}>", self.0)
    }
}

record! {
    /// Disjoint sets of one device's processors.
    Split(cutask::Split) {}

    #[getter]
    fn groups(&self) -> Vec<Place> {
        self.0.groups().iter().cloned().map(Place).collect()
    }

    /// The processors that are left, if there are any.
    #[getter]
    fn rest(&self) -> Option<Place> {
        self.0.rest().cloned().map(Place)
    }
}

/// Places arranged along one to four axes, row by row. A place may repeat.
#[pyclass(frozen, eq, module = "cutask")]
#[derive(PartialEq)]
pub struct PlaceGrid(pub cutask::PlaceGrid);

#[pymethods]
impl PlaceGrid {
    #[new]
    fn new(shape: Axes, places: Vec<Place>) -> Result<Self> {
        Ok(Self(cutask::PlaceGrid::new(&shape.0[..], places.into_iter().map(|it| it.0))?))
    }

    /// A grid with one axis.
    #[staticmethod]
    fn line(places: Vec<Place>) -> Result<Self> {
        Ok(Self(cutask::PlaceGrid::line(places.into_iter().map(|it| it.0))?))
    }

    /// The same places, in the same order, along other axes.
    fn reshape(&self, shape: Axes) -> Result<Self> {
        Ok(Self(self.0.reshape(&shape.0[..])?))
    }

    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyTuple>> {
        tuple(py, self.0.shape())
    }

    #[getter]
    fn places(&self) -> Vec<Place> {
        self.0.places().iter().cloned().map(Place).collect()
    }

    #[getter]
    fn positions(&self) -> Vec<Position> {
        self.0.positions().map(|at| Position::new(&self.0, at)).collect()
    }

    fn __repr__(&self) -> String {
        format!("{:?}", self.0)
    }
}

/// One position of a `PlaceGrid`.
#[pyclass(frozen, module = "cutask")]
pub struct Position {
    grid: cutask::PlaceGrid,
    /// Its number, counted row by row.
    #[pyo3(get)]
    index: usize,
    coordinates: Vec<usize>,
}

impl Position {
    pub fn new(grid: &cutask::PlaceGrid, at: cutask::Position<'_>) -> Self {
        Self { grid: grid.clone(), index: at.index(), coordinates: at.coordinates().to_vec() }
    }
}

#[pymethods]
impl Position {
    #[getter]
    fn coordinates<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyTuple>> {
        tuple(py, &self.coordinates)
    }

    #[getter]
    fn place(&self) -> Place {
        Place(self.grid.places()[self.index].clone())
    }

    /// Its share of `range(length)`, when that is blocked over all positions.
    fn block<'py>(&self, py: Python<'py>, length: Count) -> Result<Bound<'py, PyAny>> {
        let at = self
            .grid
            .positions()
            .nth(self.index)
            .ok_or_else(|| invalid("the position is outside its grid"))?;
        range(py, at.block(length.0))
    }

    /// Its share of the index space `shape`.
    fn part(&self, py: Python<'_>, partition: &Partition, shape: Axes) -> Result<Part> {
        Ok(Part(py.detach(|| partition.0.part(&shape.0, self.grid.shape(), self.index))?))
    }
}
