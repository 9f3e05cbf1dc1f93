//! The shape of a launch.

use super::MAX_THREADS;
use crate::backend::Geometry;
use crate::device::{Device, Feature};
use crate::error::{Error, ErrorKind, Result};

const MAX_BLOCKS: [usize; 3] = [i32::MAX as usize, 65_535, 65_535];
const MAX_BLOCK: [usize; 3] = [1024, 1024, 64];
/// The most blocks in a cluster that every GPU with clusters can run.
const MAX_CLUSTER: usize = 8;
const DEFAULT_THREADS: usize = 256;

/// A size in CUDA's order: `x`, `[x, y]` or `[x, y, z]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent([usize; 3]);

impl From<usize> for Extent {
    #[inline]
    fn from(x: usize) -> Self {
        Self([x, 1, 1])
    }
}

impl From<[usize; 2]> for Extent {
    fn from([x, y]: [usize; 2]) -> Self {
        Self([x, y, 1])
    }
}

impl From<[usize; 3]> for Extent {
    fn from(sizes: [usize; 3]) -> Self {
        Self(sizes)
    }
}

impl Extent {
    /// Small enough to keep a task cheap to move. A size that saturates is refused all the same.
    fn narrow(self) -> [u32; 3] {
        self.0.map(|size| u32::try_from(size).unwrap_or(u32::MAX))
    }
}

/// How many threads a launch has, and how they are grouped.
///
/// A grid is checked when it is launched. One with no blocks runs nothing, but still keeps order.
///
/// ```
/// use cutask::Grid;
///
/// let line = Grid::over(1_000_000);
/// let image = Grid::over([1920, 1080]).block([16, 16]);
/// let tiles = Grid::new(132, 512).shared_memory(96 << 10);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Grid {
    /// In threads if `covers`, and else in blocks.
    size: [usize; 3],
    covers: bool,
    block: Option<[u32; 3]>,
    cluster: Option<[u32; 3]>,
    shared_memory: u32,
    cooperative: bool,
    /// The launch is known to be over within microseconds.
    tiny: bool,
    /// It covers one axis in default blocks, which needs no check and little arithmetic.
    plain: bool,
}

impl Grid {
    /// At least one thread for each point of `extent`.
    ///
    /// Unless [`block`](Self::block) is set, a block has up to 256 threads: fewer if the extent or the
    /// kernel's `__launch_bounds__` is smaller.
    #[inline]
    pub fn over(extent: impl Into<Extent>) -> Self {
        let size = extent.into().0;
        Self {
            size,
            covers: true,
            block: None,
            cluster: None,
            shared_memory: 0,
            cooperative: false,
            tiny: false,
            plain: matches!(size, [1..=0x7fff_ffff, 1, 1]),
        }
    }

    /// Exactly `blocks` blocks of `threads` threads, like `<<<blocks, threads>>>`.
    #[inline]
    pub fn new(blocks: impl Into<Extent>, threads: impl Into<Extent>) -> Self {
        Self { covers: false, ..Self::over(blocks).block(threads) }
    }

    /// Sets the threads of a block.
    #[inline]
    pub fn block(self, threads: impl Into<Extent>) -> Self {
        Self { block: Some(threads.into().narrow()), plain: false, ..self }
    }

    /// Sets the dynamic shared memory of a block. More than 48 KiB needs no further step.
    pub fn shared_memory(self, bytes: usize) -> Self {
        Self {
            shared_memory: u32::try_from(bytes).unwrap_or(u32::MAX),
            plain: self.plain && bytes == 0,
            ..self
        }
    }

    /// Groups up to eight blocks into each cluster. A grid made by [`over`](Self::over) is rounded up
    /// to whole clusters.
    pub fn cluster(self, blocks: impl Into<Extent>) -> Self {
        Self { cluster: Some(blocks.into().narrow()), plain: false, ..self }
    }

    /// Runs all blocks at once, so that they can synchronise with each other.
    pub fn cooperative(self) -> Self {
        Self { cooperative: true, plain: false, ..self }
    }

    #[inline]
    pub(crate) fn tiny(self, tiny: bool) -> Self {
        Self { tiny, ..self }
    }

    #[inline]
    pub(crate) fn is_tiny(&self) -> bool {
        self.tiny
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        !self.plain && self.size.contains(&0)
    }

    /// What cannot be changed in a graph.
    pub(crate) fn features(&self) -> (Option<[u32; 3]>, bool) {
        (self.cluster, self.cooperative)
    }

    /// Fails if no kernel could run with this grid on `device`.
    #[inline(always)]
    pub(crate) fn check(&self, device: &Device) -> Result<()> {
        if self.plain { Ok(()) } else { self.check_any(device) }
    }

    #[inline(never)]
    fn check_any(&self, device: &Device) -> Result<()> {
        for (wanted, feature) in
            [(self.cooperative, Feature::CooperativeLaunch), (self.cluster.is_some(), Feature::ClusterLaunch)]
        {
            if wanted && !device.supports(feature) {
                let message = format!("{device} lacks {feature:?}; ask `Device::supports` first");
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
        }
        self.any_geometry(MAX_THREADS, device.shared_memory).map(drop)
    }

    /// Fills in the defaults for a kernel with these limits.
    #[inline(always)]
    pub(crate) fn geometry(&self, max_threads: u32, max_shared_memory: u32) -> Result<Geometry> {
        if !self.plain {
            return self.any_geometry(max_threads, max_shared_memory);
        }
        let x = self.size[0] as u32;
        let threads = x.min(DEFAULT_THREADS as u32).min(max_threads).max(1);
        let (blocks, threads) = ([if x == threads { 1 } else { x.div_ceil(threads) }, 1, 1], [threads, 1, 1]);
        Ok(Geometry { blocks, threads, ..Geometry::ONE_THREAD })
    }

    #[inline(never)]
    fn any_geometry(&self, max_threads: u32, max_shared_memory: u32) -> Result<Geometry> {
        let threads = match self.block {
            Some(block) => check_block(block, max_threads)?,
            None => default_block(self.size, DEFAULT_THREADS.min(max_threads as usize)),
        };
        let mut blocks = self.size;
        if self.covers {
            // Sizes of one are the rule, and dividing is slow beside the rest of a launch.
            blocks = [0, 1, 2]
                .map(|at| if blocks[at] == threads[at] { 1 } else { blocks[at].div_ceil(threads[at]) });
        }
        if let Some(cluster) = self.cluster {
            blocks = self.whole_clusters(blocks, cluster)?;
        }
        if (0..3).any(|at| blocks[at] > MAX_BLOCKS[at]) {
            return Err(bad(format!(
                "it has {blocks:?} blocks, past the limit of {MAX_BLOCKS:?}; loop in the kernel"
            )));
        }
        if self.shared_memory > max_shared_memory {
            let wanted = self.shared_memory;
            return Err(bad(format!(
                "it asks for {wanted} bytes of shared memory; use at most {max_shared_memory}"
            )));
        }
        let Self { cluster, shared_memory, cooperative, .. } = *self;
        Ok(Geometry {
            blocks: Extent(blocks).narrow(),
            threads: Extent(threads).narrow(),
            cluster,
            shared_memory,
            cooperative,
            dependent: false,
        })
    }

    fn whole_clusters(&self, blocks: [usize; 3], cluster: [u32; 3]) -> Result<[usize; 3]> {
        let cluster = cluster.map(|size| size as usize);
        if !(1..=MAX_CLUSTER).contains(&volume(cluster)) {
            return Err(bad(format!("a cluster has {cluster:?} blocks; use 1 to {MAX_CLUSTER} in all")));
        }
        let whole =
            [0, 1, 2].map(|at| blocks[at].checked_next_multiple_of(cluster[at]).unwrap_or(usize::MAX));
        if !self.covers && whole != blocks {
            return Err(bad(format!(
                "{blocks:?} blocks are not whole clusters of {cluster:?}; use {whole:?}"
            )));
        }
        Ok(whole)
    }
}

fn volume(sizes: [usize; 3]) -> usize {
    sizes.into_iter().fold(1, usize::saturating_mul)
}

#[inline]
fn check_block(block: [u32; 3], max_threads: u32) -> Result<[usize; 3]> {
    let block = block.map(|size| size as usize);
    if !(1..=max_threads as usize).contains(&volume(block)) || block[2] > MAX_BLOCK[2] {
        return Err(bad(format!(
            "a block has {block:?} threads; use 1 to {max_threads} in all, and at most {MAX_BLOCK:?} along the axes"
        )));
    }
    Ok(block)
}

/// A row of one warp, or a longer one if the extent has too few rows to fill the block.
#[inline]
fn default_block(size: [usize; 3], most: usize) -> [usize; 3] {
    let fit = |size: usize, room: usize| size.min(room).max(1);
    if size[1] == 1 && size[2] == 1 {
        return [fit(size[0], most), 1, 1];
    }
    let rows = fit(size[1].saturating_mul(size[2]), most).next_power_of_two();
    let x = fit(size[0], (most / rows).max(32).min(most));
    let y = fit(size[1], most / x);
    [x, y, fit(size[2], (most / (x * y)).min(MAX_BLOCK[2]))]
}

#[cold]
fn bad(why: String) -> Error {
    Error::invalid(format!("its grid is bad: {why}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shape(grid: Grid, max_threads: u32) -> ([u32; 3], [u32; 3]) {
        let geometry = grid.geometry(max_threads, 0).unwrap();
        assert_eq!(grid.any_geometry(max_threads, 0).unwrap(), geometry);
        (geometry.blocks, geometry.threads)
    }

    #[test]
    fn default_blocks_cover_the_extent_within_the_kernels_bounds() {
        assert_eq!(shape(Grid::over(1), 1024), ([1, 1, 1], [1, 1, 1]));
        assert_eq!(shape(Grid::over(1000), 1024), ([4, 1, 1], [256, 1, 1]));
        assert_eq!(shape(Grid::over(1000), 64), ([16, 1, 1], [64, 1, 1]));
        assert_eq!(shape(Grid::over([100, 100]), 1024), ([4, 13, 1], [32, 8, 1]));
        assert_eq!(shape(Grid::over([1000, 2]), 1024), ([8, 1, 1], [128, 2, 1]));
        assert_eq!(shape(Grid::over([1, 1, 1000]), 1024), ([1, 1, 16], [1, 1, 64]));
        assert_eq!(shape(Grid::over(700).cluster(2), 1024), ([4, 1, 1], [256, 1, 1]));
    }

    #[test]
    fn impossible_grids_are_refused() {
        for grid in [
            Grid::new(1, 0),
            Grid::new(1, 1025),
            Grid::new(1, [1, 1, 65]),
            Grid::new(1, [1 << 32, 1 << 32, 1 << 32]),
            Grid::new([1, 65_536], 1),
            Grid::over(usize::MAX),
            Grid::new(3, 1).cluster(2),
            Grid::over(1).cluster(0),
            Grid::over(1).shared_memory(1 << 32),
        ] {
            assert_eq!(grid.geometry(1024, 1024).unwrap_err().kind(), ErrorKind::InvalidInput, "{grid:?}");
        }
    }
}
