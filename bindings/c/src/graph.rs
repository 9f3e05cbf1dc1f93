//! Recordings, loops and branches.

use std::ffi::{c_int, c_void};

use cutask::dynamic::{Data, Scalar};
use cutask::{Flow, Graph, GraphCache, Result};

use crate::arguments::Name;
use crate::callback::required;
use crate::condition::cutask_condition;
use crate::data::{array, cutask_data, cutask_dtype, dtype_of};
use crate::flow::cutask_flow;
use crate::handle::{self, cutask_release};
use crate::place::cutask_place_grid;
use crate::report::cutask_text;
use crate::status::{call, cutask_status, outcome};
use crate::task::{block_on, cutask_task};

/// Recorded tasks, which a replay runs as one.
pub struct cutask_graph(Graph);

/// The graphs of `cutask_flow_cached`. When it is full, the least recently used one goes.
pub struct cutask_graph_cache(GraphCache);

/// An argument that `cutask_graph_set` can change in a graph that recorded it. Everywhere else it is its value.
pub struct cutask_scalar(pub Scalar);

/// The element of `CUTASK_LOOP_STATUS`.
#[repr(C)]
#[allow(dead_code, reason = "only the header needs it")]
pub struct cutask_loop_status {
    pub iterations: u64,
    /// 1 if the cap has ended the loop, and else 0.
    pub capped: u64,
}

/// Submits tasks to `flow`, which records them and is lent for this call. It is called once, at once and on the caller's
/// thread. If it fails, nothing is submitted.
pub type cutask_body_fn = Option<unsafe extern "C" fn(user: *mut c_void, flow: *mut cutask_flow) -> c_int>;

/// The same for one position of a grid of places, counted row by row.
pub type cutask_position_fn =
    Option<unsafe extern "C" fn(user: *mut c_void, flow: *mut cutask_flow, position: usize) -> c_int>;

fn lend(flow: &Flow, body: impl FnOnce(*mut cutask_flow) -> c_int) -> Result<()> {
    let lent = handle::new(cutask_flow::from(flow.clone()));
    let result = outcome(|| body(lent));
    // SAFETY: this is the count that it was made with.
    unsafe { cutask_release(lent.cast()) };
    result
}

/// # Safety
/// They are the parameters of an exported function, and the closure is not called after that.
unsafe fn closure(
    body: cutask_body_fn,
    user: *mut c_void,
    name: Name,
) -> Result<impl FnOnce(&Flow) -> Result<()>> {
    let body = required(body, name)?;
    // SAFETY: it came with this pointer.
    Ok(move |flow: &Flow| lend(flow, |flow| unsafe { body(user, flow) }))
}

macro_rules! body {
    ($body:ident, $user:ident) => {{
        // SAFETY: they are the function's parameters, and the core calls a body at once.
        unsafe { closure($body, $user, name!($body)) }?
    }};
}

/// Records the tasks of `body`, and blocks until their graph is built. Data that it makes starts afresh at each replay.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_flow_record(
    flow: *const cutask_flow,
    body: cutask_body_fn,
    user: *mut c_void,
    graph: *mut *mut cutask_graph,
) -> cutask_status {
    out!(graph).make(|| block_on(handle!(flow).flow.record(body!(body, user))).map(cutask_graph))
}

/// Submits the graph's tasks as one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_flow_replay(
    flow: *const cutask_flow,
    graph: *const cutask_graph,
    task: *mut *mut cutask_task,
) -> cutask_status {
    out!(task).submit(|| handle!(flow).flow.replay(&handle!(graph).0))
}

/// Submits the tasks of `body` as one replay of a cached graph, with what differs patched.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_flow_cached(
    flow: *const cutask_flow,
    cache: *const cutask_graph_cache,
    body: cutask_body_fn,
    user: *mut c_void,
) -> cutask_status {
    call(|| handle!(flow).flow.cached(&handle!(cache).0, body!(body, user)))
}

/// Runs the tasks of `body` so many times. Loops and branches nest, and can be recorded.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_flow_repeat(
    flow: *const cutask_flow,
    count: u64,
    body: cutask_body_fn,
    user: *mut c_void,
    task: *mut *mut cutask_task,
) -> cutask_status {
    out!(task).submit(|| handle!(flow).flow.repeat(count, body!(body, user)))
}

/// Runs them while `condition` holds, at most `cap` times. `status` gets one `cutask_loop_status`, or is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_flow_repeat_while(
    flow: *const cutask_flow,
    condition: *const cutask_condition,
    cap: u64,
    body: cutask_body_fn,
    user: *mut c_void,
    status: *mut *mut cutask_data,
) -> cutask_status {
    let status = out!(status);
    call(|| {
        let made = handle!(flow).flow.repeat_while(handle!(condition).0.clone(), cap, body!(body, user))?;
        status.put(|| Data::of(&made).map_or(std::ptr::null_mut(), |it| handle::new(it.into())));
        Ok(())
    })
}

/// Runs them if `condition` holds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_flow_when(
    flow: *const cutask_flow,
    condition: *const cutask_condition,
    body: cutask_body_fn,
    user: *mut c_void,
    task: *mut *mut cutask_task,
) -> cutask_status {
    out!(task).submit(|| handle!(flow).flow.when(handle!(condition).0.clone(), body!(body, user)))
}

/// Runs the tasks of `then` if `condition` holds, and else those of `otherwise`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_flow_branch(
    flow: *const cutask_flow,
    condition: *const cutask_condition,
    then: cutask_body_fn,
    otherwise: cutask_body_fn,
    user: *mut c_void,
    task: *mut *mut cutask_task,
) -> cutask_status {
    out!(task).submit(|| {
        handle!(flow).flow.branch(handle!(condition).0.clone(), body!(then, user), body!(otherwise, user))
    })
}

/// Calls `body` for each position of the grid, with a flow at its place, and submits all their tasks or none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_flow_across(
    flow: *const cutask_flow,
    grid: *const cutask_place_grid,
    body: cutask_position_fn,
    user: *mut c_void,
    task: *mut *mut cutask_task,
) -> cutask_status {
    out!(task).submit(|| {
        let (grid, body) = (&handle!(grid).0, required(body, name!(body))?);
        // SAFETY: it came with this pointer.
        handle!(flow).flow.across(grid, |flow, at| lend(flow, |flow| unsafe { body(user, flow, at.index()) }))
    })
}

/// Makes later replays use `other` in place of the array that was `recorded`. Nothing is copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_graph_bind(
    graph: *const cutask_graph,
    recorded: *const cutask_data,
    other: *const cutask_data,
) -> cutask_status {
    call(|| handle!(graph).0.bind(array!(recorded), array!(other)))
}

/// The array that replays now use in place of `recorded`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_graph_bound(
    graph: *const cutask_graph,
    recorded: *const cutask_data,
    result: *mut *mut cutask_data,
) -> cutask_status {
    out!(result).make(|| array!(recorded).bound_in(&handle!(graph).0).map(Into::into))
}

/// Makes later replays pass `value` wherever `scalar` was passed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_graph_set(
    graph: *const cutask_graph,
    scalar: *const cutask_scalar,
    value: *const c_void,
    size: usize,
) -> cutask_status {
    call(|| handle!(scalar).0.set_in(&handle!(graph).0, bytes!(value, size)))
}

/// Another graph of the same tasks, with temporaries of its own, which can run beside this one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_graph_instance(
    graph: *const cutask_graph,
    result: *mut *mut cutask_graph,
) -> cutask_status {
    out!(result).make(|| Ok(cutask_graph(handle!(graph).0.instance())))
}

/// Its tasks and their dependencies, in Graphviz's DOT language.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_graph_to_dot(
    graph: *const cutask_graph,
    text: *mut *mut cutask_text,
) -> cutask_status {
    out!(text).make(|| Ok(handle!(graph).0.to_dot().into()))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_graph_cache_new(
    capacity: usize,
    cache: *mut *mut cutask_graph_cache,
) -> cutask_status {
    out!(cache).make(|| Ok(cutask_graph_cache(GraphCache::new(capacity))))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_scalar_new(
    dtype: cutask_dtype,
    value: *const c_void,
    size: usize,
    scalar: *mut *mut cutask_scalar,
) -> cutask_status {
    out!(scalar).make(|| Scalar::new(dtype_of(dtype)?, bytes!(value, size)).map(cutask_scalar))
}
