//! Functions, streams and memory that somebody else has made with the driver.

use std::ffi::{CString, c_void};
use std::ptr::null_mut;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use cudarc::driver::sys;
use cutask::dynamic::{self, Argument, Code, DType, Data, Kernel, Stream};
use cutask::{Backend, ErrorKind, Flow, Grid, Place, Result, Runtime};

use super::{array, bump, open, values};
use crate::support::*;

/// A driver call that has to succeed.
macro_rules! cuda {
    ($name:ident($($argument:expr),*)) => {
        // SAFETY: handles and device memory are the caller's own, and pointers are to locals.
        unsafe { sys::$name($($argument),*) }.result().expect(stringify!($name))
    };
}

/// Runs `body` with the first GPU's context current.
fn on_gpu(body: impl AsyncFnOnce(Runtime, Flow) -> Result<()>) {
    test_with(Runtime::builder().backend(Backend::Cuda), async |runtime, flow| {
        let _entered = runtime.enter(&Place::device(0))?;
        body(runtime, flow).await
    });
}

fn new_stream() -> sys::CUstream {
    let mut stream = null_mut();
    cuda!(cuStreamCreate(&mut stream, sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32));
    stream
}

/// Holds the stream up, so that whatever does not wait for it runs too early.
fn dawdle(stream: *mut c_void) {
    extern "C" fn sleep(_: *mut c_void) {
        std::thread::sleep(Duration::from_millis(10));
    }
    cuda!(cuLaunchHostFunc(stream.cast(), Some(sleep), null_mut()));
}

#[test]
#[ignore = "needs a GPU"]
fn a_raw_function_runs_eagerly_and_recorded_and_its_sizes_are_checked() {
    on_gpu(async |runtime, flow| {
        let (ptx, mut module, mut function) =
            (CString::new(include_str!("../modules/store.ptx")).unwrap(), null_mut(), null_mut());
        cuda!(cuModuleLoadData(&mut module, ptx.as_ptr().cast()));
        cuda!(cuModuleGetFunction(&mut function, module, c"store".as_ptr()));
        // SAFETY: it checks the length, and its module is never unloaded.
        let declare = |signature| unsafe { Kernel::new(signature, Code::new().function(function.cast())) };
        let (store, x) = (declare("store(value: u32, x: &mut [u32])")?, array(&[1u32, 2, 3]));
        let launch = |flow: &Flow, value: u32, x: &Data| {
            let call = store.call(&[Argument::Value(bytemuck::bytes_of(&value)), Argument::Data(x)])?;
            // SAFETY: it takes no raw pointer.
            unsafe { flow.launch_unchecked(call, Grid::new(1, 1)) }
        };
        launch(&flow, 7, &x)?;
        flow.replay(&flow.record(|flow| launch(flow, 8, &x.rows(2..)?)).await?)?;
        assert_eq!(values::<u32>(&x).await?, [7, 2, 8]);
        let wide = declare("store(value: u64, x: &mut [u32])")?;
        assert_fails(wide.prepare(&runtime).await, ErrorKind::Signature, &["value"]);
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU"]
fn a_foreign_stream_is_forked_from_a_block_and_joined_to_it() {
    on_gpu(async |_, flow| {
        let (x, foreign) = (array(&[0u32, 0]), new_stream());
        let (block, span, _) = open(&flow, x.write()).await?;
        let (stream, address) = (block.stream().unwrap(), span.address());
        assert!(!stream.is_capturing()?);
        dawdle(stream.cu_stream());
        cuda!(cuMemsetD32Async(address, 5, 1, stream.cu_stream().cast()));
        // SAFETY: the block is open, and the other stream is live.
        unsafe { stream.fork(foreign.cast()) }?;
        cuda!(cuMemcpyDtoDAsync_v2(address + 4, address, 4, foreign));
        dawdle(foreign.cast());
        cuda!(cuMemsetD32Async(address, 9, 1, foreign));
        // SAFETY: as above.
        unsafe { stream.join(foreign.cast()) }?;
        block.close();
        assert_eq!(values::<u32>(&x).await?, [9, 5]);
        cuda!(cuStreamDestroy_v2(foreign));
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU"]
fn a_foreign_stream_produces_adopted_memory_and_waits_for_a_fence() {
    on_gpu(async |runtime, flow| {
        let (memory, foreign, mut word) = (runtime.allocate(&Place::default(), 4).await?, new_stream(), 0u32);
        let address = memory.address();
        runtime.prepare(kernels::add::kernel()).await?;
        dawdle(foreign.cast());
        cuda!(cuMemsetD32Async(address, 40, 1, foreign));
        // SAFETY: the owner holds a word, which the stream writes before the tasks and reads after them.
        let x = unsafe {
            dynamic::adopt_device(&runtime, 0, address, DType::U32, 1, memory, Some(foreign.cast()))
        }?;
        bump(&flow, &x)?;
        let (block, _, _) = open(&flow, x.write()).await?;
        bump(&flow, &x)?;
        // SAFETY: the stream is live.
        let mut before = Box::pin(unsafe { flow.fence().before(foreign.cast()) });
        assert!(is_pending(&mut before).await);
        dawdle(block.stream().unwrap().cu_stream());
        block.close();
        before.await?;
        cuda!(cuMemcpyDtoHAsync_v2((&raw mut word).cast(), address, 4, foreign));
        cuda!(cuStreamSynchronize(foreign));
        assert_eq!(word, 42);
        cuda!(cuStreamDestroy_v2(foreign));
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU"]
fn a_capturing_stream_is_handed_out_and_outlives_its_graph_and_runtime() {
    static CAPTURED: AtomicBool = AtomicBool::new(false);
    static HANDLE: std::sync::OnceLock<usize> = std::sync::OnceLock::new();
    // No other test may take the stream.
    alone(async |runtime, flow| {
        let (memory, x) = (super::Memory::new(&[0]), Data::zeros(DType::U32, 2)?);
        // SAFETY: it sets its span, on its stream.
        let program = |flow: &Flow| unsafe {
            flow.stream_task(x.overwrite(), |context, span| {
                let stream = Stream::of_task(context).unwrap();
                CAPTURED.store(stream.is_capturing()?, SeqCst);
                HANDLE.get_or_init(|| stream.cu_stream() as usize);
                Ok(sys::cuMemsetD32Async(span.unwrap().address(), 6, 2, stream.cu_stream().cast())
                    .result()?)
            })
        };
        flow.replay(&flow.record(program).await?)?;
        assert_eq!((values::<u32>(&x).await?, CAPTURED.load(SeqCst)), (vec![6, 6], true));

        let (witness, mut context) = (memory.adopt(&runtime)?, null_mut());
        let primary = runtime.enter(&Place::device(0))?.cu_context().unwrap();
        runtime.shutdown().await?;
        drop((runtime, flow, x, witness));
        until(|| !memory.is_lent()).await;
        let handle = *HANDLE.get().unwrap() as sys::CUstream;
        cuda!(cuCtxSetCurrent(primary.cast()));
        cuda!(cuStreamGetCtx(handle, &mut context));
        cuda!(cuStreamSynchronize(handle));
        assert_eq!(context.cast(), primary);
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU"]
fn only_a_devices_own_memory_is_found_on_it() {
    on_gpu(async |runtime, _| {
        let (mut device, mut managed, heap) = (0, 0, Box::new(0u8));
        cuda!(cuMemAlloc_v2(&mut device, 8));
        cuda!(cuMemAllocManaged(&mut managed, 8, sys::CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL as u32));
        let pinned = runtime.allocate(&Place::host(), 8).await?;
        let addresses = [device + 4, managed, pinned.address(), &raw const *heap as u64, 0];
        assert_eq!(
            addresses.map(|it| dynamic::device_of_address(&runtime, it)),
            [Some(0), None, None, None, None]
        );
        cuda!(cuMemFree_v2(device));
        cuda!(cuMemFree_v2(managed));
        Ok(())
    });
}
