//! What only a GPU puts into a graph.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use cudarc::driver::sys;
use cutask::{Backend, Data, Feature, Flow, Grid, Module, Runtime};

use super::kernels::{pick, up};
use super::{firsts, words};
use crate::support::*;

static MODULE: LazyLock<Module> = LazyLock::new(|| Module::cuda(include_str!("../modules/launches.cu")));

cutask::kernel! {
    // SAFETY: every index is checked against the length and the launch.
    unsafe fn mirror(x: &mut [u32]);
    cuda = MODULE.clone();
}

cutask::kernel! {
    // SAFETY: every index is checked against the length and the launch.
    unsafe fn neighbours(x: &mut [u32]);
    cuda = MODULE.clone();
}

#[test]
#[ignore = "needs a GPU"]
fn cooperative_and_cluster_launches_survive_recording_and_binding() {
    test_with(Runtime::builder().backend(Backend::Cuda), async |runtime, flow| {
        let clusters = runtime.devices()[0].supports(Feature::ClusterLaunch);
        let fresh = || ((0..512).collect::<Data<u32>>(), Data::from([9u32; 8]));
        let recorded = fresh();
        let graph = flow
            .record(|flow| {
                flow.launch(mirror(&recorded.0), Grid::new(8, 64).cooperative())?;
                match clusters {
                    true => flow.launch(neighbours(&recorded.1), Grid::new(8, 32).cluster(4)).map(drop),
                    false => up(flow, &recorded.1),
                }
            })
            .await?;
        for data in [recorded.clone(), fresh()] {
            graph.bind(&recorded, &data)?;
            flow.replay(&graph)?;
            assert!(contents(&data.0).await?.into_iter().eq((0..512).rev()));
            assert_eq!(contents(&data.1).await?, if clusters { [1, 2, 3, 0, 5, 6, 7, 4] } else { [10; 8] });
        }
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU"]
fn a_stream_task_that_cannot_be_captured_is_named_and_leaves_no_capture_behind() {
    test_with(Runtime::builder().backend(Backend::Cuda), async |_, flow| {
        let [x, y] = words([1, 0]);
        let sound = |flow: &Flow| up(flow, &x).and_then(|()| pick(flow, &x, 0, &y));
        for flaw in 0..4 {
            let recorded = flow.record(|flow| {
                sound(flow)?;
                // SAFETY: the closure issues nothing, and synchronises only its own stream.
                let task = unsafe {
                    flow.named("culprit").stream_task(x.write(), move |stream, _| {
                        let synchronize =
                            || sys::cuStreamSynchronize(stream.cu_stream().unwrap().cast()).result();
                        match flaw {
                            0 => Ok(synchronize()?),
                            1 => synchronize().or(Ok(())),
                            2 => Err("oops".into()),
                            _ => panic!("oops"),
                        }
                    })
                };
                task.map(drop)
            });
            let error = recorded.await.map(drop).unwrap_err();
            assert!(error.to_string().contains("`culprit`"), "{error}");
        }
        assert_eq!(firsts([&x, &y]).await?, [1, 0]);
        sound(&flow)?;
        flow.replay(&flow.record(sound).await?)?;
        assert_eq!(firsts([&x, &y]).await?, [3, 3]);
        flow.fence().await
    });
}

#[test]
#[ignore = "needs a GPU"]
fn a_capture_that_another_thread_breaks_is_made_again() {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    alone(async |_, flow| {
        let x = Data::<u8>::zeros(3)?;
        // SAFETY: the closure writes only `x`, on its own stream.
        let recording = flow.record(|flow| unsafe {
            flow.stream_task(x.write(), |stream, x| {
                if CALLS.fetch_add(1, Ordering::Relaxed) < 2 {
                    let stranger = std::thread::spawn(|| cudarc::driver::CudaContext::new(0)?.synchronize());
                    assert!(stranger.join().unwrap().is_err());
                }
                let stream = stream.cu_stream().unwrap().cast();
                Ok(sys::cuMemsetD8Async(x.address(), 7, x.len(), stream).result()?)
            })
            .map(drop)
        });
        flow.replay(&recording.await?)?;
        assert_eq!((contents(&x).await?, CALLS.load(Ordering::Relaxed)), (vec![7; 3], 3));
        Ok(())
    });
}
