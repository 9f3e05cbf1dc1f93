//! Tasks whose place is the host.

use cutask::{Backend, Condition, Data, ErrorKind, Flow, Grid, Place};

use super::kernels::{divide, mark_sms};
use super::{live, moved_in};
use crate::support::kernels::{add, copy_on, increment, sum};
use crate::support::*;

#[test]
fn a_kernel_runs_its_twin_and_leaves_the_device_alone() {
    test(async |runtime, flow| {
        let host = flow.on(Place::host());
        let (x, zeros, y) = (Data::from([1, 2, 3]), Data::zeros(3)?, Data::unwritten(3)?);
        increment(&host, &zeros)?;
        host.launch(sum(&x, &zeros, &y), Grid::over(3))?.await?;
        assert_eq!(contents(&y).await?, [2, 3, 4]);

        let report = runtime.report();
        assert_eq!((report.gpu_tasks(), report.cpu_tasks()), (0, 2));
        assert_eq!((moved_in(&runtime, 0), live(&runtime, &Place::device(0))), (0, 0));
        assert_eq!(runtime.device_of(&Place::host())?.backend(), Backend::Host);
        Ok(())
    });
}

#[test]
fn operations_run_there() {
    test(async |runtime, flow| {
        let host = flow.on(Place::host());
        let (x, y, total) = (Data::<u32>::unwritten(4)?, Data::unwritten(4)?, Data::unwritten(1)?);
        host.fill(&x, 3)?;
        host.inclusive_scan(&x, &y)?;
        host.copy(&y.rows(2..)?, &x.rows(..2)?)?;
        host.sum(&x, &total)?;
        let picked = host.get(&y, &Data::from([3u32, 0]))?;
        assert_eq!((contents(&x).await?, contents(&total).await?), (vec![9, 12, 3, 3], vec![27]));
        assert_eq!(contents(&picked).await?, [12, 3]);

        let beyond = host.get(&y, &Data::from([77u32]))?;
        assert_fails(beyond.read().await, ErrorKind::InvalidInput, &["77"]);
        assert_eq!(runtime.usage(&Place::device(0))?.peak(), 0);
        Ok(())
    });
}

#[test]
fn a_stream_task_has_no_stream_and_host_memory() {
    test(async |_, flow| {
        let (x, y) = (Data::from([1u32, 2]), Data::<u32>::unwritten(2)?);
        increment(&flow, &x)?;
        // SAFETY: the spans and the scratch memory hold 8 bytes each.
        unsafe {
            flow.on(Place::host()).stream_task((x.read(), y.overwrite()), |stream, (x, y)| {
                assert_eq!((stream.cu_stream(), stream.cu_context()), (None, None));
                let scratch = stream.scratch::<u32>(2)?.address();
                copy_on(stream, scratch, x.address(), 8)?;
                copy_on(stream, y.address(), scratch, 8)
            })
        }?;
        increment(&flow, &y)?;
        assert_eq!(contents(&y).await?, [3, 4]);
        Ok(())
    });
}

#[test]
fn a_twin_that_panics_fails_only_its_task() {
    test(async |_, flow| {
        let (host, x, y) = (flow.on(Place::host()), Data::from([6]), Data::from([6]));
        let task = host.launch(divide(0, &x), Grid::over(1))?;
        assert_fails(task.await, ErrorKind::Task, &["divide", "by zero"]);
        assert_fails(x.read().await, ErrorKind::Task, &["by zero"]);

        host.launch(divide(2, &y), Grid::over(1))?;
        increment(&flow, &y)?;
        assert_eq!(contents(&y).await?, [4]);
        Ok(())
    });
}

#[test]
fn a_kernel_without_a_twin_is_refused() {
    test(async |_, flow| {
        let refusal = flow.on(Place::host()).launch(mark_sms(&Data::zeros(1)?), Grid::over(1));
        assert_fails(refusal, ErrorKind::Unsupported, &["mark_sms", "no code"]);
        Ok(())
    });
}

/// x = (x + 10) / 2 + 1, of which the host divides.
fn mixed(flow: &Flow, x: &Data<u32>) -> cutask::Result<()> {
    flow.launch(add(10, x), Grid::over(x.len()))?;
    flow.on(Place::host()).launch(divide(2, x), Grid::over(x.len()))?;
    increment(flow, x).map(drop)
}

fn after(rounds: usize, start: u32) -> u32 {
    (0..rounds).fold(start, |x, _| (x + 10) / 2 + 1)
}

#[test]
fn host_and_device_tasks_take_turns() {
    test_with(two_devices(1), async |_, flow| {
        let x = Data::from([1 << 30, 1 << 25]);
        for round in 0..20 {
            mixed(&flow.on(Place::device(round % 2)), &x)?;
        }
        assert_eq!(contents(&x).await?, [after(20, 1 << 30), after(20, 1 << 25)]);
        Ok(())
    });
}

#[test]
fn recordings_and_loops_keep_host_tasks_on_the_host() {
    test(async |_, flow| {
        let (x, y) = (Data::from([1 << 20]), Data::from([1 << 15]));
        let graph = flow.record(|flow| mixed(flow, &x)).await?;
        flow.replay(&graph)?;
        flow.replay(&graph)?;
        graph.bind(&x, &y)?;
        flow.replay(&graph)?;
        flow.repeat(3, |flow| mixed(flow, &x))?;
        assert_eq!([contents(&x).await?, contents(&y).await?], [[after(5, 1 << 20)], [after(1, 1 << 15)]]);

        let (host, z) = (flow.on(Place::host()), Data::from([40]));
        let halve = |flow: &Flow| flow.launch(divide(2, &z), Grid::over(1)).map(drop);
        let status = host.repeat_while(Condition::nonzero(&z), 100, halve)?;
        assert_eq!(status.read().await?[0].iterations(), 6);
        Ok(())
    });
}

#[test]
fn any_number_of_blocked_tasks_there_hold_no_device_task_up() {
    test(async |runtime, flow| {
        let (host, lock) = (flow.on(Place::host()), std::sync::Arc::new(tokio::sync::RwLock::new(())));
        let closed = lock.write().await;
        for lock in std::iter::repeat_n(lock.clone(), 100) {
            // SAFETY: it touches no memory.
            unsafe {
                host.stream_task((), move |_, ()| {
                    drop(lock.blocking_read());
                    Ok(())
                })
            }?;
        }
        // So large that a worker has to allocate it.
        runtime.flow().fill(&Data::unwritten(2 << 20)?, 1u8)?.await?;
        assert!(runtime.counters().held() >= 100);
        drop(closed);
        flow.fence().await
    });
}
