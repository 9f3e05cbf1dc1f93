//! The scheduler's races, each in every order of its locks.

use std::sync::LazyLock;

use futures::FutureExt;
use futures::executor::block_on;
use parking_lot::Mutex;

use super::interleave::race;
use super::support::kernels::add;
use crate::{Backend, Data, ErrorKind, Flow, Grid, Result, Runtime, Task, WriteGuard};

/// Two runtimes that have loaded the kernel. Empty data needs no memory, so no task on it leaves the racing threads.
fn runtimes() -> [Runtime; 2] {
    [(); 2].map(|()| {
        let runtime = block_on(Runtime::builder().backend(Backend::Host).slow_task(None).build()).unwrap();
        block_on(runtime.prepare(add::kernel())).unwrap();
        runtime
    })
}

fn empty() -> Data<u32> {
    Data::zeros(0).unwrap()
}

fn write(flow: &Flow, x: &Data<u32>) -> Result<Task> {
    flow.launch(add(1, x), Grid::over(1))
}

#[test]
fn of_two_runtimes_one_gets_new_data_and_the_other_binds_nothing() {
    static RUNTIMES: LazyLock<[Runtime; 2]> = LazyLock::new(runtimes);
    type Scene = (Data<u32>, [Data<u32>; 2], Mutex<Vec<usize>>);
    fn submit((shared, own, winners): &Scene, index: usize) {
        let accepted = RUNTIMES[index].flow().launch(add(1, &own[index]).with(shared.read()), Grid::over(1));
        winners.lock().extend(accepted.ok().map(|_| index));
    }
    let scene = || {
        LazyLock::force(&RUNTIMES);
        // Arrays are locked in the order of their addresses, which has to be the same each time.
        let mut all = [empty(), empty(), empty()];
        all.sort_by_key(|data| data.view().array_id());
        let [first, shared, last] = all;
        (shared, [first, last], Mutex::default())
    };
    race(scene, &[|scene| submit(scene, 0), |scene| submit(scene, 1)], |(shared, own, winners)| {
        let [winner] = winners.lock()[..] else { panic!("not just one of them accepted it") };
        for data in [shared, &own[0], &own[1]] {
            block_on(write(&RUNTIMES[winner].flow(), data).unwrap()).unwrap();
        }
    });
}

#[test]
fn a_cancelled_task_is_refused_or_runs_or_leaves_a_mark() {
    static RUNTIMES: LazyLock<[Runtime; 2]> = LazyLock::new(runtimes);
    type Scene = (Flow, Data<u32>, Mutex<Option<WriteGuard<u32>>>, Mutex<Option<Result<Task>>>);
    let scene = || {
        let x = empty();
        let guard = block_on(x.write().into_future()).unwrap();
        (RUNTIMES[0].flow(), x, Mutex::new(Some(guard)), Mutex::default())
    };
    let threads: &[fn(&Scene)] = &[
        |(flow, x, _, task)| *task.lock() = Some(write(flow, x)),
        |(flow, ..)| flow.cancel(),
        |(_, _, guard, _)| drop(guard.lock().take()),
    ];
    race(scene, threads, |(_, x, _, task)| {
        assert_eq!(RUNTIMES[0].counters().held(), 0);
        let stopped = task.lock().take().unwrap().ok().and_then(|task| block_on(task).err());
        let read = block_on(x.read().into_future()).err();
        assert_eq!(stopped.as_ref().map(|error| error.kind()), read.map(|_| ErrorKind::Cancelled));
    });
}

#[test]
fn a_request_for_a_part_is_granted_when_its_neighbours_have_left() {
    type Request = Mutex<Option<<crate::Write<u32> as IntoFuture>::IntoFuture>>;
    type Scene = (Data<u32>, [Mutex<Option<WriteGuard<u32>>>; 2], Request);
    let scene = || {
        let x = Data::from([0; 4]);
        let guard = |rows| Mutex::new(Some(block_on(x.rows(rows).unwrap().write().into_future()).unwrap()));
        (x.clone(), [guard(0..2), guard(2..4)], Mutex::default())
    };
    let threads: &[fn(&Scene)] = &[
        |(_, guards, _)| guards[0].lock().take().unwrap()[1] = 1,
        |(_, guards, _)| guards[1].lock().take().unwrap()[0] = 2,
        |(x, _, request)| {
            drop(x.write().into_future().now_or_never());
            *request.lock() = Some(x.rows(1..3).unwrap().write().into_future());
        },
    ];
    race(scene, threads, |(x, _, request)| {
        assert_eq!(request.lock().take().unwrap().now_or_never().unwrap().unwrap()[..], [1, 2]);
        assert_eq!(x.read().into_future().now_or_never().unwrap().unwrap()[..], [0, 1, 2, 0]);
    });
}
