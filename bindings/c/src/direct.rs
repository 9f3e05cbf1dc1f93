//! Streams, contexts and memory, for work outside of tasks.

use std::any::Any;
use std::cell::RefCell;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;

use cutask::dynamic::Stream;
use cutask::{Entered, Error, ErrorKind, Joined};
use cutask_bindings::invalid;
use parking_lot::Mutex;

use crate::flow::cutask_flow;
use crate::place::cutask_place;
use crate::runtime::cutask_runtime;
use crate::status::{call, cutask_status};
use crate::task::{block_on, cutask_task};

thread_local! {
    static ENTERED: RefCell<Vec<Entered>> = const { RefCell::new(Vec::new()) };
}

/// Keeps a stream or some memory yours until it is released.
pub struct cutask_lease {
    _kept: Box<dyn Any + Send + Sync>,
}

/// Keeps the memory and code of captured tasks alive. Hold it for as long as your graph can run.
pub struct cutask_joined(Joined);

/// Makes a place's context this thread's current one. `context`, unless it is null, gets the `CUcontext`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_runtime_enter(
    runtime: *const cutask_runtime,
    place: *const cutask_place,
    context: *mut *mut c_void,
) -> cutask_status {
    let context = out!(context);
    call(|| {
        let entered = handle!(runtime).0.enter(&handle!(place).0)?;
        let raw = entered.cu_context().unwrap_or(null_mut());
        ENTERED
            .try_with(|all| all.borrow_mut().push(entered))
            .map_err(|it| Error::of_kind(ErrorKind::Shutdown, it))?;
        context.put(|| raw);
        Ok(())
    })
}

/// Leaves the place that this thread has entered last, and restores the context before it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_runtime_leave(runtime: *const cutask_runtime) -> cutask_status {
    call(|| {
        handle!(runtime);
        let left = ENTERED.try_with(|all| all.borrow_mut().pop()).ok().flatten();
        left.map(drop).ok_or_else(|| invalid("this thread has entered no place"))
    })
}

/// A stream of the place that no task uses.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_runtime_stream(
    runtime: *const cutask_runtime,
    place: *const cutask_place,
    stream: *mut *mut c_void,
    lease: *mut *mut cutask_lease,
) -> cutask_status {
    let stream = out!(stream);
    out!(lease).make(|| {
        let pooled = stream.require().and_then(|()| handle!(runtime).0.stream(&handle!(place).0))?;
        stream.put(|| Stream::of_pooled(&pooled).map_or(null_mut(), |it| it.cu_stream()));
        Ok(cutask_lease { _kept: Box::new(pooled) })
    })
}

/// Memory within the place's budget, with unspecified contents, which no task knows. The host's is pinned. It blocks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_runtime_allocate(
    runtime: *const cutask_runtime,
    place: *const cutask_place,
    size: usize,
    memory: *mut *mut c_void,
    lease: *mut *mut cutask_lease,
) -> cutask_status {
    let memory = out!(memory);
    out!(lease).make(|| {
        let (runtime, place) = (Arc::clone(&handle!(runtime).0), handle!(place).0.clone());
        memory.require()?;
        let allocation = block_on(async move { runtime.allocate(&place, size).await })?;
        memory.put(|| allocation.address() as _);
        Ok(cutask_lease { _kept: Box::new(allocation) })
    })
}

/// Whether one of your streams is being captured.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_runtime_is_capturing(
    runtime: *const cutask_runtime,
    stream: *mut c_void,
    capturing: *mut bool,
) -> cutask_status {
    // SAFETY: the stream is the caller's promise.
    out!(capturing).answer(|| unsafe { handle!(runtime).0.is_capturing(stream) })
}

/// Makes one of your streams wait for a fence on the device. It blocks until the fence's tasks have been issued.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_fence_before(
    fence: *const cutask_task,
    stream: *mut c_void,
) -> cutask_status {
    // SAFETY: the stream is the caller's promise, and the future ends within this call.
    call(|| block_on(unsafe { handle!(fence).fence(name!(fence))?.before(stream) }))
}

/// A new flow whose tasks come after the work on one of your streams, or go into its capture. Keep the stream until the
/// flow is joined or released.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_flow_on_stream(
    flow: *const cutask_flow,
    stream: *mut c_void,
    result: *mut *mut cutask_flow,
) -> cutask_status {
    out!(result).make(|| {
        // SAFETY: the stream is the caller's promise.
        let own = unsafe { handle!(flow).flow.on_stream(stream) }?;
        Ok(cutask_flow { flow: (*own).clone(), unjoined: Mutex::new(Some(Box::new(own))) })
    })
}

/// Makes the stream of such a flow wait for its tasks, or puts them into its capture. It blocks until they have been
/// issued.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_flow_join(
    flow: *const cutask_flow,
    joined: *mut *mut cutask_joined,
) -> cutask_status {
    out!(joined).make(|| {
        let own = handle!(flow).unjoined.lock().take();
        let refused =
            || name!(flow).refuse("is not from `cutask_flow_on_stream`, or has been joined already");
        block_on(own.ok_or_else(refused)?.join()).map(cutask_joined)
    })
}

/// Tells the runtime that your graph has been launched on `stream`, so that later tasks wait for it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_joined_launched(
    joined: *const cutask_joined,
    stream: *mut c_void,
    task: *mut *mut cutask_task,
) -> cutask_status {
    // SAFETY: the stream and the launch are the caller's promise.
    out!(task).submit(|| unsafe { handle!(joined).0.launched(stream) })
}
