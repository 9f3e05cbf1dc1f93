//! One address range over several places.

use std::mem::MaybeUninit;
use std::ptr::null_mut;

use cudarc::driver::sys;
use cutask::partition::{Partition, Rule};
use cutask::{Data, ErrorKind, Flow, Grid, Place, PlaceGrid, Result, Runtime};

use super::{live, moved_in, on_gpu};
use crate::support::kernels::{add, increment};
use crate::support::*;

const BLOCK: usize = 2 << 20;
/// An element so large that a block has few, which keeps unoptimised twins quick.
type Page = [u32; 1024];
const PAGES: usize = BLOCK / size_of::<Page>();

fn device_and_host() -> Result<PlaceGrid> {
    PlaceGrid::line([Place::device(0), Place::host()])
}

/// Two rows of a block each, the first on the device and the second on the host.
async fn two_rows(runtime: &Runtime) -> Result<Data<u32>> {
    runtime.composite([2, BLOCK / 4], &device_and_host()?, &Partition::blocked()).await
}

/// The value of each row, all of whose elements have to be equal.
async fn rows(x: &Data<u32>) -> Result<Vec<u32>> {
    let all = x.read().await?;
    let value = |row: &[u32]| {
        assert!(row[1..] == row[..row.len() - 1], "a row has several values");
        row[0]
    };
    Ok(all.chunks(BLOCK / 4).map(value).collect())
}

#[test]
fn kernels_operations_parts_and_guards_use_it() {
    test(async |runtime, flow| {
        let x = two_rows(&runtime).await?;
        assert!(x.placement().unwrap().block_owners().eq([0, 1]));
        assert_eq!(rows(&x).await?, [0, 0]);
        increment(&flow, &x)?;
        flow.launch(add(5, &x.rows(1..)?), Grid::over(BLOCK / 4))?;
        assert_eq!((rows(&x).await?, moved_in(&runtime, 0)), (vec![1, 6], 0));

        x.rows(1..)?.write().await?.fill(3);
        flow.fill(&x.rows(..1)?, 2)?;
        let seam = x.reshape(x.len())?.rows(BLOCK / 4 - 2..BLOCK / 4 + 3)?;
        let (total, copy) = (Data::unwritten(1)?, Data::unwritten(5)?);
        flow.sum(&seam, &total)?;
        flow.copy(&seam, &copy)?;
        assert_eq!((contents(&total).await?, contents(&copy).await?), (vec![13], vec![2, 2, 3, 3, 3]));

        increment(&flow.on(Place::host()), &x.rows(..1)?)?;
        increment(&flow, &x)?;
        assert_eq!(rows(&x).await?, [4, 4]);
        assert!(live(&runtime, &Place::device(0)) < BLOCK + BLOCK / 2, "it was copied");
        Ok(())
    });
}

#[test]
fn every_device_of_a_grid_uses_it_in_place_also_in_graphs() {
    test_with(two_devices(1), async |runtime, flow| {
        let grid = PlaceGrid::line([0, 1].map(Place::device))?;
        let x = runtime.composite::<u32>([2, BLOCK / 4], &grid, &Partition::blocked()).await?;
        let step = |flow: &Flow| {
            flow.across(&grid, |flow, at| {
                flow.launch(add(at.index() as u32, &x.rows(at.block(2))?), Grid::over(BLOCK / 4)).map(drop)
            })?;
            increment(&flow.on(Place::device(1)), &x).map(drop)
        };
        step(&flow)?;
        let graph = flow.record(step).await?;
        flow.replay(&graph)?;
        flow.on(Place::device(1)).repeat(2, |flow| increment(flow, &x))?;
        assert_eq!(rows(&x).await?, [4, 6]);
        for place in grid.places() {
            let usage = runtime.usage(place)?;
            assert!(usage.moved_in() == 0 && usage.peak() < BLOCK + BLOCK / 2, "{place:?}: {usage:?}");
        }
        Ok(())
    });
}

#[test]
fn a_graph_is_rebound_between_composite_and_ordinary_data() {
    test_with(two_devices(2), async |runtime, flow| {
        for device in [0, 1] {
            let (x, y) = (two_rows(&runtime).await?, two_rows(&runtime).await?);
            let (flow, ordinary) = (flow.on(Place::device(device)), Data::zeros(x.shape())?);
            let graph = flow.record(|flow| increment(flow, &x)).await?;
            for data in [&x, &ordinary, &y, &x] {
                graph.bind(&x, data)?;
                flow.replay(&graph)?;
            }
            assert_eq!([rows(&x).await?, rows(&y).await?, rows(&ordinary).await?], [[2, 2], [1, 1], [1, 1]]);
        }
        Ok(())
    });
}

#[test]
fn evaluation_predicts_the_placement_and_the_usage_of_each_place() {
    test_with(two_devices(3), async |runtime, _| {
        let places = [Place::device(0), Place::host(), Place::device(1)];
        let grid = PlaceGrid::line([0, 1, 2, 0].map(|index| places[index].clone()))?;
        let usage = || places.each_ref().map(|place| live(&runtime, place) / BLOCK);
        let cases = [
            (8 * PAGES, Partition::blocked(), [4, 2, 2]),
            (5 * PAGES + 1, Partition::tiled(PAGES), [3, 2, 1]),
            (3 * PAGES, Partition::cyclic(), [3, 0, 0]),
            (1, Partition::custom(|_, _, _| Ok([1])), [0, 1, 0]),
            (0, Partition::blocked(), [0, 0, 0]),
        ];
        for (len, partition, blocks) in cases {
            let predicted = runtime.evaluate::<Page>(len, &grid, &partition)?;
            assert_eq!((predicted.granularity(), usage()), (BLOCK, [0; 3]));
            let x = runtime.composite::<Page>(len, &grid, &partition).await?;
            let placement = x.placement().unwrap();
            assert!(placement.runs().eq(predicted.runs()));
            assert_eq!(placement.accuracy_fraction(), predicted.accuracy_fraction());
            for (place, bytes) in predicted.bytes_per_place(|position| &grid.places()[position]) {
                assert_eq!(live(&runtime, place), bytes, "{place:?}, {partition:?}");
            }
            assert_eq!(usage(), blocks, "{partition:?}");
            drop(x);
            until(|| usage() == [0; 3]).await;
        }
        assert!(Data::from([1]).placement().is_none());
        Ok(())
    });
}

#[test]
fn it_keeps_to_the_budgets_and_is_never_evicted() {
    let builder = Runtime::builder().memory_budget(2 * BLOCK).pinned_limit(BLOCK);
    test_with(builder, async |runtime, flow| {
        let (grid, blocked) = (device_and_host()?, Partition::blocked());
        for (blocks, limit) in [(6, "budget"), (4, "pinned_limit")] {
            let refusal = runtime.composite::<Page>(blocks * PAGES, &grid, &blocked).await;
            assert_fails(refusal, ErrorKind::OutOfMemory, &[limit]);
            until(|| grid.places().iter().all(|place| live(&runtime, place) == 0)).await;
        }

        let x = two_rows(&runtime).await?;
        flow.fill(&x, 9)?;
        for _ in 0..3 {
            let other = Data::<u32>::unwritten(BLOCK / 4)?;
            flow.fill(&other, 1)?.await?;
        }
        let beside = Data::<u32>::unwritten(2 * BLOCK / 4)?;
        assert_fails(async { flow.fill(&beside, 1)?.await }.await, ErrorKind::OutOfMemory, &[]);
        assert_eq!(runtime.usage(&Place::device(0))?.moved_out(), 0);
        assert_eq!(rows(&x).await?, [9, 9]);
        Ok(())
    });
}

#[test]
fn it_can_be_larger_than_the_budget_of_the_device_that_uses_it() {
    test_with(Runtime::builder().memory_budget(BLOCK), async |runtime, flow| {
        let x = two_rows(&runtime).await?;
        increment(&flow, &x)?;
        flow.replay(&flow.record(|flow| increment(flow, &x)).await?)?;
        assert_eq!(rows(&x).await?, [2, 2]);
        Ok(())
    });
}

#[test]
fn replicated_data_and_bad_arguments_are_refused() {
    test(async |runtime, _| {
        let (grid, blocked) = (device_and_host()?, Partition::blocked());
        let replicated = Partition::structured(&[8], &[2], &[Rule::Whole], &[0])?;
        assert_eq!(runtime.evaluate::<u32>(8, &grid, &replicated)?.bytes_per_position(), [BLOCK; 2]);
        let refusal = runtime.composite::<u32>(8, &grid, &replicated).await;
        assert_fails(refusal, ErrorKind::InvalidInput, &["replicated", "freeze"]);

        assert_fails(runtime.composite::<()>(8, &grid, &blocked).await, ErrorKind::InvalidInput, &[]);
        let astray = Partition::custom(|_, _, _| Ok([2]));
        assert_fails(runtime.composite::<u32>(8, &grid, &astray).await, ErrorKind::InvalidInput, &["grid"]);
        let missing = PlaceGrid::line([Place::device(runtime.devices().len())])?;
        assert_fails(runtime.composite::<u32>(8, &missing, &blocked).await, ErrorKind::Unavailable, &[]);
        assert!(grid.places().iter().all(|place| live(&runtime, place) == 0));
        Ok(())
    });
}

/// The `CUmemLocationType` of the memory that is mapped at `address`. A context is current.
fn location_type(address: u64) -> u32 {
    let (mut handle, mut properties) = (0, MaybeUninit::<sys::CUmemAllocationProp>::zeroed());
    cuda!(cuMemRetainAllocationHandle(
        &mut handle,
        null_mut::<std::ffi::c_void>().with_addr(address as usize)
    ));
    cuda!(cuMemGetAllocationPropertiesFromHandle(properties.as_mut_ptr(), handle));
    cuda!(cuMemRelease(handle));
    // SAFETY: the field is four initialised bytes. It is read as a number, since the enums may not hold.
    unsafe { (&raw const (*properties.as_ptr()).location.type_).cast::<u32>().read() }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_driver_agrees_on_where_each_block_lies() {
    const DEVICE: u32 = 1;
    const HOST: u32 = 3;
    test_with(on_gpu(), async |runtime, flow| {
        let partition = Partition::tiled(2 * PAGES);
        let x = runtime.composite::<Page>(7 * PAGES - 1, &device_and_host()?, &partition).await?;
        assert!(x.placement().unwrap().block_owners().eq([0, 0, 1, 1, 0, 0, 1]));
        // SAFETY: the closure issues nothing.
        let task = unsafe {
            flow.stream_task(x.read(), |_, x| {
                let types: Vec<_> =
                    (0..7).map(|at| location_type(x.address() + (at * BLOCK) as u64)).collect();
                assert_eq!(types, [DEVICE, DEVICE, HOST, HOST, DEVICE, DEVICE, HOST]);
                Ok(())
            })
        };
        task?.await
    });
}
