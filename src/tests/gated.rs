//! What the driver is asked for while nothing on the device can end.

use fastrand::Rng;

use super::spy::{Call, Spy};
use super::support::gate::Gate;
use super::support::kernels::{increment, sum};
use super::support::{block_on, with_env};
use crate::schedule::Terms;
use crate::{Data, Grid, Result, Runtime};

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
