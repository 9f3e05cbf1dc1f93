//! The NCCL library, and its errors.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::path::Path;
use std::ptr;

use cudarc::nccl::sys::{ncclComm_t, ncclConfig_t, ncclDataType_t, ncclRedOp_t, ncclResult_t, ncclUniqueId};

use crate::error::{Error, ErrorKind, Result};
use crate::nvidia::{Locator, Package, copy_string, functions};
use crate::schedule::Scheduler;

/// An `ncclResult_t`.
pub(super) type Status = c_uint;

const SUCCESS: Status = ncclResult_t::ncclSuccess as Status;
const IN_PROGRESS: Status = ncclResult_t::ncclInProgress as Status;
const SYSTEM_ERROR: Status = ncclResult_t::ncclSystemError as Status;
const REMOTE_ERROR: Status = ncclResult_t::ncclRemoteError as Status;

/// 2.18.0, as `ncclGetVersion` gives it.
const OLDEST: c_int = 21800;

const PACKAGE: Package = Package {
    name: "NCCL",
    purpose: "a communicator on a GPU",
    variable: "CUTASK_NCCL",
    files: &[("libnccl.so.2", None), ("libnccl.so", None)],
    wheel_folder: "nccl",
    pip_12: "nvidia-nccl-cu12",
    pip_13: "nvidia-nccl-cu13",
    conda: "nccl",
};

type Source = *const c_void;
type Target = *mut c_void;
type Stream = *mut c_void;

functions! {
    // SAFETY: the types are those of `nccl.h`.
    pub(super) unsafe struct Api {
        version = ncclGetVersion(*mut c_int) -> Status;
        error_string = ncclGetErrorString(Status) -> *const c_char;
        last_error = ncclGetLastError(ncclComm_t) -> *const c_char;
        unique_id = ncclGetUniqueId(*mut ncclUniqueId) -> Status;

        init = ncclCommInitRankConfig(*mut ncclComm_t, c_int, ncclUniqueId, c_int, *mut ncclConfig_t) -> Status;
        state = ncclCommGetAsyncError(ncclComm_t, *mut Status) -> Status;
        finalize = ncclCommFinalize(ncclComm_t) -> Status;
        destroy = ncclCommDestroy(ncclComm_t) -> Status;
        abort = ncclCommAbort(ncclComm_t) -> Status;

        group_start = ncclGroupStart() -> Status;
        group_end = ncclGroupEnd() -> Status;
        all_reduce = ncclAllReduce(Source, Target, usize, ncclDataType_t, ncclRedOp_t, ncclComm_t, Stream) -> Status;
        reduce = ncclReduce(Source, Target, usize, ncclDataType_t, ncclRedOp_t, c_int, ncclComm_t, Stream) -> Status;
        reduce_scatter = ncclReduceScatter(Source, Target, usize, ncclDataType_t, ncclRedOp_t, ncclComm_t, Stream) -> Status;
        broadcast = ncclBroadcast(Source, Target, usize, ncclDataType_t, c_int, ncclComm_t, Stream) -> Status;
        all_gather = ncclAllGather(Source, Target, usize, ncclDataType_t, ncclComm_t, Stream) -> Status;
        send = ncclSend(Source, usize, ncclDataType_t, c_int, ncclComm_t, Stream) -> Status;
        receive = ncclRecv(Target, usize, ncclDataType_t, c_int, ncclComm_t, Stream) -> Status;
    }
}

impl Api {
    /// Blocks.
    pub fn find(scheduler: &Scheduler) -> Result<&'static Self> {
        static NCCL: Locator<Api> = Locator::new(PACKAGE, Api::load_recent);
        NCCL.find(scheduler.settings.driver_major, |_| true)
    }

    fn load_recent(file: &Path) -> Result<Self, String> {
        let (api, mut version) = (Self::load(file)?, 0);
        // SAFETY: the pointer is to a local.
        unsafe { (api.version)(&mut version) };
        if version < OLDEST {
            return Err(format!(
                "it is NCCL {}.{}, and 2.18 is needed",
                version / 10000,
                version / 100 % 100
            ));
        }
        Ok(api)
    }

    /// Whether the call is over. Otherwise NCCL goes on with it on a thread of its own.
    pub fn check(&self, status: Status) -> Result<bool> {
        if matches!(status, SUCCESS | IN_PROGRESS) {
            return Ok(status == SUCCESS);
        }
        // SAFETY: both take any argument, and return null or a C string in static memory.
        let (text, last) = unsafe {
            (copy_string((self.error_string)(status)), copy_string((self.last_error)(ptr::null_mut())))
        };
        let mut message = format!("NCCL failed with status {status}, {}", text.unwrap_or_default());
        if let Some(last) = last.filter(|last| !last.trim().is_empty()) {
            message += &format!("; its last warning was \"{}\"", last.trim());
        }
        // A socket that a peer has closed shows as either.
        let lost = matches!(status, SYSTEM_ERROR | REMOTE_ERROR);
        Err(Error::new(if lost { ErrorKind::Unavailable } else { ErrorKind::Driver }, message))
    }
}
