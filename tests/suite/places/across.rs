//! Grids of places, and tasks that run across them.

use std::convert::Infallible;

use cutask::partition::Partition;
use cutask::{Data, Error, ErrorKind, Flow, Grid, Place, PlaceGrid, Result, Runtime, Task, Token};

use super::kernels::{divide, smooth, stamp};
use crate::support::kernels::{add, copy_on, increment};
use crate::support::*;

/// Every kind of place, and one of them twice.
async fn assorted(runtime: &Runtime) -> Result<PlaceGrid> {
    let split = runtime.split(0, 2, 8).await?;
    let others = [Place::device(1), Place::host(), Place::device(0), Place::device(1)];
    PlaceGrid::new([2, 3], split.groups().iter().cloned().chain(others))
}

fn pair() -> Result<PlaceGrid> {
    PlaceGrid::line([0, 1].map(Place::device))
}

#[test]
fn positions_count_row_by_row_and_their_blocks_cover_the_range() -> Result<()> {
    let grid = PlaceGrid::new([2, 1, 2], [0, 1, 1, 0].map(Place::device))?;
    let seen: Vec<_> = grid
        .positions()
        .map(|at| (at.index(), at.coordinates().to_vec(), at.place().device_index().unwrap(), at.block(5)))
        .collect();
    let expected = [
        (0, vec![0, 0, 0], 0, 0..2),
        (1, vec![0, 0, 1], 1, 2..4),
        (2, vec![1, 0, 0], 1, 4..5),
        (3, vec![1, 0, 1], 0, 5..5),
    ];
    assert_eq!(seen, expected);
    assert_eq!(grid.positions().last().unwrap().block(usize::MAX).end, usize::MAX);
    Ok(())
}

#[test]
fn bad_grids_are_refused() {
    let hosts = |count| std::iter::repeat_n(Place::host(), count);
    assert_fails(PlaceGrid::line(hosts(0)), ErrorKind::InvalidInput, &["empty"]);
    assert_fails(PlaceGrid::new(vec![1; 5], hosts(1)), ErrorKind::InvalidInput, &["axes"]);
    assert_fails(PlaceGrid::new([2, 2], hosts(3)), ErrorKind::InvalidInput, &["4 places", "3"]);
    assert_fails(PlaceGrid::new(2, hosts(usize::MAX)), ErrorKind::InvalidInput, &["more"]);
}

#[test]
fn each_position_runs_at_its_place() {
    test_with(two_devices(1), async |runtime, flow| {
        let grid = assorted(&runtime).await?;
        let (sender, runs) = std::sync::mpsc::channel();
        let task = flow.across(&grid, |flow, at| {
            let (sender, index) = (sender.clone(), at.index());
            // SAFETY: the closure issues nothing.
            unsafe { flow.stream_task((), move |on, ()| Ok(sender.send((index, on.device().clone()))?)) }
                .map(drop)
        });
        task?.await?;
        let mut runs: Vec<_> = runs.try_iter().collect();
        runs.sort_by_key(|(index, _)| *index);
        assert_eq!(runs.len(), 6);
        for ((_, device), place) in runs.iter().zip(grid.places()) {
            let expected = runtime.device_of(place)?;
            assert_eq!(format!("{device:?}"), format!("{expected:?}"));
        }
        Ok(())
    });
}

#[test]
fn index_maps_cover_each_element_once() {
    test_with(two_devices(2), async |runtime, flow| {
        let (grid, x) = (assorted(&runtime).await?, Data::<u32>::zeros([5, 7])?);
        flow.across(&grid, |flow, at| {
            let part = at.part(&Partition::cyclic(), x.shape())?;
            flow.launch(stamp(part.index_map()?, at.index() as u32 + 1, &x), Grid::over(part.len())).map(drop)
        })?;
        let expected: Vec<_> = (0..35).map(|i| 1 + i / 7 % 2 * 3 + i % 7 % 3).collect();
        assert_eq!(contents(&x).await?, expected);
        Ok(())
    });
}

fn sweep(flow: &Flow, grid: &PlaceGrid, from: &Data<u32>, to: &Data<u32>) -> Result<Task> {
    flow.across(grid, |flow, at| {
        let own = at.block(from.len());
        let halo = own.start.saturating_sub(1)..from.len().min(own.end + 1);
        let (offset, from, to) = (own.start - halo.start, from.rows(halo)?, to.rows(own)?);
        flow.launch(smooth(offset, &from, &to), Grid::over(to.len())).map(drop)
    })
}

fn swept(len: u32, sweeps: usize) -> Vec<u32> {
    (0..sweeps).fold((0..len).collect(), |x: Vec<u32>, _| {
        let padded = [&[0], &x[..], &[0]].concat();
        padded.windows(3).map(|three| three.iter().sum()).collect()
    })
}

#[test]
fn halos_cross_places_eagerly_in_a_recording_and_in_a_loop() {
    test_with(two_devices(3), async |runtime, flow| {
        let grid = assorted(&runtime).await?;
        // With 7 elements, the last two positions have none.
        for len in [50, 7] {
            let (x, y) = (Data::from_iter(0..len), Data::unwritten(len as usize)?);
            let twice = |flow: &Flow| sweep(flow, &grid, &x, &y).and(sweep(flow, &grid, &y, &x)).map(drop);
            twice(&flow)?;
            assert_eq!(contents(&x).await?, swept(len, 2));
            let graph = flow.record(twice).await?;
            flow.replay(&graph)?;
            flow.replay(&graph)?;
            assert_eq!(contents(&x).await?, swept(len, 6));
            flow.repeat(2, twice)?;
            assert_eq!(contents(&x).await?, swept(len, 10));
        }
        Ok(())
    });
}

#[test]
fn a_position_can_submit_several_tasks_with_data_of_its_own() {
    test_with(two_devices(4), async |runtime, flow| {
        let (grid, totals) = (assorted(&runtime).await?, Data::<u32>::unwritten(6)?);
        let add_up = |flow: &Flow| {
            let task = flow.across(&grid, |flow, at| {
                let (own, copy) = (Data::zeros(10)?, Data::<u32>::unwritten(10)?);
                flow.launch(add(at.index() as u32, &own), Grid::over(10))?;
                let access = (own.read(), copy.overwrite());
                // SAFETY: both spans hold 40 bytes.
                unsafe {
                    flow.stream_task(access, |on, (from, to)| copy_on(on, to.address(), from.address(), 40))
                }?;
                flow.sum(&copy, &totals.rows(at.block(6))?).map(drop)
            });
            task.map(drop)
        };
        add_up(&flow)?;
        assert_eq!(contents(&totals).await?, [0, 10, 20, 30, 40, 50]);
        let graph = flow.record(add_up).await?;
        flow.replay(&graph)?;
        flow.fill(&totals, 1)?;
        flow.replay(&graph)?;
        assert_eq!(contents(&totals).await?, [0, 10, 20, 30, 40, 50]);
        Ok(())
    });
}

#[test]
fn tokens_order_positions_and_a_bad_index_fails_its_own() {
    test_with(two_devices(9), async |_, flow| {
        let (start, table, picked) = (Token::new(), Data::from([5u32, 6]), Data::<u32>::zeros(2)?);
        let (indices, (release, _)) = (Data::from([1u32, 77]), stall(&flow, start.write())?);
        let task = flow.on(Place::any()).across(&pair()?, |flow, at| {
            let own = picked.rows(at.block(2))?;
            flow.get_into(&table, &indices.rows(at.block(2))?, &own)?;
            flow.launch(add(10, &own).with(start.read()), Grid::over(1)).map(drop)
        })?;
        assert!(is_pending(picked.rows(..1)?.read()).await);
        drop(release);
        assert_fails(task.await, ErrorKind::InvalidInput, &["77"]);
        assert_eq!(contents(&picked.rows(..1)?).await?, [16]);
        Ok(())
    });
}

#[test]
fn one_refusal_submits_nothing() {
    test_with(two_devices(5).memory_budget(1 << 20), async |runtime, flow| {
        let (grid, x, frozen) = (pair()?, Data::from([0]), Data::from([0]));
        frozen.freeze();
        let bad = [
            (Data::unwritten(1)?, ErrorKind::NoContents),
            (frozen, ErrorKind::InvalidInput),
            (Data::from([0]).at(&Place::host()), ErrorKind::Unsupported),
            (Data::zeros(1 << 20)?, ErrorKind::OutOfMemory),
        ];
        for (bad, kind) in &bad {
            let refusal = flow.across(&grid, |flow, at| increment(flow, [&x, bad][at.index()]));
            assert_fails(refusal, *kind, &["`add`", "refused"]);
        }
        let own_error =
            flow.across(&grid, |flow, _| increment(flow, &x).and(Err::<(), _>(Error::other("no"))));
        assert_fails(own_error, ErrorKind::Task, &["no"]);
        let missing = PlaceGrid::line([0, 2].map(Place::device))?;
        let refusal = flow.across(&missing, |flow, _| increment(flow, &x));
        assert_fails(refusal, ErrorKind::Unavailable, &["across"]);

        flow.fence().await?;
        assert_eq!(contents(&x).await?, [0]);
        assert_eq!(runtime.report().gpu_tasks() + runtime.report().cpu_tasks(), 0);
        Ok(())
    });
}

#[test]
fn one_refusal_records_nothing() {
    test_with(two_devices(6), async |_, flow| {
        let (grid, x, frozen) = (pair()?, Data::from([0]), Data::from([0]));
        frozen.freeze();
        let graph = flow.record(|flow| {
            flow.launch(add(10, &x), Grid::over(1))?;
            let refusal = flow.across(&grid, |flow, at| increment(flow, [&x, &frozen][at.index()]));
            assert_fails(refusal, ErrorKind::InvalidInput, &["frozen"]);
            Ok(())
        });
        flow.replay(&graph.await?)?;
        assert_eq!(contents(&x).await?, [10]);
        Ok(())
    });
}

#[test]
fn the_future_waits_for_every_position_and_the_others_do_not() {
    test_with(two_devices(7), async |_, flow| {
        for late in 0..2 {
            let x = Data::from([0, 0]);
            let (release, _) = stall(&flow, x.rows(late..=late)?.write())?;
            let mut task = flow.across(&pair()?, |flow, at| increment(flow, &x.rows(at.block(2))?))?;
            assert_eq!(contents(&x.rows(1 - late..=1 - late)?).await?, [1]);
            assert!(is_pending(&mut task).await);
            drop(release);
            task.await?;
            assert_eq!(contents(&x).await?, [1, 1]);
        }
        Ok(())
    });
}

#[test]
fn a_position_that_fails_fails_the_task_and_its_own_part() {
    test(async |runtime, flow| {
        let (grid, x) = (PlaceGrid::line(vec![Place::host(); 3])?, Data::from([8, 8, 8]));
        let task = flow.across(&grid, |flow, at| {
            flow.launch(divide([2, 0, 0][at.index()], &x.rows(at.block(3))?), Grid::over(1)).map(drop)
        });
        assert_fails(task?.await, ErrorKind::Task, &["divide", "by zero"]);
        // The one error stands for both failures.
        runtime.shutdown().await?;
        assert_eq!(contents(&x.rows(..1)?).await?, [4]);
        assert_fails(x.rows(2..)?.read().await, ErrorKind::Task, &["by zero"]);
        Ok(())
    });
}

#[test]
fn host_tasks_take_part_if_they_are_repeatable() {
    test_with(two_devices(8), async |_, flow| {
        let (grid, x) = (pair()?, Data::from([1u32, 2]));
        let step = |flow: &Flow| {
            flow.across(&grid, |flow, at| {
                let own = x.rows(at.block(2))?;
                increment(flow, &own)?;
                flow.host_repeatable(own.write(), |mut own| async move {
                    own[0] *= 10;
                    Ok::<(), Infallible>(())
                })?;
                increment(flow, &own).map(drop)
            })
        };
        step(&flow)?.await?;
        assert_eq!(contents(&x).await?, [21, 31]);
        flow.replay(&flow.record(|flow| step(flow)).await?)?;
        assert_eq!(contents(&x).await?, [221, 321]);

        let once = flow.across(&grid, |flow, _| flow.host((), |()| async {}));
        assert_fails(once, ErrorKind::Unsupported, &["host_repeatable"]);
        Ok(())
    });
}
