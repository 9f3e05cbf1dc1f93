//! The caller's memory as data, with write-back.

use std::sync::Arc;

use cutask::dynamic::{self, DType, Data};
use cutask::{Backend, Error, ErrorKind, Place, Runtime};

use super::{Memory, array, assert_refused, bump, open, owners_dropped, values};
use crate::support::*;

#[test]
fn giving_back_writes_the_whole_array_behind_its_tasks() {
    test_with(two_devices(0), async |runtime, flow| {
        let memory = Memory::new(&[1, 2, 3]);
        let x = memory.adopt(&runtime)?;
        let (release, _) = stall(&flow, x.read())?;
        bump(&flow, &x)?;
        bump(&flow.on(Place::device(1)), &x.rows(2..)?)?;
        let mut back = x.rows(..1)?.give_back()?;
        assert!(is_pending(&mut back).await && memory.is_lent());
        drop(release);
        back.await?;
        assert_eq!(memory.values(), [2, 3, 5]);
        until(|| !memory.is_lent()).await;
        assert_fails(x.read().await, ErrorKind::NoContents, &[]);
        x.give_back()?.await?;

        // It is ordinary data from then on.
        dynamic::fill(&flow, &x, &7u32.to_ne_bytes())?;
        x.give_back()?.await?;
        assert_eq!(values::<u32>(&x).await?, [7; 3]);
        runtime.shutdown().await?;
        assert_eq!(memory.values(), [2, 3, 5]);
        Ok(())
    });
}

#[test]
fn downloads_land_in_the_callers_memory_also_when_pinned_memory_is_at_hand() {
    test(async |runtime, flow| {
        for len in [1, 1 << 10, 1 << 17] {
            // Pinned memory is stocked once it has been missed.
            for round in 0..4 {
                let (memory, ordinary) = (Memory::new(&vec![0; len]), Data::zeros(DType::U32, len)?);
                let x = memory.adopt(&runtime)?;
                for data in [ordinary, x.clone()] {
                    dynamic::fill(&flow, &data, &[round + 1; 4])?;
                    drop(data.read().await?);
                }
                assert_eq!(x.read().await?.span().unwrap().address(), memory.address());
                x.give_back()?.await?;
                assert!(memory.values() == vec![u32::from_ne_bytes([round + 1; 4]); len]);
            }
        }
        Ok(())
    });
}

#[test]
fn the_last_handle_of_any_sort_writes_it_back() {
    test(async |runtime, flow| {
        type Handle = fn(&Data) -> Box<dyn Send>;
        let handles: [Handle; _] = [
            |x| Box::new(x.clone()),
            |x| Box::new(x.rows(1..).unwrap()),
            |x| Box::new(x.at(&Place::device(0))),
            |x| Box::new(x.reshape([1, 2]).unwrap().tile(.., 1..).unwrap()),
            |x| Box::new(x.read()),
        ];
        for handle in handles {
            let memory = Memory::new(&[1, 2]);
            let x = memory.adopt(&runtime)?;
            let (last, typed) = (handle(&x), x.typed::<u32>().unwrap());
            drop(x);
            let (release, _) = stall(&flow, typed.read())?;
            kernels::increment(&flow, &typed)?;
            drop((typed, last, release));
            until(|| !memory.is_lent()).await;
            assert_eq!(memory.values(), [2, 3]);
        }
        runtime.shutdown().await.map(drop)
    });
}

#[test]
fn a_shutdown_writes_it_back() {
    test(async |runtime, flow| {
        let (memory, given_back) = (Memory::new(&[1, 2]), Memory::new(&[5]));
        let (x, y) = (memory.adopt(&runtime)?, given_back.adopt(&runtime)?);
        y.give_back()?;
        bump(&flow, &x)?;
        runtime.shutdown().await?;
        assert_eq!(memory.values(), [2, 3]);
        x.give_back()?.await?;
        assert_fails(given_back.adopt(&runtime), ErrorKind::Shutdown, &[]);
        drop((x, y));
        until(|| !memory.is_lent() && !given_back.is_lent()).await;
        Ok(())
    });
}

#[test]
fn it_is_written_back_when_the_runtime_is_full_or_dropped() {
    block_on(async {
        let (runtime, memory) = (Runtime::builder().max_held(2).build().await?, Memory::new(&[1]));
        let (flow, x) = (runtime.flow(), memory.adopt(&runtime)?);
        bump(&flow, &x)?.await?;
        let guard = x.write().await?;
        let refused = std::iter::repeat_with(|| bump(&flow, &x)).take(10).position(|it| it.is_err()).unwrap();
        drop((runtime, flow, x, guard));
        until(|| !memory.is_lent()).await;
        assert_eq!(memory.values(), [2 + refused as u32]);
        Ok(())
    });
}

#[test]
fn a_failed_give_back_leaves_the_data_and_a_seen_failure_is_not_reported_again() {
    test(async |runtime, flow| {
        let [repaired, dropped, left] = [(); 3].map(|()| Memory::new(&[1]));
        let [x, y, z] = [&repaired, &dropped, &left].map(|it| it.adopt(&runtime).unwrap());
        for data in [&x, &y, &z] {
            open(&flow, data.write()).await?.0.fail(Error::other("oops"));
        }
        assert_fails(x.give_back()?.await, ErrorKind::Task, &["oops"]);
        assert!(repaired.is_lent());
        dynamic::fill(&flow, &x, &4u32.to_ne_bytes())?;
        x.give_back()?.await?;
        drop(y);
        until(|| !dropped.is_lent()).await;
        runtime.shutdown().await?;
        assert_eq!([repaired, dropped, left].map(|it| it.values()), [[4], [1], [1]]);
        Ok(())
    });
}

#[test]
fn frozen_data_never_writes_its_memory_and_goes_on_reading_it() {
    /// It is in a read-only segment.
    static WEIGHTS: [u32; 2] = [3, 4];
    test(async |runtime, flow| {
        // SAFETY: it is frozen before its first task.
        let x = unsafe { dynamic::adopt_host(&runtime, WEIGHTS.as_ptr() as u64, DType::U32, 2, ()) }?;
        x.freeze();
        for _ in 0..2 {
            let y = Data::unwritten(DType::U32, 2)?;
            flow.copy(&x, &y)?;
            x.give_back()?.await?;
            assert_eq!([values::<u32>(&x).await?, values(&y).await?], [WEIGHTS; 2]);
        }
        runtime.shutdown().await.map(drop)
    });
}

#[test]
fn eviction_writes_to_the_callers_memory() {
    const LEN: usize = 1 << 12;
    test_with(Runtime::builder().memory_budget(6 * LEN), async |runtime, flow| {
        let memories = [1, 2].map(|value| Memory::new(&[value; LEN]));
        let arrays = memories.each_ref().map(|it| it.adopt(&runtime).unwrap());
        for x in arrays.iter().cycle().take(6) {
            bump(&flow, x)?;
        }
        runtime.shutdown().await?;
        assert!(memories.map(|it| it.values()) == [[4; LEN], [5; LEN]]);
        Ok(())
    });
}

#[test]
fn data_that_a_graph_uses_in_its_place_has_no_part_in_the_loan() {
    test(async |runtime, flow| {
        let (memory, other) = (Memory::new(&[1]), array(&[10u32]));
        let x = memory.adopt(&runtime)?;
        let graph = flow.record(|flow| bump(flow, &x)).await?;
        let same = x.bound_in(&graph)?;
        flow.replay(&graph)?;
        graph.bind(&x, &other)?;
        let bound = x.bound_in(&graph)?;
        assert_refused(bound.give_back(), &["not adopted"]);
        same.give_back()?.await?;
        assert_eq!((memory.values(), values::<u32>(&bound).await?), (vec![2], vec![10]));
        Ok(())
    });
}

#[test]
fn device_memory_is_used_in_place_and_gets_the_contents_back() {
    test(async |runtime, flow| {
        let allocation = Arc::new(runtime.allocate(&Place::default(), 8).await?);
        // SAFETY: the owner has room for both elements, and one array at a time uses it.
        let adopt = || unsafe {
            dynamic::adopt_device(
                &runtime,
                0,
                allocation.address(),
                DType::U32,
                2,
                Arc::clone(&allocation),
                None,
            )
        };
        for (value, gives_back) in [(3u32, true), (8, false)] {
            let x = adopt()?;
            dynamic::fill(&flow.on(Place::host()), &x, &value.to_ne_bytes())?;
            if gives_back {
                x.give_back()?.await?;
                assert_fails(x.read().await, ErrorKind::NoContents, &[]);
                x.give_back()?.await?;
                owners_dropped(&runtime).await?;
                assert_eq!(Arc::strong_count(&allocation), 2);
            }
            drop(x);
            until(|| Arc::strong_count(&allocation) == 1).await;

            let again = adopt()?;
            let (block, span, _) = open(&flow, again.read()).await?;
            block.close();
            assert_eq!(
                (span.address(), values::<u32>(&again).await?),
                (allocation.address(), vec![value; 2])
            );
            drop(again);
            until(|| Arc::strong_count(&allocation) == 1).await;
        }
        let device = (runtime.backend() == Backend::Cuda).then_some(0);
        assert_eq!(dynamic::device_of_address(&runtime, allocation.address()), device);
        runtime.shutdown().await.map(drop)
    });
}

#[test]
fn a_refusal_drops_the_owner_at_once_and_empty_memory_needs_no_address() {
    test(async |runtime, flow| {
        let owner = Arc::new(());
        let [host, device] = [false, true].map(|on_device| {
            let (runtime, owner) = (&runtime, &owner);
            // SAFETY: each is refused before the memory is touched, or has no elements.
            move |address, len: usize| unsafe {
                match on_device {
                    true => {
                        dynamic::adopt_device(runtime, 0, address, DType::U32, len, Arc::clone(owner), None)
                    }
                    false => dynamic::adopt_host(runtime, address, DType::U32, len, Arc::clone(owner)),
                }
            }
        });
        for adopt in [host, device] {
            assert_refused(adopt(0, 1), &["null"]);
            assert_refused(adopt(258, 1), &["0x102", "aligned for `u32`"]);
            assert_refused(adopt(256, usize::MAX), &[]);
        }
        // SAFETY: it is refused.
        let absent =
            unsafe { dynamic::adopt_device(&runtime, 64, 256, DType::U8, 1, Arc::clone(&owner), None) };
        assert_fails(absent, ErrorKind::Unavailable, &["no device 64"]);
        assert_eq!(Arc::strong_count(&owner), 1);
        assert_refused(array(&[1u8]).named("own").give_back(), &["`own`", "not adopted"]);

        for adopt in [host, device] {
            let empty = adopt(0, 0)?;
            dynamic::fill(&flow, &empty, &[0; 4])?;
            assert!(values::<u32>(&empty).await?.is_empty());
            empty.give_back()?.await?;
        }
        until(|| Arc::strong_count(&owner) == 1).await;
        runtime.shutdown().await.map(drop)
    });
}
