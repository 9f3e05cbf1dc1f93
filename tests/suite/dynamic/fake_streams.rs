//! What the driver is asked about lasting and foreign streams.

use std::collections::BTreeSet;
use std::ffi::c_void;
use std::sync::{Arc, Mutex};

use cutask::dynamic::{self, Stream};
use cutask::{Error, ErrorKind, Place, Priority, Result, Runtime};

use super::{array, open};
use crate::fake_gpu::{Fake, HEADER, symbol};
use crate::support::*;

fn with_driver(body: impl AsyncFnOnce() -> Result<()>) {
    let (driver, streams) =
        (include_str!("../../fake_driver/libcuda.c"), include_str!("../fake_gpu/streams.c"));
    let source = &[HEADER, driver, streams, include_str!("fake_streams.c")].concat();
    // Without its destructor, the fake lets contexts last.
    let defines = &[
        "-Ddestructor=unused",
        "-DcuStreamDestroy_v2=plain_destroy",
        "-DcuStreamCreateWithPriority=plain_create",
    ];
    Fake { source, defines, names: &["libcuda.so.1"] }.run(std::any::type_name_of_val(&body), body);
}

/// Calls a function of the fake.
macro_rules! fake {
    ($name:ident($($argument:expr => $type:ty),*) $(-> $result:ty)?) => {
        // SAFETY: that is its type.
        (unsafe { symbol::<extern "C" fn($($type),*) $(-> $result)?>(stringify!($name)) })($($argument),*)
    };
}

fn is_destroyed(stream: usize) -> bool {
    fake!(fake_is_destroyed(stream => usize) -> i32) != 0
}

fn is_idle(stream: *mut c_void) -> bool {
    fake!(fake_is_idle(stream => *mut c_void) -> i32) != 0
}

#[test]
fn a_stream_that_is_handed_out_outlives_its_runtime_and_serves_the_next() {
    with_driver(async || {
        let (mut kept, mut made) = ([(); 2].map(|()| BTreeSet::new()), Vec::new());
        for round in 1..=4 {
            let (before, runtime) = (fake!(fake_live_streams() -> i32), Runtime::new().await?);
            // It takes every stream that has been kept, and so makes that many fewer.
            made.push(fake!(fake_live_streams() -> i32));
            assert_eq!((before as usize, made[0]), (kept.iter().flatten().count(), made[made.len() - 1]));
            for (kept, priority) in kept.iter_mut().zip([Priority::Normal, Priority::High]) {
                let (block, _, task) = open(&runtime.flow().priority(priority), array(&[1u8]).read()).await?;
                kept.insert(block.stream().unwrap().cu_stream() as usize);
                block.close();
                task.await?;
            }
            drop(runtime);
            // Each leaves the first GPU's context retained, and releases the second's.
            let count = kept.iter().flatten().count() as i32;
            until(|| fake!(fake_contexts() -> i32) == round && fake!(fake_live_streams() -> i32) <= count)
                .await;
            assert!(!kept.iter().flatten().any(|&stream| is_destroyed(stream)));
        }
        assert!(kept[0].is_disjoint(&kept[1]), "a stream has changed its priority");
        Ok(())
    });
}

#[test]
fn only_the_streams_that_are_handed_out_last() {
    with_driver(async || {
        let runtime = Runtime::new().await?;
        let pooled = [runtime.stream(&Place::device(0))?, runtime.stream(&Place::device(0))?];
        let [kept, plain] = pooled.each_ref().map(|it| it.cu_stream().unwrap() as usize);
        assert_eq!(Stream::of_pooled(&pooled[0]).unwrap().device().name(), runtime.devices()[0].name());
        drop((pooled, runtime));
        until(|| is_destroyed(plain) && fake!(fake_contexts() -> i32) == 1).await;
        assert!(!is_destroyed(kept));
        Ok(())
    });
}

#[test]
fn handing_out_a_capturing_stream_leaves_the_capture_valid_and_the_stream_to_its_graph() {
    with_driver(async || {
        let (flow, seen) = (Runtime::new().await?.flow(), Arc::new(Mutex::new(Vec::new())));
        let record = || {
            let seen = Arc::clone(&seen);
            // SAFETY: it issues nothing.
            flow.record(|flow| unsafe {
                flow.stream_task((), move |context, ()| {
                    let stream = Stream::of_task(context).unwrap();
                    assert!(stream.is_capturing()?);
                    seen.lock().unwrap().push(stream.cu_stream() as usize);
                    Ok(())
                })
            })
        };
        let (first, _second) = (record().await?, record().await?);
        let [one, two] = seen.lock().unwrap()[..] else { panic!("{seen:?}") };
        assert_ne!(one, two);
        drop(first);
        // A graph is destroyed on another thread.
        let mut later = Vec::new();
        while !seen.lock().unwrap()[2..].contains(&one) {
            later.push(record().await?);
        }
        assert!(!is_destroyed(one) && !seen.lock().unwrap()[2..].contains(&two));
        Ok(())
    });
}

#[test]
fn a_foreign_stream_is_forked_from_a_block_and_joined_to_it() {
    with_driver(async || {
        let (flow, x) = (Runtime::new().await?.flow(), array(&[1u32]));
        let foreign = fake!(fake_stream() -> *mut c_void);
        let (block, _, mut task) = open(&flow, x.write()).await?;
        let stream = block.stream().unwrap();
        fake!(fake_block(stream.cu_stream() => *mut c_void));
        // SAFETY: the block is open, and the fake destroys no stream.
        unsafe { stream.fork(foreign) }?;
        assert!(!is_idle(foreign));
        fake!(fake_unblock());
        until(|| is_idle(foreign) && is_idle(stream.cu_stream())).await;

        fake!(fake_block(foreign => *mut c_void));
        // SAFETY: as above.
        unsafe { stream.join(foreign) }?;
        block.close();
        assert!(is_pending(&mut task).await);
        fake!(fake_unblock());
        task.await
    });
}

#[test]
fn a_foreign_stream_waits_for_a_fence_on_the_device() {
    with_driver(async || {
        let runtime = Runtime::new().await?;
        let foreign = fake!(fake_stream() -> *mut c_void);
        for fails in [false, true] {
            let flow = runtime.flow();
            let (block, _, _) = open(&flow, array(&[1u32]).write()).await?;
            fake!(fake_block(block.stream().unwrap().cu_stream() => *mut c_void));
            if fails {
                flow.try_host_blocking((), |()| Err::<(), _>(Error::other("oops")))?;
            }
            // SAFETY: the fake destroys no stream.
            let mut before = Box::pin(unsafe { flow.fence().before(foreign) });
            assert!(is_pending(&mut before).await);
            block.close();
            match fails {
                true => drop(assert_fails(before.await, ErrorKind::Task, &["oops"])),
                false => before.await?,
            }
            assert!(!is_idle(foreign));
            fake!(fake_unblock());
            until(|| is_idle(foreign)).await;
        }
        assert_eq!(fake!(cuStreamBeginCapture_v2(foreign => *mut c_void) -> i32), 0);
        // SAFETY: as above.
        assert_fails(
            unsafe { runtime.flow().fence().before(foreign) }.await,
            ErrorKind::NotReady,
            &["captured"],
        );
        runtime.shutdown().await.map(drop)
    });
}

#[test]
fn pinned_and_managed_memory_is_no_devices() {
    with_driver(async || {
        for (gpus, index) in [(&[0, 1][..], Some(1)), (&[1], Some(0)), (&[0], None)] {
            let runtime = Runtime::builder().gpus(gpus.iter().copied()).build().await?;
            let found =
                [0x100, 0x101, 0x102, 0x103].map(|address| dynamic::device_of_address(&runtime, address));
            assert_eq!(found, [None, index, None, None]);
        }
        Ok(())
    });
}

#[test]
fn the_current_place_is_the_gpu_that_another_library_has_made_current() {
    with_driver(async || {
        let runtime = Runtime::new().await?;
        assert_eq!(Place::current(), Place::device(0));
        fake!(fake_make_current(1 => i32));
        assert_eq!(Place::current(), Place::device(1));
        let _entered = runtime.enter(&Place::host())?;
        assert_eq!(Place::current(), Place::host());
        Ok(())
    });
}
