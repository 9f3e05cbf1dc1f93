//! Backpressure: pipelines, the limit on held tasks, and permits.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use cutask::{Data, Error, ErrorKind, Flow, Priority, Runtime};
use futures::{StreamExt, TryStreamExt, stream};

use crate::failure::spoil;
use crate::support::kernels::increment;
use crate::support::*;

#[test]
fn a_pipeline_yields_in_order_and_outlives_a_failed_item() {
    test(async |runtime, _| {
        let results = runtime.pipeline(stream::iter(0..20u32), 4, |flow: Flow, item| async move {
            let x = Data::from([item]);
            if item == 7 {
                spoil(&flow, &x, "seven")?;
            }
            tokio::time::sleep(std::time::Duration::from_millis((3 - item % 4).into())).await;
            increment(&flow, &x)?;
            Ok::<_, Error>(contents(&x).await?[0])
        })?;
        let results: Vec<_> = results.map(Result::ok).collect().await;
        assert_eq!(results, (1..=20).map(|n| (n != 8).then_some(n)).collect::<Vec<_>>());
        Ok(())
    });
}

#[test]
fn a_pipeline_takes_an_item_only_when_an_earlier_flow_is_done() {
    test(async |runtime, _| {
        let (taken, releases) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
        let items = stream::iter(0..5).inspect(|_| _ = taken.fetch_add(1, SeqCst));
        let pipeline = runtime.pipeline(items, 3, |flow: Flow, item| {
            let stalled = stall(&flow, ()).map(|(release, _)| releases.lock().unwrap().push(release));
            async move { stalled.map(|()| item) }
        })?;
        let mut results = Box::pin(pipeline.try_collect::<Vec<_>>());
        assert!(is_pending(&mut results).await);
        assert_eq!(taken.load(SeqCst), 3);

        for wanted in [4, 5] {
            drop(releases.lock().unwrap().remove(0));
            while taken.load(SeqCst) < wanted {
                assert!(is_pending(&mut results).await);
            }
            assert_eq!(taken.load(SeqCst), wanted);
        }
        releases.lock().unwrap().clear();
        assert_eq!(results.await?, [0, 1, 2, 3, 4]);
        Ok(())
    });
}

#[test]
fn a_pipeline_needs_room_for_one_item() {
    test(async |runtime, _| {
        let pipeline =
            runtime.pipeline(stream::iter([1]), 0, |_: Flow, item| async move { Ok::<_, Error>(item) });
        assert_fails(pipeline, ErrorKind::InvalidInput, &[]);
        Ok(())
    });
}

#[test]
fn too_many_held_tasks_are_refused_until_some_end() {
    test_with(Runtime::builder().max_held(4), async |_, flow| {
        let x = Data::from([0u32]);
        let guard = x.write().await?;
        for _ in 0..4 {
            increment(&flow, &x)?;
        }
        assert_fails(increment(&flow, &x), ErrorKind::Overloaded, &["add", "reserve"]);
        drop(guard);
        flow.fence().await?;
        increment(&flow, &x)?;
        assert_eq!(contents(&x).await?, [5]);
        Ok(())
    });
}

#[test]
fn a_permit_waits_for_room_and_keeps_it() {
    test_with(Runtime::builder().max_held(4), async |_, flow| {
        assert_fails(flow.reserve(5).await, ErrorKind::InvalidInput, &[]);
        let x = Data::from([0u32]);
        let (guard, permit) = (x.write().await?, flow.reserve(3).await?);
        increment(&flow, &x)?;
        assert_fails(increment(&flow, &x), ErrorKind::Overloaded, &[]);
        increment(&permit, &x)?;
        increment(&permit, &x)?;
        assert!(is_pending(flow.reserve(1)).await);

        // The unused third is given back.
        drop(permit);
        drop(flow.reserve(1).await?);
        let mut all = Box::pin(flow.reserve(4));
        assert!(is_pending(&mut all).await);
        drop(guard);
        drop(all.await?);
        assert_eq!(contents(&x).await?, [3]);
        Ok(())
    });
}

#[test]
fn submitters_with_permits_are_never_refused() {
    test_with(Runtime::builder().max_held(5), async |runtime, _| {
        let x = Data::from([0u32]);
        let submitters = [(); 4].map(|()| {
            let (flow, x) = (runtime.flow(), x.clone());
            tokio::spawn(async move {
                for _ in 0..50 {
                    let permit = flow.reserve(2).await?;
                    permit.host(x.write(), |mut x| async move { x[0] += 1 })?;
                    increment(&permit, &x)?;
                }
                flow.fence().await
            })
        });
        for submitter in submitters {
            submitter.await.unwrap()?;
        }
        assert_eq!(contents(&x).await?, [400]);
        Ok(())
    });
}

#[test]
fn held_tasks_are_issued_by_priority() {
    // One thread runs host tasks in the order in which they are woken.
    let executor = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let outcome: cutask::Result<()> = executor.block_on(async {
        let flow = cutask::Runtime::new().await?.flow();
        let (x, order) = (Data::from([0u32]), std::sync::Arc::new(std::sync::Mutex::new(Vec::new())));
        let (release, _) = stall(&flow, x.write())?;
        for priority in [Priority::Low, Priority::Normal, Priority::High] {
            let order = std::sync::Arc::clone(&order);
            flow.priority(priority)
                .host(x.read(), move |_| async move { order.lock().unwrap().push(priority) })?;
        }
        assert!(is_pending(flow.fence()).await);
        drop(release);
        flow.fence().await?;
        assert_eq!(*order.lock().unwrap(), [Priority::High, Priority::Normal, Priority::Low]);
        Ok(())
    });
    outcome.unwrap();
}
