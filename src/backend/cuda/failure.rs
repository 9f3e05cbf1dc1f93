//! What a driver call's error code means.

use std::ffi::CStr;
use std::{fmt, ptr};

use super::abi::code;
use super::api::Api;
use crate::error::{Error, ErrorKind};

/// A driver call that did not succeed. It costs nothing until it becomes an [`Error`].
#[derive(Clone, Copy)]
pub(super) struct Failure {
    pub api: &'static Api,
    pub call: &'static str,
    pub code: u32,
}

impl Failure {
    pub fn kind(self) -> ErrorKind {
        match self.code {
            code::OUT_OF_MEMORY => ErrorKind::OutOfMemory,
            // After one of these, every call in the context fails.
            code::DEINITIALIZED
            | code::ECC_UNCORRECTABLE
            | code::NVLINK_UNCORRECTABLE
            | code::CONTAINED
            | code::ILLEGAL_ADDRESS
            | code::LAUNCH_TIMEOUT
            | code::CONTEXT_IS_DESTROYED
            | code::ASSERT
            | code::HARDWARE_STACK_ERROR
            | code::ILLEGAL_INSTRUCTION
            | code::MISALIGNED_ADDRESS
            | code::INVALID_ADDRESS_SPACE
            | code::INVALID_PC
            | code::LAUNCH_FAILED
            | code::TENSOR_MEMORY_LEAK
            | code::MPS_CLIENT_TERMINATED
            | code::EXTERNAL_DEVICE => ErrorKind::DeviceFault,
            _ => ErrorKind::Driver,
        }
    }

    /// The error of a call that waits for work: whatever the code, the work's fate is unknown.
    #[cold]
    pub fn into_fault(self) -> Error {
        Error::driver(ErrorKind::DeviceFault, self.code, self.to_string())
    }

    fn name_and_text(self) -> Option<(&'static CStr, &'static CStr)> {
        let (mut name, mut text) = (ptr::null(), ptr::null());
        // SAFETY: both calls take any code, and give a static C string or null.
        unsafe {
            self.api.cuGetErrorName(self.code, &mut name).ok()?;
            self.api.cuGetErrorString(self.code, &mut text).ok()?;
            (!name.is_null() && !text.is_null()).then(|| (CStr::from_ptr(name), CStr::from_ptr(text)))
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} failed with ", self.call.trim_end_matches("_v2"))?;
        match self.name_and_text() {
            Some((name, text)) => write!(f, "{} ({})", name.to_string_lossy(), text.to_string_lossy()),
            None => write!(f, "code {}", self.code),
        }
    }
}

impl From<Failure> for Error {
    #[cold]
    fn from(failure: Failure) -> Self {
        Self::driver(failure.kind(), failure.code, failure.to_string())
    }
}
