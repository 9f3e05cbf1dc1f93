//! Arguments that tasks use in another place's memory.

use cutask::{Data, ErrorKind, Flow, Grid, Place};

use super::{live, moved_in};
use crate::support::kernels::{increment, sum};
use crate::support::*;

#[test]
fn pinned_data_is_used_in_place() {
    test(async |runtime, flow| {
        let x = runtime.pinned::<u32>(4)?;
        increment(&flow, &x.at(&Place::host()))?;
        x.write().await?[1] = 10;
        increment(&flow, &x.at(&Place::host()).rows(1..3)?)?;
        flow.fill(&x.rows(3..)?.at(&Place::host()), 7)?;
        assert_eq!(contents(&x).await?, [1, 11, 2, 7]);

        let usage = runtime.usage(&Place::device(0))?;
        assert_eq!((usage.moved_in(), usage.moved_out(), usage.peak()), (0, 0, 0));
        Ok(())
    });
}

#[test]
fn uses_in_place_and_of_a_copy_see_each_other() {
    test_with(two_devices(1), async |runtime, flow| {
        let x = runtime.pinned::<u32>(100)?;
        let handles = [x.clone(), x.at(&Place::host()), x.at(&Place::device(0)), x.at(&Place::device(1))];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..100 {
            increment(&flow.on(Place::device(random.usize(..2))), &handles[random.usize(..4)])?;
        }
        assert_eq!(contents(&x).await?, [100; 100]);
        Ok(())
    });
}

#[test]
fn a_task_uses_the_memory_of_another_device() {
    test_with(two_devices(2), async |runtime, flow| {
        let (x, other) = (Data::from([1, 2]), Place::device(1));
        increment(&flow.on(other.clone()), &x)?;
        increment(&flow, &x.at(&other))?;
        increment(&flow.on(Place::device(0).with_data_place(&other)), &x)?;
        assert_eq!(contents(&x).await?, [4, 5]);
        assert_eq!([moved_in(&runtime, 0), moved_in(&runtime, 1)], [0, 8]);
        assert_eq!(live(&runtime, &Place::device(0)), 0);
        Ok(())
    });
}

#[test]
fn a_default_data_place_is_read_and_set() {
    let (device, host) = (Place::device(1), Place::host());
    assert_eq!([device.data_place(), host.data_place()], [device.clone(), host.clone()]);
    let in_place = device.clone().with_data_place(&host);
    assert_eq!((in_place.data_place(), in_place.device_index()), (host, Some(1)));
    assert_eq!(in_place.with_data_place(&device), device);
}

#[test]
fn the_host_as_default_covers_only_pinned_data_and_an_argument_overrides_it() {
    test(async |runtime, flow| {
        let flow = flow.on(Place::device(0).with_data_place(&Place::host()));
        let (pinned, ordinary, out) = (runtime.pinned::<u32>(3)?, Data::from([5, 6]), runtime.pinned(3)?);
        pinned.write().await?.fill(1);
        flow.launch(sum(&pinned, &ordinary, &out), Grid::over(3))?;
        assert_eq!((contents(&out).await?, moved_in(&runtime, 0)), (vec![6, 7, 1], 8));

        increment(&flow, &pinned.at(&Place::device(0)))?;
        assert_eq!((contents(&pinned).await?, moved_in(&runtime, 0)), (vec![2; 3], 8 + 12));
        Ok(())
    });
}

#[test]
fn memory_out_of_reach_is_refused() {
    test(async |runtime, flow| {
        let (x, missing) = (Data::from([1]).named("x"), Place::device(runtime.devices().len()));
        let in_place = x.at(&Place::host());
        assert_fails(increment(&flow, &in_place), ErrorKind::Unsupported, &["`x`", "not pinned"]);
        let from_host = increment(&flow.on(Place::host()), &x.at(&Place::device(0)));
        assert_fails(from_host, ErrorKind::Unsupported, &["`x`", "cannot reach"]);
        assert_fails(increment(&flow, &x.at(&missing)), ErrorKind::Unavailable, &["device"]);
        let lost = flow.on(Place::device(0).with_data_place(&missing));
        assert_fails(increment(&lost, &x), ErrorKind::Unavailable, &["device"]);

        let recorded = flow.record(|flow| increment(flow, &in_place)).await;
        assert_fails(recorded, ErrorKind::Unsupported, &["`x`", "not pinned"]);

        increment(&flow, &x)?;
        flow.fence().await?;
        assert_eq!(contents(&x).await?, [2]);
        Ok(())
    });
}

#[test]
fn a_graph_keeps_the_place_of_an_argument_also_when_it_is_rebound() {
    test_with(two_devices(3), async |runtime, flow| {
        let (x, y, far) = (runtime.pinned::<u32>(2)?, runtime.pinned::<u32>(2)?, Data::from([10, 20]));
        let graph = flow.record(|flow| {
            increment(flow, &x.at(&Place::host()))?;
            increment(flow, &far.at(&Place::device(1))).map(drop)
        });
        let graph = graph.await?;
        flow.replay(&graph)?;
        flow.replay(&graph)?;
        graph.bind(&x, &y)?;
        flow.replay(&graph)?;
        assert_eq!([contents(&x).await?, contents(&y).await?], [[2, 2], [1, 1]]);
        assert_eq!(contents(&far).await?, [13, 23]);
        assert_eq!([moved_in(&runtime, 0), moved_in(&runtime, 1)], [0, 8]);

        let ordinary = Data::from([0, 0]);
        let rebound = graph.bind(&x, &ordinary).and_then(|()| flow.replay(&graph));
        assert_fails(rebound, ErrorKind::Unsupported, &["not pinned"]);
        Ok(())
    });
}

#[test]
fn a_graph_uses_one_array_at_two_places() {
    test(async |runtime, flow| {
        let x = runtime.pinned::<u32>(2)?;
        let both = |flow: &Flow| increment(flow, &x).and(increment(flow, &x.at(&Place::host()))).map(drop);
        let graph = flow.record(both).await?;
        flow.replay(&graph)?;
        flow.replay(&graph)?;
        flow.repeat(3, both)?;
        assert_eq!(contents(&x).await?, [10, 10]);
        Ok(())
    });
}

#[test]
fn a_tile_moves_from_one_device_to_another() {
    test_with(two_devices(1), async |_, flow| {
        let values: Vec<u32> = (0..300 * 701).collect();
        let x = Data::from(&values[..]).reshape([300, 701])?;
        increment(&flow, &x)?;
        // SAFETY: it issues nothing. Afterwards only the second device has the tile.
        unsafe { flow.on(Place::device(1)).stream_task(x.tile(3..290, 11..402)?.write(), |_, _| Ok(())) }?;
        assert!(contents(&x).await?.into_iter().eq(values.iter().map(|value| value + 1)));
        Ok(())
    });
}
