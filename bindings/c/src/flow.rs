//! Flows and their fences.

use std::ffi::{c_char, c_int};
use std::time::{Duration, Instant};

use cutask::{Flow, Priority, StreamFlow, dynamic};
use parking_lot::Mutex;

use crate::data::{array, cutask_data};
use crate::place::cutask_place;
use crate::status::{call, cutask_status};
use crate::task::cutask_task;

/// What tasks are submitted to, typically one per request. Their data orders them, and the flow is the scope of fences and
/// of cancelling. Submitting never blocks.
pub struct cutask_flow {
    pub flow: Flow,
    /// What a flow on the caller's stream has until it is joined.
    pub unjoined: Mutex<Option<Box<StreamFlow>>>,
}

pub type cutask_priority = c_int;

pub const CUTASK_PRIORITY_LOW: cutask_priority = 1;
pub const CUTASK_PRIORITY_NORMAL: cutask_priority = 2;
pub const CUTASK_PRIORITY_HIGH: cutask_priority = 3;

impl From<Flow> for cutask_flow {
    fn from(flow: Flow) -> Self {
        Self { flow, unjoined: Mutex::default() }
    }
}

/// A handle of the same flow, whose tasks run at `place`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_flow_on(
    flow: *const cutask_flow,
    place: *const cutask_place,
    result: *mut *mut cutask_flow,
) -> cutask_status {
    out!(result).make(|| Ok(handle!(flow).flow.on(&handle!(place).0).into()))
}

/// One whose tasks have this name in errors and traces. A process can use 65,536 different names.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_flow_named(
    flow: *const cutask_flow,
    name: *const c_char,
    result: *mut *mut cutask_flow,
) -> cutask_status {
    out!(result).make(|| Ok(handle!(flow).flow.named(dynamic::intern_name(text!(name))?).into()))
}

/// One whose tasks have this priority.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_flow_priority(
    flow: *const cutask_flow,
    priority: cutask_priority,
    result: *mut *mut cutask_flow,
) -> cutask_status {
    out!(result).make(|| {
        let priority = match priority {
            CUTASK_PRIORITY_LOW => Priority::Low,
            CUTASK_PRIORITY_NORMAL => Priority::Normal,
            CUTASK_PRIORITY_HIGH => Priority::High,
            _ => return Err(name!(priority).unknown(priority, "CUTASK_PRIORITY_HIGH")),
        };
        Ok(handle!(flow).flow.priority(priority).into())
    })
}

/// One whose kernels are never batched.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_flow_unbatched(
    flow: *const cutask_flow,
    result: *mut *mut cutask_flow,
) -> cutask_status {
    out!(result).make(|| Ok(handle!(flow).flow.unbatched().into()))
}

/// One whose tasks, once accepted, are past cancelling and deadlines.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_flow_uncancellable(
    flow: *const cutask_flow,
    result: *mut *mut cutask_flow,
) -> cutask_status {
    out!(result).make(|| Ok(handle!(flow).flow.uncancellable().into()))
}

/// One whose tasks fail, unrun, if they have not begun so long after this call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_flow_deadline(
    flow: *const cutask_flow,
    milliseconds: u32,
    result: *mut *mut cutask_flow,
) -> cutask_status {
    let deadline = Instant::now() + Duration::from_millis(milliseconds.into());
    out!(result).make(|| Ok(handle!(flow).flow.deadline(deadline).into()))
}

/// A task that ends when all that the flow has been given so far have, with the flow's first failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_flow_fence(
    flow: *const cutask_flow,
    fence: *mut *mut cutask_task,
) -> cutask_status {
    out!(fence).fence(|| Ok(handle!(flow).flow.fence()))
}

/// Makes the flow's later tasks wait for a fence.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_flow_wait_for(
    flow: *const cutask_flow,
    fence: *const cutask_task,
) -> cutask_status {
    call(|| handle!(flow).flow.wait_for(handle!(fence).fence(name!(fence))?))
}

/// Stops every task that has not begun or reached the device, and refuses new ones for good.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_flow_cancel(flow: *const cutask_flow) -> cutask_status {
    call(|| {
        handle!(flow).flow.cancel();
        Ok(())
    })
}

/// Returns the flow's first failure, which later fences then do not have.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_flow_clear_failure(flow: *const cutask_flow) -> cutask_status {
    call(|| handle!(flow).flow.clear_failure().map_or(Ok(()), Err))
}

/// Starts copying an array to the flow's place.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_flow_prefetch(
    flow: *const cutask_flow,
    data: *const cutask_data,
    task: *mut *mut cutask_task,
) -> cutask_status {
    out!(task).submit(|| array!(data).prefetch(&handle!(flow).flow))
}
