//! Host tasks in a recording.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use cutask::{Condition, Data, ErrorKind, Flow, Result};
use tokio::sync::Semaphore;

use super::kernels::{add_to, append, up};
use super::{ending, every_way, first, firsts, words};
use crate::support::*;

/// Changes `x[0]` on tokio, after a sleep that works only there.
fn on_host(flow: &Flow, x: &Data<u32>, change: fn(u32) -> Result<u32, &'static str>) -> Result<()> {
    let task = flow.named("change").host_repeatable(x.write(), move |mut x| async move {
        tokio::time::sleep(Duration::ZERO).await;
        change(x[0]).map(|value| x[0] = value)
    });
    task.map(drop)
}

#[test]
fn a_host_task_runs_at_each_replay_between_its_kernels() {
    test(async |runtime, flow| {
        let [x, other] = words([0; 2]);
        let graph = flow
            .record(|flow| {
                append(flow, 1, &x)?;
                on_host(flow, &x, |x| Ok(10 * x + 2))?;
                append(flow, 3, &x)
            })
            .await?;
        assert_eq!(runtime.report().host_tasks(), 0);
        flow.replay(&graph)?;
        append(&flow, 9, &x)?;
        flow.replay(&graph)?;
        graph.bind(&x, &other)?;
        flow.replay(&graph)?;
        drop(graph);
        assert_eq!(firsts([&x, &other]).await?, [1_239_123, 123]);
        assert_eq!(runtime.report().host_tasks(), 3);
        Ok(())
    });
}

#[test]
fn a_host_task_steers_the_loop_that_it_is_in() {
    every_way(async |way| {
        let [x, total, large] = words([40, 0, 0]);
        let turn = |flow: &Flow| {
            flow.repeat(2, |flow| add_to(flow, &x, &total))?;
            flow.when(Condition::above(&x, 9), |flow| on_host(flow, &large, |count| Ok(count + 1)))?;
            on_host(flow, &x, |x| Ok(x / 2))
        };
        let status = way.run(|flow| flow.repeat_while(Condition::nonzero(&x), 100, turn)).await?;
        assert_eq!(ending(&status).await?, (6, false));
        assert_eq!(firsts([&total, &large]).await?, [2 * (40 + 20 + 10 + 5 + 2 + 1), 3]);
        Ok(())
    });
}

#[test]
fn an_error_or_a_panic_ends_the_loop_and_fails_only_that_replay() {
    let changes: [fn(u32) -> _; 2] =
        [|x| if x == 3 { Err("three") } else { Ok(x) }, |x| if x == 3 { panic!("three") } else { Ok(x) }];
    test(async |runtime, _| {
        for change in changes {
            let (flow, [x]) = (runtime.flow(), words([0]));
            let turn = |flow: &Flow| up(flow, &x).and_then(|()| on_host(flow, &x, change));
            let graph = flow.record(|flow| flow.repeat(5, turn)).await?;
            assert_fails(flow.replay(&graph)?.await, ErrorKind::Task, &["`change`", "three"]);
            assert_fails(x.read().await, ErrorKind::Task, &["three"]);
            assert_fails(flow.fence().await, ErrorKind::Task, &["three"]);

            x.overwrite().await?.fill(10);
            flow.replay(&graph)?.await?;
            assert_eq!(first(&x).await?, 15);
        }
        Ok(())
    });
}

#[test]
fn cancelling_stops_a_replay_inside_its_host_task() {
    test(async |runtime, flow| {
        let ([x, unrelated], doomed) = (words([0; 2]), runtime.flow());
        let (reached, permits) = (Arc::new(AtomicBool::new(false)), Arc::new(Semaphore::new(0)));
        let shared = (Arc::clone(&reached), Arc::clone(&permits));
        let graph = flow
            .record(|flow| {
                flow.host_repeatable(x.write(), move |guard| {
                    let (reached, permits) = shared.clone();
                    async move {
                        reached.store(true, SeqCst);
                        permits.acquire().await.map(|_| drop(guard))
                    }
                })?;
                up(flow, &x)
            })
            .await?;
        let replay = doomed.replay(&graph)?;
        until(|| reached.load(SeqCst)).await;
        up(&flow, &unrelated)?;
        assert_eq!(first(&unrelated).await?, 1);
        doomed.cancel();
        assert_fails(replay.await, ErrorKind::Cancelled, &[]);
        assert_fails(x.read().await, ErrorKind::Cancelled, &[]);

        permits.add_permits(1);
        x.overwrite().await?.fill(5);
        flow.replay(&graph)?;
        assert_eq!(first(&x).await?, 6);
        Ok(())
    });
}

#[test]
fn cancelling_stops_a_loop_that_the_host_drives() {
    test(async |runtime, flow| {
        let [x] = words([0]);
        flow.repeat(u64::MAX, |flow| {
            flow.host_repeatable(x.read(), |_| async { Ok::<_, Infallible>(()) })?;
            up(flow, &x)
        })?;
        until(|| runtime.report().host_tasks() > 3).await;
        flow.cancel();
        assert_fails(x.read().await, ErrorKind::Cancelled, &[]);
        runtime.shutdown().await.map(drop)
    });
}
