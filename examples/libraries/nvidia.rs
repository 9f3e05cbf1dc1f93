//! cuRAND, cuFFT and CUB on a task's stream. They are loaded at run time, so that the example also builds without them.

use std::ffi::{c_int, c_void};
use std::process::Command;
use std::ptr::null_mut;

use cutask::{BoxError, Complex, Span, SpanMut, StreamContext};
use libloading::Library;

type Result<T = ()> = std::result::Result<T, BoxError>;
type Handle = *mut c_void;

const CURAND_RNG_PSEUDO_PHILOX4_32_10: c_int = 161;
const CUFFT_R2C: c_int = 0x2a;

/// Calls a function that returns a status.
macro_rules! call {
    ($library:expr, $name:ident($($argument:expr => $type:ty),*)) => {
        match $library.get::<unsafe extern "C" fn($($type),*) -> c_int>(stringify!($name))?($($argument),*) {
            0 => {}
            status => return Err(format!("{} failed with status {status}", stringify!($name)).into()),
        }
    };
}

/// They stay loaded, as they leave exit handlers behind.
#[derive(Clone, Copy)]
pub struct Libraries {
    curand: &'static Library,
    cufft: &'static Library,
    cub: &'static Library,
}

/// Destroys a library's handle when it is dropped.
struct Cleanup(Option<Box<dyn FnOnce() -> Result + Send + Sync>>);

impl Drop for Cleanup {
    fn drop(&mut self) {
        self.0.take().map(|destroy| destroy());
    }
}

/// Has `destroy` called once the task's work is over.
fn afterwards(context: &StreamContext<'_>, destroy: impl FnOnce() -> Result + Send + Sync + 'static) {
    context.keep(Cleanup(Some(Box::new(destroy))));
}

impl Libraries {
    /// Blocks. A program of your own would compile `sort.cu` in its `build.rs`.
    pub fn load() -> Result<Self> {
        let (folder, toolkit) =
            (tempfile::tempdir()?, std::env::var("CUDA_HOME").unwrap_or("/usr/local/cuda".into()));
        let missing = |error| format!("{error}; set CUDA_HOME to a CUDA toolkit, which is not at {toolkit}");
        std::fs::write(folder.path().join("sort.cu"), include_str!("sort.cu"))?;
        let mut nvcc = Command::new(format!("{toolkit}/bin/nvcc"));
        nvcc.current_dir(&folder).args([
            "-arch=native",
            "-shared",
            "-Xcompiler=-fPIC",
            "sort.cu",
            "-o",
            "sort.so",
        ]);
        if !nvcc.status().map_err(|error| missing(error.to_string()))?.success() {
            return Err("nvcc cannot compile sort.cu".into());
        }
        let open = |file: String| -> Result<&'static Library> {
            // SAFETY: they are NVIDIA's libraries, and the one that has just been built.
            Ok(Box::leak(Box::new(
                unsafe { Library::new(file) }.map_err(|error| missing(error.to_string()))?,
            )))
        };
        Ok(Self {
            curand: open(format!("{toolkit}/lib64/libcurand.so"))?,
            cufft: open(format!("{toolkit}/lib64/libcufft.so"))?,
            cub: open(format!("{}/sort.so", folder.path().display()))?,
        })
    }

    /// # Safety
    /// For all three: the stream and the spans are the running task's, and the outputs have room.
    pub unsafe fn uniform(self, context: &StreamContext<'_>, stream: Handle, out: SpanMut<f32>) -> Result {
        let mut generator = null_mut();
        // SAFETY: the types are those of `curand.h`, and the generator outlives its work.
        unsafe {
            call!(self.curand, curandCreateGenerator(&mut generator => *mut Handle, CURAND_RNG_PSEUDO_PHILOX4_32_10 => c_int));
            let address = generator as usize;
            afterwards(context, move || {
                call!(self.curand, curandDestroyGenerator(address => usize));
                Ok(())
            });
            call!(self.curand, curandSetStream(generator => Handle, stream => Handle));
            call!(self.curand, curandGenerateUniform(generator => Handle, out.address() => u64, out.len() => usize));
        }
        Ok(())
    }

    /// # Safety
    /// As for `uniform`. cuFFT may write its input.
    pub unsafe fn transform(
        self,
        context: &StreamContext<'_>,
        stream: Handle,
        x: SpanMut<f32>,
        out: SpanMut<Complex<f32>>,
    ) -> Result {
        let mut plan = 0;
        // SAFETY: the types are those of `cufft.h`, and the plan outlives its work.
        unsafe {
            call!(self.cufft, cufftPlan1d(&mut plan => *mut c_int, x.len().try_into()? => c_int, CUFFT_R2C => c_int, 1 => c_int));
            afterwards(context, move || {
                call!(self.cufft, cufftDestroy(plan => c_int));
                Ok(())
            });
            call!(self.cufft, cufftSetStream(plan => c_int, stream => Handle));
            call!(self.cufft, cufftExecR2C(plan => c_int, x.address() => u64, out.address() => u64));
        }
        Ok(())
    }

    /// # Safety
    /// As for `uniform`.
    pub unsafe fn sort(
        self,
        context: &StreamContext<'_>,
        stream: Handle,
        x: Span<f32>,
        out: SpanMut<f32>,
    ) -> Result {
        let (mut bytes, len) = (0, x.len().try_into()?);
        let sort = |scratch: u64, bytes: &mut usize| -> Result {
            // SAFETY: the types are those of sort.cu.
            unsafe {
                call!(self.cub, sort_keys(scratch => u64, bytes => *mut usize, x.address() => u64, out.address() => u64, len => c_int, stream => Handle));
            }
            Ok(())
        };
        sort(0, &mut bytes)?;
        sort(context.scratch::<u8>(bytes)?.address(), &mut bytes)
    }
}
