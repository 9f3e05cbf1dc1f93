//! Memory that outlives its guard and its data.

use std::sync::Arc;

use cutask::dynamic::{self, DType, Data, MemoryHold};
use cutask::{ErrorKind, Flow, Place, Result, Runtime};

use super::{Memory, array, bump, open, owners_dropped, values};
use crate::support::*;

async fn on_host(x: &Data) -> Result<(MemoryHold, u64)> {
    let guard = x.read().await?;
    let address = guard.span().unwrap().address();
    Ok((MemoryHold::new(address), address))
}

async fn on_device(flow: &Flow, x: &Data) -> Result<(MemoryHold, u64)> {
    let (block, span, task) = open(flow, x.read()).await?;
    let hold = MemoryHold::new(span.address());
    block.close();
    task.await.map(|()| (hold, span.address()))
}

fn live(runtime: &Runtime) -> usize {
    runtime.usage(&Place::default()).unwrap().live()
}

#[test]
fn host_memory_is_not_reused_while_it_is_held() {
    test(async |runtime, flow| {
        for pinned in [false, true] {
            let make = || if pinned { Data::pinned(&runtime, DType::U32, 4) } else { Ok(array(&[0u32; 4])) };
            let x = make()?;
            bump(&flow, &x)?;
            let (hold, address) = on_host(&x.rows(3..)?).await?;
            drop(x);
            owners_dropped(&runtime).await?;
            for _ in 0..8 {
                let other = make()?;
                dynamic::fill(&flow, &other, &[9; 4])?;
                assert_eq!(values::<u32>(&other).await?, [0x0909_0909; 4]);
            }
            runtime.trim().await;
            // SAFETY: it is held, and has no tasks.
            assert_eq!(unsafe { *(address as *const u32) }, 1);
            drop(hold);
        }
        Ok(())
    });
}

#[test]
fn held_memory_outlives_its_runtime() {
    block_on(async {
        let (runtime, memory) = (Runtime::new().await?, Memory::new(&[0]));
        let (x, witness) = (Data::pinned(&runtime, DType::U32, 1)?, memory.adopt(&runtime)?);
        bump(&runtime.flow(), &x)?;
        let (_hold, address) = on_host(&x).await?;
        runtime.shutdown().await?;
        drop((runtime, x, witness));
        until(|| !memory.is_lent()).await;
        // SAFETY: it is held, and has no tasks.
        assert_eq!(unsafe { *(address as *const u32) }, 1);
        Ok(())
    });
}

#[test]
fn device_memory_counts_until_its_last_hold_goes_and_holds_no_task_up() {
    test(async |runtime, flow| {
        let x = array(&[1u32; 64]);
        let ((first, address), (last, _)) =
            (on_device(&flow, &x).await?, on_device(&flow, &x.rows(63..)?).await?);
        bump(&flow, &x)?.await?;
        drop((x, first));
        owners_dropped(&runtime).await?;
        assert_eq!(live(&runtime), 256);
        assert_ne!(on_device(&flow, &array(&[1u32; 64])).await?.1, address);
        drop(last);
        until(|| live(&runtime) == 0).await;
        Ok(())
    });
}

#[test]
fn evicting_held_memory_makes_no_room() {
    const LEN: usize = 1 << 14;
    test_with(Runtime::builder().memory_budget(6 * LEN), async |_, flow| {
        let (x, y) = (Data::zeros(DType::U32, LEN)?, Data::zeros(DType::U32, LEN)?);
        bump(&flow, &x)?;
        let (hold, _) = on_device(&flow, &x).await?;
        assert_fails(y.prefetch(&flow)?.await, ErrorKind::OutOfMemory, &[]);
        assert_eq!(values::<u32>(&x).await?, [1; LEN]);
        drop(hold);
        bump(&flow, &y)?;
        assert_eq!(values::<u32>(&y).await?, [1; LEN]);
        Ok(())
    });
}

#[test]
fn a_hold_keeps_the_owner_of_adopted_memory_and_no_neighbour() {
    test(async |runtime, flow| {
        for gives_back in [false, true] {
            let memory = Memory::new(&[1, 2]);
            let x = memory.adopt(&runtime)?;
            let (hold, _beyond) = (on_host(&x.rows(1..)?).await?, MemoryHold::new(memory.address() + 8));

            let (allocation, witness) = (runtime.allocate(&Place::default(), 8).await?, Arc::new(()));
            let (address, owner) = (allocation.address(), (allocation, Arc::clone(&witness)));
            // SAFETY: the owner has room for both elements, and nothing else uses it.
            let y = unsafe { dynamic::adopt_device(&runtime, 0, address, DType::U32, 2, owner, None) }?;
            flow.copy(&x, &y)?;
            let holds = (hold, on_device(&flow, &y).await?);
            for data in [x, y] {
                if gives_back {
                    data.give_back()?.await?;
                }
            }
            runtime.fence().await?;
            owners_dropped(&runtime).await?;
            assert!(memory.is_lent() && Arc::strong_count(&witness) == 2);
            drop(holds);
            until(|| !memory.is_lent() && Arc::strong_count(&witness) == 1).await;
        }
        Ok(())
    });
}

#[test]
fn adopted_memory_is_not_kept_by_a_hold_that_its_owner_has() {
    test(async |runtime, flow| {
        for in_device in [false, true] {
            let (x, witness) = (array(&[1u32, 2]), Arc::new(()));
            let (hold, address) = if in_device { on_device(&flow, &x).await } else { on_host(&x).await }?;
            let owner = (hold, Arc::clone(&witness));
            // SAFETY: the hold keeps both elements, and `x` is not used meanwhile.
            let again = unsafe {
                match in_device {
                    true => dynamic::adopt_device(&runtime, 0, address, DType::U32, 2, owner, None),
                    false => dynamic::adopt_host(&runtime, address, DType::U32, 2, owner),
                }
            }?;
            assert_eq!(values::<u32>(&again).await?, [1, 2]);
            drop(again);
            until(|| Arc::strong_count(&witness) == 1).await;
            drop(x);
            until(|| live(&runtime) == 0).await;
        }
        Ok(())
    });
}
