//! The reasons why CUDA cannot be used.

use super::abi::code;
use super::api::MINIMUM_VERSION;
use super::failure::Failure;

/// Why no GPU can be used. Its message names the cause and the way out.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Unavailable {
    /// The driver's library was not found, or did not load.
    #[error(
        "the CUDA driver library could not be loaded ({reason}); install the NVIDIA driver or, in a \
         container, pass the GPUs in"
    )]
    #[non_exhaustive]
    NoLibrary {
        /// What the system's loader said about each name that was tried.
        reason: String,
    },

    /// The library is the toolkit's stub, which only serves to link against.
    #[error(
        "the CUDA driver library is the toolkit's stub; install the NVIDIA driver and take the `stubs` \
         directory off the library path"
    )]
    StubLibrary,

    /// The library lacks an entry point that its version should have.
    #[error("the CUDA driver library lacks `{name}`; reinstall or update the NVIDIA driver")]
    #[non_exhaustive]
    MissingSymbol {
        /// The entry point.
        name: &'static str,
    },

    /// The driver is older than CUDA 12.0.
    #[error(
        "the driver supports CUDA {}.{}, but {}.{} or later is needed; update the NVIDIA driver",
        version.0, version.1, MINIMUM_VERSION.0, MINIMUM_VERSION.1
    )]
    #[non_exhaustive]
    DriverTooOld {
        /// The newest CUDA version that the driver supports, as major and minor.
        version: (u32, u32),
    },

    /// The library does not go with the kernel module that is running.
    #[error(
        "the CUDA driver library does not match the kernel module (code {code}); reboot if the driver \
         was updated, or take the `compat` directory off the library path"
    )]
    #[non_exhaustive]
    VersionMismatch {
        /// 803, or 804 if the GPU does not support a forward-compatibility library.
        code: u32,
    },

    /// A service that the GPUs need is not running yet.
    #[error(
        "the system is not ready for CUDA; check that the driver's services, such as \
         nvidia-fabricmanager, are running, then restart the program"
    )]
    NotReady,

    /// The driver found no GPU.
    #[error("the CUDA driver found no GPU; check that `nvidia-smi` lists one")]
    NoDevice,

    /// `CUDA_VISIBLE_DEVICES` is set, and the driver shows no GPU.
    #[error(
        "no GPU is visible with CUDA_VISIBLE_DEVICES={visible_devices:?}; unset it, or name a GPU that \
         `nvidia-smi` lists"
    )]
    #[non_exhaustive]
    AllHidden {
        /// The variable's value.
        visible_devices: String,
    },

    /// Another process has the GPU to itself, or its compute mode prohibits all use.
    #[error(
        "the GPU is busy or its compute mode prohibits use; check its processes and compute mode with \
         `nvidia-smi`, or choose another with CUDA_VISIBLE_DEVICES"
    )]
    Busy,

    /// This process was forked from one that had initialised the driver.
    #[error(
        "CUDA cannot be used in a process that was forked after the driver was initialised; fork before \
         the first use, or start the child with exec"
    )]
    Forked,

    /// The driver failed in some other way.
    #[error("the CUDA driver did not start: {message}; check that `nvidia-smi` works")]
    #[non_exhaustive]
    Other {
        /// The `CUresult`.
        code: u32,
        /// The call that failed, and the driver's words for the code.
        message: String,
    },
}

impl Unavailable {
    pub(super) fn from_code(code: u32, message: String) -> Self {
        match code {
            code::STUB_LIBRARY => Self::StubLibrary,
            code::DEVICE_UNAVAILABLE => Self::Busy,
            code::NO_DEVICE => Self::none_visible(),
            code::SYSTEM_NOT_READY => Self::NotReady,
            code::SYSTEM_DRIVER_MISMATCH | code::COMPAT_NOT_SUPPORTED_ON_DEVICE => {
                Self::VersionMismatch { code }
            }
            _ => Self::Other { code, message },
        }
    }

    pub(super) fn from_failure(failure: Failure) -> Self {
        Self::from_code(failure.code, failure.to_string())
    }

    /// The driver interprets the variable. Here it only picks the likelier explanation.
    pub(super) fn none_visible() -> Self {
        match std::env::var_os("CUDA_VISIBLE_DEVICES") {
            Some(value) => Self::AllHidden { visible_devices: value.to_string_lossy().into_owned() },
            None => Self::NoDevice,
        }
    }
}
