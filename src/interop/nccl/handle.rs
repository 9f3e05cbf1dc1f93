//! An `ncclComm_t` in non-blocking mode.

use std::ffi::{c_int, c_void};
use std::mem::{self, offset_of};
use std::time::{Duration, Instant};
use std::{ptr, thread};

use cudarc::nccl::sys::{ncclComm_t, ncclConfig_t};

use super::Id;
use super::api::Api;
use super::operation::Operation;
use crate::error::Result;
use crate::exit;

/// Most calls are over within this time, so it is not slept through.
const SPIN: Duration = Duration::from_micros(500);

/// Dropping it aborts whatever it has in flight, and blocks.
pub(super) struct Handle {
    api: &'static Api,
    comm: ncclComm_t,
}

// SAFETY: any thread may use a communicator, one at a time.
unsafe impl Send for Handle {}

impl Handle {
    /// Starts to connect, on the device of the current context.
    pub fn new(api: &'static Api, id: Id, rank: c_int, size: c_int) -> Result<Self> {
        // SAFETY: it holds only integers and pointers.
        let mut config: ncclConfig_t = unsafe { mem::zeroed() };
        // The form of 2.14, which ends after `blocking` and its padding. NCCL has defaults for the rest.
        (config.size, config.magic, config.version) = (offset_of!(ncclConfig_t, minCTAs), 0xcafe_beef, 21400);
        (config.blocking, config.cgaClusterSize) = (0, c_int::MIN);

        let mut comm = ptr::null_mut();
        // SAFETY: NCCL copies the configuration, and writes the communicator before it returns.
        let status = unsafe { (api.init)(&mut comm, size, id.raw(), rank, &mut config) };
        // An error can leave a communicator too.
        let handle = Self { api, comm };
        api.check(status).map(|_| handle)
    }

    /// Whether the last call is over. It also reports the errors of work in flight, and does not block.
    pub fn poll(&mut self) -> Result<bool> {
        let mut state = 0;
        // SAFETY: the communicator is live, and the pointer is to a local.
        self.api.check(unsafe { (self.api.state)(self.comm, &mut state) })?;
        self.api.check(state)
    }

    /// Blocks until the last call is over, or `go_on` fails.
    pub fn settle(&mut self, mut go_on: impl FnMut() -> Result<()>) -> Result<()> {
        poll_until(|| if self.poll()? { Ok(true) } else { go_on().map(|()| false) })
    }

    /// # Safety
    /// As for [`Operation::start`]. NCCL uses the stream until the call has settled or `self` is dropped.
    pub unsafe fn start(&mut self, operation: &Operation, stream: *mut c_void) -> Result<()> {
        // SAFETY: by the caller's promise, and the communicator is live.
        unsafe { operation.start(self.api, self.comm, stream) }
    }

    /// Lets what has been sent reach the peers, and frees the communicator. Blocks.
    pub fn close(&mut self, go_on: impl FnMut() -> Result<()>) -> Result<()> {
        // SAFETY: the communicator is live.
        self.api.check(unsafe { (self.api.finalize)(self.comm) })?;
        self.settle(go_on)?;
        // SAFETY: the same. What is left is null, which NCCL refuses as an invalid argument.
        self.api.check(unsafe { (self.api.destroy)(mem::take(&mut self.comm)) }).map(drop)
    }
}

/// Blocks.
pub(super) fn poll_until(mut is_over: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while !is_over()? {
        if start.elapsed() < SPIN { thread::yield_now() } else { thread::sleep(SPIN) }
    }
    Ok(())
}

impl Drop for Handle {
    fn drop(&mut self) {
        if !self.comm.is_null() {
            // SAFETY: the communicator is live, and this is its last use.
            exit::slow_call(|| _ = unsafe { (self.api.abort)(self.comm) });
        }
    }
}
