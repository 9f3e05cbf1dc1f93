//! Executors, shutdown and dropping.

use cutask::{Data, ErrorKind, Result, Runtime};

use crate::failure::spoil;
use crate::support::kernels::increment;
use crate::support::*;

/// Kernels, both kinds of host task, a staged copy each way and a shutdown.
async fn round_trip(runtime: Runtime) -> Result<()> {
    let (flow, x) = (runtime.flow(), Data::from(vec![1u32; 100_000]));
    increment(&flow, &x)?;
    flow.host(x.write(), |mut x| async move { x[0] *= 10 })?;
    flow.host_blocking(x.write(), |mut x| x[1] *= 100)?;
    increment(&flow, &x)?.await?;
    flow.fence().await?;
    assert_eq!(x.read().await?[..3], [21, 201, 3]);
    runtime.shutdown().await.map(drop)
}

#[tokio::test(flavor = "current_thread")]
async fn a_current_thread_executor_is_enough() {
    tokio::time::timeout(PATIENCE, round_trip(Runtime::new().await.unwrap())).await.unwrap().unwrap();
}

#[test]
fn any_executor_can_poll_the_futures() {
    test(async |runtime, _| {
        let foreign = std::thread::spawn(|| futures::executor::block_on(round_trip(runtime)));
        until(|| foreign.is_finished()).await;
        foreign.join().unwrap()
    });
}

#[test]
fn without_tokio_kernels_run_and_host_tasks_are_refused() {
    futures::executor::block_on(async {
        let (flow, x) = (Runtime::new().await?.flow(), Data::from([1u32]));
        assert_fails(flow.host(x.write(), |_| async {}), ErrorKind::Unavailable, &["tokio"]);
        increment(&flow, &x)?.await?;
        assert_eq!(contents(&x).await?, [2]);
        Result::<()>::Ok(())
    })
    .unwrap();
}

#[test]
fn shutdown_drains_and_can_be_called_again() {
    test(async |runtime, flow| {
        let x = Data::from([1u32]);
        let (release, _) = stall(&flow, x.write())?;
        increment(&flow, &x)?;
        let (mut first, mut second) = (Box::pin(runtime.shutdown()), Box::pin(runtime.shutdown()));
        assert!(is_pending(&mut first).await && is_pending(&mut second).await);
        drop(release);
        for report in [second.await?, first.await?, runtime.shutdown().await?] {
            assert_eq!((report.gpu_tasks() + report.cpu_tasks(), report.host_tasks()), (1, 1));
        }
        assert_eq!(contents(&x).await?, [2]);
        Ok(())
    });
}

#[test]
fn shutdown_reports_only_a_failure_that_nobody_saw() {
    test(async |runtime, flow| {
        assert_fails(spoil(&flow, &Data::from([0]), "noticed")?.await, ErrorKind::Task, &[]);
        spoil(&flow, &Data::from([0]), "overlooked")?;
        let error = assert_fails(runtime.shutdown().await, ErrorKind::Task, &["overlooked"]);
        assert!(!error.to_string().contains("noticed"), "{error}");
        Ok(())
    });
}

#[test]
fn shutdown_does_not_repeat_a_seen_failure_that_is_still_travelling() {
    test(async |runtime, flow| {
        let (x, y) = (Data::from([0u32]), Data::from([0u32]));
        assert_fails(spoil(&flow, &x, "noticed")?.await, ErrorKind::Task, &[]);
        let guard = y.write().await?;
        flow.host_blocking((x.read(), y.read()), drop)?;
        let mut shutdown = Box::pin(runtime.shutdown());
        assert!(is_pending(&mut shutdown).await);
        drop(guard);
        assert_eq!(shutdown.await?.failed_tasks(), 2);
        Ok(())
    });
}

#[test]
fn shutdown_reports_a_failure_that_happens_while_it_drains() {
    test(async |runtime, flow| {
        let x = Data::from([0u32]);
        let guard = x.write().await?;
        spoil(&flow, &x, "late")?;
        let mut shutdown = Box::pin(runtime.shutdown());
        assert!(is_pending(&mut shutdown).await);
        drop(guard);
        assert_fails(shutdown.await, ErrorKind::Task, &["late"]);
        runtime.shutdown().await.map(drop)
    });
}

#[test]
fn work_ends_after_its_handles_are_dropped_on_other_threads() {
    test(async |runtime, flow| {
        let x = Data::from([1u32]);
        let (release, stalled) = stall(&flow, x.write())?;
        let kernel = increment(&flow, &x)?;
        let last = flow.host_blocking(x.read(), |x| x[0])?;
        std::thread::spawn(|| drop((runtime, kernel))).join().unwrap();
        tokio::spawn(async { drop((flow, stalled, x)) }).await.unwrap();
        drop(release);
        assert_eq!(last.await?, 2);
        Ok(())
    });
}

#[test]
fn data_outlives_its_runtime() {
    test(async |runtime, flow| {
        let x = Data::from(vec![1u32; 100_000]);
        increment(&flow, &x)?;
        drop((runtime, flow));
        assert!(x.read().await?.iter().all(|&x| x == 2));
        Ok(())
    });
}

#[test]
fn shutting_one_runtime_down_leaves_another_alone() {
    test(async |runtime, flow| {
        let (release, task) = stall(&flow, ())?;
        round_trip(Runtime::new().await?).await?;
        assert_eq!(runtime.report().bytes_uploaded(), 0);
        drop(release);
        task.await?;
        round_trip(runtime).await
    });
}

#[test]
#[ignore = "needs NVRTC"]
fn the_process_exits_cleanly_during_a_compile() {
    with_env(&[], || {
        test_with(Runtime::builder().check_cuda(true).kernel_cache(None), async |runtime, flow| {
            runtime.prepare(kernels::fill::kernel()).await?;
            let task = increment(&flow, &Data::from([0]))?;
            // Time for the compile to begin.
            drop(tokio::time::timeout(std::time::Duration::from_millis(3), task).await);
            Ok(())
        });
    });
}
