//! The tests bound a time only by what is certain, however slow the machine is.

use std::time::{Duration, Instant};

use cutask::ErrorKind::{Deadlock, InvalidInput};
use cutask::{Data, Flow, Grid, Result, Task, Times};

use crate::support::{assert_fails, stall, test};

const STEP: Duration = Duration::from_millis(10);

cutask::kernel! {
    // SAFETY: it touches no memory.
    unsafe fn linger(nanos: u64, x: &mut [u32]);
    cuda = r#"
        __global__ void linger(unsigned long long nanos, unsigned*, size_t) {
            unsigned long long start, now;
            asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
            do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
            while (now - start < nanos);
        }"#;
    host = |nanos, _| std::thread::sleep(Duration::from_nanos(nanos));
}

/// The two clocks of a GPU differ a little.
fn step(flow: &Flow, x: &Data<u32>) -> Result<Task> {
    flow.launch(linger(STEP.as_nanos() as u64 * 21 / 20, x), Grid::new(1, 1))
}

#[test]
fn a_task_counts_for_its_own_handle_and_for_its_flows() {
    test(async |_, flow| {
        let (x, all, start) = (Data::from([0]), flow.timed(), Instant::now());
        let (one, other, idle) = (all.timed(), all.timed(), all.timed());
        step(&flow, &x)?;
        step(&one, &x)?;
        step(&other.named("twice"), &x).and(step(&other, &x))?;
        let [all, one, other] = [all.times().await?, one.times().await?, other.times().await?];
        assert!(one.on_device() >= STEP && other.on_device() >= 2 * STEP);
        assert!(all.on_device() <= start.elapsed() - STEP, "neither the untimed task nor a wait counts");
        assert_eq!(
            (all.on_device(), all.held()),
            (one.on_device() + other.on_device(), one.held() + other.held())
        );
        assert_eq!(idle.times().await?, Times::default());
        assert_fails(flow.times().await, InvalidInput, &["`Flow::timed`"]);
        Ok(())
    });
}

#[test]
fn waiting_on_the_host_is_time_held() {
    test(async |runtime, flow| {
        let x = Data::from([0]);
        let (release, _) = stall(&flow, x.write())?;
        let [kernel, host, cancelled] = [(); 3].map(|()| runtime.flow().timed());
        let start = Instant::now();
        step(&kernel, &x)?;
        host.host(x.read(), |_| tokio::time::sleep(STEP))?;
        step(&cancelled, &x)?;
        tokio::time::sleep(STEP).await;
        cancelled.cancel();
        drop(release);
        let [kernel, host, cancelled] =
            [kernel.times().await?, host.times().await?, cancelled.times().await?];
        assert!(kernel.held() >= STEP && cancelled.held() >= STEP);
        assert!((2 * STEP..=start.elapsed() - STEP).contains(&host.held()));
        assert_eq!([host.on_device(), cancelled.on_device()], [Duration::ZERO; 2]);
        Ok(())
    });
}

#[test]
fn replays_and_stream_tasks_are_timed() {
    test(async |_, flow| {
        let x = Data::from([0]);
        let native = flow.record(|flow| step(flow, &x).map(drop)).await?;
        let with_host = |flow: &Flow| {
            step(flow, &x)?;
            flow.host_repeatable(x.read(), |_| async { Result::<()>::Ok(()) })?;
            step(flow, &x).map(drop)
        };
        for (graph, steps) in [(native, 1), (flow.record(with_host).await?, 2)] {
            let timed = flow.timed();
            timed.replay(&graph)?;
            assert!(timed.times().await?.on_device() >= steps * STEP);
        }
        let timed = flow.timed();
        // SAFETY: it does nothing.
        unsafe { timed.stream_task(x.write(), |_, _| Ok(())) }?;
        assert!(!timed.times().await?.on_device().is_zero());
        let inner = timed.clone();
        assert_fails(timed.host((), |()| async move { inner.times().await })?.await?, Deadlock, &[]);
        Ok(())
    });
}
