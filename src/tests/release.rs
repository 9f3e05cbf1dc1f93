//! One order of release, whatever order the user drops in.

use std::any::Any;
use std::collections::HashSet;
use std::time::Duration;

use super::spy::{Call, Entry, Resource, Spy};
use super::support::gate::Gate;
use super::support::kernels::{add, increment};
use super::support::{alone, contents, test_with, two_devices, until};
use crate::{Backend, Data, Place, Runtime};

fn releases(journal: &[Entry]) -> Vec<Resource> {
    let released = |entry: &Entry| match entry.call {
        Call::Released(resource, _) => Some(resource),
        _ => None,
    };
    journal.iter().filter_map(released).collect()
}

/// Waits for the end of all drivers, and checks that all they made was released once.
pub(super) async fn complete_journal(spy: &Spy) -> Vec<Entry> {
    let count = |call: Call| spy.journal().iter().filter(|entry| entry.call == call).count();
    until(|| count(Call::Released(Resource::Driver, 0)) == count(Call::Made(Resource::Driver, 0))).await;
    let (journal, mut live) = (spy.journal(), HashSet::new());
    for Entry { call, .. } in &journal {
        match *call {
            Call::Made(Resource::Driver, _) | Call::Released(Resource::Driver, _) => {}
            Call::Made(resource, handle) => assert!(live.insert((resource, handle)), "{call:?} twice"),
            Call::Released(resource, handle) => assert!(live.remove(&(resource, handle)), "{call:?} twice"),
            _ => {}
        }
    }
    assert!(live.is_empty(), "never released: {live:?}");
    assert_eq!(journal.last().unwrap().call, Call::Released(Resource::Driver, 0));
    journal
}

#[test]
fn gated_work_ends_and_then_all_is_released_in_order() {
    // The gates belong to another runtime, as they would keep the watched one alive.
    alone(async |keeper, _| {
        for order in 0..24 {
            let (spy, gate) = (Spy::default(), Gate::new(&keeper).await?);
            let runtime = spy.watch(Runtime::builder()).build().await?;
            let (flow, x) = (runtime.flow(), Data::from(vec![0u32; 100_000]));
            runtime.prepare(add::kernel()).await?;
            gate.hold(&flow, &x).await?;
            let task = increment(&flow, &x)?;

            let mut handles: Vec<Box<dyn Any>> =
                vec![Box::new(runtime), Box::new(flow), Box::new(x), Box::new(task)];
            let mut choices = order;
            for left in (1..=handles.len()).rev() {
                drop(handles.remove(choices % left));
                choices /= left;
            }
            // Time for a wrong release to happen.
            tokio::time::sleep(Duration::from_millis(10)).await;
            assert_eq!(releases(&spy.journal()), [], "order {order}");
            gate.open();

            let journal = complete_journal(&spy).await;
            for Entry { call, thread } in &journal {
                assert!(
                    !matches!(call, Call::Released(..)) || thread == "cutask-cleaner",
                    "{call:?} on {thread}"
                );
            }
            assert_eq!(journal.iter().filter(|entry| matches!(entry.call, Call::Launch(_))).count(), 2);
            let mut stages = releases(&journal);
            stages.dedup();
            let mut wanted = vec![Resource::Pinned, Resource::Memory, Resource::Module];
            wanted.retain(|&resource| resource != Resource::Module || keeper.backend() == Backend::Cuda);
            wanted.extend([Resource::Event, Resource::Stream, Resource::Driver]);
            // Any further devices follow, unused.
            assert_eq!(stages[..wanted.len().min(stages.len())], wanted, "order {order}");
        }
        Ok(())
    });
}

#[test]
fn two_devices_release_everything_once_after_a_shutdown() {
    let spy = Spy::default();
    test_with(spy.watch(two_devices(0)), async |runtime, flow| {
        let x = runtime.pinned::<u32>(100_000)?;
        for device in [0, 1, 0, 1] {
            increment(&flow.on(Place::device(device)), &x)?;
        }
        runtime.shutdown().await?;
        assert_eq!(contents(&x).await?[0], 4);
        drop((runtime, flow, x));
        complete_journal(&spy).await;
        Ok(())
    });
}
