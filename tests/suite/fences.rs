//! Fences, waiting for them, and cancellation.

use std::time::Duration;

use cutask::{Data, ErrorKind, Fence, Grid, Place, Task};

use crate::failure::spoil;
use crate::support::kernels::{fill, increment, sum};
use crate::support::*;

#[test]
fn a_fence_covers_what_its_flow_had_when_it_was_made() {
    test(async |runtime, flow| {
        flow.fence().await?;
        let (earlier, _) = stall(&flow, ())?;
        let fence = flow.fence();
        let (_later, _) = stall(&flow, ())?;
        let (_elsewhere, _) = stall(&runtime.flow(), ())?;
        let clones = [(); 3].map(|()| tokio::spawn(fence.clone()));
        assert!(is_pending(fence.clone()).await);
        drop(earlier);
        for clone in clones {
            clone.await.unwrap()?;
        }
        fence.await
    });
}

#[test]
fn futures_can_be_sent_and_survive_losing_a_select() {
    fn is_portable<T: Future + Send + 'static>() {}
    is_portable::<Fence>();
    is_portable::<Task<String>>();
    test(async |_, flow| {
        let x = Data::from([1u32]);
        let (release, _) = stall(&flow, x.write())?;
        let (mut task, mut fence) = (increment(&flow, &x)?, flow.fence());
        for _ in 0..3 {
            tokio::select! {
                _ = &mut task => panic!("the task passed its predecessor"),
                _ = &mut fence => panic!("the fence passed its tasks"),
                () = tokio::time::sleep(Duration::from_millis(2)) => {}
            }
        }
        drop(release);
        tokio::spawn(fence).await.unwrap()?;
        tokio::spawn(task).await.unwrap()?;
        assert_eq!(contents(&x).await?, [2]);
        Ok(())
    });
}

#[test]
fn a_device_fence_covers_one_device_and_the_runtimes_all() {
    test_with(two_devices(2), async |runtime, flow| {
        let x = Data::from([1u32]);
        let guard = x.write().await?;
        increment(&flow.on(Place::device(1)), &x)?;
        runtime.device_fence(0)?.await?;
        let (second, all) = (runtime.device_fence(1)?, runtime.fence());
        assert!(is_pending(second.clone()).await && is_pending(all.clone()).await);
        drop(guard);
        second.await?;
        all.await
    });
}

#[test]
fn a_flow_waits_for_another_flows_fence() {
    test(async |runtime, flow| {
        let (x, y, follower) = (Data::from([1u32]), Data::from([1u32]), runtime.flow());
        let (release, _) = stall(&flow, ())?;
        let before = increment(&follower, &x)?;
        follower.wait_for(&flow.fence())?;
        let (mut kernel, mut host) = (increment(&follower, &y)?, follower.host((), |()| async { 5 })?);
        before.await?;
        assert!(is_pending(&mut kernel).await && is_pending(&mut host).await);
        drop(release);
        assert_eq!((host.await?, contents(&y).await?), (5, vec![2]));
        Ok(())
    });
}

#[test]
fn a_failed_fence_fails_its_followers_until_they_clear_it() {
    test(async |runtime, flow| {
        let (follower, x) = (runtime.flow(), Data::from([1u32]));
        spoil(&flow, &Data::from([0]), "upstream")?;
        follower.wait_for(&flow.fence())?;
        assert_fails(increment(&follower, &Data::from([0]))?.await, ErrorKind::Task, &["upstream"]);
        assert!(follower.clear_failure().is_some());
        increment(&follower, &x)?;
        assert_eq!(contents(&x).await?, [2]);
        follower.fence().await
    });
}

#[test]
fn cancelling_fails_held_tasks_and_marks_their_outputs() {
    test(async |runtime, flow| {
        let (input, output, other) = (Data::from([1u32]), Data::from([0u32]), runtime.flow());
        let guard = input.write().await?;
        let kernel = flow.launch(sum(&input, &input, &output), Grid::over(1))?;
        let host = flow.host_blocking(input.read(), |_| unreachable!())?;
        let reader = increment(&other, &output)?;
        flow.clone().cancel();

        assert!(flow.is_cancelled() && !other.is_cancelled());
        assert_fails(kernel.await, ErrorKind::Cancelled, &["sum"]);
        assert_fails::<()>(host.await, ErrorKind::Cancelled, &[]);
        assert_fails(flow.fence().await, ErrorKind::Cancelled, &[]);
        assert_fails(increment(&flow, &input), ErrorKind::Cancelled, &[]);
        drop(guard);
        assert_fails(reader.await, ErrorKind::Cancelled, &[]);
        assert_eq!(contents(&input).await?, [1]);
        runtime.shutdown().await.map(drop)
    });
}

#[test]
fn cancelling_drops_a_running_async_task() {
    test(async |runtime, flow| {
        let x = Data::from([1u32]);
        let (mut release, task) = stall(&flow, x.write())?;
        until(|| runtime.report().host_tasks() == 1).await;
        flow.cancel();
        assert_fails(task.await, ErrorKind::Cancelled, &[]);
        release.closed().await;
        assert_fails(x.read().await, ErrorKind::Cancelled, &[]);
        Ok(())
    });
}

#[test]
fn a_cancelled_writer_keeps_its_place_in_the_order() {
    test(async |runtime, flow| {
        let x = Data::from([1u32]);
        let reader = x.read().await?;
        let cancelled = increment(&flow, &x)?;
        let mut next = runtime.flow().launch(fill(9, &x), Grid::over(1))?;
        flow.cancel();
        assert_fails(cancelled.await, ErrorKind::Cancelled, &[]);
        assert!(is_pending(&mut next).await);
        assert_eq!(*reader, [1]);
        drop(reader);
        assert_eq!(contents(&x).await?, [9]);
        Ok(())
    });
}
