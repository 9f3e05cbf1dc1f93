//! Composite data, and where its memory lies.

use std::sync::Arc;

use cutask::dynamic::Data;
use cutask::partition::{DEFAULT_GRANULARITY, Placement};

use crate::data::{array, cutask_data, cutask_dtype, dtype_of};
use crate::partition::cutask_partition;
use crate::place::cutask_place_grid;
use crate::runtime::cutask_runtime;
use crate::status::cutask_status;
use crate::task::block_on;

/// Where an array's memory would lie, and how well that suits its owners.
pub struct cutask_placement {
    placement: Placement,
    runs: Vec<cutask_run>,
}

/// Some blocks that one position has won, from the byte `start` to before `end`.
#[repr(C)]
pub struct cutask_run {
    pub position: usize,
    pub start: usize,
    pub end: usize,
}

impl From<Placement> for cutask_placement {
    fn from(placement: Placement) -> Self {
        let runs = placement.runs().map(|it| cutask_run {
            position: it.position(),
            start: it.bytes().start,
            end: it.bytes().end,
        });
        Self { runs: runs.collect(), placement }
    }
}

/// Predicts where an array's memory would lie, in blocks of `granularity` bytes, or of 2 MiB for 0. It needs no runtime.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_partition_evaluate(
    partition: *const cutask_partition,
    rank: usize,
    shape: *const usize,
    grid_rank: usize,
    grid: *const usize,
    element_size: usize,
    granularity: usize,
    placement: *mut *mut cutask_placement,
) -> cutask_status {
    let granularity = if granularity == 0 { DEFAULT_GRANULARITY } else { granularity };
    out!(placement).make(|| {
        handle!(partition)
            .partition
            .evaluate(axes!(shape, rank), axes!(grid, grid_rank), element_size, granularity)
            .map(Into::into)
    })
}

/// Zeroed data in one address range, whose blocks lie on the places of a grid. It blocks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_runtime_composite(
    runtime: *const cutask_runtime,
    dtype: cutask_dtype,
    rank: usize,
    shape: *const usize,
    grid: *const cutask_place_grid,
    partition: *const cutask_partition,
    data: *mut *mut cutask_data,
) -> cutask_status {
    out!(data).make(|| {
        let (runtime, dtype, shape) =
            (Arc::clone(&handle!(runtime).0), dtype_of(dtype)?, axes!(shape, rank).to_vec());
        let (grid, partition) = (handle!(grid).0.clone(), handle!(partition).partition.clone());
        block_on(async move { Data::composite(&runtime, dtype, &shape[..], &grid, &partition).await })
            .map(Into::into)
    })
}

/// Predicts what `cutask_runtime_composite` would do.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_runtime_evaluate(
    runtime: *const cutask_runtime,
    dtype: cutask_dtype,
    rank: usize,
    shape: *const usize,
    grid: *const cutask_place_grid,
    partition: *const cutask_partition,
    placement: *mut *mut cutask_placement,
) -> cutask_status {
    out!(placement).make(|| {
        let (grid, partition) = (&handle!(grid).0, &handle!(partition).partition);
        Data::evaluate(&handle!(runtime).0, dtype_of(dtype)?, axes!(shape, rank), grid, partition)
            .map(Into::into)
    })
}

/// Where the blocks of composite data lie.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_data_placement(
    data: *const cutask_data,
    placement: *mut *mut cutask_placement,
) -> cutask_status {
    out!(placement).make(|| {
        array!(data)
            .placement()
            .map(|it| it.clone().into())
            .ok_or_else(|| name!(data).refuse("is not composite"))
    })
}

/// The share of the elements that lie with their owner. `is_estimate`, unless it is null, tells whether it was sampled.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_placement_accuracy(
    placement: *const cutask_placement,
    is_estimate: *mut bool,
    accuracy: *mut f64,
) -> cutask_status {
    let is_estimate = out!(is_estimate);
    out!(accuracy).answer(|| {
        let own = &handle!(placement).placement;
        is_estimate.put(|| own.is_estimate());
        Ok(own.accuracy())
    })
}

/// The bytes of a block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_placement_granularity(
    placement: *const cutask_placement,
    bytes: *mut usize,
) -> cutask_status {
    out!(bytes).answer(|| Ok(handle!(placement).placement.granularity()))
}

/// Lends the bytes that lie with each position, which last as long as the handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_placement_bytes_per_position(
    placement: *const cutask_placement,
    count: *mut usize,
    bytes: *mut *const usize,
) -> cutask_status {
    let count = out!(count);
    out!(bytes).answer(|| {
        let all = handle!(placement).placement.bytes_per_position();
        count.put(|| all.len());
        Ok(all.as_ptr())
    })
}

/// Lends its runs, in the order of their bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_placement_runs(
    placement: *const cutask_placement,
    count: *mut usize,
    runs: *mut *const cutask_run,
) -> cutask_status {
    let count = out!(count);
    out!(runs).answer(|| {
        let all = &handle!(placement).runs;
        count.put(|| all.len());
        Ok(all.as_ptr())
    })
}
