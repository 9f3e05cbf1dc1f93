//! Grids, shared memory and the special kinds of launch.

use std::sync::LazyLock;

use cutask::{Data, ErrorKind, Feature, Grid, Module};

use super::{compile, on_gpu};
use crate::support::*;

static MODULE: LazyLock<Module> = LazyLock::new(|| Module::cuda(include_str!("launches.cu")));

cutask::kernel! {
    // SAFETY: every index is checked against its length.
    unsafe fn coordinates(width: u32, height: u32, cells: &mut [u32]);
    cuda = MODULE.clone();
    host = |_, _, _| unreachable!();
}

/// Kernels that take one array.
macro_rules! kernels {
    ($($name:ident)*) => {$(
        cutask::kernel! {
            // SAFETY: every index is checked against the length and the launch.
            unsafe fn $name(x: &mut [u32]);
            cuda = MODULE.clone();
            host = |_| unreachable!();
        }
    )*};
}

kernels!(reverse bounded mirror neighbours count_clustered count_blocks);

#[test]
#[ignore = "needs NVRTC and CUDA's headers"]
fn the_sources_compile() {
    compile(&[
        coordinates::kernel(),
        reverse::kernel(),
        bounded::kernel(),
        mirror::kernel(),
        neighbours::kernel(),
    ]);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_grids_cover_their_extent() {
    on_gpu(async |_, flow| {
        for (grid, [width, height, depth]) in [
            (Grid::over(777), [777, 1, 1]),
            (Grid::over([33, 70]), [33, 70, 1]),
            (Grid::over([5, 19, 67]), [5, 19, 67]),
            (Grid::over([32, 524_281]), [32, 524_281, 1]),
            (Grid::over([33, 70]).block([3, 7]), [33, 70, 1]),
        ] {
            let cells = Data::zeros((width * height * depth) as usize)?;
            flow.launch(coordinates(width, height, &cells), grid)?;
            let cell = |i: u32| i / (width * height) * 1_000_000 + i / width % height * 1000 + i % width;
            assert!(
                contents(&cells).await?.into_iter().eq((0..width * height * depth).map(cell)),
                "{grid:?}"
            );
        }
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_blocks_can_have_all_the_shared_memory() {
    on_gpu(async |runtime, flow| {
        let bytes = runtime.devices()[0].max_shared_memory();
        assert!(bytes > 48 << 10);
        let x: Data<u32> = (0..bytes / 4).collect();
        flow.launch(reverse(&x), Grid::new(1, 256).shared_memory(bytes as _))?;
        assert!(contents(&x).await?.into_iter().eq((0..bytes / 4).rev()));
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_launch_bounds_limit_the_block() {
    on_gpu(async |_, flow| {
        let x = Data::zeros(1000)?;
        flow.launch(bounded(&x), Grid::over(1000))?;
        assert_eq!(contents(&x).await?, [64; 1000]);
        let too_wide = async { flow.launch(bounded(&x), Grid::new(1, 128))?.await };
        assert_fails(too_wide.await, ErrorKind::InvalidInput, &["bounded", "64"]);
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_cooperative_blocks_synchronise() {
    on_gpu(async |runtime, flow| {
        let blocks = runtime.devices()[0].processors();
        let x: Data<u32> = (0..blocks * 64).collect();
        let too_many = Grid::new(1 << 20, 64).cooperative();
        let failed = async { flow.launch(mirror(&Data::zeros(1)?), too_many)?.await }.await;
        assert_ne!(failed.unwrap_err().kind(), ErrorKind::DeviceFault);
        flow.launch(mirror(&x), Grid::new(blocks as usize, 64).cooperative())?;
        assert!(contents(&x).await?.into_iter().eq((0..blocks * 64).rev()));
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_clusters_share_memory_or_are_refused() {
    on_gpu(async |runtime, flow| {
        let x = Data::zeros(8)?;
        let launched = flow.launch(neighbours(&x), Grid::new(8, 32).cluster(4));
        if runtime.devices()[0].supports(Feature::ClusterLaunch) {
            launched?.await?;
            assert_eq!(contents(&x).await?, [1, 2, 3, 0, 5, 6, 7, 4]);
        } else {
            assert_fails(launched, ErrorKind::Unsupported, &["cluster"]);
        }
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU of compute capability 9.0"]
fn gpu_clusters_of_the_source_round_the_grid() {
    on_gpu(async |_, flow| {
        let x = Data::zeros(1)?;
        let launch = |flow: &cutask::Flow| flow.launch(count_clustered(&x), Grid::over(1300));
        for _ in 0..10 {
            (0..40).try_for_each(|_| launch(&flow).map(drop))?;
            flow.fence().await?;
        }
        flow.replay(&flow.record(launch).await?)?;
        assert_eq!(contents(&x).await?, [8 * 401]);
        let partial = async { flow.launch(count_clustered(&x), Grid::new(6, 32))?.await };
        assert_fails(partial.await, ErrorKind::InvalidInput, &["whole clusters"]);
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_occupancy_gives_the_largest_cooperative_grid() {
    on_gpu(async |_, flow| {
        for (threads, bytes) in
            [(32, 0), (100, 0), (256, 0), (1024, 0), (64, 7000), (64, 21_100), (256, 40_000)]
        {
            let (x, shape) =
                (Data::zeros(1)?, |grid: Grid| grid.block(threads).shared_memory(bytes).cooperative());
            flow.launch(count_blocks(&x), shape(Grid::occupancy()))?;
            let one_more = shape(Grid::new(contents(&x).await?[0] as usize + 1, 1));
            let refused = async { flow.launch(count_blocks(&x), one_more)?.await }.await;
            assert!(refused.is_err(), "{threads} threads, {bytes} bytes");
        }
        Ok(())
    });
}
