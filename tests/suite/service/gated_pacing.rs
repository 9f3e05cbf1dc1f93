//! What reaches the device while kernels run for as long as the test likes.

use cutask::{Data, ErrorKind, Flow, Result, Runtime, Task};
use futures::future::{join_all, try_join_all};

use crate::support::gate::Gate;
use crate::support::kernels::{copy_on, increment};
use crate::support::{alone, assert_fails, contents, test_with, until, with_env};

async fn on_device(flow: &Flow) -> Result<Data<u32>> {
    let x = Data::from([0]);
    flow.prefetch(&x)?.await.map(|()| x)
}

async fn successes(tasks: Vec<Task>) -> usize {
    join_all(tasks).await.iter().flatten().count()
}

#[test]
fn cancelling_reaches_all_but_one_task_behind_work_of_unknown_length() {
    alone(async |runtime, flow| {
        let (x, one) = (on_device(&flow).await?, on_device(&flow).await?);
        let (_, split) = (Gate::new(&runtime).await?, runtime.split(0, 1, 8).await?);
        let graph = flow.record(|flow| increment(flow, &x)).await?;
        // SAFETY: the closure copies one word between its two arrays.
        let copy = |flow: &Flow| unsafe {
            flow.stream_task((one.read(), x.write()), |on, (from, to)| {
                copy_on(on, to.address(), from.address(), 4)
            })
        };
        type Submit<'a> = &'a dyn Fn(&Flow) -> Result<Task>;
        let kinds: [Submit<'_>; 4] = [
            &|flow| increment(flow, &x),
            &|flow| increment(&flow.on(split.groups()[0].clone()), &x),
            &|flow| flow.replay(&graph),
            &copy,
        ];
        for submit in kinds {
            let (gate, request) = (Gate::new(&runtime).await?, runtime.flow());
            x.overwrite().await?[0] = 0;
            gate.hold(&flow, &x).await?;
            let tasks = Result::from_iter((0..100).map(|_| submit(&request)))?;
            request.cancel();
            gate.open();
            assert!(successes(tasks).await <= 1);
        }
        Ok(())
    });
}

#[test]
fn short_work_queues_behind_a_long_kernel_up_to_a_limit() {
    alone(async |runtime, flow| {
        let (gate, x, request) = (Gate::new(&runtime).await?, on_device(&flow).await?, runtime.flow());
        let submit = |flow: &Flow| increment(flow, &x);
        for _ in 0..2000 {
            submit(&flow)?;
        }
        gate.hold(&flow, &x).await?;
        let tasks = Result::from_iter((0..300).map(|_| submit(&request)))?;
        request.cancel();
        gate.open();
        assert!((1..64).contains(&successes(tasks).await));
        Ok(())
    });
}

#[test]
fn many_busy_flows_run_side_by_side_and_a_request_passes_them() {
    const FLOWS: usize = 40;
    alone(async |runtime, flow| {
        let gates = try_join_all((0..FLOWS).map(|_| Gate::new(&runtime))).await?;
        let arrays = try_join_all((0..FLOWS).map(|_| on_device(&flow))).await?;
        for (gate, x) in gates.iter().zip(&arrays) {
            gate.hold(&flow, x).await?;
            (0..5).try_for_each(|_| increment(&flow, x).map(drop))?;
        }
        // Launches wait in six hardware queues.
        until(|| runtime.counters().in_flight() == FLOWS + 6).await;

        let request = Data::from([1]);
        increment(&runtime.flow(), &request)?;
        assert_eq!(contents(&request).await?, [2]);
        gates.iter().for_each(Gate::open);
        assert_eq!(try_join_all(arrays.iter().map(contents)).await?, [[6]; FLOWS]);
        Ok(())
    });
}

#[test]
fn paced_tasks_count_as_held_only_beyond_a_full_stream() {
    with_env(&[], || {
        test_with(Runtime::builder().max_held(4), async |runtime, flow| {
            let (gate, x) = (Gate::new(&runtime).await?, on_device(&flow).await?);
            gate.hold(&flow, &x).await?;
            let accepted = (0..1000).take_while(|_| increment(&flow, &x).is_ok()).count();
            assert_eq!(accepted, 1 + 248 + 4);
            assert_fails(increment(&flow, &x), ErrorKind::Overloaded, &[]);
            gate.open();
            assert_eq!(contents(&x).await?, [1 + accepted as u32]);
            Ok(())
        });
    });
}
