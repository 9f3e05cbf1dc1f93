//! A flow on a caller's stream, and under the caller's capture.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::{CudaContext, CudaStream, sys};
use cutask::{Backend, Data, ErrorKind, Flow, Grid, Joined, Result, Runtime};

use super::kernels::{accumulate, add_to, sink, slow_increment, up};
use super::{first, firsts, words};
use crate::support::kernels::{add, copy_on};
use crate::support::*;

/// A program with a stream and two words of device memory that cutask knows nothing of.
struct Caller {
    stream: Arc<CudaStream>,
    inbox: u64,
    outbox: u64,
}

/// A driver call that has to succeed.
macro_rules! cuda {
    ($name:ident($($argument:expr),*)) => {
        // SAFETY: handles and device memory are the caller's own, and pointers are to locals.
        unsafe { sys::$name($($argument),*) }.result().expect(stringify!($name))
    };
}

impl Caller {
    /// Makes the primary context current on this thread.
    fn new() -> Self {
        let (stream, mut inbox) = (CudaContext::new(0).unwrap().new_stream().unwrap(), 0);
        cuda!(cuMemAlloc_v2(&mut inbox, 8));
        Self { stream, inbox, outbox: inbox + 4 }
    }

    fn raw(&self) -> sys::CUstream {
        self.stream.cu_stream()
    }

    /// Holds the stream up, so that whatever does not wait for it runs too early.
    fn dawdle(&self) {
        extern "C" fn sleep(_: *mut c_void) {
            std::thread::sleep(Duration::from_millis(10));
        }
        cuda!(cuLaunchHostFunc(self.raw(), Some(sleep), null_mut()));
    }

    fn put(&self, value: u32) {
        cuda!(cuMemsetD32Async(self.inbox, value, 1, self.raw()));
    }

    /// Puts the last answer in as the next question.
    fn feed_back(&self) {
        cuda!(cuMemcpyDtoDAsync_v2(self.inbox, self.outbox, 4, self.raw()));
    }

    fn inbox(&self) -> u32 {
        let mut value = 0u32;
        cuda!(cuMemcpyDtoHAsync_v2((&raw mut value).cast(), self.inbox, 4, self.raw()));
        cuda!(cuStreamSynchronize(self.raw()));
        value
    }

    /// Submits `x = inbox + 1; outbox = x`, slowly.
    fn answer(&self, flow: &Flow, x: &Data<u32>) -> Result<()> {
        let (inbox, outbox) = (self.inbox, self.outbox);
        // SAFETY: each holds a word, and the caller's stream orders the other uses of its own.
        unsafe {
            flow.stream_task(x.write(), move |stream, x| copy_on(stream, x.address(), inbox, 4))?;
            flow.launch(slow_increment(2000, x), Grid::over(1))?;
            flow.stream_task(x.read(), move |stream, x| copy_on(stream, outbox, x.address(), 4)).map(drop)
        }
    }

    async fn lend(&self, flow: &Flow, program: impl FnOnce(&Flow) -> Result<()>) -> Result<Joined> {
        // SAFETY: the stream is of the primary context, and outlives its flow.
        let lane = unsafe { flow.on_stream(self.raw().cast()) }?;
        program(&lane)?;
        lane.join().await
    }

    fn is_capturing(&self, runtime: &Runtime) -> Result<bool> {
        // SAFETY: the stream is alive.
        unsafe { runtime.is_capturing(self.raw().cast()) }
    }

    fn begin_capture(&self) {
        cuda!(cuStreamBeginCapture_v2(self.raw(), sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL));
    }

    /// Fails if the capture was broken, or has a branch that was not joined.
    fn end_capture(&self) -> sys::CUgraph {
        let mut graph = null_mut();
        cuda!(cuStreamEndCapture(self.raw(), &mut graph));
        graph
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        // SAFETY: the memory is its own. A test that failed may have left the call no way to succeed.
        unsafe { sys::cuMemFree_v2(self.inbox) };
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_flow_follows_the_callers_stream_and_the_stream_follows_the_flow() {
    test_with(Runtime::builder().backend(Backend::Cuda), async |runtime, flow| {
        let (caller, [x]) = (Caller::new(), words([0]));
        runtime.prepare(slow_increment::kernel()).await?;
        flow.prefetch(&x)?.await?;
        caller.put(0);
        caller.dawdle();
        caller.put(40);
        for _ in 0..5 {
            caller.lend(&flow, |flow| caller.answer(flow, &x)).await?;
            caller.feed_back();
        }
        caller.lend(&flow, |_| Ok(())).await?;
        assert_eq!((caller.inbox(), first(&x).await?), (45, 45));
        runtime.shutdown().await.map(drop)
    });
}

#[test]
#[ignore = "needs a GPU"]
fn the_callers_capture_gets_every_branch_and_its_launches_are_ordered() {
    alone(async |runtime, flow| {
        let (caller, [x, side, total, busy]) = (Caller::new(), words([0, 7, 100, 0]));
        for kernel in [add::kernel(), accumulate::kernel(), slow_increment::kernel()] {
            runtime.prepare(kernel).await?;
        }
        for data in [&x, &side, &total, &busy] {
            flow.prefetch(data)?.await?;
        }
        caller.put(10);
        assert!(!caller.is_capturing(&runtime)?);
        runtime.flow().launch(slow_increment(10_000, &busy), Grid::over(1))?;

        caller.begin_capture();
        assert!(caller.is_capturing(&runtime)?);
        let program = |flow: &Flow| {
            caller.answer(flow, &x)?;
            up(flow, &side)?;
            add_to(flow, &x, &total)
        };
        let joined = caller.lend(&flow, program).await?;
        caller.feed_back();
        // The reactor sees the busy kernel out meanwhile.
        tokio::time::sleep(Duration::from_millis(25)).await;
        let (graph, mut roots, mut executable) = (caller.end_capture(), 0, null_mut());
        assert!(!caller.is_capturing(&runtime)?);
        cuda!(cuGraphGetRootNodes(graph, null_mut(), &mut roots));
        assert_eq!(roots, 2, "`side` depends on nothing");
        assert_eq!(firsts([&x, &side, &total, &busy]).await?, [0, 7, 100, 1], "capturing runs nothing");

        cuda!(cuGraphInstantiateWithFlags(&mut executable, graph, 0));
        for (launches, wanted) in [(1, [11, 8, 111]), (2, [13, 10, 136])] {
            caller.dawdle();
            for _ in 0..launches {
                cuda!(cuGraphLaunch(executable, caller.raw()));
            }
            // SAFETY: the graph was launched on this stream, and nothing else uses its data.
            unsafe { joined.launched(caller.raw().cast()) }?;
            assert_eq!(firsts([&x, &side, &total]).await?, wanted);
        }
        assert_eq!(caller.inbox(), 13);
        cuda!(cuGraphExecDestroy(executable));
        cuda!(cuGraphDestroy(graph));
        runtime.shutdown().await.map(drop)
    });
}

#[test]
#[ignore = "needs a GPU"]
fn what_is_not_ready_is_refused_and_leaves_the_capture_valid_and_empty() {
    alone(async |runtime, flow| {
        let (caller, [ready, in_use], real) = (Caller::new(), words([1, 2]), Data::from([4.0f32]));
        let absent = Data::from([3u32]).named("absent");
        let in_use = in_use.named("in_use");
        runtime.prepare(add::kernel()).await?;
        for task in [flow.prefetch(&ready)?, flow.prefetch(&in_use)?, flow.prefetch(&real)?] {
            task.await?;
        }
        let (release, _) = stall(&flow, in_use.read())?;

        caller.begin_capture();
        for name in ["absent", "in_use", "sink"] {
            let program = |flow: &Flow| {
                up(flow, &ready)?;
                match name {
                    "absent" => up(flow, &absent),
                    "in_use" => up(flow, &in_use),
                    _ => flow.launch(sink(&real), Grid::over(1)).map(drop),
                }
            };
            assert_fails(caller.lend(&flow, program).await, ErrorKind::NotReady, &[name]);
        }
        let (graph, mut nodes) = (caller.end_capture(), 0);
        cuda!(cuGraphGetNodes(graph, null_mut(), &mut nodes));
        cuda!(cuGraphDestroy(graph));
        assert_eq!(nodes, 0);

        drop(release);
        assert_eq!((firsts([&ready, &in_use, &absent]).await?, first(&real).await?), ([1, 2, 3], 4.0));
        runtime.shutdown().await.map(drop)
    });
}
