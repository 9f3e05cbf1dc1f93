//! Contexts that belong to the caller.
//!
//! Each test has a process to itself, as the driver gives a destroyed context's handle to the next one.

use std::ptr::null_mut;

use cudarc::driver::{CudaContext, sys};
use cutask::{Backend, Data, ErrorKind, Flow, Place, Result, Runtime};

use super::{current_context, moved_in};
use crate::support::kernels::increment;
use crate::support::*;

/// A new context on the runtime's first GPU, which is current on no thread.
fn create(runtime: &Runtime) -> sys::CUcontext {
    assert_eq!(runtime.backend(), Backend::Cuda);
    let (mut device, mut context) = (0, null_mut());
    cuda!(cuDeviceGet(&mut device, runtime.devices()[0].ordinal() as i32));
    cuda!(cuCtxCreate_v4(&mut context, null_mut(), 0, device));
    cuda!(cuCtxPopCurrent_v2(&mut null_mut()));
    context
}

async fn adopt(runtime: &Runtime, device: usize, context: sys::CUcontext) -> Result<Place> {
    // SAFETY: the tests pass null or the driver's handles, and destroy one only after a fence.
    unsafe { runtime.adopt_context(device, context.cast()) }.await
}

#[test]
fn the_cpu_backend_has_no_contexts() {
    test_with(Runtime::builder().backend(Backend::Host), async |runtime, _| {
        assert_fails(adopt(&runtime, 0, null_mut()).await, ErrorKind::Unsupported, &["CPU"]);
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_tasks_run_in_an_adopted_context_and_share_data() {
    alone(async |runtime, flow| {
        let context = create(&runtime);
        let place = adopt(&runtime, 0, context).await?;
        assert_ne!(place, Place::device(0));
        assert_eq!(adopt(&runtime, 0, context).await?, place);

        let (there, x, handle) = (flow.on(place), Data::from([0; 100]), context as usize);
        // SAFETY: the closure issues nothing.
        let check = unsafe {
            there.stream_task((), move |stream, ()| {
                let mut owner = null_mut();
                sys::cuStreamGetCtx(stream.cu_stream().unwrap().cast(), &mut owner).result()?;
                assert_eq!([current_context(), owner as usize], [handle; 2]);
                Ok(())
            })
        };
        check?.await?;
        for _ in 0..10 {
            increment(&there, &x)?;
            increment(&flow, &x)?;
        }
        assert_eq!(contents(&x).await?, [20; 100]);

        let step = |flow: &Flow| increment(flow, &x).map(drop);
        flow.replay(&there.record(step).await?)?;
        there.repeat(3, step)?;
        assert_eq!(contents(&x).await?, [24; 100]);
        assert_eq!((moved_in(&runtime, 0), current_context()), (400, 0));
        runtime.shutdown().await.map(drop)
    });
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_primary_context_is_the_device_and_null_is_refused() {
    alone(async |runtime, _| {
        let primary = CudaContext::new(0).unwrap();
        assert_eq!(adopt(&runtime, 0, primary.cu_ctx()).await?, Place::device(0));
        assert_fails(adopt(&runtime, 0, null_mut()).await, ErrorKind::InvalidInput, &["null"]);
        let missing = runtime.devices().len();
        assert_fails(adopt(&runtime, missing, primary.cu_ctx()).await, ErrorKind::Unavailable, &["device"]);
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_context_destroyed_before_adoption_is_refused() {
    alone(async |runtime, _| {
        let context = create(&runtime);
        cuda!(cuCtxDestroy_v2(context));
        assert_fails(adopt(&runtime, 0, context).await, ErrorKind::InvalidInput, &["destroyed"]);
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_context_destroyed_after_use_is_a_fault_of_that_place_only() {
    alone(async |runtime, flow| {
        let context = create(&runtime);
        let place = adopt(&runtime, 0, context).await?;
        let (there, x, y) = (flow.on(place.clone()), Data::from([1]), Data::from([1]));
        increment(&there, &x)?;
        runtime.fence().await?;
        cuda!(cuCtxDestroy_v2(context));

        let late = async { increment(&there, &y)?.await };
        assert_fails(late.await, ErrorKind::DeviceFault, &["destroyed"]);
        assert_fails(runtime.enter(&place), ErrorKind::DeviceFault, &["destroyed"]);
        increment(&runtime.flow(), &x)?;
        assert_eq!(contents(&x).await?, [3]);
        Ok(())
    });
}
