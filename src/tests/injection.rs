//! Each call of the backend fails in turn, under a program that uses every kind of task.

use std::convert::Infallible;

use super::release::complete_journal;
use super::spy::{Sabotage, Spy};
use super::support::kernels::{copy_on, increment};
use super::support::{block_on, contents};
use crate::partition::Partition;
use crate::{Backend, Condition, Data, ErrorKind, Place, PlaceGrid, Result, Runtime};

/// Large enough to be staged.
const LEN: usize = 70_000;

/// Every result that it gets has to be right.
async fn program(runtime: &Runtime) -> Result<()> {
    let flow = runtime.flow();
    let slice = runtime.split(0, 1, 1).await?.groups()[0].clone();
    let grid = PlaceGrid::line([slice, Place::device(1), Place::host()])?;
    let (x, pinned, total) = (Data::from(vec![1u32; LEN]), runtime.pinned::<u32>(LEN)?, Data::unwritten(1)?);
    flow.across(&grid, |flow, at| increment(flow, &x.rows(at.block(LEN))?).map(drop))?;
    // SAFETY: both spans hold that many bytes.
    unsafe {
        flow.stream_task((x.read(), pinned.overwrite()), |on, (from, to)| {
            on.scratch::<u8>(100)?;
            copy_on(on, to.address(), from.address(), 4 * LEN)
        })
    }?;

    let (small, composite) =
        (Data::from([3u32, 4]), runtime.composite::<u32>(4, &grid, &Partition::blocked()).await?);
    let graph = flow.record(|flow| {
        flow.repeat_while(Condition::nonzero(&Data::from([1])), 2, |flow| increment(flow, &small).map(drop))?;
        flow.host_repeatable(small.write(), |mut small| async move {
            small.reverse();
            Ok::<_, Infallible>(())
        })?;
        flow.set(&composite, &Data::<u32>::from([3, 0]), &small).map(drop)
    });
    flow.replay(&graph.await?)?;
    assert_eq!(contents(&composite).await?, [5, 0, 0, 6]);

    // More than the budget leaves, so that the others are evicted.
    flow.fill(&Data::unwritten(7 * LEN)?, 0u32)?;
    x.freeze();
    flow.on(Place::any()).dot(&x, &pinned, &total)?;
    assert_eq!(contents(&total).await?, [4 * LEN as u32]);
    flow.fence().await
}

/// Returns whether the program made as many calls.
fn survives(sabotage: Sabotage) -> bool {
    // Shown only if the test fails, also by hanging.
    println!("{sabotage:?}");
    let spy = Spy::failing(sabotage);
    let builder =
        Runtime::builder().backend(Backend::Host).host_devices(2).memory_budget((2 << 20) + 32 * LEN);
    block_on(async {
        let outcome = match spy.watch(builder.zero_memory(sabotage.call.is_multiple_of(2))).build().await {
            Ok(runtime) => program(&runtime).await.and(runtime.shutdown().await.map(drop)),
            Err(error) => Err(error),
        };
        if let Err(error) = outcome {
            assert!(spy.has_struck() && error.to_string().contains("injected"), "{error}");
        }
        complete_journal(&spy).await;
        Ok(spy.has_struck())
    })
}

fn every_call(queries: bool, kind: ErrorKind) {
    // Queries go on for as long as work takes, so there is no last one.
    let most = if queries { 100 } else { usize::MAX };
    let calls = (0..most).take_while(|&call| survives(Sabotage { call, queries, kind })).count();
    assert!(calls > 20, "only {calls} calls were made");
}

#[test]
fn any_call_can_fail() {
    every_call(false, ErrorKind::Driver);
}

#[test]
fn any_call_can_run_out_of_memory() {
    every_call(false, ErrorKind::OutOfMemory);
}

#[test]
fn any_call_can_lose_the_device() {
    every_call(false, ErrorKind::DeviceFault);
}

#[test]
fn any_query_can_lose_the_device() {
    every_call(true, ErrorKind::DeviceFault);
}
