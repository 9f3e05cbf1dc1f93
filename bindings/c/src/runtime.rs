//! Runtimes.

use std::ffi::{c_char, c_void};
use std::sync::Arc;
use std::time::Duration;

use cutask::{Backend, Runtime, dynamic};
use cutask_bindings::logging;
use cutask_bindings::process::is_forked;
use parking_lot::Mutex;

use crate::callback::{User, cutask_drop_fn};
use crate::data::{cutask_data, cutask_dtype, dtype_of};
use crate::downloads;
use crate::flow::cutask_flow;
use crate::handle;
use crate::kernel::cutask_kernel;
use crate::place::cutask_place;
use crate::status::{c_string, call, cutask_status};
use crate::task::{block_on, cutask_task};

/// `CU_STREAM_LEGACY`.
const DEFAULT_STREAM: usize = 1;

/// Owns the devices: all GPUs, or the CPU if there is none.
pub struct cutask_runtime(pub Arc<Runtime>);

/// Is given a warning, such as why no GPU can be used. It must not block or call cutask.
pub type cutask_log_fn = Option<unsafe extern "C" fn(user: *mut c_void, text: *const c_char)>;

static LOGGER: Mutex<(cutask_log_fn, usize)> = Mutex::new((None, 0));

fn warn(text: String) {
    match *LOGGER.lock() {
        // SAFETY: it came with this pointer, and the lock keeps it from being replaced meanwhile.
        (Some(log), user) => unsafe { log(user as _, c_string(text).as_ptr()) },
        (None, _) => {
            drop(std::io::Write::write_all(&mut std::io::stderr(), format!("cutask: {text}\n").as_bytes()))
        }
    }
}

/// Sends the process's warnings to `log`, or to standard error again if that is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_set_logger(log: cutask_log_fn, user: *mut c_void) -> cutask_status {
    call(|| {
        *LOGGER.lock() = (log, user.expose_provenance());
        Ok(())
    })
}

/// The number of GPUs that can be used, or 0 on any trouble. Its first call can take seconds.
#[unsafe(no_mangle)]
pub extern "C" fn cutask_device_count() -> usize {
    if is_forked() { 0 } else { std::panic::catch_unwind(cutask::device_count).unwrap_or(0) }
}

/// Starts a runtime, and blocks. `options` is empty, or like "backend=host,shuffle=1".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_runtime_new(
    options: *const c_char,
    runtime: *mut *mut cutask_runtime,
) -> cutask_status {
    out!(runtime).make(|| {
        logging::start(warn);
        Ok(cutask_runtime(Arc::new(block_on(crate::options::builder(text!(options))?.build())?)))
    })
}

/// Opens a flow on the first device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_runtime_flow(
    runtime: *const cutask_runtime,
    flow: *mut *mut cutask_flow,
) -> cutask_status {
    out!(flow).make(|| Ok(handle!(runtime).0.flow().into()))
}

/// Compiles, checks and loads a kernel or a map, so that its first launch does not wait.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_runtime_prepare(
    runtime: *const cutask_runtime,
    kernel: *const cutask_kernel,
    task: *mut *mut cutask_task,
) -> cutask_status {
    let task = out!(task);
    call(|| {
        let prepared = handle!(kernel).kernel.prepare(&handle!(runtime).0);
        task.put(|| handle::new(cutask_task::new(prepared)));
        Ok(())
    })
}

/// Zeroed data whose host copy is pinned, so that devices copy it at full speed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_runtime_pinned(
    runtime: *const cutask_runtime,
    dtype: cutask_dtype,
    rank: usize,
    shape: *const usize,
    data: *mut *mut cutask_data,
) -> cutask_status {
    out!(data).make(|| {
        dynamic::Data::pinned(&handle!(runtime).0, dtype_of(dtype)?, axes!(shape, rank)).map(Into::into)
    })
}

/// Borrows your memory at `place`, or on the host if that is null, with no copy. On a GPU its tasks come after the work
/// that is now on the stream `producer`, where null is the default stream.
///
/// Leave the memory alone until it has been written back: by `cutask_data_give_back`, by a shutdown, or after the last
/// handle is released. `drop(user)` tells that it is no longer used.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_runtime_adopt(
    runtime: *const cutask_runtime,
    place: *const cutask_place,
    dtype: cutask_dtype,
    rank: usize,
    shape: *const usize,
    memory: *mut c_void,
    producer: *mut c_void,
    user: *mut c_void,
    drop: cutask_drop_fn,
    data: *mut *mut cutask_data,
) -> cutask_status {
    let owner = User::new(user, drop);
    out!(data).make(|| {
        let (runtime, dtype, shape) = (&handle!(runtime).0, dtype_of(dtype)?, axes!(shape, rank));
        let place = optional!(handle, place).map_or_else(cutask::Place::host, |it| it.0.data_place());
        runtime.device_of(&place)?;
        let (device, address, on_gpu) =
            (place.device_index(), memory as u64, runtime.backend() == Backend::Cuda);
        if on_gpu && !shape.contains(&0) && dynamic::device_of_address(runtime, address) != device {
            return Err(
                name!(memory).refuse("is not the ordinary memory of `place`; pass the place where it lies")
            );
        }
        let producer = on_gpu.then(|| producer.addr().max(DEFAULT_STREAM) as _);
        // SAFETY: the memory and the stream are the caller's promise.
        let data = unsafe {
            match device {
                Some(device) => {
                    dynamic::adopt_device(runtime, device, address, dtype, shape, owner, producer)
                }
                None => dynamic::adopt_host(runtime, address, dtype, shape, owner),
            }
        };
        data.map(Into::into)
    })
}

/// A fence over every task that has been submitted so far.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_runtime_fence(
    runtime: *const cutask_runtime,
    fence: *mut *mut cutask_task,
) -> cutask_status {
    out!(fence).fence(|| Ok(handle!(runtime).0.fence()))
}

/// Gives cached memory back to the system.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_runtime_trim(
    runtime: *const cutask_runtime,
    task: *mut *mut cutask_task,
) -> cutask_status {
    out!(task).drive(|| {
        let runtime = Arc::clone(&handle!(runtime).0);
        Ok(async move {
            runtime.trim().await;
            Ok(())
        })
    })
}

/// Refuses new tasks, waits for all others, and writes adopted memory back. Its task fails with the first failure that
/// nobody has seen. By its end, callbacks whose handles you have released are dropped, unless their device has failed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_runtime_shutdown(
    runtime: *const cutask_runtime,
    task: *mut *mut cutask_task,
) -> cutask_status {
    out!(task).drive(|| {
        let runtime = Arc::clone(&handle!(runtime).0);
        Ok(async move { downloads::after(&runtime, runtime.shutdown().await).await })
    })
}

/// The same, but at the deadline it stops every task that is on the host, and fails with `CUTASK_ERROR_TIMEOUT`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_runtime_shutdown_within(
    runtime: *const cutask_runtime,
    milliseconds: u32,
    task: *mut *mut cutask_task,
) -> cutask_status {
    out!(task).drive(|| {
        let runtime = Arc::clone(&handle!(runtime).0);
        let limit = Duration::from_millis(milliseconds.into());
        Ok(async move { downloads::after(&runtime, runtime.shutdown_within(limit).await).await })
    })
}
