//! The shape of a launch.

use super::MAX_THREADS;
use crate::backend::{Geometry, Occupancy};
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
    /// It has as many blocks as fit on the device. Until the kernel is known, `size` is just large.
    fills: bool,
    block: Option<[u32; 3]>,
    cluster: Option<[u32; 3]>,
    /// The cluster is the kernel's own, which can be larger than a portable one.
    declared: bool,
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
    /// kernel's `__launch_bounds__` is smaller, and more if the device could not cover the extent otherwise.
    #[inline]
    pub fn over(extent: impl Into<Extent>) -> Self {
        let size = extent.into().0;
        Self {
            size,
            covers: true,
            fills: false,
            block: None,
            declared: false,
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

    /// As many blocks along x as the kernel's place can run at once, for a kernel that loops over its work.
    ///
    /// That follows from the kernel's registers, the [`block`](Self::block), which has up to 256 threads by default, and
    /// the [`shared_memory`](Self::shared_memory). Without clusters, it is the largest
    /// [`cooperative`](Self::cooperative) grid.
    pub fn occupancy() -> Self {
        Self { covers: false, fills: true, plain: false, ..Self::over(1 << 20) }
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
    /// to whole clusters. A kernel with `__cluster_dims__` needs no such call.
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
        self.fitted(MAX_THREADS, None, (&Occupancy::ONE, 1))?
            .any_geometry(MAX_THREADS, device.shared_memory)
            .map(drop)
    }

    #[inline(always)]
    pub(crate) fn fills(&self) -> bool {
        self.fills
    }

    /// The grid for a kernel with these limits, on so many processors.
    #[inline(never)]
    pub(crate) fn fitted(
        mut self,
        max_threads: u32,
        declared: Option<[u32; 3]>,
        (occupancy, processors): (&Occupancy, u32),
    ) -> Result<Self> {
        if let Some(declared) = declared {
            if let Some(given) = self.cluster.filter(|&given| given != declared) {
                return Err(bad(format!(
                    "it has clusters of {given:?}, but the kernel declares {declared:?}; leave them out"
                )));
            }
            self = Self { cluster: Some(declared), declared: true, plain: false, ..self };
        }
        if self.fills {
            let block = *self.block.get_or_insert([max_threads.min(DEFAULT_THREADS as u32), 1, 1]);
            let blocks = occupancy.blocks(volume(widen(block)), self.shared_memory) * processors as usize;
            let cluster @ [x, y, z] = widen(self.cluster.unwrap_or([1; 3]));
            self.size = [(blocks / volume(cluster).max(1)).max(1) * x, y, z];
        }
        Ok(self)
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
            None => self.covering_block(max_threads as usize),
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

    /// The default block, unless the extent then has too many along an axis.
    fn covering_block(&self, max_threads: usize) -> [usize; 3] {
        let (usual, cluster) =
            (default_block(self.size, DEFAULT_THREADS.min(max_threads)), self.cluster.unwrap_or([1; 3]));
        let least = [0, 1, 2].map(|at| {
            let most = MAX_BLOCKS[at] - MAX_BLOCKS[at] % (cluster[at] as usize).clamp(1, MAX_BLOCKS[at]);
            if self.size[at] <= most { 1 } else { self.size[at].div_ceil(most) }
        });
        if (0..3).all(|at| usual[at] >= least[at]) || volume(least) > max_threads || least[2] > MAX_BLOCK[2] {
            return usual;
        }
        let [x, y, z] = least;
        [usual[0].min(DEFAULT_THREADS.max(volume(least)).min(max_threads) / (y * z)).max(x), y, z]
    }

    fn whole_clusters(&self, blocks: [usize; 3], cluster: [u32; 3]) -> Result<[usize; 3]> {
        let cluster = widen(cluster);
        if !(1..=MAX_CLUSTER).contains(&volume(cluster)) && !self.declared {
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

fn widen(sizes: [u32; 3]) -> [usize; 3] {
    sizes.map(|size| size as usize)
}

fn volume(sizes: [usize; 3]) -> usize {
    sizes.into_iter().fold(1, usize::saturating_mul)
}

#[inline]
fn check_block(block: [u32; 3], max_threads: u32) -> Result<[usize; 3]> {
    let block = widen(block);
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
    fn blocks_grow_where_an_axis_would_have_too_many() {
        assert_eq!(shape(Grid::over([32, 524_281]), 1024), ([2, 58_254, 1], [28, 9, 1]));
        let tall = [
            [1000, 65_535 * 1024, 1],
            [1000, 1000, 65_535 * 64],
            [70, 65_535 * 30, 65_535 * 30],
            [1 << 40, 1, 1],
        ];
        for size in tall {
            let (blocks, threads) = shape(Grid::over(size), 1024);
            assert!(
                volume(widen(threads)) <= 1024
                    && (0..3).all(|at| widen(blocks)[at] * widen(threads)[at] >= size[at])
            );
        }
        assert_eq!(shape(Grid::over([32, 65_535 * 8]).cluster([1, 2]), 1024).0[1] % 2, 0);
        assert!(Grid::over([1, 65_535 * 1024 + 1]).geometry(1024, 0).is_err());
        assert!(Grid::over([1, 65_535 * 64 + 1]).geometry(64, 0).is_err());
    }

    #[test]
    fn a_grid_is_fitted_to_its_kernel() {
        let occupancy = Occupancy { by_warps: [8; 32], shared_memory: 100_000, per_block: 1000, unit: 128 };
        let blocks = |grid: Grid, declared| {
            grid.fitted(1024, declared, (&occupancy, 11))?.geometry(1024, 1 << 16).map(|it| it.blocks)
        };
        assert_eq!(blocks(Grid::over(1300), Some([4, 1, 1])).unwrap(), [8, 1, 1]);
        assert_eq!(blocks(Grid::over(1300), Some([16, 1, 1])).unwrap(), [16, 1, 1]);
        assert_eq!(blocks(Grid::occupancy(), None).unwrap(), [88, 1, 1]);
        assert_eq!(blocks(Grid::occupancy().shared_memory(24_000), None).unwrap(), [33, 1, 1]);
        assert_eq!(blocks(Grid::occupancy().cluster([3, 2]), None).unwrap(), [42, 2, 1]);
        assert!(blocks(Grid::over(1).cluster(2), Some([4, 1, 1])).is_err());
        assert!(blocks(Grid::new(6, 1), Some([4, 1, 1])).is_err());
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
