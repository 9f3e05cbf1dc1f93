//! What was given up is gone.

use futures::FutureExt;

use super::{assert_linear, builder, heap};
use crate::tests::support::kernels::{increment, sum};
use crate::tests::support::{assert_fails, contents, in_child, stall, test_with, until};
use crate::{Data, ErrorKind, Flow, Grid, Place, Result, Runtime};

fn test(body: impl AsyncFnOnce(Runtime, Flow) -> Result<()>) {
    in_child(std::any::type_name_of_val(&body), &[], || test_with(builder().max_held(100), body));
}

/// Asserts that the heap does not grow with the number of times that `once` is called.
async fn assert_flat(what: &str, once: impl Fn(usize) -> Result<()>) -> Result<()> {
    (0..500).try_for_each(&once)?;
    let before = heap();
    (500..5000).try_for_each(&once)?;
    // An executor drops a host task's empty shell when it next runs.
    let is_flat = || heap() < before + 4500 * 8;
    let waited = tokio::time::timeout(std::time::Duration::from_secs(10), until(is_flat)).await;
    assert!(waited.is_ok(), "{what} leaves {} bytes each", (heap() - before) / 4500);
    Ok(())
}

#[test]
fn cancelled_requests_keep_nothing() {
    test(async |runtime, flow| {
        let (weights, shared) = (Data::from([1]), Data::zeros(5000)?);
        let (stalled, _) = stall(&flow, (weights.write(), shared.write()))?;
        type Request<'a> = &'a dyn Fn(&Flow, Data<u32>, usize) -> Result<()>;
        let requests: [(&str, Request<'_>); 6] = [
            ("a kernel", &|flow, input, _| {
                flow.launch(sum(&weights, &input, &Data::unwritten(8)?), Grid::over(8)).map(drop)
            }),
            ("a closure", &|flow, input, _| flow.host(weights.read(), |_| async { drop(input) }).map(drop)),
            ("a writer", &|flow, input, _| {
                flow.launch(sum(&input, &input, &shared), Grid::over(1)).map(drop)
            }),
            ("a writer of the next row", &|flow, _, row| flow.fill(&shared.rows(row..=row)?, 1).map(drop)),
            ("a chain", &|flow, input, _| {
                let output = Data::unwritten(8)?;
                flow.launch(sum(&weights, &input, &output), Grid::over(8))?;
                increment(flow, &output).map(drop)
            }),
            ("a wait for a fence", &|request, input, _| {
                request.wait_for(&flow.fence())?;
                increment(request, &input).map(drop)
            }),
        ];
        for (what, request) in requests {
            let once = |index| {
                let flow = runtime.flow();
                request(&flow, Data::from(vec![0; 16 << 10]), index)?;
                flow.cancel();
                Ok(())
            };
            assert_flat(what, once).await?;
            assert_eq!(runtime.counters().held(), 1);
        }
        drop(stalled);
        assert_eq!(contents(&weights).await?, [1]);
        assert_fails(contents(&shared).await, ErrorKind::Cancelled, &["unfinished"]);
        Ok(())
    });
}

#[test]
fn dropped_requests_and_fences_keep_nothing() {
    test(async |_, flow| {
        let x = Data::from(vec![7; 5000]);
        let (stalled, _) = stall(&flow, x.write())?;
        let give_up = |pending: bool| pending.then_some(()).ok_or_else(|| panic!("it was granted"));
        assert_flat("a read", |_| give_up(x.read().into_future().now_or_never().is_none())).await?;
        assert_flat("a write", |_| give_up(x.write().into_future().now_or_never().is_none())).await?;
        assert_flat("a row", |at| give_up(x.rows(at..=at)?.write().into_future().now_or_never().is_none()))
            .await?;
        assert_flat("a fence", |_| give_up(flow.fence().into_future().now_or_never().is_none())).await?;
        drop(stalled);
        assert_eq!(contents(&x).await?, [7; 5000]);
        Ok(())
    });
}

#[test]
fn tasks_are_cancelled_in_linear_work_in_any_order() {
    crate::tests::support::with_env(&[], || {
        test_with(builder(), async |runtime, flow| {
            for order in ["first to last", "last to first", "shuffled"] {
                let job = async |n| {
                    let (x, mut flows) =
                        (Data::<u32>::zeros(n + 8)?, Vec::from_iter((0..n).map(|_| runtime.flow())));
                    let (stalled, task) = stall(&flow, x.write())?;
                    for (at, flow) in flows.iter().enumerate() {
                        match at % 4 {
                            0 => flow.fill(&x, 1),
                            1 => flow.fill(&x.rows(at..at + 8)?, 2),
                            _ => flow.prefetch(&x),
                        }?;
                    }
                    match order {
                        "last to first" => flows.reverse(),
                        "shuffled" => fastrand::Rng::with_seed(0).shuffle(&mut flows),
                        _ => {}
                    }
                    flows.iter().for_each(Flow::cancel);
                    drop(stalled);
                    task.await?;
                    flow.fill(&x, 3)?;
                    assert_eq!(contents(&x).await?[n], 3);
                    Ok(())
                };
                assert_linear(order, 400, job).await?;
            }
            Ok(())
        });
    });
}

#[test]
fn data_that_is_bound_away_is_freed() {
    test(async |runtime, flow| {
        let live = || runtime.usage(&Place::device(0)).unwrap().live();
        let old = Data::<u32>::zeros(1 << 20)?;
        let graph = flow.record(|flow| increment(flow, &old)).await?;
        flow.replay(&graph)?.await?;
        let (once, new) = (live(), Data::zeros(1 << 20)?);
        graph.bind(&old, &new)?;
        drop(old);
        flow.replay(&graph)?.await?;
        until(|| live() == once).await;
        assert_eq!(contents(&new).await?[9], 1);
        Ok(())
    });
}

#[test]
fn trimming_gives_the_heap_back() {
    crate::tests::support::with_env(&[], || {
        test_with(builder(), async |runtime, flow| {
            let mut ends = Vec::with_capacity(2);
            for n in [500, 20_000] {
                let arrays = Vec::from_iter((0..n).map(|_| Data::from([0; 16])));
                arrays.iter().try_for_each(|x| increment(&flow, x).map(drop))?;
                flow.fence().await?;
                drop(arrays);
                runtime.trim().await;
                ends.push((heap(), runtime.scheduler().engines[0].timeline.lane_count()));
            }
            // A lane is kept once it has been opened, and how many are depends on the timing.
            let for_lanes = 20_000 * (ends[1].1 - ends[0].1);
            assert!(ends[1].0 < ends[0].0 + for_lanes + (256 << 10), "bytes and lanes: {ends:?}");
            Ok(())
        });
    });
}
