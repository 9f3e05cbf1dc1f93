//! What a communicator shares with its tasks and its watchdog.

use std::ffi::c_void;
use std::sync::OnceLock;
use std::time::Duration;

use parking_lot::Mutex;

use super::handle::Handle;
use super::operation::Operation;
use super::progress::{Point, Progress};
use crate::error::{Error, ErrorKind, Result};

pub(super) struct Session {
    pub timeout: Duration,
    /// Always set before an abort, so whoever sees the work end early finds it.
    failure: OnceLock<Error>,
    /// Absent on the CPU, and at the end.
    handle: Mutex<Option<Handle>>,
    /// Absent on the CPU.
    progress: Option<Progress>,
}

impl Session {
    pub fn new(timeout: Duration, gpu: Option<(Handle, Progress)>) -> Self {
        let (handle, progress) = gpu.unzip();
        Self { timeout, failure: OnceLock::new(), handle: Mutex::new(handle), progress }
    }

    /// The first failure, if there is one.
    pub fn health(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |failure| Err(failure.clone()))
    }

    /// Breaks the communicator, and returns its first failure.
    pub fn fail(&self, error: Error) -> Error {
        self.failure.get_or_init(|| error).clone()
    }

    /// Puts the operation on the stream, or on the CPU does it. Blocks.
    ///
    /// # Safety
    /// The caller is a stream task at the communicator's place, whose closure keeps `self`. The spans are
    /// its own and fit the operation, the last operation has ended, and the other ranks' operations match.
    pub unsafe fn issue(&self, operation: &Operation, stream: Option<*mut c_void>) -> Result<()> {
        let mut slot = self.handle.lock();
        self.health()?;
        let (Some(handle), Some(progress), Some(stream)) = (slot.as_mut(), &self.progress, stream) else {
            // Only a failure takes the handle away while there are tasks, so this is the CPU.
            // SAFETY: spans are host memory there, and with its one rank they have one length.
            unsafe { operation.copy() };
            return Ok(());
        };
        progress.reset();
        // SAFETY: by the caller's promise, and below the call settles or the handle is dropped.
        let started =
            unsafe { progress.mark(Point::Start, stream).and_then(|()| handle.start(operation, stream)) };
        // The first operation of each kind connects to the peers, so it can wait for them here.
        if let Err(error) = started.and_then(|()| handle.settle(|| self.check_time())) {
            let failure = self.fail(error);
            // Until the abort returns, NCCL could still launch on the stream.
            *slot = None;
            return Err(failure);
        }
        // The driver can block, and the watchdog has to be able to abort meanwhile.
        drop(slot);
        // SAFETY: by the caller's promise.
        unsafe { progress.mark(Point::End, stream) }.map_err(|error| self.fail(error))
    }

    /// How an operation went whose work has left the stream.
    pub fn verdict(&self) -> Result<()> {
        self.health()?;
        let polled = self.handle.lock().as_mut().map(Handle::poll).transpose();
        polled.map_err(|error| self.fail(error)).and_then(|_| self.health())
    }

    /// Fails if the communicator has to be aborted.
    pub fn inspect(&self) -> Result<()> {
        self.check_time()?;
        // A task that holds the handle looks for itself.
        let polled = self.handle.try_lock().and_then(|mut slot| slot.as_mut().map(Handle::poll));
        polled.transpose().map(drop)
    }

    /// Waits for a task that is using the handle.
    pub fn take_handle(&self) -> Option<Handle> {
        self.handle.lock().take()
    }

    fn check_time(&self) -> Result<()> {
        self.health()?;
        match &self.progress {
            Some(progress) if progress.running_for() >= self.timeout => Err(timed_out(
                self.timeout,
                "an operation did not end",
                "a rank is lost or late, or has submitted something else",
            )),
            _ => Ok(()),
        }
    }
}

pub(super) fn timed_out(timeout: Duration, what: &str, why: &str) -> Error {
    Error::new(
        ErrorKind::Unavailable,
        format!("{what} within the communicator's timeout of {timeout:?}: {why}"),
    )
}
