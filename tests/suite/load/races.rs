//! Two threads that both give new data its first task.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use cutask::{Data, ErrorKind, Flow, Grid, Result, Runtime, Task};

use crate::support::kernels::add;
use crate::support::{assert_fails, contents, test};

const ROUNDS: usize = 400;
const LEN: usize = 1024;

/// Makes the two threads of a race leave together. They spin, as waking a thread takes longer than a launch.
#[derive(Default)]
struct Start(AtomicUsize);

impl Start {
    fn wait(&self) {
        self.0.fetch_add(1, SeqCst);
        while self.0.load(SeqCst) < 2 {
            thread::yield_now();
        }
    }
}

/// Adds an amount to the data, and waits for the start just before the step that is to race.
type Racer = fn(&Flow, u32, &Data<u32>, &Start) -> Result<Task>;

const LAUNCH: Racer = |flow, amount, x, start| {
    start.wait();
    flow.launch(add(amount, x), Grid::over(LEN))
};

const RECORD: Racer = |flow, amount, x, start| {
    start.wait();
    let graph = flow.record(|flow| flow.launch(add(amount, x), Grid::over(LEN)));
    flow.replay(&futures::executor::block_on(graph)?)
};

const REPLAY: Racer = |flow, amount, x, start| {
    let graph = futures::executor::block_on(flow.record(|flow| flow.launch(add(amount, x), Grid::over(LEN))));
    start.wait();
    flow.replay(&graph?)
};

/// Races `racer`, which adds 1, against a launch that adds 2. Returns the data, and what each was told.
fn race(round: usize, racer: Racer, flows: [&Flow; 2]) -> Result<(Data<u32>, [Result<Task>; 2])> {
    // Zeros need no upload, so their first task can be issued at once.
    let x = if round.is_multiple_of(2) { Data::zeros(LEN)? } else { Data::from(vec![0; LEN]) };
    let start = Start::default();
    let results = thread::scope(|scope| {
        let first = || scope.spawn(|| racer(flows[0], 1, &x, &start));
        let second = || scope.spawn(|| LAUNCH(flows[1], 2, &x, &start));
        // The thread that arrives last leaves first, so they take turns.
        let (first, second) = if round % 4 < 2 {
            (first(), second())
        } else {
            let second = second();
            (first(), second)
        };
        [first.join().unwrap(), second.join().unwrap()]
    });
    Ok((x, results))
}

fn exactly_one_runtime_accepts(racer: Racer) {
    test(async |runtime, flow| {
        let rival = Runtime::new().await?;
        runtime.prepare(add::kernel()).await?;
        rival.prepare(add::kernel()).await?;
        for round in 0..ROUNDS {
            let (x, results) = race(round, racer, [&flow, &rival.flow()])?;
            let (amount, task, refusal) = match results {
                [Ok(task), refusal @ Err(_)] => (1, task, refusal),
                [refusal @ Err(_), Ok(task)] => (2, task, refusal),
                both => panic!("round {round}: {both:?}"),
            };
            assert_fails(refusal, ErrorKind::InvalidInput, &["another runtime"]);
            task.await?;
            assert_eq!(contents(&x).await?, [amount; LEN], "round {round}");
        }
        assert_eq!(
            [runtime.shutdown().await?.failed_tasks(), rival.shutdown().await?.failed_tasks()],
            [0; 2]
        );
        Ok(())
    });
}

#[test]
fn one_of_two_runtimes_accepts_a_first_launch() {
    exactly_one_runtime_accepts(LAUNCH);
}

#[test]
fn one_of_two_runtimes_accepts_a_recording_or_a_launch() {
    exactly_one_runtime_accepts(RECORD);
}

#[test]
fn one_of_two_runtimes_accepts_a_replay_or_a_launch() {
    exactly_one_runtime_accepts(REPLAY);
}

#[test]
fn one_runtime_accepts_both_and_loses_neither() {
    test(async |runtime, flow| {
        runtime.prepare(add::kernel()).await?;
        for round in 0..ROUNDS {
            let (x, results) = race(round, [LAUNCH, RECORD, REPLAY][round % 3], [&flow, &runtime.flow()])?;
            for task in results {
                task?.await?;
            }
            assert_eq!(contents(&x).await?, [3; LEN], "round {round}");
        }
        Ok(())
    });
}
