//! cudarc's slices, streams and launches.

use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::{CudaContext, CudaFunction, CudaSlice, CudaStream, LaunchConfig, PushKernelArg, sys};
use cutask::{Data, Error, ErrorKind, Place, Result};

use crate::support::kernels::increment;
use crate::support::{alone, assert_fails, contents, is_pending};

/// `x[0] += 1` after a number of nanoseconds.
const SLOW: &str = "
.version 7.0
.target sm_60
.address_size 64
.visible .entry slow(.param .u64 x, .param .u64 nanoseconds) {
    .reg .b64 address, end, now;
    .reg .b32 old;
    .reg .pred early;
    ld.param.u64 address, [x];
    ld.param.u64 end, [nanoseconds];
    mov.u64 now, %globaltimer;
    add.u64 end, end, now;
wait:
    mov.u64 now, %globaltimer;
    setp.lt.u64 early, now, end;
    @early bra wait;
    atom.add.u32 old, [address], 1;
    ret;
}";

const ONE: LaunchConfig = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (1, 1, 1), shared_mem_bytes: 0 };

fn open() -> (Arc<CudaStream>, CudaFunction) {
    let context = CudaContext::new(0).unwrap();
    let slow = context.load_module(SLOW.into()).unwrap().load_function("slow").unwrap();
    (context.new_stream().unwrap(), slow)
}

fn add_after(time: Duration, stream: &Arc<CudaStream>, slow: &CudaFunction, x: &mut CudaSlice<u32>) {
    // SAFETY: these are the kernel's parameters, and `x` has an element.
    unsafe { stream.launch_builder(slow).arg(x).arg(&(time.as_nanos() as u64)).launch(ONE) }.unwrap();
}

#[test]
#[ignore = "needs a GPU"]
fn a_slice_is_adopted_behind_its_producers_and_given_back() {
    alone(async |runtime, flow| {
        let (stream, slow) = open();
        increment(&flow, &Data::from([0]))?.await?;
        let (mut x, other) = (stream.clone_htod(&[10, 20]).unwrap(), stream.fork().unwrap());
        add_after(Duration::from_millis(20), &stream, &slow, &mut x);
        add_after(Duration::from_millis(20), &other, &slow, &mut x);

        let (before, x) = (runtime.report().bytes_uploaded(), runtime.adopt(x)?);
        increment(&flow, &x)?;
        assert_eq!(contents(&x).await?, [13, 21]);
        assert_eq!(runtime.report().bytes_uploaded(), before);
        x.write().await?[1] = 5;
        assert_eq!(stream.clone_dtoh(&x.give_back::<CudaSlice<u32>>().await?).unwrap(), [13, 5]);

        let empty = runtime.adopt(stream.null::<u32>().unwrap())?;
        assert!(empty.give_back::<CudaSlice<u32>>().await?.is_empty());
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU"]
fn streams_and_events_are_awaited_without_holding_tasks_up() {
    alone(async |runtime, flow| {
        let (stream, slow) = open();
        let (mut x, y) = (stream.alloc_zeros(1).unwrap(), Data::from([0]));
        increment(&flow, &y)?.await?;
        add_after(Duration::from_millis(500), &stream, &slow, &mut x);
        let event = Arc::new(stream.record_event(None).unwrap());
        let waits: Vec<_> = (0..32).map(|_| tokio::spawn(runtime.wait_stream(&stream))).collect();
        assert!(is_pending(runtime.wait_event(Arc::clone(&event))).await);
        increment(&flow, &y)?.await?;
        assert!(!event.is_complete());
        for wait in waits {
            wait.await.unwrap()?;
        }
        assert!(event.is_complete());

        stream.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED).unwrap();
        assert_fails(runtime.wait_stream(&stream).await, ErrorKind::NotReady, &["captured"]);
        runtime.wait_event(event).await
    });
}

#[test]
#[ignore = "needs a GPU"]
fn the_launch_builder_works_in_stream_tasks_and_their_graphs() {
    alone(async |runtime, flow| {
        let ((_, slow), x) = (open(), Data::from([0u32]));
        let add = |flow: &cutask::Flow| -> Result<()> {
            let slow = slow.clone();
            // SAFETY: the kernel touches the one element, on the task's stream.
            let task = unsafe {
                flow.stream_task(x.write(), move |context, x| {
                    context
                        .cudarc_stream()?
                        .launch_builder(&slow)
                        .arg(&x)
                        .arg(&0u64)
                        .launch(ONE)
                        .map_err(Error::other)?;
                    Ok(())
                })
            };
            task.map(drop)
        };
        add(&flow)?;
        add(&flow.on(runtime.split(0, 1, 8).await?.groups()[0].clone()))?;
        flow.replay(&flow.on(Place::default()).record(add).await?)?;
        assert_eq!(contents(&x).await?, [3]);
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU"]
fn a_wait_ends_with_its_work_whatever_earlier_waits_took() {
    alone(async |runtime, _| {
        let (stream, slow) = open();
        let mut x = stream.clone_htod(&[0]).unwrap();
        for micros in [2000, 2000, 2000, 2000, 30_000, 30_000, 30_000, 300, 300, 300, 300, 5000] {
            add_after(Duration::from_micros(micros), &stream, &slow, &mut x);
            runtime.wait_stream(&stream).await?;
            // SAFETY: the stream is live.
            assert_eq!(unsafe { sys::cuStreamQuery(stream.cu_stream()) }, sys::CUresult::CUDA_SUCCESS);
        }
        assert_eq!(stream.clone_dtoh(&x).unwrap(), [12]);
        Ok(())
    });
}
