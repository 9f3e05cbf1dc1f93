//! Who owns which element of an array on a grid.

use cutask::partition::{self, DEFAULT_GRANULARITY, IndexMap, Leaf};
use pyo3::prelude::*;
use pyo3::types::{PyIterator, PyTuple};

use crate::convert::{Axes, Bounds, Count, range, tuple};
use crate::error::{Result, invalid};
use crate::functions::{callback, check_callable};
use crate::process::Owned;
use crate::records::record;

const MAX_LISTED: usize = 1 << 24;

/// How a structured partition divides one axis.
#[pyclass(frozen, eq, from_py_object, module = "cutask")]
#[derive(Clone, PartialEq)]
pub struct Rule(partition::Rule);

#[pymethods]
impl Rule {
    #[staticmethod]
    fn whole() -> Self {
        Self(partition::Rule::Whole)
    }

    #[staticmethod]
    fn blocked(grid_axis: Count) -> Self {
        Self(partition::Rule::Blocked { grid_axis: grid_axis.0 })
    }

    #[staticmethod]
    fn cyclic(grid_axis: Count) -> Self {
        Self(partition::Rule::Cyclic { grid_axis: grid_axis.0 })
    }

    #[staticmethod]
    fn block_cyclic(grid_axis: Count, block: Count) -> Self {
        Self(partition::Rule::BlockCyclic { grid_axis: grid_axis.0, block: block.0 })
    }
}

/// Gives each element of an array an owner, which is a position in a grid.
#[pyclass(frozen, module = "cutask")]
pub struct Partition(pub partition::Partition);

fn leaf((extent, stride): (Count, Count)) -> Leaf {
    Leaf::new(extent.0, stride.0)
}

#[pymethods]
impl Partition {
    /// Splits the first axis that is longer than 1 over the last grid axis.
    #[staticmethod]
    fn blocked() -> Self {
        Self(partition::Partition::blocked())
    }

    /// Like `blocked`, but splits `axis` if that is a later one.
    #[staticmethod]
    fn blocked_on(axis: Count) -> Self {
        Self(partition::Partition::blocked_on(axis.0))
    }

    /// Deals coordinates out in turn, with the axes of the shape and the grid paired from the last.
    #[staticmethod]
    fn cyclic() -> Self {
        Self(partition::Partition::cyclic())
    }

    /// Deals the last axis out, `tile` coordinates at a time.
    #[staticmethod]
    fn tiled(tile: Count) -> Self {
        Self(partition::Partition::tiled(tile.0))
    }

    /// Asks `mapper(coordinates, shape, grid)` for the grid coordinates of each element's owner.
    #[staticmethod]
    fn custom(mapper: Bound<'_, PyAny>) -> Result<Self> {
        check_callable(&mapper)?;
        let mapper = Owned::from(mapper);
        Ok(Self(partition::Partition::custom(move |at, shape, grid| {
            Ok(callback(|py| {
                Ok(mapper
                    .call1(py, (tuple(py, at)?, tuple(py, shape)?, tuple(py, grid)?))?
                    .extract::<Axes>(py)?
                    .0)
            })?)
        })))
    }

    /// Divides each axis of `shape` by a rule of its own.
    #[staticmethod]
    #[pyo3(signature = (shape, grid, rules, replicated=None))]
    fn structured(shape: Axes, grid: Axes, rules: Vec<Rule>, replicated: Option<Axes>) -> Result<Self> {
        let (rules, replicated) =
            (Vec::from_iter(rules.iter().map(|it| it.0)), replicated.map(|it| it.0).unwrap_or_default());
        Ok(Self(partition::Partition::structured(&shape.0, &grid.0, &rules, &replicated)?))
    }

    /// A structured partition from what its `Structure` would report. A leaf is a pair of its extent and its stride.
    #[staticmethod]
    #[pyo3(signature = (shape, padded_shape, grid, place_leaves, local_leaves, replicated=None))]
    fn from_leaves(
        shape: Axes,
        padded_shape: Axes,
        grid: Axes,
        place_leaves: Vec<((Count, Count), Count)>,
        local_leaves: Vec<(Count, Count)>,
        replicated: Option<Axes>,
    ) -> Result<Self> {
        let placed = Vec::from_iter(place_leaves.into_iter().map(|(it, axis)| (leaf(it), axis.0)));
        let (local, replicated) = (
            Vec::from_iter(local_leaves.into_iter().map(leaf)),
            replicated.map(|it| it.0).unwrap_or_default(),
        );
        Ok(Self(partition::Partition::from_leaves(
            &shape.0,
            &padded_shape.0,
            &grid.0,
            &placed,
            &local,
            &replicated,
        )?))
    }

    /// With so many elements of each block asked, where the vote is sampled.
    fn probes(&self, probes: Count) -> Self {
        Self(self.0.clone().probes(probes.0))
    }

    #[getter]
    fn structure(&self) -> Option<Structure> {
        let it = self.0.structure()?;
        let pair = |leaf: &Leaf| (leaf.extent(), leaf.stride());
        Some(Structure {
            shape: it.shape().to_vec(),
            padded_shape: it.padded_shape().to_vec(),
            grid: it.grid().to_vec(),
            place_leaves: it.place_leaves().iter().map(|(leaf, axis)| (pair(leaf), *axis)).collect(),
            local_leaves: it.local_leaves().iter().map(pair).collect(),
            replicated_axes: it.replicated_axes().to_vec(),
        })
    }

    #[getter]
    fn is_replicated(&self) -> bool {
        self.0.is_replicated()
    }

    /// The position that owns the element at `coordinates`.
    fn owner(&self, shape: Axes, grid: Axes, coordinates: Axes) -> Result<usize> {
        Ok(self.0.owner(&shape.0, &grid.0, &coordinates.0)?)
    }

    /// The elements of one position.
    fn part(&self, py: Python<'_>, shape: Axes, grid: Axes, position: Count) -> Result<Part> {
        Ok(Part(py.detach(|| self.0.part(&shape.0, &grid.0, position.0))?))
    }

    /// Predicts where an array's memory would lie, in blocks of `granularity` bytes. The default is 2 MiB.
    #[pyo3(signature = (shape, grid, element_size, granularity=None))]
    fn evaluate(
        &self,
        py: Python<'_>,
        shape: Axes,
        grid: Axes,
        element_size: Count,
        granularity: Option<Count>,
    ) -> Result<Placement> {
        let granularity = granularity.map_or(DEFAULT_GRANULARITY, |it| it.0);
        Ok(Placement(py.detach(|| self.0.evaluate(&shape.0, &grid.0, element_size.0, granularity))?))
    }
}

/// What a structured partition is made of.
#[pyclass(frozen, get_all, module = "cutask")]
pub struct Structure {
    shape: Vec<usize>,
    padded_shape: Vec<usize>,
    grid: Vec<usize>,
    place_leaves: Vec<((usize, usize), usize)>,
    local_leaves: Vec<(usize, usize)>,
    replicated_axes: Vec<usize>,
}

record! {
    /// The elements of one position.
    Part(partition::Part) {}

    /// The CUDA C++ declaration of `cutask::IndexMap`, for `Module.header`.
    #[classattr]
    const HEADER: &'static str = IndexMap::HEADER;

    /// A range for each axis, if it is a box.
    #[getter]
    fn ranges<'py>(&self, py: Python<'py>) -> Result<Option<Vec<Bound<'py, PyAny>>>> {
        self.0.ranges().map(|ranges| ranges.iter().map(|it| range(py, it.clone())).collect()).transpose()
    }

    /// Its elements within a box.
    fn within(&self, ranges: Vec<Bounds>) -> Result<Self> {
        Ok(Self(self.0.within(&Vec::from_iter(ranges.iter().map(|it| it.within(usize::MAX))))?))
    }

    /// What a kernel that declares `[usize; 20]` takes as a `cutask::IndexMap`.
    fn index_map<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyTuple>> {
        tuple(py, cutask::bytemuck::cast_slice(&[self.0.index_map()?]))
    }

    fn __len__(&self) -> usize {
        self.0.len()
    }

    /// The coordinates of its elements, in row-major order. They are listed first, so a large part is better walked by `ranges`.
    fn __iter__<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyIterator>> {
        if self.0.len() > MAX_LISTED {
            return Err(invalid(format!("the part has more than {MAX_LISTED} elements to list; use `ranges` or `within`")));
        }
        let all = self.0.iter().map(|at| tuple(py, &at)).collect::<Result<Vec<_>>>()?;
        Ok(PyTuple::new(py, all)?.try_iter()?)
    }
}

record! {
    /// Where an array's memory would lie, and how well that suits its owners.
    Placement(partition::Placement) {
        granularity: usize,
        blocks: usize,
        run_count: usize,
        is_replicated: bool,
        bytes_per_position: &[usize],
        accuracy: f64,
        accuracy_fraction: (usize, usize),
        is_estimate: bool,
    }

    /// The position that has won each block.
    #[getter]
    fn block_owners(&self) -> Vec<usize> {
        self.0.block_owners().collect()
    }

    /// Each run of blocks that one position has won: that position, and the range of its bytes.
    #[getter]
    fn runs<'py>(&self, py: Python<'py>) -> Result<Vec<(usize, Bound<'py, PyAny>)>> {
        self.0.runs().map(|run| Ok((run.position(), range(py, run.bytes())?))).collect()
    }
}
