//! Handlers that are abandoned, and deadlines.

use std::future::pending;
use std::time::Duration;

use cutask::{Data, ErrorKind};
use tokio_util::sync::CancellationToken;

use crate::support::gate::Gate;
use crate::support::kernels::increment;
use crate::support::{alone, assert_fails, contents, is_pending, stall, test};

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
