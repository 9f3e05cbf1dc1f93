//! Where tasks run and data lies.

/// A driver call that has to succeed.
macro_rules! cuda {
    ($name:ident($($argument:expr),*)) => {
        // SAFETY: handles and device memory are the test's own, and pointers are to locals.
        unsafe { cudarc::driver::sys::$name($($argument),*) }.result().expect(stringify!($name))
    };
}

mod across;
mod any;
mod composite;
mod data_places;
mod direct;
#[cfg(target_os = "linux")]
mod fake_machines;
mod gpu_contexts;
mod host;
mod kernels;
mod split;

use cutask::{Backend, Builder, Place, Runtime};

fn on_gpu() -> Builder {
    Runtime::builder().backend(Backend::Cuda).gpus([0])
}

/// The bytes that have been copied to a device so far.
fn moved_in(runtime: &Runtime, device: usize) -> u64 {
    runtime.usage(&Place::device(device)).unwrap().moved_in()
}

fn live(runtime: &Runtime, place: &Place) -> usize {
    runtime.usage(place).unwrap().live()
}

/// This thread's `CUcontext`. It needs a GPU.
fn current_context() -> usize {
    let mut context = std::ptr::null_mut();
    cuda!(cuCtxGetCurrent(&mut context));
    context as usize
}
