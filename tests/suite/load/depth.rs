//! Deep nesting and long chains, which must neither overflow a stack nor swell an error.

use std::future::pending;
use std::sync::Arc;

use cutask::{Data, Error, ErrorKind, Flow, Result, Runtime, Task};
use tokio::sync::oneshot;

use crate::support::kernels::increment;
use crate::support::{assert_fails, block_on, contents, test, until, with_env};

const NESTING: usize = 128;

type Innermost = fn(&Flow, &Data<u32>) -> Result<Task>;

fn increment_on_host(flow: &Flow, x: &Data<u32>) -> Result<Task> {
    flow.host_repeatable(x.write(), |mut x| async move {
        x[0] += 1;
        Ok::<_, Error>(())
    })
}

fn nest(flow: &Flow, levels: usize, innermost: Innermost, x: &Data<u32>) -> Result<Task> {
    match levels {
        0 => innermost(flow, x),
        _ => flow.repeat(1, |flow| nest(flow, levels - 1, innermost, x)),
    }
}

#[test]
fn nesting_at_the_limit_runs() {
    test(async |_, flow| {
        for innermost in [increment_on_host, increment] {
            let x = Data::from([0]);
            nest(&flow, NESTING, innermost, &x)?.await?;
            flow.replay(&flow.record(|flow| nest(flow, NESTING, innermost, &x)).await?)?.await?;
            assert_eq!(contents(&x).await?, [2]);
        }
        Ok(())
    });
}

#[test]
fn nesting_past_the_limit_is_refused_with_the_limit() {
    test(async |_, flow| {
        let x = Data::from([0]);
        for levels in [NESTING + 1, 1000] {
            let refused = nest(&flow, levels, increment_on_host, &x);
            let error = assert_fails(refused, ErrorKind::InvalidInput, &["`repeat`", "at most 128 deep"]);
            assert!(error.to_string().len() < 400, "{error}");
        }
        // The refusals have left no level open.
        nest(&flow, NESTING, increment_on_host, &x)?;
        assert_eq!(contents(&x).await?, [1]);
        Ok(())
    });
}

#[test]
fn a_refusal_of_nesting_names_the_users_call() {
    test(async |_, flow| {
        let refused = nest(&flow, NESTING + 1, increment, &Data::from([0]));
        assert_fails(refused, ErrorKind::InvalidInput, &[file!()]);
        Ok(())
    });
}

#[test]
fn the_levels_inside_a_graph_count_towards_the_limit() {
    test(async |_, flow| {
        let x = Data::from([0]);
        let inner = flow.record(|flow| nest(flow, NESTING - 1, increment_on_host, &x)).await?;
        let full = flow.record(|flow| flow.repeat(1, |flow| flow.replay(&inner))).await?;
        assert_fails(
            flow.repeat(1, |flow| flow.replay(&full)),
            ErrorKind::InvalidInput,
            &["at most 128 deep"],
        );
        flow.replay(&full)?;
        assert_eq!(contents(&x).await?, [1]);
        Ok(())
    });
}

#[test]
fn tokio_can_be_dropped_under_a_chain_of_flows() {
    with_env(&[], || {
        let (executor, captured) = (tokio::runtime::Runtime::new().unwrap(), Arc::new(()));
        let build = async {
            let runtime = Runtime::new().await?;
            let mut flow = runtime.flow();
            let mut task = flow.host((), |()| pending::<Result<()>>())?;
            for _ in 0..50_000 {
                let (fence, captured) = (flow.fence(), Arc::clone(&captured));
                flow = runtime.flow();
                flow.wait_for(&fence)?;
                task = flow.host((), |()| async move {
                    let _captured = captured;
                    fence.await.and(task.await?)
                })?;
            }
            Ok::<_, Error>((runtime, task))
        };
        let (runtime, last) = executor.block_on(build).unwrap();
        drop(executor);

        block_on(async {
            assert_fails(last.await, ErrorKind::Cancelled, &[]);
            until(|| Arc::strong_count(&captured) == 1 && runtime.counters().held() == 0).await;
            Ok(())
        });
    });
}

/// The error of the last of many flows that each wait for the one before. The first fails before the others are made
/// if it is `early`, and else after.
async fn last_error(runtime: &Runtime, flows: usize, early: bool) -> Result<String> {
    let (mut flow, (release, released)) = (runtime.flow(), oneshot::channel::<()>());
    let first =
        flow.named("first").try_host((), |()| async { released.await.map_err(|_| "the disk is full") })?;
    let release = (!early).then_some(release);
    if early {
        assert_fails(first.await, ErrorKind::Task, &[]);
    }
    for _ in 1..flows {
        let fence = flow.fence();
        flow = runtime.flow();
        flow.wait_for(&fence)?;
        increment(&flow, &Data::from([0]))?;
    }
    drop(release);
    Ok(assert_fails(flow.fence().await, ErrorKind::Task, &["`first`", "the disk is full"]).to_string())
}

#[test]
fn an_error_does_not_grow_with_the_chain_behind_it() {
    test(async |runtime, _| {
        for early in [false, true] {
            let (short, long) =
                (last_error(&runtime, 30, early).await?, last_error(&runtime, 3000, early).await?);
            assert!(long.len() <= short.len() && long.len() < 1000, "{long}\nagainst\n{short}");
        }
        Ok(())
    });
}
