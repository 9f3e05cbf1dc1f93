//! What a runtime tells about itself.

use std::ffi::{CString, c_char};

use cutask::Backend;
use cutask_bindings::options::choice;

use crate::place::cutask_place;
use crate::runtime::cutask_runtime;
use crate::status::{c_string, cutask_status};

/// Some text that cutask has made.
pub struct cutask_text(CString);

impl From<String> for cutask_text {
    fn from(text: String) -> Self {
        Self(c_string(text))
    }
}

/// Lends its characters, which last as long as the handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_text_chars(
    text: *const cutask_text,
    chars: *mut *const c_char,
) -> cutask_status {
    out!(chars).answer(|| Ok(handle!(text).0.as_ptr()))
}

/// "cuda" or "host", which lasts for good.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_runtime_backend(
    runtime: *const cutask_runtime,
    name: *mut *const c_char,
) -> cutask_status {
    out!(name)
        .answer(|| Ok(if handle!(runtime).0.backend() == Backend::Cuda { c"cuda" } else { c"host" }.as_ptr()))
}

/// A sentence on what has run so far, where, and why there.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_runtime_report(
    runtime: *const cutask_runtime,
    text: *mut *mut cutask_text,
) -> cutask_status {
    out!(text).make(|| Ok(handle!(runtime).0.report().to_string().into()))
}

/// The tasks so far and their dependencies, in Graphviz's DOT language. It needs the option `task_graph`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_runtime_task_graph(
    runtime: *const cutask_runtime,
    text: *mut *mut cutask_text,
) -> cutask_status {
    out!(text).make(|| handle!(runtime).0.task_graph().map(Into::into))
}

/// One of "devices", "in_flight" and "held", or of the totals "gpu_tasks", "cpu_tasks", "batched_tasks", "host_tasks",
/// "failed_tasks", "host_driven_controls", "bytes_uploaded" and "bytes_downloaded".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_runtime_count(
    runtime: *const cutask_runtime,
    name: *const c_char,
    value: *mut u64,
) -> cutask_status {
    out!(value).answer(|| {
        let runtime = &handle!(runtime).0;
        let (report, now) = (runtime.report(), runtime.counters());
        let all = [
            ("devices", report.devices().len() as u64),
            ("in_flight", now.in_flight() as u64),
            ("held", now.held() as u64),
            ("gpu_tasks", report.gpu_tasks()),
            ("cpu_tasks", report.cpu_tasks()),
            ("batched_tasks", report.batched_tasks()),
            ("host_tasks", report.host_tasks()),
            ("failed_tasks", report.failed_tasks()),
            ("host_driven_controls", report.host_driven_controls()),
            ("bytes_uploaded", report.bytes_uploaded()),
            ("bytes_downloaded", report.bytes_downloaded()),
        ];
        choice(text!(name), &all)
    })
}

/// The bytes of a place's memory that are "live", "cached" or "pinned", their "peak" or "budget", or the totals "moved_in"
/// and "moved_out".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_runtime_usage(
    runtime: *const cutask_runtime,
    place: *const cutask_place,
    name: *const c_char,
    value: *mut u64,
) -> cutask_status {
    out!(value).answer(|| {
        let usage = handle!(runtime).0.usage(&handle!(place).0)?;
        let all = [
            ("live", usage.live() as u64),
            ("cached", usage.cached() as u64),
            ("pinned", usage.pinned() as u64),
            ("peak", usage.peak() as u64),
            ("budget", usage.budget() as u64),
            ("moved_in", usage.moved_in()),
            ("moved_out", usage.moved_out()),
        ];
        choice(text!(name), &all)
    })
}

/// The "ordinal", "memory", "processors", "max_shared_memory" or "compute_capability" of what runs a place's tasks. The
/// last is 90 for 9.0, and 0 on the CPU.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_runtime_device_of(
    runtime: *const cutask_runtime,
    place: *const cutask_place,
    name: *const c_char,
    value: *mut u64,
) -> cutask_status {
    out!(value).answer(|| {
        let device = handle!(runtime).0.device_of(&handle!(place).0)?;
        let all = [
            ("ordinal", device.ordinal() as u64),
            ("memory", device.memory() as u64),
            ("processors", device.processors().into()),
            ("max_shared_memory", device.max_shared_memory().into()),
            (
                "compute_capability",
                device.compute_capability().map_or(0, |(major, minor)| 10 * major + minor).into(),
            ),
        ];
        choice(text!(name), &all)
    })
}
