//! A replay is a task.

use std::sync::Arc;

use cutask::{Data, ErrorKind, Flow, Grid, Place, Result, Token};
use futures::executor::block_on;
use futures::future::try_join_all;
use tokio::task::spawn_blocking;

use super::kernels::{add_to, append, digit, pick, slow_increment, up};
use super::{first, firsts, words};
use crate::support::kernels::sum;
use crate::support::*;

#[test]
fn recording_runs_nothing_and_each_replay_equals_the_eager_run() {
    /// A diamond, with a stream task on one side.
    fn step(flow: &Flow, [x, left, right]: &[Data<u32>; 3]) -> Result<()> {
        append(flow, 1, x)?;
        add_to(flow, x, left)?;
        pick(flow, x, 0, right)?;
        flow.launch(sum(left, right, x), Grid::over(1)).map(drop)
    }
    test(async |_, flow| {
        let (eager, recorded) = (words([1, 2, 3]), words([1, 2, 3]));
        let graph = flow.record(|flow| step(flow, &recorded)).await?;
        assert_eq!(firsts(recorded.each_ref()).await?, [1, 2, 3]);
        for wanted in [[24, 13, 11], [495, 254, 241]] {
            step(&flow, &eager)?;
            flow.replay(&graph)?.await?;
            assert_eq!([firsts(eager.each_ref()).await?, firsts(recorded.each_ref()).await?], [wanted; 2]);
        }
        Ok(())
    });
}

#[test]
fn replays_take_their_turn_among_eager_tasks_from_the_first_on() {
    test(async |runtime, flow| {
        let ([input, x, unrelated], other) = (words([0; 3]), runtime.flow());
        let (release, _) = stall(&other, input.write())?;
        append(&other, 7, &input)?;
        let graph = flow.record(|flow| append(flow, 0, &x).and_then(|()| add_to(flow, &input, &x))).await?;

        flow.replay(&graph)?;
        append(&other, 1, &x)?;
        other.launch(slow_increment(2000, &input), Grid::over(1))?;
        flow.replay(&graph)?;
        append(&other, 9, &input)?;
        up(&flow, &unrelated)?;
        assert_eq!(first(&unrelated).await?, 1);
        assert!(is_pending(x.read()).await);
        drop(release);
        assert_eq!(firsts([&x, &input]).await?, [718, 89]);
        Ok(())
    });
}

#[test]
fn a_token_orders_a_replay() {
    test(async |_, flow| {
        let ([x], token) = (words([0]), Token::new());
        let graph = flow.record(|flow| flow.launch(digit(1, &x).with(token.read()), Grid::over(1))).await?;
        let (release, _) = stall(&flow, token.write())?;
        flow.replay(&graph)?;
        assert!(is_pending(x.read()).await);
        drop(release);
        assert_eq!(first(&x).await?, 1);
        Ok(())
    });
}

#[test]
fn a_replay_fails_with_its_input_and_works_once_that_is_overwritten() {
    test(async |_, flow| {
        let (input, output) = (Data::<u32>::unwritten(1)?.named("input"), Data::unwritten(1)?);
        let graph = flow.record(|flow| flow.launch(sum(&input, &input, &output), Grid::over(1))).await?;
        assert_fails(async { flow.replay(&graph)?.await }.await, ErrorKind::NoContents, &["input"]);

        flow.try_host(input.overwrite(), |_| async { Err::<(), _>("no such file") })?;
        assert_fails(flow.replay(&graph)?.await, ErrorKind::Task, &["no such file"]);
        assert_fails(output.read().await, ErrorKind::Task, &["no such file"]);

        input.overwrite().await?.fill(4);
        flow.replay(&graph)?;
        assert_eq!(first(&output).await?, 8);
        Ok(())
    });
}

#[test]
fn many_threads_replay_one_graph_many_times() {
    test(async |runtime, flow| {
        let [count, total] = words([0; 2]);
        let graph = flow.record(|flow| up(flow, &count).and_then(|()| add_to(flow, &count, &total))).await?;
        let threads = [(); 4].map(|()| {
            let (flow, graph) = (runtime.flow(), graph.clone());
            spawn_blocking(move || (0..300).try_for_each(|_| flow.replay(&graph).map(drop)))
        });
        try_join_all(threads).await.unwrap().into_iter().collect::<Result<()>>()?;
        assert_eq!(firsts([&count, &total]).await?, [1200, 1200 * 1201 / 2]);
        Ok(())
    });
}

#[test]
fn a_graph_spans_devices() {
    test_with(two_devices(0), async |_, flow| {
        let [x] = words([0]);
        let hop =
            |flow: &Flow| (0..3).try_for_each(|i| append(&flow.on(Place::device(i % 2)), i as u32 + 1, &x));
        let graph = flow.record(hop).await?;
        flow.replay(&graph)?;
        append(&flow.on(Place::device(1)), 9, &x)?;
        flow.replay(&graph)?;
        assert_eq!(first(&x).await?, 1_239_123);
        Ok(())
    });
}

#[test]
fn a_graph_keeps_its_data_and_can_be_dropped_in_flight() {
    test(async |runtime, flow| {
        for held in [false, true] {
            let [weight, x] = words([5, 0]);
            let graph = flow
                .record(|flow| {
                    flow.launch(slow_increment(3000, &x), Grid::over(1))?;
                    add_to(flow, &weight, &x)
                })
                .await?;
            drop(weight);
            let release = held.then(|| stall(&flow, x.write())).transpose()?;
            for _ in 0..3 {
                flow.replay(&graph)?;
            }
            drop(graph);
            // This would take over memory that was freed too early.
            up(&flow, &Data::from([100]))?;
            drop(release);
            assert_eq!(first(&x).await?, 18);
        }
        runtime.shutdown().await.map(drop)
    });
}

#[test]
fn a_graph_that_is_never_replayed_runs_nothing_and_frees_its_closures() {
    test(async |runtime, flow| {
        let ([x], witness) = (words([1]), Arc::new(()));
        let program = |flow: &Flow| {
            let witness = Arc::clone(&witness);
            // SAFETY: the closure issues nothing.
            unsafe {
                flow.stream_task(x.read(), move |_, _| {
                    let _held = &witness;
                    Ok(())
                })
            }?;
            up(flow, &x)
        };
        drop(flow.record(program));
        drop(flow.record(program).await?);
        until(|| Arc::strong_count(&witness) == 1).await;
        assert_eq!(first(&x).await?, 1);
        let report = runtime.shutdown().await?;
        assert_eq!(report.gpu_tasks() + report.cpu_tasks(), 0);
        Ok(())
    });
}

#[test]
fn an_empty_graph_replays_and_none_does_after_a_shutdown() {
    test(async |runtime, flow| {
        let [x] = words([0]);
        let (empty, graph) = (flow.record(|_| Ok(())).await?, flow.record(|flow| up(flow, &x)).await?);
        flow.replay(&empty)?.await?;
        flow.replay(&graph)?;
        runtime.shutdown().await?;
        assert_fails(flow.replay(&graph), ErrorKind::Shutdown, &[]);
        assert_eq!(first(&x).await?, 1);
        Ok(())
    });
}

#[test]
fn threads_record_side_by_side_next_to_eager_work() {
    // Under compute-sanitizer, another test's unloading of a module synchronises the context.
    alone(async |runtime, flow| {
        let recorders = [(); 4].map(|()| {
            let flow = runtime.flow();
            spawn_blocking(move || {
                (0..15).try_for_each(|round| {
                    let [x, y] = words([round, 0]);
                    let graph = block_on(flow.record(|flow| {
                        up(flow, &x)?;
                        // SAFETY: the closure issues nothing. It keeps the capture open for the others to meet.
                        unsafe {
                            flow.stream_task(x.read(), |_, _| {
                                std::thread::sleep(std::time::Duration::from_micros(500));
                                Ok(())
                            })
                        }?;
                        pick(flow, &x, 0, &y)
                    }))?;
                    flow.replay(&graph)?;
                    block_on(first(&y)).map(|y| assert_eq!(y, round + 1))
                })
            })
        });
        // Allocating, copying, polling and freeing are what a careless capture forbids.
        for len in (1..200).cycle() {
            let x = Data::from(vec![1; 1000 * len]);
            up(&flow, &x)?;
            assert_eq!(first(&x).await?, 2);
            if recorders.iter().all(|recorder| recorder.is_finished()) {
                break;
            }
        }
        try_join_all(recorders).await.unwrap().into_iter().collect::<Result<()>>()?;
        assert!(runtime.shutdown().await?.first_gpu_error().is_none());
        Ok(())
    });
}
