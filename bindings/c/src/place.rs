//! Places, and grids of them.

use std::ffi::c_void;
use std::sync::Arc;

use cutask::{Place, PlaceGrid, Position, Result};

use crate::arguments::MAX_ITEMS;
use crate::runtime::cutask_runtime;
use crate::status::{call, cutask_status};
use crate::task::block_on;

/// Where a task runs, or where data lies.
pub struct cutask_place(pub Place);

/// Places arranged along one to four axes, row by row. A place may repeat.
pub struct cutask_place_grid(pub PlaceGrid);

impl cutask_place_grid {
    fn at(&self, position: usize) -> Result<Position<'_>> {
        let outside = || {
            name!(position)
                .refuse(format!("is {position}, but the grid has {} places", self.0.places().len()))
        };
        self.0.positions().nth(position).ok_or_else(outside)
    }
}

/// The runtime's device at this index.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_place_device(index: usize, place: *mut *mut cutask_place) -> cutask_status {
    out!(place).make(|| Ok(cutask_place(Place::device(index))))
}

/// The host, where a kernel runs its twin.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_place_host(place: *mut *mut cutask_place) -> cutask_status {
    out!(place).make(|| Ok(cutask_place(Place::host())))
}

/// Whichever device the runtime picks for each task.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_place_any(place: *mut *mut cutask_place) -> cutask_status {
    out!(place).make(|| Ok(cutask_place(Place::any())))
}

/// The place that this thread has entered, or else its current GPU, or else the first device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_place_current(place: *mut *mut cutask_place) -> cutask_status {
    out!(place).make(|| Ok(cutask_place(Place::current())))
}

/// Where its tasks use their data.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_place_data_place(
    place: *const cutask_place,
    result: *mut *mut cutask_place,
) -> cutask_status {
    out!(result).make(|| Ok(cutask_place(handle!(place).0.data_place())))
}

/// The same place, whose tasks use their data in the memory of `data`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_place_with_data_place(
    place: *const cutask_place,
    data: *const cutask_place,
    result: *mut *mut cutask_place,
) -> cutask_status {
    out!(result).make(|| Ok(cutask_place(handle!(place).0.clone().with_data_place(&handle!(data).0))))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_place_equal(
    a: *const cutask_place,
    b: *const cutask_place,
    equal: *mut bool,
) -> cutask_status {
    out!(equal).answer(|| Ok(handle!(a).0 == handle!(b).0))
}

/// Splits a device into `count` green contexts of at least `processors` SMs each, and blocks. `groups` has room for their
/// places. `rest`, unless it is null, gets the place of the SMs that are left, or null if there are none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_runtime_split(
    runtime: *const cutask_runtime,
    device: usize,
    count: usize,
    processors: u32,
    groups: *mut *mut cutask_place,
    rest: *mut *mut cutask_place,
) -> cutask_status {
    let (first, rest) = (out!(groups), out!(rest));
    call(|| {
        let runtime = Arc::clone(&handle!(runtime).0);
        first.require()?;
        let split = block_on(async move { runtime.split(device, count, processors).await })?;
        let new = |place: &Place| crate::handle::new(cutask_place(place.clone()));
        split
            .groups()
            .iter()
            .enumerate()
            .for_each(|(at, group)| out!(groups.wrapping_add(at)).put(|| new(group)));
        split.rest().into_iter().for_each(|place| rest.put(|| new(place)));
        Ok(())
    })
}

/// A place whose tasks run in a `CUcontext` of yours, which has to outlive them. It blocks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_runtime_adopt_context(
    runtime: *const cutask_runtime,
    device: usize,
    context: *mut c_void,
    place: *mut *mut cutask_place,
) -> cutask_status {
    // SAFETY: the context is the caller's promise.
    out!(place)
        .make(|| block_on(unsafe { handle!(runtime).0.adopt_context(device, context) }).map(cutask_place))
}

/// `places` has `count` items, one for each position of the shape.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_place_grid_new(
    rank: usize,
    shape: *const usize,
    count: usize,
    places: *const *mut cutask_place,
    grid: *mut *mut cutask_place_grid,
) -> cutask_status {
    out!(grid).make(|| {
        let places = list!(places, count, MAX_ITEMS).iter().map(|&place| Ok(handle!(place).0.clone()));
        PlaceGrid::new(axes!(shape, rank), places.collect::<Result<Vec<_>>>()?).map(cutask_place_grid)
    })
}

/// The same places, in the same order, along other axes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_place_grid_reshape(
    grid: *const cutask_place_grid,
    rank: usize,
    shape: *const usize,
    result: *mut *mut cutask_place_grid,
) -> cutask_status {
    out!(result).make(|| handle!(grid).0.reshape(axes!(shape, rank)).map(cutask_place_grid))
}

/// Lends its shape, which lasts as long as the handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_place_grid_shape(
    grid: *const cutask_place_grid,
    rank: *mut usize,
    shape: *mut *const usize,
) -> cutask_status {
    let rank = out!(rank);
    out!(shape).answer(|| {
        let axes = handle!(grid).0.shape();
        rank.put(|| axes.len());
        Ok(axes.as_ptr())
    })
}

/// The place at a position.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_place_grid_place(
    grid: *const cutask_place_grid,
    position: usize,
    place: *mut *mut cutask_place,
) -> cutask_status {
    out!(place).make(|| Ok(cutask_place(handle!(grid).at(position)?.place().clone())))
}

/// A position's share of `length` items, when those are blocked over all positions.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_place_grid_block(
    grid: *const cutask_place_grid,
    position: usize,
    length: usize,
    start: *mut usize,
    end: *mut usize,
) -> cutask_status {
    let start = out!(start);
    out!(end).answer(|| {
        let block = start.require().and_then(|()| handle!(grid).at(position))?.block(length);
        start.put(|| block.start);
        Ok(block.end)
    })
}
