//! Closures that run on tokio, in the order of their data.

use std::num::ParseIntError;
use std::sync::Arc;

use cutask::{Data, ErrorKind, Runtime};
use tokio::sync::{Barrier, oneshot};

use crate::support::kernels::increment;
use crate::support::*;

#[test]
fn host_tasks_run_between_kernels_and_return_values() {
    test(async |_, flow| {
        let (x, y) = (Data::from([1u32, 2]), Data::<u64>::unwritten(1)?);
        increment(&flow, &x)?;
        let shape = flow.host((x.read(), y.overwrite()), |(x, mut y)| async move {
            tokio::task::yield_now().await;
            y[0] = u64::from(x[0] * x[1]);
            x.shape().to_vec()
        })?;
        drop(flow.host_blocking(x.write(), |mut x| x.reverse())?);
        increment(&flow, &x)?;
        assert_eq!((contents(&x).await?, contents(&y).await?), (vec![4, 3], vec![6]));
        assert_eq!(shape.await?, [2]);
        Ok(())
    });
}

#[test]
fn access_can_be_a_list_of_any_length() {
    test(async |_, flow| {
        for len in [0, 1, 40] {
            let parts: Vec<_> = (0..len).map(|i| Data::from([i])).collect();
            parts.iter().try_for_each(|part| increment(&flow, part).map(drop))?;
            let reads: Vec<_> = parts.iter().map(Data::read).collect();
            let seen =
                flow.host_blocking(reads, |parts| parts.iter().map(|part| part[0]).collect::<Vec<_>>())?;
            assert_eq!(seen.await?, (1..=len).collect::<Vec<_>>());
        }
        Ok(())
    });
}

#[test]
fn an_error_comes_back_with_its_type_and_call_site() {
    test(async |_, flow| {
        assert_eq!(flow.try_host_blocking((), |()| "12".parse::<u8>())?.await?, 12);
        assert_eq!(flow.try_host((), |()| async { "13".parse::<u8>() })?.await?, 13);
        let blocking = flow.try_host_blocking((), |()| "x".parse::<u8>())?;
        for task in [blocking, flow.try_host((), |()| async { "x".parse::<u8>() })?] {
            let error = assert_fails(task.await, ErrorKind::Task, &["invalid digit", file!()]);
            assert!(error.downcast_ref::<ParseIntError>().is_some());
        }
        Ok(())
    });
}

#[test]
fn nobody_reads_what_a_panic_left_half_written() {
    test(async |_, flow| {
        let [x, y, z] = [(); 3].map(|()| Data::from([1u32, 1]));
        let tasks = [
            flow.host_blocking(x.write(), |mut x| x[0] = x.iter().copied().find(|&x| x == 0).expect("oops"))?,
            flow.host(y.write(), |mut y| async move {
                y[0] = 0;
                drop(y);
                tokio::task::yield_now().await;
                panic!("oops");
            })?,
            flow.host(z.write(), |_| -> std::future::Ready<()> { panic!("oops") })?,
        ];
        for (data, task) in [x, y, z].iter().zip(tasks) {
            assert_fails(data.read().await, ErrorKind::Task, &["oops"]);
            assert_fails(task.await, ErrorKind::Task, &["panicked", "oops"]);
        }
        Ok(())
    });
}

#[test]
fn waiting_for_oneself_is_an_error() {
    test(async |runtime, flow| {
        let (x, own) = (Data::from([1u32]), flow.clone());
        let fence = flow.host((), |()| async move { own.fence().await })?;
        assert_fails(fence.await?, ErrorKind::Deadlock, &[file!()]);

        let own = flow.clone();
        let fence = flow.host_blocking((), move |()| futures::executor::block_on(own.fence()))?;
        assert_fails(fence.await?, ErrorKind::Deadlock, &[]);

        let whole = runtime.clone();
        let fence = flow.host((), |()| async move { whole.fence().await })?;
        assert_fails(fence.await?, ErrorKind::Deadlock, &[]);

        let same = x.clone();
        let guard = flow.host(x.write(), |_held| async move { same.read().await.map(drop) })?;
        assert_fails(guard.await?, ErrorKind::Deadlock, &[]);

        let (same, other) = (x.clone(), runtime.flow());
        let kernel = flow.host(x.write(), |_held| async move { increment(&other, &same)?.await })?;
        assert_fails(kernel.await?, ErrorKind::Deadlock, &[]);
        assert_eq!(contents(&x).await?, [2]);
        Ok(())
    });
}

#[test]
fn a_host_task_can_await_unrelated_work() {
    test(async |_, flow| {
        let (x, own) = (Data::from([1u32]), flow.clone());
        let task = flow.try_host(x.write(), |mut x| async move {
            let inner = Data::from(&x[..]);
            increment(&own, &inner)?.await?;
            x[0] = contents(&inner).await?[0];
            cutask::Result::<()>::Ok(())
        })?;
        task.await?;
        assert_eq!(contents(&x).await?, [2]);
        Ok(())
    });
}

#[test]
fn readers_run_at_the_same_time() {
    test(async |_, flow| {
        let (x, meeting) = (Data::from([1u32]), Arc::new(Barrier::new(3)));
        increment(&flow, &x)?;
        let readers = [(); 3].map(|()| {
            let meeting = Arc::clone(&meeting);
            flow.host(x.read(), |x| async move {
                meeting.wait().await;
                x[0]
            })
        });
        for reader in readers {
            assert_eq!(reader?.await?, 2);
        }
        Ok(())
    });
}

#[test]
fn a_slow_host_task_stalls_only_its_dependents() {
    test(async |_, flow| {
        let (slow, other) = (Data::from([0u32]), Data::from([0u32]));
        let (release, _) = stall(&flow, slow.write())?;
        let mut last = None;
        // Enough to reach every stream, if they were to wait there.
        for _ in 0..100 {
            last = Some(increment(&flow, &slow)?);
            increment(&flow, &other)?;
        }
        assert_eq!(contents(&other).await?, [100]);
        assert!(is_pending(last.as_mut().unwrap()).await);
        drop(release);
        assert_eq!(contents(&slow).await?, [100]);
        Ok(())
    });
}

#[test]
fn a_guard_that_outlives_its_task_keeps_the_data() {
    test(async |_, flow| {
        let x = Data::from([1u32]);
        let mut escaped = flow.host(x.write(), |x| async { x })?.await?;
        let mut next = increment(&flow, &x)?;
        assert!(is_pending(&mut next).await);
        escaped[0] = 10;
        drop(escaped);
        assert_eq!(contents(&x).await?, [11]);
        Ok(())
    });
}

#[test]
fn a_task_that_its_executor_drops_is_cancelled() {
    let executor = tokio::runtime::Builder::new_multi_thread().worker_threads(1).build().unwrap();
    test_with(Runtime::builder().executor(executor.handle().clone()), async |_, flow| {
        let (x, (started, running)) = (Data::from([1u32]), oneshot::channel());
        let task = flow.host(x.write(), |_held| async move {
            started.send(()).unwrap();
            std::future::pending::<()>().await;
        })?;
        running.await.unwrap();
        executor.shutdown_background();
        assert_fails(task.await, ErrorKind::Cancelled, &[]);
        assert_fails(x.read().await, ErrorKind::Cancelled, &[]);
        Ok(())
    });
}
