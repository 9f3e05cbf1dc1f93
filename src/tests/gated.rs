//! What the driver is asked for while nothing on the device can end.

use std::pin::pin;
use std::sync::{Arc, mpsc};

use fastrand::Rng;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, TryStreamExt};

use super::runner::update;
use super::spy::{Call, Spy};
use super::support::gate::Gate;
use super::support::kernels::{increment, sum};
use super::support::{alone, block_on, contents, is_pending, test_with, until, with_env};
use crate::reactor::Need;
use crate::schedule::Terms;
use crate::{Data, Flow, Grid, Priority, Result, Runtime};

/// The launches and waits of random kernels that all come after one at a gate, with each stream as a number.
async fn gated_calls(seed: u64, hold_all: bool) -> Result<Vec<Option<usize>>> {
    let (spy, rng) = (Spy::default(), &mut Rng::with_seed(seed));
    let runtime = spy.watch(Runtime::builder()).tweak(|it| it.hold_all = hold_all).build().await?;
    let (flow, gate, arrays) =
        (runtime.flow(), Gate::new(&runtime).await?, [(); 6].map(|()| Data::from([1])));
    for x in &arrays {
        increment(&flow, x)?.await?;
    }
    gate.hold(&flow, &arrays[0]).await?;
    // Pacing would hold most of them.
    let flow = flow.demanding(Terms::URGENT);
    spy.take();
    for round in 0..30 {
        let to = if round < 5 { round + 1 } else { rng.usize(1..6) };
        let from = if round < 5 { 0 } else { (to + rng.usize(1..6)) % 6 };
        flow.launch(sum(&arrays[0], &arrays[from], &arrays[to]), Grid::over(1))?;
    }
    let mut streams = Vec::new();
    let calls = spy.take().into_iter().filter_map(|call| match call {
        Call::Launch(stream) => {
            streams.push(stream);
            Some(streams.iter().position(|&known| known == stream))
        }
        call => (call == Call::Wait).then_some(None),
    });
    let calls = calls.collect();
    gate.open();
    flow.fence().await.map(|()| calls)
}

#[test]
fn held_tasks_make_the_same_launches_and_waits_as_the_short_path() {
    with_env(&[], || {
        for seed in 0..5 {
            let [short, held] = [false, true].map(|hold_all| block_on(gated_calls(seed, hold_all)));
            assert!(
                short == held && short.contains(&None) && short.iter().flatten().count() == 30,
                "{short:?} {held:?}"
            );
        }
    });
}

#[test]
fn an_urgent_task_takes_what_it_waits_for_to_the_device() {
    alone(async |runtime, flow| {
        let (gate, x) = (Gate::new(&runtime).await?, Data::from([0]));
        gate.hold(&flow, &x).await?;
        (0..100).try_for_each(|_| increment(&flow, &x).map(drop))?;
        assert_eq!(runtime.counters().held(), 99);
        increment(&runtime.flow().demanding(Terms::URGENT), &x)?;
        until(|| runtime.counters().held() == 0).await;
        gate.open();
        assert_eq!(contents(&x).await?, [102]);
        Ok(())
    });
}

#[test]
fn a_load_waits_for_a_quiet_moment_and_lets_other_work_by() {
    with_env(&[], || {
        test_with(Runtime::builder().tweak(|it| it.always_quiet = true), async |runtime, flow| {
            let (gate, [x, y]) = (Gate::new(&runtime).await?, [(); 2].map(|()| Data::from([0])));
            gate.hold(&flow, &x).await?;
            let mut load = pin!(runtime.prepare(update::kernel()));
            assert!(is_pending(&mut load).await);
            // The kernel at the gate waits for these, whose lengths are unknown.
            increment(&flow, &y)?.await?;
            increment(&flow, &y)?.await?;
            assert!(is_pending(&mut load).await);
            gate.open();
            load.await?;
            assert_eq!([contents(&x).await?, contents(&y).await?], [[1], [2]]);
            Ok(())
        });
    });
}

#[test]
fn recordings_hold_nothing_up_beside_a_kernel_that_runs() {
    with_env(&[], || {
        test_with(Runtime::builder().tweak(|it| it.always_quiet = true), async |runtime, flow| {
            let (gate, [x, y]) = (Gate::new(&runtime).await?, [(); 2].map(|()| Data::from([0])));
            let (columns, mut graphs) = ([(); 8].map(|()| Data::from([0])), Vec::new());
            let record =
                || flow.record(|flow| columns.iter().try_for_each(|it| increment(flow, it).map(drop)));
            gate.hold(&flow, &x).await?;
            // The driver has streams at hand for these, and would have to make more for the next.
            for _ in 0..12 {
                graphs.push(record().await?);
            }
            let mut next = pin!(record());
            assert!(is_pending(&mut next).await);
            increment(&flow, &y)?.await?;
            gate.open();
            flow.replay(&next.await?)?;
            assert_eq!([contents(&x).await?, contents(&y).await?, contents(&columns[7]).await?], [[1]; 3]);
            Ok(())
        });
    });
}

#[test]
fn no_submitter_enters_the_driver_during_a_quiet_moment() {
    let spy = Spy::default();
    test_with(spy.watch(Runtime::builder()).tweak(|it| it.always_quiet = true), async |runtime, flow| {
        let (x, y) = (Data::from([0]), Data::from([0; 5000]));
        let graph = flow.record(|flow| increment(flow, &x)).await?;
        increment(&flow, &x)?.await?;
        let (family, (inside, entered)) =
            (Arc::clone(&runtime.scheduler().engines[0].timeline.family), mpsc::channel());
        let (end, ended) = mpsc::channel::<()>();
        std::thread::spawn(move || family.quietly(Need::Soon, || (inside.send(()), ended.recv())));
        entered.recv().unwrap();
        spy.take();
        let tasks = [flow.replay(&graph)?, increment(&flow, &x)?, increment(&flow, &y)?];
        assert!(is_pending(flow.fence()).await && spy.take().is_empty());
        drop(end);
        futures::future::try_join_all(tasks).await?;
        assert_eq!([contents(&x).await?[0], contents(&y).await?[0]], [3, 1]);
        Ok(())
    });
}

#[test]
fn a_full_device_takes_its_flows_in_turn_and_urgent_work_at_once() {
    alone(async |runtime, flow| {
        let (processors, arrays) =
            (runtime.devices()[0].processors() as usize, [(); 9].map(|()| Data::from([0])));
        let (input, grid) = (Data::from([0]), Grid::new(2 * processors, 1024));
        let submit = |flow: &Flow, x| flow.launch(update(100_000, 0, &input, &input, x), grid);
        for x in &arrays {
            flow.prefetch(x)?.await?;
        }
        submit(&flow, &arrays[0])?.await?;
        let low = flow.priority(Priority::Low);
        let tasks = Result::<Vec<_>>::from_iter(arrays[1..].iter().map(|x| submit(&low, x)))?;
        assert_eq!(runtime.counters().held(), 6);
        submit(&flow.priority(Priority::High), &arrays[0])?;
        assert_eq!(runtime.counters().held(), 6);
        let numbered =
            tasks.into_iter().enumerate().map(|(at, task)| task.map(move |ended| ended.map(|()| at)));
        let order: Vec<_> = FuturesUnordered::from_iter(numbered).try_collect().await?;
        assert!(order.iter().enumerate().all(|(ended, at)| ended.abs_diff(*at) <= 2), "{order:?}");
        Ok(())
    });
}
