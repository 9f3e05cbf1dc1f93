//! GPUs and hosts unlike the one that the other tests run on.

use std::sync::atomic::{AtomicI32, Ordering};

use cutask::partition::Partition;
use cutask::{Access, Backend, Data, Device, ErrorKind, Flow, Place, PlaceGrid, Result, Runtime};

use crate::fake_gpu::{Fake, symbol};
use crate::support::{assert_fails, contents};

fn machine<'a>(defines: &'a [&'a str]) -> Fake<'a> {
    Fake { source: include_str!("fake_mapping.c"), defines, names: &[] }
}

/// Brings data to a device. If the access writes, the only copy is then there.
async fn touch(flow: &Flow, device: usize, access: impl Access) -> Result<()> {
    // SAFETY: it issues nothing.
    unsafe { flow.on(Place::device(device)).stream_task(access, |_, _| Ok(())) }?.await
}

#[test]
fn a_tile_moves_between_gpus_with_no_peer_access() {
    Fake::default().with_driver(async |_, flow| {
        let values: Vec<u32> = (0..60 * 70).collect();
        let x = Data::from(&values[..]).reshape([60, 70])?;
        touch(&flow, 0, x.write()).await?;
        touch(&flow, 1, x.tile(3..50, 10..41)?.write()).await?;
        assert_eq!(contents(&x).await?, values);
        // SAFETY: that is its type.
        assert_eq!(unsafe { symbol::<extern "C" fn() -> i32>("fake_peer_rows") }(), 47);
        Ok(())
    });
}

fn ordinals(runtime: &Runtime) -> Vec<usize> {
    runtime.devices().iter().map(Device::ordinal).collect()
}

#[test]
fn the_second_gpu_is_used_if_another_process_has_the_first() {
    machine(&["-DCOMPUTE_MODES=3,3", "-DTAKEN=1"]).with_driver(async |runtime, flow| {
        assert_eq!((runtime.backend(), ordinals(&runtime)), (Backend::Cuda, vec![1]));
        let x = Data::from([1, 2, 3]);
        touch(&flow, 0, x.write()).await?;
        assert_eq!(contents(&x).await?, [1, 2, 3]);

        let only = |ordinal| Runtime::builder().gpus([ordinal]).build();
        assert_eq!(ordinals(&only(1).await?), [1]);
        assert_fails(only(0).await, ErrorKind::Unavailable, &["cuda:0", "busy"]);
        assert_fails(only(2).await, ErrorKind::Unavailable, &["cuda:2", "number of GPUs is 2"]);
        Ok(())
    });
}

#[test]
fn a_gpu_that_is_taken_after_the_probe_is_left_out_too() {
    machine(&["-DCOMPUTE_MODES=3,3"]).with_driver(async |runtime, _| {
        assert_eq!(ordinals(&runtime), [0, 1]);
        // SAFETY: it is an `_Atomic int`.
        let taken = unsafe { AtomicI32::from_ptr(symbol("fake_taken")) };
        taken.store(1, Ordering::SeqCst);
        assert_eq!(ordinals(&Runtime::new().await?), [1]);
        taken.store(3, Ordering::SeqCst);
        assert_fails(Runtime::new().await, ErrorKind::Unavailable, &["cuda:0", "busy"]);
        Ok(())
    });
}

/// Makes data with a block on a device and one on the host, and returns the host's node.
async fn host_node(runtime: &Runtime, device: usize) -> Result<i32> {
    let grid = PlaceGrid::line([Place::device(device), Place::host()])?;
    runtime.composite::<u8>(4 << 20, &grid, &Partition::blocked()).await?;
    // SAFETY: that is its type.
    Ok(unsafe { symbol::<extern "C" fn() -> i32>("fake_last_node") }())
}

#[test]
fn composite_data_needs_virtual_memory() {
    machine(&["-DVIRTUAL_MEMORY=0"]).with_driver(async |runtime, _| {
        let words = ["cuda:0", "no virtual memory", "ordinary data"];
        assert_fails(host_node(&runtime, 0).await, ErrorKind::Unsupported, &words);
        Ok(())
    });
}

#[test]
fn host_blocks_lie_on_the_nearest_node() {
    machine(&["-DNEAREST_NODES=2,1", "-DUSABLE_NODES=7"]).with_driver(async |runtime, _| {
        assert_eq!([host_node(&runtime, 0).await?, host_node(&runtime, 1).await?], [2, 1]);
        Ok(())
    });
}

#[test]
fn the_first_node_serves_without_numa_and_if_the_nearest_is_refused() {
    machine(&["-DNEAREST_NODES=-1,1"]).with_driver(async |runtime, _| {
        assert_eq!([host_node(&runtime, 0).await?, host_node(&runtime, 1).await?], [0, 0]);
        Ok(())
    });
}

#[test]
fn a_refused_node_is_not_blamed_on_the_drivers_age() {
    machine(&["-DNEAREST_NODES=2,1", "-DUSABLE_NODES=0"]).with_driver(async |runtime, _| {
        let words = ["NUMA node 2", "has CPUs", "cuMemCreate failed"];
        let error = assert_fails(host_node(&runtime, 0).await, ErrorKind::Unsupported, &words);
        assert!(!error.to_string().contains("12.2"), "{error}");
        Ok(())
    });
}

#[test]
fn full_nodes_are_out_of_memory() {
    machine(&["-DUSABLE_NODES=0", "-DREFUSAL=2"]).with_driver(async |runtime, _| {
        assert_fails(host_node(&runtime, 0).await, ErrorKind::OutOfMemory, &["cuMemCreate"]);
        Ok(())
    });
}

#[test]
fn a_gpu_that_cannot_map_the_host_says_so() {
    machine(&["-DUSABLE_NODES=0", "-DMAPS_HOST=0"]).with_driver(async |runtime, _| {
        assert_fails(host_node(&runtime, 0).await, ErrorKind::Unsupported, &["cannot map", "pinned data"]);
        Ok(())
    });
}

#[test]
fn host_blocks_need_a_newer_driver() {
    machine(&["-DUSABLE_NODES=0", "-DVERSION=12010"]).with_driver(async |runtime, _| {
        assert_fails(host_node(&runtime, 0).await, ErrorKind::Unsupported, &["CUDA 12.2"]);
        Ok(())
    });
}
