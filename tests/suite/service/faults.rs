//! Devices that fail.

use std::sync::Arc;

use cutask::{Backend, Data, ErrorKind, Flow, Grid, Place, Result, Runtime};

use super::{crash, fail_device};
use crate::support::kernels::{fill, increment};
use crate::support::{alone, assert_fails, contents, is_pending, stall, test, until};

async fn all_resolve(how: u32, runtime: Runtime, flow: Flow) -> Result<()> {
    let [saved, lost, stalled] = [1, 2, 3].map(|value| Data::from(vec![value; 100_000]));
    let slice = flow.on(runtime.split(0, 1, 8).await?.groups()[0].clone());
    increment(&flow, &saved)?;
    assert_eq!(contents(&saved).await?[0], 2);
    increment(&flow, &lost)?.await?;
    runtime.prepare(crash::kernel()).await?;

    // Its turn will never come, and it resolves all the same.
    let (_never, _) = stall(&runtime.flow(), stalled.write())?;
    let (behind, mut health) = (increment(&flow, &stalled)?, Box::pin(runtime.device_failure(0)));
    assert!(is_pending(&mut health).await);
    let crashed = fail_device(&slice, how, &lost)?;
    for result in [crashed.await, behind.await, flow.fence().await, Err(health.await)] {
        assert_fails(result, ErrorKind::DeviceFault, &["`crash`", "in flight"]);
    }

    assert_fails(increment(&flow, &saved), ErrorKind::DeviceFault, &["refused"]);
    assert_fails(lost.read().await, ErrorKind::DeviceFault, &[]);
    saved.write().await?[0] += 1;
    lost.overwrite().await?.fill(7);
    assert_eq!((contents(&saved).await?[0], contents(&lost).await?[0]), (3, 7));
    Ok(())
}

#[test]
fn a_trap_resolves_every_future() {
    alone(async |runtime, flow| all_resolve(0, runtime, flow).await);
}

#[test]
fn an_illegal_address_resolves_every_future() {
    alone(async |runtime, flow| all_resolve(1, runtime, flow).await);
}

#[test]
fn an_assert_resolves_every_future() {
    alone(async |runtime, flow| all_resolve(2, runtime, flow).await);
}

#[test]
fn what_a_failed_device_held_is_released() {
    alone(async |runtime, flow| {
        let (x, witness) = (Data::from([1]), Arc::new(()));
        let (release, _) = stall(&flow, x.write())?;
        runtime.prepare(crash::kernel()).await?;
        fail_device(&flow, 0, &x)?;
        let owned = Arc::clone(&witness);
        // SAFETY: the closure issues nothing.
        unsafe {
            flow.stream_task(x.read(), move |_, _| {
                let _held = &owned;
                Ok(())
            })
        }?;
        drop((release, x));
        runtime.device_failure(0).await;
        until(|| Arc::strong_count(&witness) == 1 && runtime.usage(&Place::default()).unwrap().live() == 0)
            .await;
        Ok(())
    });
}

#[test]
fn the_wait_for_a_failure_ends_with_the_runtime() {
    test(async |runtime, flow| {
        assert_eq!(runtime.device_failure(99).await.kind(), ErrorKind::Unavailable);
        let waiting = runtime.device_failure(0);
        runtime.shutdown().await?;
        assert_eq!(waiting.await.kind(), ErrorKind::Shutdown);

        let dropped = Runtime::new().await?.device_failure(0);
        assert_eq!(dropped.await.kind(), ErrorKind::Shutdown);
        flow.fence().await
    });
}

#[test]
fn a_refusal_by_a_failed_device_leaves_the_data_free() {
    alone(async |runtime, flow| {
        let (x, y) = (Data::from([1]), Data::unwritten(1)?);
        runtime.prepare(fill::kernel()).await?;
        assert_fails(fail_device(&flow, 0, &x)?.await, ErrorKind::DeviceFault, &[]);
        assert_fails(flow.launch(fill(2, &y), Grid::over(1)), ErrorKind::DeviceFault, &["refused"]);
        Runtime::builder().backend(Backend::Host).build().await?.flow().launch(fill(3, &y), Grid::over(1))?;
        assert_eq!(contents(&y).await?, [3]);
        Ok(())
    });
}
