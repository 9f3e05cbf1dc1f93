//! Tasks whose device the runtime picks.

use cutask::{Data, ErrorKind, Grid, Place, PlaceGrid, Token};

use super::moved_in;
use crate::support::gate::Gate;
use crate::support::kernels::{add, increment, sum};
use crate::support::*;

const LEN: usize = 1 << 16;
const BYTES: u64 = 4 << 16;

#[test]
fn a_task_follows_its_data() {
    test_with(two_devices(1), async |runtime, flow| {
        for device in [1, 0] {
            let x = Data::from(vec![1; LEN]);
            increment(&flow.on(Place::device(device)), &x)?.await?;
            let before = [0, 1].map(|device| moved_in(&runtime, device));
            increment(&flow.on(Place::any()), &x)?.await?;
            assert_eq!([0, 1].map(|device| moved_in(&runtime, device)), before);
            assert_eq!(contents(&x).await?, [3; LEN]);
        }
        Ok(())
    });
}

#[test]
fn the_smaller_argument_moves() {
    test_with(two_devices(2), async |runtime, flow| {
        let (small, large, out) = (Data::from([5]), Data::from(vec![1; LEN]), Data::unwritten(2)?);
        increment(&flow, &small)?.await?;
        increment(&flow.on(Place::device(1)), &large)?.await?;
        flow.on(Place::any()).launch(sum(&small, &large, &out), Grid::over(2))?;
        assert_eq!(contents(&out).await?, [8, 2]);
        assert_eq!([0, 1].map(|device| moved_in(&runtime, device)), [4, BYTES + 4]);
        Ok(())
    });
}

#[test]
fn independent_work_is_spread_and_each_chain_stays_together() {
    test_with(two_devices(3), async |runtime, flow| {
        let (any, start) = (flow.on(Place::any()), Token::new());
        let chains: Vec<_> = (0..8).map(|_| Data::from(vec![0; LEN])).collect();
        // Nothing ends before all is submitted, so the loads do not depend on timing.
        let (release, _) = stall(&flow, start.write())?;
        for x in chains.iter().cycle().take(5 * chains.len()) {
            any.launch(add(1, x).with(start.read()), Grid::over(LEN))?;
        }
        drop(release);
        flow.fence().await?;

        let uploads = [0, 1].map(|device| moved_in(&runtime, device) / BYTES);
        assert!(uploads[0] >= 3 && uploads[1] >= 3 && uploads[0] + uploads[1] == 8, "{uploads:?}");
        for x in &chains {
            assert_eq!(contents(x).await?, [5; LEN]);
        }
        Ok(())
    });
}

#[test]
fn a_long_chain_does_not_leave_for_an_idle_device() {
    with_env(&[], || {
        test_with(two_devices(4), async |runtime, flow| {
            // A chain that has run dry may move, so this one cannot end before all is submitted.
            let (gate, x) = (Gate::new(&runtime).await?, Data::from([0]));
            gate.hold(&flow, &x).await?;
            for _ in 0..300 {
                increment(&flow.on(Place::any()), &x)?;
            }
            gate.open();
            assert_eq!(contents(&x).await?, [301]);
            assert_eq!([0, 1].map(|device| moved_in(&runtime, device)), [4, 0]);
            Ok(())
        });
    });
}

#[test]
fn a_recording_runs_on_the_first_device() {
    test_with(two_devices(5), async |runtime, flow| {
        let (any, x) = (flow.on(Place::any()), Data::from([1]));
        any.replay(&any.record(|flow| increment(flow, &x)).await?)?;
        assert_eq!(contents(&x).await?, [2]);
        assert_eq!([0, 1].map(|device| moved_in(&runtime, device)), [4, 0]);
        Ok(())
    });
}

#[test]
fn what_needs_one_place_refuses_it() {
    test(async |runtime, flow| {
        let (any, words) = (Place::any(), &["Place::any"]);
        assert_fails(runtime.usage(&any), ErrorKind::InvalidInput, words);
        assert_fails(runtime.enter(&any), ErrorKind::InvalidInput, words);
        assert_fails(runtime.stream(&any), ErrorKind::InvalidInput, words);
        assert_fails(runtime.allocate(&any, 1).await, ErrorKind::InvalidInput, words);
        assert_fails(flow.across(&PlaceGrid::line([any])?, |_, _| Ok(())), ErrorKind::InvalidInput, words);
        Ok(())
    });
}
