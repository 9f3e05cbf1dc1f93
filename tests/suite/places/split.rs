//! Slices of one device.

use std::collections::BTreeSet;

use cutask::{Data, ErrorKind, Feature, Flow, Grid, Place, PlaceGrid, Runtime, Split};

use super::kernels::mark_sms;
use super::{moved_in, on_gpu};
use crate::support::kernels::increment;
use crate::support::*;

fn places(split: &Split) -> Vec<Place> {
    split.groups().iter().chain(split.rest()).cloned().collect()
}

#[test]
fn groups_have_their_size_and_the_same_split_gives_the_same_places() {
    test(async |runtime, _| {
        let split = runtime.split(0, 2, 8).await?;
        assert_eq!(split.groups().len(), 2);
        assert_ne!(split.groups()[0], split.groups()[1]);
        for place in split.groups() {
            assert!(runtime.device_of(place)?.processors() >= 8);
            assert_eq!((place.device_index(), place.data_place()), (Some(0), Place::device(0)));
        }
        assert_eq!(places(&runtime.split(0, 2, 8).await?), places(&split));
        assert!(!places(&split).contains(&runtime.split(0, 1, 8).await?.groups()[0]));
        assert_eq!(runtime.report().devices().len(), runtime.devices().len());
        Ok(())
    });
}

#[test]
fn slices_share_the_data_of_their_device_in_order() {
    test_with(two_devices(1), async |runtime, flow| {
        let mut places = places(&runtime.split(1, 2, 8).await?);
        places.push(Place::device(1));
        let x = Data::from([0; 100]);
        let round = |flow: &Flow| {
            places.iter().try_for_each(|place| increment(&flow.on(place.clone()), &x).map(drop))
        };
        (0..10).try_for_each(|_| round(&flow))?;
        flow.replay(&flow.record(round).await?)?;
        flow.on(places[0].clone()).repeat(2, round)?;
        runtime.device_fence(1)?.await?;
        assert_eq!(contents(&x).await?, [13 * places.len() as u32; 100]);
        assert_eq!([moved_in(&runtime, 0), moved_in(&runtime, 1)], [0, 400]);
        runtime.shutdown().await?;
        assert_fails(runtime.split(0, 1, 8).await, ErrorKind::Shutdown, &[]);
        Ok(())
    });
}

#[test]
fn bad_sizes_and_devices_are_refused() {
    test(async |runtime, _| {
        for (groups, processors) in [(0, 8), (2, 0), (usize::MAX, 1)] {
            assert_fails(runtime.split(0, groups, processors).await, ErrorKind::InvalidInput, &["groups"]);
        }
        assert_fails(runtime.split(runtime.devices().len(), 1, 8).await, ErrorKind::Unavailable, &["device"]);
        Ok(())
    });
}

#[test]
fn a_place_of_another_runtime_is_refused() {
    test(async |runtime, flow| {
        let other = Runtime::new().await?;
        runtime.split(0, 1, 8).await?;
        let (foreign, x) = (other.split(0, 1, 8).await?.groups()[0].clone(), Data::from([1]));
        let words = &["another runtime"];
        assert_fails(increment(&flow.on(foreign.clone()), &x), ErrorKind::InvalidInput, words);
        assert_fails(runtime.enter(&foreign), ErrorKind::InvalidInput, words);
        increment(&other.flow().on(foreign), &x)?;
        assert_eq!(contents(&x).await?, [2]);
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_splits_are_bounded_by_the_device() {
    test_with(on_gpu(), async |runtime, _| {
        let all = runtime.devices()[0].processors();
        for (groups, size) in [(1, all + 1), (1, u32::MAX), (3, all / 2), (128, 16)] {
            assert_fails(
                runtime.split(0, groups, size).await,
                ErrorKind::InvalidInput,
                &["fewer or smaller"],
            );
        }
        let places = places(&runtime.split(0, 1, 16).await?);
        let sizes: Vec<_> = places.iter().map(|it| runtime.device_of(it).unwrap().processors()).collect();
        assert_eq!(sizes, [16, all - 16]);
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_green_places_are_disjoint_in_launches_replays_and_loops() {
    test_with(on_gpu(), async |runtime, flow| {
        let grid = PlaceGrid::line(places(&runtime.split(0, 2, 16).await?))?;
        let blank = || Data::<u32>::zeros([grid.places().len(), 1024]);
        let mark = |flow: &Flow, seen: &Data<u32>, index: usize| {
            flow.launch(mark_sms(&seen.rows(index..=index)?), Grid::new(4096, 512)).map(drop)
        };
        let (eager, replayed, looped, together) = (blank()?, blank()?, blank()?, blank()?);
        for at in grid.positions() {
            let (there, index) = (flow.on(at.place().clone()), at.index());
            mark(&there, &eager, index)?;
            // The graph keeps its place, though it is replayed on the whole device's flow.
            flow.replay(&there.record(|flow| mark(flow, &replayed, index)).await?)?;
            there.repeat(3, |flow| mark(flow, &looped, index))?;
        }
        let all = |flow: &Flow| flow.across(&grid, |flow, at| mark(flow, &together, at.index())).map(drop);
        flow.replay(&flow.record(all).await?)?;

        let mut owned = vec![BTreeSet::new(); grid.places().len()];
        for (how, seen) in [("eager", eager), ("replay", replayed), ("loop", looped), ("grid", together)] {
            for (index, row) in contents(&seen).await?.chunks(1024).enumerate() {
                let sms: BTreeSet<_> = (0..row.len()).filter(|&sm| row[sm] == 1).collect();
                let size = runtime.device_of(&grid.places()[index])?.processors() as usize;
                let overlaps =
                    (0..owned.len()).any(|other| other != index && !owned[other].is_disjoint(&sms));
                owned[index].extend(sms.iter().copied());
                let fits = sms.len() > size / 2 && owned[index].len() <= size;
                assert!(
                    fits && !overlaps,
                    "{how}: place {index} of {size} SMs ran on {sms:?}; all: {owned:?}"
                );
            }
        }
        if crate::support::device_loops() && runtime.devices()[0].supports(Feature::ConditionalGraphs) {
            assert_eq!(runtime.report().host_driven_controls(), 0);
        }
        Ok(())
    });
}
