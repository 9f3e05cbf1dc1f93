//! The log of work that takes too long.

use std::time::Duration;

use cutask::{Data, Runtime};

use crate::support::gate::Gate;
use crate::support::kernels::increment;
use crate::support::log::{self, count};
use crate::support::{stall, test_with, until, with_env};

#[test]
fn gated_kernels_host_tasks_and_guards_in_the_way_are_logged_once() {
    with_env(&[], || {
        log::capture();
        test_with(Runtime::builder().slow_task(Some(Duration::from_millis(20))), async |runtime, flow| {
            let (gate, [x, y, idle]) = (Gate::new(&runtime).await?, [(); 3].map(|()| Data::from([0])));
            increment(&flow, &y)?;
            increment(&flow, &idle)?;
            let (_in_the_way, _harmless) = (y.write().await?, idle.read().await?);
            gate.hold(&flow, &x).await?;
            increment(&flow.named("patient"), &y)?;
            let _stalled = stall(&flow.named("dawdle"), ())?;

            let lines = [
                "task `wait_at`",
                "task `dawdle`",
                "waits for the guard `write` at tests/suite/service/slow.rs",
            ];
            until(|| lines.map(count) == [1; 3]).await;
            tokio::time::sleep(Duration::from_millis(100)).await;
            assert_eq!((lines.map(count), count("guard `read`")), ([1; 3], 0));
            gate.open();
            Ok(())
        });
    });
}
