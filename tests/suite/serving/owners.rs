use std::sync::Arc;

use cutask::ErrorKind::{InvalidInput, NoContents};
use cutask::bytemuck::{cast_slice, pod_collect_to_vec};
use cutask::bytes::Bytes;
use cutask::{Data, Grid, Place, Runtime};

use crate::support::kernels::{increment, sum};
use crate::support::{assert_fails, contents, stall, test, test_with, until};

/// Inline, through one pinned block, and staged.
const LENGTHS: [usize; 4] = [0, 5, 300_000, 2_500_000];

#[test]
fn an_owner_is_read_in_place_and_dropped_after_its_tasks() {
    test(async |_, flow| {
        for len in LENGTHS {
            let owner: Arc<[u32]> = (0..len as u32).collect();
            let (x, out) = (Data::from_owner(Arc::clone(&owner)), Data::zeros(len)?);
            let (release, _) = stall(&flow, out.write())?;
            flow.launch(sum(&x, &x, &out), Grid::over(len))?;
            assert!(len == 0 || x.read().await?.as_ptr() == owner.as_ptr());
            assert_fails(x.write().await, InvalidInput, &["frozen"]);
            assert_fails(x.take_vec().await, InvalidInput, &["frozen"]);
            drop(x);
            assert_eq!(Arc::strong_count(&owner), if len == 0 { 1 } else { 2 });
            drop(release);
            assert!(out.take_vec().await?.into_iter().eq((0..len as u32).map(|it| 2 * it)));
            until(|| Arc::strong_count(&owner) == 1).await;
        }
        Ok(())
    });
}

#[test]
fn a_read_only_mapping_survives_eviction_and_replays() {
    test_with(Runtime::builder().memory_budget(1 << 20), async |_, flow| {
        let mut pages = memmap2::MmapMut::map_anon(600 << 10).unwrap();
        pages.fill(1);
        let (x, total) = (Data::<u32>::from_bytes(pages.make_read_only().unwrap())?, Data::unwritten(1)?);
        let graph = flow.record(|flow| flow.sum(&x, &total).map(drop)).await?;
        for _ in 0..3 {
            flow.replay(&graph)?;
            flow.fill(&Data::unwritten(600 << 10)?, 0u8)?.await?;
            assert_eq!(contents(&total).await?, [0x0101_0101u32.wrapping_mul(150 << 10)]);
            assert_eq!(x.read().await?[77], 0x0101_0101);
        }
        Ok(())
    });
}

#[test]
fn bytes_that_do_not_fit_come_back_with_the_reason() {
    test(async |_, _| {
        let aligned = Data::from([1u32, 2, 3]).take_bytes().await?;
        assert_eq!(contents(&Data::<u32>::from_bytes(aligned.slice(4..))?).await?, [2, 3]);
        assert!(Data::<u64>::from_bytes(Bytes::new())?.is_empty());
        for (range, why) in [(0..7, "7 bytes is no whole number of `u32`"), (1..9, "not aligned to the 4")] {
            let refused = Data::<u32>::from_bytes(aligned.slice(range.clone())).unwrap_err();
            assert_fails::<()>(Err(refused.error().clone()), InvalidInput, &[why]);
            assert_eq!(refused.into_inner(), aligned[range]);
        }
        assert_fails(Data::<()>::from_bytes([0]).map_err(Into::into), InvalidInput, &[]);
        assert_eq!(pod_collect_to_vec::<u8, u32>(&aligned[1..5]), [2 << 24]);
        Ok(())
    });
}

#[test]
fn taking_moves_the_hosts_copy_out() {
    test(async |_, flow| {
        let elements = vec![3u32; 1000];
        let (address, x) = (elements.as_ptr(), Data::from(elements));
        let elements = x.take_vec().await?;
        assert_eq!(elements.as_ptr(), address);
        assert_fails(x.read().await, NoContents, &[]);
        assert_eq!(Data::from(elements).take_bytes().await?.as_ptr(), address.cast());

        flow.fill(&x, 4)?;
        let address = x.read().await?.as_ptr();
        let bytes = x.take_bytes().await?;
        flow.fill(&x, 5)?;
        assert_eq!(contents(&x).await?, [5; 1000]);
        assert_eq!((bytes.as_ptr(), cast_slice::<u8, u32>(&bytes)), (address.cast(), &[4; 1000][..]));
        Ok(())
    });
}

#[test]
fn results_of_any_size_and_kind_are_taken_in_order() {
    test(async |runtime, flow| {
        let mut kept = Vec::new();
        for (len, round) in LENGTHS.into_iter().flat_map(|len| (0..4).map(move |round| (len, round))) {
            let x = if round == 3 { runtime.pinned(len)? } else { Data::<u32>::zeros(len)? };
            assert!(x.take_vec().await? == vec![0; len]);
            flow.fill(&x, 1)?;
            let first = x.take_vec();
            flow.fill(&x, 6).and(increment(&flow, &x))?;
            assert!(first.await? == vec![1; len]);
            kept.push((len, x.take_bytes().await?));
        }
        until(|| runtime.usage(&Place::device(0)).unwrap().live() == 0).await;
        runtime.shutdown().await?;
        drop((runtime, flow));
        assert!(kept.iter().all(|(len, bytes)| **bytes == *cast_slice::<u32, u8>(&vec![7; *len])));
        Ok(())
    });
}

#[test]
fn taking_a_part_leaves_the_rest() {
    test(async |_, flow| {
        let x = Data::from_iter(0..6u32);
        increment(&flow, &x)?;
        assert_eq!(x.rows(..2)?.take_vec().await?, [1, 2]);
        assert_eq!(x.rows(5..)?.take_bytes().await?, 6u32.to_ne_bytes()[..]);
        assert_eq!(contents(&x.rows(2..5)?).await?, [3, 4, 5]);
        assert_fails(x.read().await, NoContents, &[]);
        Ok(())
    });
}
