//! Memory runs short while a device is lost. The work on it goes on, so a gate decides when it is quiet.

use super::spy::Spy;
use super::support::gate::Gate;
use super::support::kernels::{increment, sum};
use super::support::{assert_fails, contents, is_pending, test_with};
use crate::{Backend, Data, ErrorKind, Flow, Grid, Place, Result, Runtime};

/// A device has room for two arrays of this length.
const LEN: usize = 1 << 18;

fn ones() -> Data<u32> {
    Data::from(vec![1; LEN])
}

/// Runs `body` with flows on two devices, and a spy that can lose the first.
fn with_two(body: impl AsyncFnOnce(&Runtime, [Flow; 2], &Spy) -> Result<()>) {
    let (spy, builder) = (Spy::default(), Runtime::builder().backend(Backend::Host).host_devices(2));
    let builder = builder.memory_budget(8 * LEN).pinned_limit((2 << 20) + 4 * LEN);
    test_with(spy.watch(builder), async |runtime, flow| {
        body(&runtime, [0, 1].map(|device| flow.on(Place::device(device))), &spy).await
    });
}

async fn lose(runtime: &Runtime, spy: &Spy) {
    spy.lose_first_device();
    assert_eq!(runtime.device_failure(0).await.kind(), ErrorKind::DeviceFault);
}

/// Needs all the memory of the flow's device.
async fn take_all(flow: &Flow) -> Result<()> {
    flow.fill(&Data::unwritten(2 * LEN)?, 0u32)?.await
}

#[test]
fn a_task_that_waits_for_room_gets_the_fault() {
    with_two(async |runtime, [doomed, _], spy| {
        let gate = Gate::new(runtime).await?;
        gate.hold(&doomed, &ones()).await?;
        let mut waiting = Box::pin(take_all(&doomed));
        assert!(is_pending(&mut waiting).await);
        lose(runtime, spy).await;
        assert_fails(waiting.await, ErrorKind::DeviceFault, &["injected"]);
        gate.open();
        Ok(())
    });
}

#[test]
fn another_device_gets_back_what_the_lost_one_was_reading() {
    with_two(async |runtime, [doomed, healthy], spy| {
        let (gate, x) = (Gate::new(runtime).await?, ones());
        increment(&healthy, &x)?.await?;
        increment(&doomed, &x)?;
        gate.hold(&doomed, &x).await?;
        lose(runtime, spy).await;
        let mut waiting = Box::pin(take_all(&healthy));
        assert!(is_pending(&mut waiting).await);
        gate.open();
        waiting.await
    });
}

#[test]
fn pinned_memory_comes_back_from_a_lost_device() {
    with_two(async |runtime, [doomed, _], spy| {
        let (gate, x) = (Gate::new(runtime).await?, runtime.pinned(LEN)?);
        x.overwrite().await?.fill(1);
        gate.hold(&doomed, &x).await?;
        drop(x);
        lose(runtime, spy).await;
        let next = runtime.pinned::<u32>(LEN)?;
        let mut waiting = Box::pin(contents(&next));
        assert!(is_pending(&mut waiting).await);
        gate.open();
        assert_eq!(waiting.await?, vec![0; LEN]);
        Ok(())
    });
}

#[test]
fn a_copy_on_a_lost_device_is_no_reason_to_drop_the_last_one() {
    with_two(async |runtime, [doomed, healthy], spy| {
        let (gate, x) = (Gate::new(runtime).await?, ones());
        increment(&doomed, &x)?.await?;
        healthy.launch(sum(&x, &x, &Data::unwritten(LEN)?), Grid::over(LEN))?.await?;
        gate.hold(&doomed, &Data::from([0])).await?;
        lose(runtime, spy).await;
        gate.open();
        take_all(&healthy).await?;
        assert_eq!(contents(&x).await?, vec![2; LEN]);
        Ok(())
    });
}

#[test]
fn contents_that_were_lost_do_not_stand_in_the_way() {
    with_two(async |runtime, [doomed, healthy], spy| {
        let (gate, x) = (Gate::new(runtime).await?, ones());
        gate.hold(&doomed, &x).await?;
        let mut reader = healthy.launch(sum(&x, &x, &Data::unwritten(LEN)?), Grid::over(LEN))?;
        assert!(is_pending(&mut reader).await);
        lose(runtime, spy).await;
        gate.open();
        take_all(&healthy).await?;
        assert_fails(x.read().await, ErrorKind::DeviceFault, &["injected"]);
        healthy.fill(&x, 7)?;
        assert_eq!(contents(&x).await?, vec![7; LEN]);
        Ok(())
    });
}
