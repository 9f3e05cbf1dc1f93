//! How a failure travels, and how it is cleared.

use std::io;

use cutask::{Data, ErrorKind, Flow, Grid, Result, Task};

use crate::support::kernels::{fill, increment, sum};
use crate::support::*;

/// A task that writes `x` and fails with `why`.
pub fn spoil(flow: &Flow, x: &Data<u32>, why: &'static str) -> Result<Task> {
    flow.try_host(x.write(), move |_| async move { Err::<(), _>(io::Error::other(why)) })
}

#[test]
fn a_failure_follows_the_data_and_spares_the_rest() {
    test(async |runtime, flow| {
        let [x, y, z, input] = [1u32, 2, 3, 4].map(|value| Data::from([value]));
        spoil(&flow, &x, "disk full")?;
        let first = runtime.flow().launch(sum(&x, &input, &y), Grid::over(1))?;
        let second = runtime.flow().host_blocking(y.read(), |_| unreachable!())?;
        increment(&flow, &z)?.await?;

        assert_eq!(assert_fails(first.await, ErrorKind::Task, &["disk full"]).task(), Some("sum"));
        let error = assert_fails::<()>(second.await, ErrorKind::Task, &["disk full"]);
        assert_eq!(error.downcast_ref::<io::Error>().unwrap().to_string(), "disk full");
        assert_fails(y.read().await, ErrorKind::Task, &["disk full"]);
        assert_eq!([contents(&z).await?, contents(&input).await?], [[4], [4]]);
        assert_eq!(runtime.shutdown().await?.failed_tasks(), 3);
        Ok(())
    });
}

#[test]
fn only_an_overwrite_that_runs_clears_the_mark() {
    test(async |_, flow| {
        let x = Data::from([1u32]);
        spoil(&flow, &x, "first")?;
        assert_fails(spoil(&flow, &x, "second")?.await, ErrorKind::Task, &["first"]);
        assert_fails(increment(&flow, &x)?.await, ErrorKind::Task, &["first"]);
        flow.launch(fill(5, &x), Grid::over(0))?.await?;
        assert_fails(x.read().await, ErrorKind::Task, &["first"]);

        flow.launch(fill(5, &x), Grid::over(1))?;
        assert_eq!(contents(&x).await?, [5]);
        spoil(&flow, &x, "third")?;
        x.overwrite().await?.fill(6);
        assert_eq!(contents(&x).await?, [6]);
        Ok(())
    });
}

#[test]
fn a_flow_latches_its_first_failure_until_it_is_cleared() {
    test(async |runtime, flow| {
        let (x, y) = (Data::from([1u32]), Data::from([1u32]));
        let (release, _) = stall(&flow, x.write())?;
        let before = flow.fence();
        spoil(&flow, &x, "first")?;
        // It fails sooner, and was submitted later.
        assert_fails(spoil(&flow, &y, "second")?.await, ErrorKind::Task, &["second"]);
        let between = flow.fence();
        drop(release);
        before.await?;
        assert_fails(between.await, ErrorKind::Task, &["first"]);
        assert_fails(flow.fence().await, ErrorKind::Task, &["first"]);
        runtime.flow().fence().await?;
        assert!(flow.clear_failure().unwrap().to_string().contains("first"));
        assert!(flow.clear_failure().is_none());
        flow.fence().await
    });
}

#[test]
fn clearing_a_failure_spares_later_fences_and_not_earlier_ones() {
    test(async |_, flow| {
        let x = Data::from([1u32]);
        let (release, _) = stall(&flow, ())?;
        let guard = x.write().await?;
        let failed = spoil(&flow, &x, "cleared")?;
        let earlier = [flow.fence(), flow.fence()];
        drop(guard);
        assert_fails(failed.await, ErrorKind::Task, &["cleared"]);
        assert!(flow.clear_failure().is_some());
        let later = flow.fence();
        drop(release);
        for fence in earlier {
            assert_fails(fence.await, ErrorKind::Task, &["cleared"]);
        }
        later.await
    });
}

#[test]
fn data_too_large_for_the_device_fails_only_its_task() {
    test(async |runtime, flow| {
        let huge = Data::<u32>::unwritten(runtime.devices()[0].memory() * 4)?;
        assert_fails(flow.launch(fill(1, &huge), Grid::over(1)), ErrorKind::OutOfMemory, &["fill"]);
        let x = Data::from([1u32]);
        increment(&flow, &x)?;
        assert_eq!(contents(&x).await?, [2]);
        Ok(())
    });
}

#[test]
fn every_future_resolves_after_a_device_fault() {
    cutask::kernel! {
        // SAFETY: it touches no memory.
        unsafe fn crash(x: &mut [u32]);
        cuda = "__global__ void crash(unsigned*, size_t) { __trap(); }";
        host = |_| panic!("a trap");
    }
    alone(async |runtime, flow| {
        let x = Data::from([1u32]);
        increment(&flow, &x)?.await?;
        runtime.prepare(crash::kernel()).await?;
        let (release, _) = stall(&flow, x.write())?;
        let mut tasks = vec![flow.launch(crash(&x), Grid::over(1))?];
        // More than a stream takes, so that some are still held at the fault.
        for _ in 0..600 {
            tasks.push(increment(&flow, &x)?);
        }
        tasks.push(flow.host_blocking(x.read(), drop)?);
        let fences = [flow.fence(), runtime.fence()];
        drop(release);

        for task in tasks {
            assert_fails(task.await, ErrorKind::DeviceFault, &[]);
        }
        for fence in fences {
            assert_fails(fence.await, ErrorKind::DeviceFault, &["crash"]);
        }
        assert_fails(x.read().await, ErrorKind::DeviceFault, &[]);
        assert_fails(increment(&runtime.flow(), &Data::from([1])), ErrorKind::DeviceFault, &[]);
        assert_eq!(runtime.flow().host_blocking((), |()| 7)?.await?, 7);
        let report = runtime.report();
        assert_eq!(report.first_gpu_error().is_some(), report.backend() == cutask::Backend::Cuda);
        // The fault has been seen.
        runtime.shutdown().await.map(drop)
    });
}

#[test]
fn a_users_error_is_found_inside_wrappers() {
    test(async |_, flow| {
        let task = flow.try_host((), |()| async { Err::<(), _>(cutask::Error::other(std::fmt::Error)) })?;
        assert_eq!(task.await.unwrap_err().downcast_ref(), Some(&std::fmt::Error));
        Ok(())
    });
}
