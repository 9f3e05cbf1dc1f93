//! The built-in tasks.

use std::ffi::{c_int, c_void};

use cutask::dynamic::{self, Reduction};
use cutask::{Result, Select};

use crate::arguments::{MAX_AXES, MAX_BYTES};
use crate::data::{array, cutask_data};
use crate::flow::cutask_flow;
use crate::graph::cutask_scalar;
use crate::status::cutask_status;
use crate::task::cutask_task;

pub type cutask_select_kind = c_int;

/// The whole axis.
pub const CUTASK_SELECT_ALL: cutask_select_kind = 1;
/// The index `start`, which drops the axis.
pub const CUTASK_SELECT_INDEX: cutask_select_kind = 2;
/// From `start` to before `end`, by `step`. A step of 0 counts as 1, and a negative one goes backwards from the end.
pub const CUTASK_SELECT_RANGE: cutask_select_kind = 3;
/// The `count` `indices`.
pub const CUTASK_SELECT_LIST: cutask_select_kind = 4;
/// The indices in `data`, which are integers of 32 or 64 bits.
pub const CUTASK_SELECT_DATA: cutask_select_kind = 5;

/// The choice along one axis. Its kind says which other fields count.
#[repr(C)]
pub struct cutask_select {
    pub kind: cutask_select_kind,
    pub start: usize,
    pub end: usize,
    pub step: isize,
    pub indices: *const usize,
    pub count: usize,
    pub data: *const cutask_data,
}

/// # Safety
/// They are the parameters of an exported function.
unsafe fn selection(count: usize, select: *const cutask_select) -> Result<Vec<Select>> {
    let one = |select: &cutask_select| {
        Ok(match select.kind {
            CUTASK_SELECT_ALL => (..).into(),
            CUTASK_SELECT_INDEX => select.start.into(),
            CUTASK_SELECT_RANGE => {
                Select::step(select.start..select.end, if select.step == 0 { 1 } else { select.step })
            }
            CUTASK_SELECT_LIST => list!(select.indices, select.count, MAX_BYTES >> 16).into(),
            CUTASK_SELECT_DATA => array!(select.data).as_indices()?,
            kind => return Err(name!(select.kind).unknown(kind, "CUTASK_SELECT_ALL")),
        })
    };
    list!(select, count, MAX_AXES).iter().map(one).collect()
}

/// Overwrites every element with a value of `size` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_flow_fill(
    flow: *const cutask_flow,
    data: *const cutask_data,
    value: *const c_void,
    size: usize,
    task: *mut *mut cutask_task,
) -> cutask_status {
    out!(task).submit(|| dynamic::fill(&handle!(flow).flow, array!(data), bytes!(value, size)))
}

/// Copies an array or a tile into one of the same type and shape.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_flow_copy(
    flow: *const cutask_flow,
    source: *const cutask_data,
    target: *const cutask_data,
    task: *mut *mut cutask_task,
) -> cutask_status {
    out!(task).submit(|| match (&handle!(flow).flow, handle!(source), handle!(target)) {
        (flow, cutask_data::Array(from), cutask_data::Array(to)) => flow.copy(from, to),
        (flow, from, to) => dynamic::copy_tile(flow, &from.tile(name!(source))?, &to.tile(name!(target))?),
    })
}

/// Writes `source` into `target`, starting at `offset` along `axis`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_flow_copy_at(
    flow: *const cutask_flow,
    source: *const cutask_data,
    target: *const cutask_data,
    axis: usize,
    offset: usize,
    task: *mut *mut cutask_task,
) -> cutask_status {
    out!(task).submit(|| dynamic::copy_at(&handle!(flow).flow, array!(source), array!(target), axis, offset))
}

/// The same at an offset that a graph can change, which is a `CUTASK_U64`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_flow_copy_at_scalar(
    flow: *const cutask_flow,
    source: *const cutask_data,
    target: *const cutask_data,
    axis: usize,
    offset: *const cutask_scalar,
    task: *mut *mut cutask_task,
) -> cutask_status {
    out!(task).submit(|| {
        let typed =
            handle!(offset).0.typed::<usize>().ok_or_else(|| name!(offset).refuse("is no CUTASK_U64"))?;
        dynamic::copy_at(&handle!(flow).flow, array!(source), array!(target), axis, &typed)
    })
}

/// Copies what is chosen along the first `count` axes into a new array. Lists on several axes choose every combination.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_flow_get(
    flow: *const cutask_flow,
    source: *const cutask_data,
    count: usize,
    select: *const cutask_select,
    result: *mut *mut cutask_data,
) -> cutask_status {
    out!(result).make(|| {
        // SAFETY: they are this function's parameters.
        let chosen = unsafe { selection(count, select) }?;
        dynamic::get(&handle!(flow).flow, array!(source), chosen).map(Into::into)
    })
}

/// The same, but it overwrites `target`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_flow_get_into(
    flow: *const cutask_flow,
    source: *const cutask_data,
    count: usize,
    select: *const cutask_select,
    target: *const cutask_data,
    task: *mut *mut cutask_task,
) -> cutask_status {
    out!(task).submit(|| {
        // SAFETY: they are this function's parameters.
        let chosen = unsafe { selection(count, select) }?;
        dynamic::get_into(&handle!(flow).flow, array!(source), chosen, array!(target))
    })
}

/// Writes `values` to what is chosen.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_flow_set(
    flow: *const cutask_flow,
    target: *const cutask_data,
    count: usize,
    select: *const cutask_select,
    values: *const cutask_data,
    task: *mut *mut cutask_task,
) -> cutask_status {
    out!(task).submit(|| {
        // SAFETY: they are this function's parameters.
        let chosen = unsafe { selection(count, select) }?;
        dynamic::set(&handle!(flow).flow, array!(target), chosen, array!(values))
    })
}

/// Writes one value to all that is chosen.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_flow_set_all(
    flow: *const cutask_flow,
    target: *const cutask_data,
    count: usize,
    select: *const cutask_select,
    value: *const c_void,
    size: usize,
    task: *mut *mut cutask_task,
) -> cutask_status {
    out!(task).submit(|| {
        // SAFETY: they are this function's parameters.
        let chosen = unsafe { selection(count, select) }?;
        dynamic::set_all(&handle!(flow).flow, array!(target), chosen, bytes!(value, size))
    })
}

/// Overwrites the one element of `out`, as do the four after it. For `CUTASK_F16` and `CUTASK_BF16`, sums, dot products and
/// norms are `CUTASK_F32`. A norm is real.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_flow_sum(
    flow: *const cutask_flow,
    x: *const cutask_data,
    out: *const cutask_data,
    task: *mut *mut cutask_task,
) -> cutask_status {
    out!(task).submit(|| dynamic::reduce(&handle!(flow).flow, Reduction::Sum, array!(x), array!(out)))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_flow_dot(
    flow: *const cutask_flow,
    x: *const cutask_data,
    y: *const cutask_data,
    out: *const cutask_data,
    task: *mut *mut cutask_task,
) -> cutask_status {
    out!(task)
        .submit(|| dynamic::reduce(&handle!(flow).flow, Reduction::Dot(array!(y)), array!(x), array!(out)))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_flow_norm(
    flow: *const cutask_flow,
    x: *const cutask_data,
    out: *const cutask_data,
    task: *mut *mut cutask_task,
) -> cutask_status {
    out!(task).submit(|| dynamic::reduce(&handle!(flow).flow, Reduction::Norm, array!(x), array!(out)))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_flow_min(
    flow: *const cutask_flow,
    x: *const cutask_data,
    out: *const cutask_data,
    task: *mut *mut cutask_task,
) -> cutask_status {
    out!(task).submit(|| dynamic::reduce(&handle!(flow).flow, Reduction::Min, array!(x), array!(out)))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_flow_max(
    flow: *const cutask_flow,
    x: *const cutask_data,
    out: *const cutask_data,
    task: *mut *mut cutask_task,
) -> cutask_status {
    out!(task).submit(|| dynamic::reduce(&handle!(flow).flow, Reduction::Max, array!(x), array!(out)))
}

/// Sets each element of `out` to the sum of `x` up to and including that position.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_flow_inclusive_scan(
    flow: *const cutask_flow,
    x: *const cutask_data,
    out: *const cutask_data,
    task: *mut *mut cutask_task,
) -> cutask_status {
    out!(task).submit(|| dynamic::inclusive_scan(&handle!(flow).flow, array!(x), array!(out)))
}

/// Sets each element of `out` to the sum of `x` before that position.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_flow_exclusive_scan(
    flow: *const cutask_flow,
    x: *const cutask_data,
    out: *const cutask_data,
    task: *mut *mut cutask_task,
) -> cutask_status {
    out!(task).submit(|| dynamic::exclusive_scan(&handle!(flow).flow, array!(x), array!(out)))
}
