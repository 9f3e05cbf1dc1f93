//! The shape of a launch.

use pyo3::prelude::*;

use crate::convert::{Axes, Count, arguments, wrong};
use crate::error::Result;

arguments! {
    /// A size in CUDA's order: x, (x, y) or (x, y, z).
    Extent(cutask::Extent) = |object| match object.extract::<Axes>()?.0[..] {
        [x] => Ok(x.into()),
        [x, y] => Ok([x, y].into()),
        [x, y, z] => Ok([x, y, z].into()),
        _ => Err(wrong(object, "a size along one to three axes")),
    };
}

/// How many threads a launch has. `Grid(blocks, threads)` is like `<<<blocks, threads>>>`.
#[pyclass(frozen, eq, module = "cutask")]
#[derive(PartialEq)]
pub struct Grid(pub cutask::Grid);

#[pymethods]
impl Grid {
    #[new]
    fn of(blocks: Extent, threads: Extent) -> Self {
        Self(cutask::Grid::new(blocks.0, threads.0))
    }

    /// The same as `Grid(blocks, threads)`.
    #[staticmethod]
    #[pyo3(name = "new")]
    fn exactly(blocks: Extent, threads: Extent) -> Self {
        Self::of(blocks, threads)
    }

    /// At least one thread for each point of `extent`.
    #[staticmethod]
    fn over(extent: Extent) -> Self {
        Self(cutask::Grid::over(extent.0))
    }

    /// As many blocks as the place can run at once, for a kernel that loops over its work.
    #[staticmethod]
    fn occupancy() -> Self {
        Self(cutask::Grid::occupancy())
    }

    /// With so many threads in a block.
    fn block(&self, threads: Extent) -> Self {
        Self(self.0.block(threads.0))
    }

    /// With so much dynamic shared memory in a block.
    fn shared_memory(&self, bytes: Count) -> Self {
        Self(self.0.shared_memory(bytes.0))
    }

    /// With so many blocks in a cluster.
    fn cluster(&self, blocks: Extent) -> Self {
        Self(self.0.cluster(blocks.0))
    }

    /// With all blocks running at once.
    fn cooperative(&self) -> Self {
        Self(self.0.cooperative())
    }
}
