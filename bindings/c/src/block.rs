//! Tasks whose work is the caller's: host tasks, stream tasks and blocks.

use std::ffi::{c_char, c_int, c_void};
use std::future::ready;
use std::ptr::null_mut;
use std::sync::Arc;

use cutask::dynamic::{self, Block, Guard, Span, Stream};
use cutask::{Error, ErrorKind, StreamContext, Task};
use cutask_bindings::holders::{self, Held};
use cutask_bindings::waiting::patiently;
use parking_lot::Mutex;

use crate::callback::{self, User, cutask_drop_fn, cutask_host_fn, cutask_span, required};
use crate::data::{accesses, cutask_access};
use crate::flow::cutask_flow;
use crate::handle::cutask_release;
use crate::status::{cutask_status, outcome};
use crate::task::{block_on, cutask_task};

/// A stream task that is open. Releasing it without closing it fails its task.
pub struct cutask_block(Mutex<Option<(Block, Task, Arc<Held>)>>);

/// Puts a task's work on `stream`, with a span for each access. If the stream is null, it does the work itself.
pub type cutask_stream_fn =
    Option<unsafe extern "C" fn(user: *mut c_void, spans: *const cutask_span, stream: *mut c_void) -> c_int>;

fn raw(stream: Option<Stream>) -> *mut c_void {
    stream.map_or(null_mut(), |it| it.cu_stream())
}

/// Submits a function that is given its data in host memory, and may block. Once begun, it runs to its end. In a recording
/// it runs at each replay.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_flow_host(
    flow: *const cutask_flow,
    count: usize,
    access: *const cutask_access,
    function: cutask_host_fn,
    user: *mut c_void,
    drop: cutask_drop_fn,
    task: *mut *mut cutask_task,
) -> cutask_status {
    let user = User::new(user, drop);
    out!(task).submit(|| {
        let function = required(function, name!(function))?;
        // SAFETY: they are this function's parameters.
        let access = unsafe { accesses(count, access) }?;
        handle!(flow).flow.host_repeatable(access, move |guards: Vec<Guard>| {
            let spans = callback::spans(guards.iter().map(Guard::span));
            // SAFETY: it came with this pointer, and the guards keep the spans valid.
            let run = || outcome(|| unsafe { function(user.pointer(), spans.as_ptr()) });
            // On another thread it could still be using the caller's memory after a cancelled task has ended.
            ready(tokio::task::block_in_place(run))
        })
    })
}

/// Submits a function that puts work on a stream, on a worker thread whose context is the place's. In a recording on a GPU
/// its work is captured, and it may be called again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_flow_stream_task(
    flow: *const cutask_flow,
    count: usize,
    access: *const cutask_access,
    function: cutask_stream_fn,
    user: *mut c_void,
    drop: cutask_drop_fn,
    task: *mut *mut cutask_task,
) -> cutask_status {
    let user = User::new(user, drop);
    out!(task).submit(|| {
        let (flow, function) = (&handle!(flow).flow, required(function, name!(function))?);
        let body = move |context: &StreamContext<'_>, spans: Vec<Option<Span>>| {
            let (spans, stream) =
                (callback::spans(spans.iter().map(Option::as_ref)), raw(Stream::of_task(context)));
            // SAFETY: it came with this pointer, and the spans are valid for the task.
            Ok(outcome(|| unsafe { function(user.pointer(), spans.as_ptr(), stream) })?)
        };
        // SAFETY: they are this function's parameters, and what the work does on the stream is the caller's promise.
        unsafe { flow.stream_task(accesses(count, access)?, body) }
    })
}

/// Opens a block: a task whose work you put on `stream`, using only `spans`, which has room for one per access. It blocks
/// until the task can be issued, which on the CPU is after its predecessors. A recording refuses it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_flow_stream(
    flow: *const cutask_flow,
    count: usize,
    access: *const cutask_access,
    spans: *mut cutask_span,
    stream: *mut *mut c_void,
    block: *mut *mut cutask_block,
) -> cutask_status {
    let stream = out!(stream);
    out!(block).make(|| {
        // SAFETY: they are this function's parameters.
        let (flow, access) = (&handle!(flow).flow, unsafe { accesses(count, access) }?);
        if spans.is_null() && count > 0 {
            return Err(name!(spans).refuse("is null; pass room for a span per access"));
        }
        stream.require()?;
        // SAFETY: what the work does on the stream is the caller's promise.
        let (block, found, task) = block_on(patiently(unsafe { dynamic::open_block(flow, access) }?))?;
        for (at, span) in found.iter().enumerate() {
            out!(spans.wrapping_add(at)).put(|| span.as_ref().into());
        }
        stream.put(|| raw(block.stream()));
        let held = holders::register(block.holder(), None);
        Ok(cutask_block(Mutex::new(Some((block, task, held)))))
    })
}

/// Ends a block on any thread, without waiting for the GPU, and releases it. With an `error`, its task fails, and what it
/// writes counts as failed until it is overwritten.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_block_close(
    block: *mut cutask_block,
    error: *const c_char,
    task: *mut *mut cutask_task,
) -> cutask_status {
    out!(task).submit(|| {
        let error = optional!(text, error).map(|text| Error::of_kind(ErrorKind::Task, text));
        let open = handle!(block).0.lock().take();
        let (open, task, _held) = open.ok_or_else(|| name!(block).refuse("is closed already; release it"))?;
        match error {
            Some(error) => open.fail(error),
            None => open.close(),
        }
        // SAFETY: the caller gives up its count.
        unsafe { cutask_release(block.cast()) };
        Ok(task)
    })
}
