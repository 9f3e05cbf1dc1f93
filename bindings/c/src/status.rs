//! The boundary: each call's status, the thread's last error, and its call site.

use std::cell::{Cell, RefCell};
use std::ffi::{CString, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;

use cutask::dynamic::SourceLine;
use cutask::{Error, ErrorKind, Result};
use cutask_bindings::process::is_forked;

/// How a call or a task has ended. A task that fails because its input failed has the status of the first cause. Later
/// versions may add errors.
pub type cutask_status = c_int;

pub const CUTASK_OK: cutask_status = 0;
/// The task has not ended in the time that `cutask_task_wait` was given. It is no failure, and has no text.
pub const CUTASK_PENDING: cutask_status = 1;
/// The call breaks a rule: a null handle, an aliased write, a bad grid, data of the wrong type.
pub const CUTASK_ERROR_INVALID_INPUT: cutask_status = 2;
/// Data was read before anything wrote it.
pub const CUTASK_ERROR_NO_CONTENTS: cutask_status = 3;
/// The GPU, device or library that was asked for is not there.
pub const CUTASK_ERROR_UNAVAILABLE: cutask_status = 4;
/// The place or the recording cannot take this task.
pub const CUTASK_ERROR_UNSUPPORTED: cutask_status = 5;
/// CUDA source did not compile, or an image did not load.
pub const CUTASK_ERROR_COMPILE: cutask_status = 6;
/// A kernel's signature disagrees with its CUDA code.
pub const CUTASK_ERROR_SIGNATURE: cutask_status = 7;
/// Device, pinned or ordinary memory ran out.
pub const CUTASK_ERROR_OUT_OF_MEMORY: cutask_status = 8;
/// Too many tasks are waiting on the host.
pub const CUTASK_ERROR_OVERLOADED: cutask_status = 9;
/// A driver call failed. The device is still usable.
pub const CUTASK_ERROR_DRIVER: cutask_status = 10;
/// The device has failed and stays failed.
pub const CUTASK_ERROR_DEVICE_FAULT: cutask_status = 11;
/// A callback or a block has failed.
pub const CUTASK_ERROR_TASK: cutask_status = 12;
/// The task's flow was cancelled.
pub const CUTASK_ERROR_CANCELLED: cutask_status = 13;
/// A block or a callback waited for something that waits for it.
pub const CUTASK_ERROR_DEADLOCK: cutask_status = 14;
/// A task would have to wait, and cannot, because its stream is being captured.
pub const CUTASK_ERROR_NOT_READY: cutask_status = 15;
/// The runtime has been shut down, or the process is exiting.
pub const CUTASK_ERROR_SHUTDOWN: cutask_status = 16;
/// A flow's or a shutdown's deadline has passed.
pub const CUTASK_ERROR_TIMEOUT: cutask_status = 17;
/// A bug in cutask.
pub const CUTASK_ERROR_PANIC: cutask_status = 18;

thread_local! {
    static LAST: RefCell<Option<(Error, CString)>> = const { RefCell::new(None) };
    static FAILURES: Cell<u64> = const { Cell::new(0) };
    static SITE: Cell<Option<SourceLine>> = const { Cell::new(None) };
}

fn status_of(error: &Error) -> cutask_status {
    match error.kind() {
        ErrorKind::InvalidInput => CUTASK_ERROR_INVALID_INPUT,
        ErrorKind::NoContents => CUTASK_ERROR_NO_CONTENTS,
        ErrorKind::Unavailable => CUTASK_ERROR_UNAVAILABLE,
        ErrorKind::Unsupported => CUTASK_ERROR_UNSUPPORTED,
        ErrorKind::Compile => CUTASK_ERROR_COMPILE,
        ErrorKind::Signature => CUTASK_ERROR_SIGNATURE,
        ErrorKind::OutOfMemory => CUTASK_ERROR_OUT_OF_MEMORY,
        ErrorKind::Overloaded => CUTASK_ERROR_OVERLOADED,
        ErrorKind::Driver => CUTASK_ERROR_DRIVER,
        ErrorKind::DeviceFault => CUTASK_ERROR_DEVICE_FAULT,
        ErrorKind::Cancelled => CUTASK_ERROR_CANCELLED,
        ErrorKind::Deadlock => CUTASK_ERROR_DEADLOCK,
        ErrorKind::NotReady => CUTASK_ERROR_NOT_READY,
        ErrorKind::Shutdown => CUTASK_ERROR_SHUTDOWN,
        ErrorKind::Timeout => CUTASK_ERROR_TIMEOUT,
        _ => CUTASK_ERROR_TASK,
    }
}

/// Runs the work of an exported function.
#[inline]
pub fn call(work: impl FnOnce() -> Result<()>) -> cutask_status {
    static UNKNOWN: LazyLock<SourceLine> = LazyLock::new(|| SourceLine::new("a call from C", 0));
    if is_forked() {
        return fail(Error::of_kind(
            ErrorKind::Unavailable,
            "cutask was used before this process was forked; call `exec`",
        ));
    }
    match catch_unwind(AssertUnwindSafe(|| SITE.get().unwrap_or_else(|| *UNKNOWN).enter(work))) {
        Ok(result) => result.map_or_else(fail, |()| CUTASK_OK),
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
            fail(Error::other(format!(
                "cutask has panicked, which is a bug: {}",
                text.unwrap_or("no message")
            )));
            CUTASK_ERROR_PANIC
        }
    }
}

#[cold]
fn fail(error: Error) -> cutask_status {
    let (status, text) = (status_of(&error), c_string(error.to_string()));
    FAILURES.set(FAILURES.get() + 1);
    // A thread that is ending has nowhere to keep the text.
    drop(LAST.try_with(|last| last.replace(Some((error, text)))));
    status
}

pub fn c_string(text: String) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

/// Runs a callback. If it returns the status of a call that has failed inside it, that call's error is the result.
pub fn outcome(callback: impl FnOnce() -> c_int) -> Result<()> {
    let before = FAILURES.get();
    let returned = callback();
    if returned == 0 {
        return Ok(());
    }
    let last = LAST.try_with(|last| last.borrow().as_ref().map(|(error, _)| error.clone())).ok().flatten();
    let own = || Error::of_kind(ErrorKind::Task, format!("its callback returned {returned}"));
    Err(match last.filter(|_| FAILURES.get() != before) {
        Some(error) if status_of(&error) == returned => error,
        Some(error) => Error::of_kind(ErrorKind::Task, format!("{}, after this error: {error}", own())),
        None => own(),
    })
}

/// The text of this thread's last failure, which lasts until its next one. Before the first it is empty.
#[unsafe(no_mangle)]
pub extern "C" fn cutask_last_error() -> *const c_char {
    let text = LAST.try_with(|last| last.borrow().as_ref().map(|(_, text)| text.as_ptr()));
    text.ok().flatten().unwrap_or(c"".as_ptr())
}

/// Names a line in the errors and traces of this thread's later calls, or none if `file` is null. Each distinct one is
/// kept for good.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_set_call_site(file: *const c_char, line: u32) -> cutask_status {
    call(|| {
        SITE.set(optional!(text, file).map(|file| SourceLine::new(file, line)));
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_is_a_status() {
        assert_eq!(call(|| panic!("on\0purpose")), CUTASK_ERROR_PANIC);
        // SAFETY: the text lasts until the next failure.
        let text = unsafe { std::ffi::CStr::from_ptr(cutask_last_error()) };
        assert!(text.to_str().unwrap().ends_with("bug: on\\0purpose"));
    }
}
