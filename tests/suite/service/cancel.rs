//! Handlers that are abandoned, and deadlines.

use std::future::pending;
use std::time::Duration;

use cutask::{Data, ErrorKind, Grid, Runtime, Token};
use tokio_util::sync::CancellationToken;

use crate::support::gate::Gate;
use crate::support::kernels::{add, increment};
use crate::support::{alone, assert_fails, contents, is_pending, stall, test, test_with, until};

const MOMENT: Duration = Duration::from_millis(30);

#[test]
fn a_token_cancels_a_handler_and_its_errors_name_the_data() {
    test(async |runtime, flow| {
        let [x, y, other] = ["x", "y", "other"].map(|name| Data::from([0]).named(name));
        let (token, mut tasks) = (CancellationToken::new(), Vec::new());
        let handler = async {
            let flow = flow.cancel_on_drop();
            tasks.push(flow.host(x.write(), |_| pending())?);
            tasks.push(flow.copy(&x, &y)?);
            token.cancel();
            flow.fence().await
        };
        assert!(token.run_until_cancelled(handler).await.is_none());
        assert_fails(tasks.remove(0).await, ErrorKind::Cancelled, &["leaves `x` unfinished"]);
        assert_fails(tasks.remove(0).await, ErrorKind::Cancelled, &["leaves `y` unfinished"]);

        let bystander = runtime.flow();
        increment(&bystander, &other)?.await?;
        assert_fails(increment(&bystander, &y)?.await, ErrorKind::Cancelled, &["`y`"]);
        bystander.cancel_on_drop().disarm();
        assert!(!bystander.is_cancelled());
        Ok(())
    });
}

#[test]
fn the_deadline_fails_all_that_waits_behind_a_guard() {
    for forget in [false, true] {
        test(async |runtime, flow| {
            let (x, y) = (Data::from([1]), Data::from([1]));
            increment(&flow, &x)?;
            let guard = x.write().await?;
            let (task, request) = (increment(&flow, &x)?, x.read().into_future());
            let (_never, stalled) = stall(&flow.named("stalled"), y.read())?;
            let guard = if forget {
                std::mem::forget(guard);
                None
            } else {
                Some(guard)
            };
            assert!(is_pending(runtime.shutdown()).await);

            assert_fails(
                runtime.shutdown_within(MOMENT).await,
                ErrorKind::Timeout,
                &["guard `write`", "cancel.rs", "`stalled`"],
            );
            for result in [task.await, stalled.await, request.await.map(drop)] {
                assert_fails(result, ErrorKind::Timeout, &["deadline"]);
            }
            assert!(guard.is_none_or(|guard| *guard == [2]));
            runtime.shutdown_within(Duration::MAX).await.map(drop)
        });
    }
}

#[test]
fn the_deadline_passes_a_gated_kernel_and_lets_it_finish() {
    alone(async |runtime, flow| {
        let (gate, x) = (Gate::new(&runtime).await?, Data::from([0]));
        let running = gate.hold(&flow, &x).await?;
        assert_fails(runtime.shutdown_within(MOMENT).await, ErrorKind::Timeout, &["`wait_at`"]);
        gate.open();
        running.await?;
        assert_eq!(contents(&x).await?, [1]);
        Ok(())
    });
}

#[test]
fn overwriting_a_token_gets_past_a_cancelled_writer() {
    test(async |runtime, flow| {
        let (log, x) = (Token::new(), Data::from([0]));
        for by_kernel in [false, true] {
            let request = runtime.flow();
            let _stalled = stall(&request, log.write())?;
            request.cancel();
            assert_fails(flow.host(log.write(), |()| async {})?.await, ErrorKind::Cancelled, &[]);
            match by_kernel {
                true => flow.launch(add(1, &x).with(log.overwrite()), Grid::over(1))?.await?,
                false => flow.host(log.overwrite(), |()| async {})?.await?,
            }
            flow.host(log.write(), |()| async {})?.await?;
        }
        Ok(())
    });
}

#[test]
fn cancelling_ends_the_wait_for_room() {
    test_with(Runtime::builder().max_held(1), async |runtime, flow| {
        let (other, all) = (runtime.flow(), runtime.flow().reserve(1).await?);
        let (mut ahead, mut behind) = (Box::pin(other.reserve(1)), Box::pin(flow.reserve(1)));
        assert!(is_pending(&mut ahead).await && is_pending(&mut behind).await);
        flow.cancel();
        assert_fails(behind.await, ErrorKind::Cancelled, &[]);
        drop(all);
        drop(ahead.await?);
        assert_fails(flow.reserve(1).await, ErrorKind::Cancelled, &[]);
        Ok(())
    });
}

#[test]
fn a_checked_task_behind_a_gated_kernel_is_past_cancelling() {
    alone(async |runtime, flow| {
        let (table, at, value) = (Data::from([0; 2]), Data::from([1u32]), Data::from([7]));
        let graph = flow.record(|flow| flow.set(&table, &at, &value)).await?;
        flow.replay(&graph)?.await?;
        let (gate, request) = (Gate::new(&runtime).await?, runtime.flow());
        gate.hold(&flow, &value).await?;
        let replay = request.replay(&graph)?;
        until(|| runtime.counters().in_flight() == 2).await;
        request.cancel();
        gate.open();
        replay.await?;
        assert_eq!(contents(&table).await?, [0, 8]);
        Ok(())
    });
}
