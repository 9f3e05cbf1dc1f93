//! The shape of a launch.

use std::ffi::c_int;

use cutask::{Grid, Result};

/// What the size of a `cutask_grid` counts.
pub type cutask_grid_kind = c_int;

/// Points, for each of which there is at least one thread.
pub const CUTASK_GRID_OVER: cutask_grid_kind = 1;
/// Blocks, as in `<<<size, threads>>>`.
pub const CUTASK_GRID_BLOCKS: cutask_grid_kind = 2;
/// Nothing: there are as many blocks as the place can run at once.
pub const CUTASK_GRID_OCCUPANCY: cutask_grid_kind = 3;

/// How many threads a launch has, along x, y and z. Get one from a function, and then change its fields.
#[repr(C)]
pub struct cutask_grid {
    pub kind: cutask_grid_kind,
    /// Nonzero has all blocks run at once.
    pub cooperative: c_int,
    pub size: [usize; 3],
    /// Those of a block. Unless the size is in blocks, 0 along x leaves the choice to cutask.
    pub threads: [usize; 3],
    /// The blocks of a cluster. With 0 along x there are no clusters.
    pub cluster: [usize; 3],
    /// The dynamic shared memory of a block, in bytes.
    pub shared_memory: usize,
}

impl cutask_grid {
    #[inline]
    pub fn core(&self) -> Result<Grid> {
        let grid = match self.kind {
            CUTASK_GRID_OVER => Grid::over(self.size),
            CUTASK_GRID_BLOCKS => Grid::new(self.size, self.threads),
            CUTASK_GRID_OCCUPANCY => Grid::occupancy(),
            kind => return Err(name!(grid.kind).unknown(kind, "CUTASK_GRID_OVER")),
        };
        let grid = if self.threads[0] == 0 { grid } else { grid.block(self.threads) };
        let grid = if self.cluster[0] == 0 { grid } else { grid.cluster(self.cluster) };
        Ok(if self.cooperative == 0 { grid } else { grid.cooperative() }.shared_memory(self.shared_memory))
    }
}

/// At least one thread for each of so many points.
#[unsafe(no_mangle)]
pub extern "C" fn cutask_grid_over(points: usize) -> cutask_grid {
    let (size, unset) = ([points, 1, 1], [0, 1, 1]);
    cutask_grid {
        kind: CUTASK_GRID_OVER,
        cooperative: 0,
        size,
        threads: unset,
        cluster: unset,
        shared_memory: 0,
    }
}

/// Like `<<<blocks, threads>>>`.
#[unsafe(no_mangle)]
pub extern "C" fn cutask_grid_new(blocks: usize, threads: usize) -> cutask_grid {
    cutask_grid { kind: CUTASK_GRID_BLOCKS, threads: [threads, 1, 1], ..cutask_grid_over(blocks) }
}

/// As many blocks as the place can run at once, for a kernel that loops over its work.
#[unsafe(no_mangle)]
pub extern "C" fn cutask_grid_occupancy() -> cutask_grid {
    cutask_grid { kind: CUTASK_GRID_OCCUPANCY, ..cutask_grid_over(1) }
}
