//! Places used without tasks.

use std::ptr::null_mut;

use cutask::{Backend, Data, ErrorKind, Place, Runtime};

use super::{current_context, live, on_gpu};
use crate::support::kernels::increment;
use crate::support::*;

#[test]
fn only_a_gpu_has_contexts_and_streams() {
    test(async |runtime, _| {
        let gpu = runtime.backend() == Backend::Cuda;
        for (place, has) in [(Place::device(0), gpu), (Place::host(), false)] {
            assert_eq!(runtime.enter(&place)?.cu_context().is_some(), has);
            assert_eq!(runtime.stream(&place)?.cu_stream().is_some(), has);
        }
        let missing = Place::device(runtime.devices().len());
        assert_fails(runtime.enter(&missing), ErrorKind::Unavailable, &["device"]);
        assert_fails(runtime.stream(&missing), ErrorKind::Unavailable, &["device"]);
        Ok(())
    });
}

#[test]
fn an_allocation_counts_at_its_data_place_until_it_is_dropped() {
    test(async |runtime, _| {
        let (device, host) = (Place::device(0), Place::host());
        let slice = runtime.split(0, 1, 8).await?.groups()[0].clone();
        let in_place = device.clone().with_data_place(&host);
        for (place, memory) in [(&device, &device), (&slice, &device), (&host, &host), (&in_place, &host)] {
            let allocation = runtime.allocate(place, 5000).await?;
            assert_eq!((allocation.bytes(), allocation.address() % 256), (5000, 0));
            assert!(live(&runtime, memory) >= 5000);
            drop(allocation);
            until(|| live(&runtime, memory) == 0).await;
        }
        assert_eq!(runtime.allocate(&device, 0).await?.bytes(), 0);
        assert_fails(runtime.allocate(&device, usize::MAX).await, ErrorKind::InvalidInput, &[]);
        Ok(())
    });
}

#[test]
fn an_allocation_evicts_data_and_keeps_to_the_budget() {
    test_with(Runtime::builder().memory_budget(1 << 20), async |runtime, flow| {
        let (device, x) = (Place::device(0), Data::from(vec![1; 1 << 17]));
        increment(&flow, &x)?.await?;
        let _all = runtime.allocate(&device, 1 << 20).await?;
        assert_fails(runtime.allocate(&device, 1).await, ErrorKind::OutOfMemory, &[]);
        assert_eq!(contents(&x).await?, vec![2; 1 << 17]);
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_entering_nests_and_restores_in_any_order() {
    test_with(on_gpu(), async |runtime, _| {
        let (device, slice) = (Place::device(0), runtime.split(0, 1, 8).await?.groups()[0].clone());
        let before = current_context();

        let outer = runtime.enter(&device)?;
        let primary = outer.cu_context().unwrap() as usize;
        assert_eq!(current_context(), primary);
        let inner = runtime.enter(&slice)?;
        let green = inner.cu_context().unwrap() as usize;
        assert!(current_context() == green && green != primary);
        drop(runtime.enter(&Place::host())?);
        increment(&runtime.flow(), &Data::from([1]))?.await?;
        assert_eq!(current_context(), green);
        drop(inner);
        assert_eq!(current_context(), primary);
        drop(outer);
        assert_eq!(current_context(), before);

        let (outer, inner) = (runtime.enter(&device)?, runtime.enter(&slice)?);
        drop(outer);
        assert!([primary, green].contains(&current_context()));
        drop(inner);
        assert_eq!(current_context(), before);
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_streams_and_allocations_serve_driver_calls() {
    test_with(on_gpu(), async |runtime, _| {
        let slice = runtime.split(0, 1, 8).await?.groups()[0].clone();
        for (place, value) in [(Place::device(0), 7), (slice, 8)] {
            let (memory, pinned) =
                (runtime.allocate(&place, 16).await?, runtime.allocate(&Place::host(), 16).await?);
            let (first, second) = (runtime.stream(&place)?, runtime.stream(&place)?);
            assert_ne!(first.cu_stream(), second.cu_stream());

            let _entered = runtime.enter(&place)?;
            let (stream, mut green) = (first.cu_stream().unwrap().cast(), null_mut());
            cuda!(cuStreamGetGreenCtx(stream, &mut green));
            assert_eq!(green.is_null(), place == Place::device(0));
            cuda!(cuMemsetD32Async(memory.address(), value, 4, stream));
            cuda!(cuMemcpyDtoHAsync_v2(pinned.address() as *mut _, memory.address(), 16, stream));
            cuda!(cuStreamSynchronize(stream));
            // SAFETY: the 16 bytes are the host's, and the copy into them has ended.
            assert_eq!(unsafe { *(pinned.address() as *const [u32; 4]) }, [value; 4]);
        }
        Ok(())
    });
}
