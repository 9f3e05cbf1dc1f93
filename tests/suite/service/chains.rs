//! A million held tasks in one chain, which nothing may walk by recursion.

use cutask::{Data, ErrorKind, Flow, Result, Task};

use crate::support::kernels::increment;
use crate::support::{assert_fails, contents, stall, test, until};

/// A debug build takes minutes for a million, and overflows its stack at a few thousand.
const TASKS: u32 = if cfg!(debug_assertions) { 50_000 } else { 1_000_000 };

fn chain(flow: &Flow, x: &Data<u32>) -> Result<Task> {
    (1..TASKS).try_for_each(|_| increment(flow, x).map(drop))?;
    increment(flow, x)
}

#[test]
fn a_long_chain_completes() {
    test(async |runtime, flow| {
        let x = Data::from([0]);
        let (release, _) = stall(&flow, x.write())?;
        chain(&flow, &x)?;
        assert_eq!(runtime.counters().held(), TASKS as usize + 1);
        drop(release);
        assert_eq!(contents(&x).await?, [TASKS]);
        Ok(())
    });
}

#[test]
fn a_long_chain_fails() {
    test(async |runtime, flow| {
        let (x, (release, released)) = (Data::from([0]), tokio::sync::oneshot::channel::<()>());
        flow.try_host(x.write(), |_| released)?;
        let last = chain(&flow, &x)?;
        drop(release);
        assert_fails(last.await, ErrorKind::Task, &["closed"]);
        assert_eq!(runtime.counters().failed(), u64::from(TASKS) + 1);
        Ok(())
    });
}

#[test]
fn a_long_chain_is_cancelled_and_dropped() {
    test(async |runtime, flow| {
        let x = Data::from([0]);
        let guard = x.write().await?;
        chain(&flow, &x)?;
        flow.cancel();
        drop((flow, x, guard));
        until(|| runtime.counters().failed() == u64::from(TASKS)).await;
        Ok(())
    });
}
