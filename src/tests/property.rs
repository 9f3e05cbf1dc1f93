//! Random programs equal running their steps in order.
//!
//! `CUTASK_TEST_SEEDS=first..end` runs other seeds.

use std::ops::Range;
use std::sync::Arc;

use super::program::Program;
use super::recorded::Scenario;
use super::runner::run;
use super::spy::Spy;
use super::support::{block_on, device_loops, two_devices};
use crate::Builder;
use crate::reactor::{Batching, Depth};

pub fn seeds() -> Range<u64> {
    let text = std::env::var("CUTASK_TEST_SEEDS").unwrap_or_else(|_| "0..40".into());
    let (first, end) = text.split_once("..").expect("seeds are given as `first..end`");
    first.parse().unwrap()..end.parse().unwrap()
}

/// Whether the program of `seed` computes what it would in order.
fn agrees(seed: u64, builder: Builder) -> bool {
    // Shown only if the test fails, also by hanging.
    println!("seed {seed}");
    let program = Arc::new(Program::random(seed));
    block_on(async {
        let runtime = builder.build().await?;
        let outcome = run(&runtime, &program).await?;
        runtime.shutdown().await?;
        Ok(outcome == program.in_order())
    })
}

#[test]
fn random_programs_equal_running_in_order() {
    for seed in seeds() {
        assert!(agrees(seed, two_devices(seed)), "seed {seed}: {:#?}", Program::random(seed).steps);
    }
}

#[test]
fn random_programs_do_the_same_with_every_task_held_and_shallow_lanes() {
    for seed in seeds() {
        let depth = Depth::new(1 + seed % 3);
        let builder = two_devices(seed).tweak(|it| (it.hold_all, it.depth) = (seed % 2 == 0, depth));
        assert!(agrees(seed, builder), "seed {seed}: {:#?}", Program::random(seed).steps);
    }
}

#[test]
fn random_programs_do_the_same_with_batching_on_and_off() {
    for (seed, batching) in seeds().flat_map(|seed| [(seed, None), (seed, Some(Batching::BLIND))]) {
        assert!(
            agrees(seed, two_devices(seed).tweak(|it| it.batching = batching)),
            "seed {seed}, {batching:?}"
        );
    }
}

#[test]
fn random_recordings_equal_running_in_order() {
    for seed in seeds() {
        println!("seed {seed}");
        let scenario = Scenario::random(seed);
        let outcome = block_on(async {
            let runtime =
                two_devices(seed).device_control_flow(seed % 5 > 0 && device_loops()).build().await?;
            let outcome = scenario.run(&runtime).await?;
            runtime.shutdown().await?;
            Ok(outcome)
        });
        assert!(outcome == scenario.in_order(), "seed {seed}: {:#?}\n{:?}", scenario.body, scenario.rounds);
    }
}

#[test]
fn losing_one_dependency_fails_the_check() {
    // Not every wait decides a race, so this looks for one that does.
    let loses = |&seed: &u64| !agrees(seed, Spy::losing_wait(seed as usize % 8).watch(two_devices(seed)));
    let seed = (0..200).find(loses).expect("no lost wait changed any result");
    assert!(agrees(seed, Spy::default().watch(two_devices(seed))));
}
