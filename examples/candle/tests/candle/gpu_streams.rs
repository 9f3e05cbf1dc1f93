//! Order between streams, and what only a real capture can get wrong.

use std::cell::Cell;
use std::sync::{Arc, Barrier};

use candle_core::{DType, Device, Result, Tensor};
use cutask::candle::{KvCache, Positions, Runner, TrackingPause};
use cutask::cudarc::driver::CudaContext;
use cutask::cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};

use crate::{assert_says, capture, floats, test, values};

fn is_tracking(runner: &Runner) -> bool {
    runner.device().as_cuda_device().unwrap().is_event_tracking()
}

/// `[value]`, after tens of milliseconds of kernels, so that a reader that does not wait comes too early.
fn slowly(value: f64, device: &Device) -> Result<Tensor> {
    let mut x = Tensor::zeros((4096, 4096), DType::F32, device)?;
    for _ in 0..10 {
        x = x.matmul(&x)?;
    }
    x.get(0)?.narrow(0, 0, 1)? + value
}

/// A closure that adds one, and does `second` when it is captured, after its warm-up.
fn in_capture(second: impl Fn(&Tensor) -> Result<()>) -> impl Fn(Tensor) -> Result<Tensor> {
    let is_warm = Cell::new(false);
    move |x| {
        let y = (x + 1.0)?;
        if is_warm.replace(true) { second(&y).map(|()| y) } else { Ok(y) }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_a_computation_is_complete_when_its_future_is() {
    test(async |_, runner| {
        let stream = runner.device().as_cuda_device()?.cuda_stream();
        let work = runner.run(move |device| Ok((slowly(1.0, device)?, stream.record_event(None).unwrap())));
        assert!(work.await?.1.is_complete());
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_an_input_from_another_stream_is_waited_for() {
    test(async |runtime, runner| {
        let other = Runner::new(&runtime).await?;
        let pass = capture(&runner, floats(&[0.0]), |x| x * 2.0).await?;
        for k in 1..4 {
            let late = slowly(f64::from(k), other.device())?;
            assert_eq!(values(&pass.replay_to_host(late).await?), [2.0 * k as f32]);
        }
        let per_thread = Tensor::new(&[1f32], &Device::new_cuda(0)?)?;
        assert_says(pass.replay(per_thread.clone()).await.unwrap_err(), "`Device::new_cuda`");
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_writes_to_a_cache_order_readers_on_other_streams() {
    test(async |runtime, runner| {
        let other = Runner::new(&runtime).await?;
        let cache = runner.run(|device| KvCache::zeros(4, 0, DType::F32, device)).await?;
        let read =
            |position: usize| cache.tensor().to_device(other.device()).map(|all| values(&all)[position]);
        let reader = capture(&other, floats(&[0.0; 4]), Ok).await?;
        let written = cache.clone();
        let step = move |at: Positions| written.write(&at, &slowly(9.0, written.tensor().device())?);
        let step = capture(&runner, cache.positions(0..1)?, step).await?;

        // An upload would wait for the stream, so the position goes up first.
        let uploaded =
            capture(&runner, cache.positions(0..1)?, Ok).await?.replay(cache.positions(1..2)?).await?;
        for value in [1.0, 2.0] {
            cache.write(&uploaded, &slowly(value, runner.device())?)?;
            assert_eq!(read(1)?, value as f32);
        }
        cache.write(&uploaded, &slowly(3.0, runner.device())?)?;
        assert_eq!(values(&reader.replay_to_host(cache.tensor().clone()).await?)[1], 3.0);

        let (launched, was_launched) = tokio::sync::oneshot::channel();
        drop((step.replay(cache.positions(2..3)?), runner.run(move |_| Ok(launched.send(())))));
        was_launched.await?;
        assert_eq!(read(2)?, 9.0);
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_a_failed_capture_restores_the_stream_and_the_tracking() {
    test(async |_, runner| {
        type Failure = fn(&Tensor) -> Result<()>;
        let failures: [(Failure, &str); 4] = [
            (|_| candle_core::bail!("out of luck"), "out of luck"),
            (|_| panic!("out of nerve"), "out of nerve"),
            (|y| y.to_vec1::<f32>().map(drop), "during CUDA graph capture"),
            (|y| y.device().synchronize(), "cannot be captured"),
        ];
        for (failure, words) in failures {
            assert_says(capture(&runner, floats(&[0.0]), in_capture(failure)).await.unwrap_err(), words);
            assert!(is_tracking(&runner));
            let pass = capture(&runner, floats(&[0.0]), |x| x + 1.0).await?;
            assert_eq!(values(&pass.replay_to_host(floats(&[1.0])).await?), [2.0], "after: {words}");
        }
        let keeps = in_capture(|y| (y + 1.0).map(std::mem::forget));
        assert_says(capture(&runner, floats(&[0.0]), keeps).await.unwrap_err(), "kept 1 of the tensors");
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_two_runners_capture_at_once() {
    test(async |runtime, runner| {
        let (other, both) = (Runner::new(&runtime).await?, Arc::new(Barrier::new(2)));
        let meet = || {
            let both = Arc::clone(&both);
            in_capture(move |y| {
                both.wait();
                y.device().as_cuda_device().map(|gpu| assert!(!gpu.is_event_tracking()))
            })
        };
        let (a, b) = (capture(&runner, floats(&[0.0]), meet()), capture(&other, floats(&[0.0]), meet()));
        let (a, b) = tokio::try_join!(a, b)?;
        assert!(is_tracking(&runner) && is_tracking(&other));
        assert_eq!(values(&b.replay_to_host(a.replay(floats(&[1.0])).await?).await?), [3.0]);
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_overlapping_captures_in_one_context_share_the_pause() {
    test(async |_, _| {
        let (context, turn) = (CudaContext::new(0)?, Barrier::new(2));
        let streams = [context.new_stream()?, context.new_stream()?];
        let record = |index: usize, is_first: bool| {
            let stream = &streams[index];
            let mut slice = stream.clone_htod(&[7u8; 4]).unwrap();
            stream.synchronize().unwrap();
            // SAFETY: each slice is used on one stream.
            let pause = unsafe { TrackingPause::new(&context) };
            stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL).unwrap();
            turn.wait();
            // The second thread records after the first has ended its capture and dropped its guard.
            if !is_first {
                turn.wait();
            }
            let was_paused = !context.is_event_tracking();
            let recorded = stream.memset_zeros(&mut slice);
            let flags = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
            let graph = stream.end_capture(flags);
            drop(pause);
            if is_first {
                turn.wait();
            }
            assert!(was_paused && recorded.is_ok());
            graph.unwrap().unwrap().launch().unwrap();
            assert_eq!(stream.clone_dtoh(&slice).unwrap(), [0; 4]);
        };
        std::thread::scope(|scope| {
            scope.spawn(|| record(0, true));
            scope.spawn(|| record(1, false));
        });
        assert!(context.is_event_tracking());

        // SAFETY: the context has no slices left.
        unsafe {
            context.disable_event_tracking();
            drop(TrackingPause::new(&context));
        }
        assert!(!context.is_event_tracking());
        Ok(())
    });
}
