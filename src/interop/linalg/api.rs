//! The cuBLAS and cuSOLVER libraries, and their errors.

use std::ffi::{c_char, c_int, c_void};

use crate::error::{Error, ErrorKind, Result};
use crate::nvidia::{Locator, Package, copy_string, functions};

pub(super) type Handle = *mut c_void;
pub(super) type Status = c_int;
/// A side, a fill mode, an operation, a kind of diagonal, a type, an algorithm or a property.
pub(super) type Flag = c_int;
type Int = c_int;
// These point to the element type that the function's name or arguments have.
type In = *const c_void;
type Out = *mut c_void;

functions! {
    // SAFETY: the types are those of `cublas_api.h`.
    pub(super) unsafe struct Blas {
        create = cublasCreate_v2(*mut Handle) -> Status;
        destroy = cublasDestroy_v2(Handle) -> Status;
        set_stream = cublasSetStream_v2(Handle, *mut c_void) -> Status;
        set_workspace = cublasSetWorkspace_v2(Handle, Out, usize) -> Status;
        property = cublasGetProperty(Flag, *mut Int) -> Status;
        status_string = cublasGetStatusString(Status) -> *const c_char;

        gemm = cublasGemmEx(Handle, Flag, Flag, Int, Int, Int, In, In, Flag, Int, In, Flag, Int, In, Out, Flag, Int, Flag, Flag) -> Status;
        gemm_batched = cublasGemmStridedBatchedEx(
            Handle, Flag, Flag, Int, Int, Int, In, In, Flag, Int, i64, In, Flag, Int, i64, In, Out, Flag, Int, i64, Int, Flag, Flag,
        ) -> Status;
        ssyrk = cublasSsyrk_v2(Handle, Flag, Flag, Int, Int, In, In, Int, In, Out, Int) -> Status;
        dsyrk = cublasDsyrk_v2(Handle, Flag, Flag, Int, Int, In, In, Int, In, Out, Int) -> Status;
        strsm = cublasStrsm_v2(Handle, Flag, Flag, Flag, Flag, Int, Int, In, In, Int, Out, Int) -> Status;
        dtrsm = cublasDtrsm_v2(Handle, Flag, Flag, Flag, Flag, Int, Int, In, In, Int, Out, Int) -> Status;
        strmm = cublasStrmm_v2(Handle, Flag, Flag, Flag, Flag, Int, Int, In, In, Int, In, Int, Out, Int) -> Status;
        dtrmm = cublasDtrmm_v2(Handle, Flag, Flag, Flag, Flag, Int, Int, In, In, Int, In, Int, Out, Int) -> Status;
    }
}

functions! {
    // SAFETY: the types are those of `cusolverDn.h` and `cusolver_common.h`.
    pub(super) unsafe struct Solver {
        create = cusolverDnCreate(*mut Handle) -> Status;
        destroy = cusolverDnDestroy(Handle) -> Status;
        set_stream = cusolverDnSetStream(Handle, *mut c_void) -> Status;
        property = cusolverGetProperty(Flag, *mut Int) -> Status;

        spotrf_size = cusolverDnSpotrf_bufferSize(Handle, Flag, Int, Out, Int, *mut Int) -> Status;
        dpotrf_size = cusolverDnDpotrf_bufferSize(Handle, Flag, Int, Out, Int, *mut Int) -> Status;
        spotrf = cusolverDnSpotrf(Handle, Flag, Int, Out, Int, Out, Int, *mut Int) -> Status;
        dpotrf = cusolverDnDpotrf(Handle, Flag, Int, Out, Int, Out, Int, *mut Int) -> Status;
    }
}

/// The functions that both libraries have for their handles.
pub(super) struct Lifecycle {
    pub create: unsafe extern "C" fn(*mut Handle) -> Status,
    pub destroy: unsafe extern "C" fn(Handle) -> Status,
    pub set_stream: unsafe extern "C" fn(Handle, *mut c_void) -> Status,
}

pub(super) trait Library: Sized + Sync + 'static {
    const PACKAGE: Package;

    fn locator() -> &'static Locator<Self>;
    /// The major version of the CUDA that this copy was built for, if it tells.
    fn cuda_major(&self) -> Option<u32>;
    fn lifecycle(&self) -> Lifecycle;
    fn check(&self, status: Status) -> Result<()>;
}

fn major_version(property: unsafe extern "C" fn(Flag, *mut Int) -> Status) -> Option<u32> {
    const MAJOR_VERSION: Flag = 0;
    let mut major = 0;
    // SAFETY: the pointer is to a local, and the call needs no handle.
    let status = unsafe { property(MAJOR_VERSION, &mut major) };
    u32::try_from(major).ok().filter(|_| status == 0)
}

impl Library for Blas {
    const PACKAGE: Package = Package {
        name: "cuBLAS",
        purpose: "linear algebra on a GPU",
        variable: "CUTASK_CUBLAS",
        files: &[("libcublas.so.13", Some(13)), ("libcublas.so.12", Some(12)), ("libcublas.so", None)],
        wheel_folder: "cublas",
        pip_12: "nvidia-cublas-cu12",
        pip_13: "nvidia-cublas",
        conda: "libcublas",
    };

    fn locator() -> &'static Locator<Self> {
        static LOCATOR: Locator<Blas> = Locator::new(Blas::PACKAGE, Blas::load);
        &LOCATOR
    }

    fn cuda_major(&self) -> Option<u32> {
        major_version(self.property)
    }

    fn lifecycle(&self) -> Lifecycle {
        Lifecycle { create: self.create, destroy: self.destroy, set_stream: self.set_stream }
    }

    fn check(&self, status: Status) -> Result<()> {
        let kind = match status {
            0 => return Ok(()),
            3 => ErrorKind::OutOfMemory,
            8 | 15 => ErrorKind::Unsupported,
            _ => ErrorKind::Driver,
        };
        // SAFETY: it takes any status, and returns a C string in static memory.
        let text = unsafe { copy_string((self.status_string)(status)) }.unwrap_or_default();
        Err(Error::new(kind, format!("cuBLAS failed with status {status}, {text}")))
    }
}

impl Library for Solver {
    const PACKAGE: Package = Package {
        name: "cuSOLVER",
        purpose: "a factorisation on a GPU",
        variable: "CUTASK_CUSOLVER",
        // Its version is one behind CUDA's.
        files: &[("libcusolver.so.12", Some(13)), ("libcusolver.so.11", Some(12)), ("libcusolver.so", None)],
        wheel_folder: "cusolver",
        pip_12: "nvidia-cusolver-cu12",
        pip_13: "nvidia-cusolver",
        conda: "libcusolver",
    };

    fn locator() -> &'static Locator<Self> {
        static LOCATOR: Locator<Solver> = Locator::new(Solver::PACKAGE, Solver::load);
        &LOCATOR
    }

    fn cuda_major(&self) -> Option<u32> {
        major_version(self.property).map(|major| major + 1)
    }

    fn lifecycle(&self) -> Lifecycle {
        Lifecycle { create: self.create, destroy: self.destroy, set_stream: self.set_stream }
    }

    fn check(&self, status: Status) -> Result<()> {
        let (kind, text) = match status {
            0 => return Ok(()),
            1 => (ErrorKind::Driver, "it could not be initialised; check that it suits the driver"),
            2 => (ErrorKind::OutOfMemory, "it could not allocate memory"),
            3 => (ErrorKind::Driver, "it was given an invalid value"),
            4 | 9 => (ErrorKind::Unsupported, "it does not support this call on this device"),
            6 => (ErrorKind::Driver, "a kernel did not launch"),
            _ => (ErrorKind::Driver, "see `cusolverStatus_t`"),
        };
        Err(Error::new(kind, format!("cuSOLVER failed with status {status}, {text}")))
    }
}
