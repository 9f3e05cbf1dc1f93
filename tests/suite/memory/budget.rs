//! More data than a device may hold.

use std::sync::{Arc, Barrier};

use cutask::{Data, ErrorKind, Grid, Place, Result, Runtime};

use super::kernels::smooth;
use crate::support::kernels::{increment, sum};
use crate::support::{assert_fails, contents, stall, test_with, until};

/// The elements and bytes of an array.
const LEN: usize = 1 << 17;
const BYTES: usize = 4 * LEN;

fn with_room(arrays: usize) -> cutask::Builder {
    Runtime::builder().memory_budget(arrays * BYTES)
}

fn arrays<const N: usize>() -> [Data<u32>; N] {
    std::array::from_fn(|at| Data::from(vec![at as u32; LEN]))
}

async fn holds(data: &Data<u32>, value: u32) -> Result<bool> {
    Ok(data.read().await?.iter().all(|&element| element == value))
}

fn moved(runtime: &Runtime) -> Result<[usize; 2]> {
    let usage = runtime.usage(&Place::default())?;
    Ok([usage.moved_in(), usage.moved_out()].map(|bytes| bytes as usize / BYTES))
}

#[test]
fn a_working_set_of_four_budgets_gives_the_right_answer() {
    test_with(with_room(3), async |runtime, flow| {
        let mut all = arrays::<6>().to_vec();
        all.extend((0..6).map(|_| runtime.pinned(LEN).unwrap()));
        for data in all.iter().cycle().take(3 * all.len()) {
            increment(&flow, data)?;
        }
        for (at, data) in (0..).zip(&all) {
            assert!(holds(data, if at < 6 { at + 3 } else { 3 }).await?);
        }
        let usage = runtime.usage(&Place::default())?;
        assert_eq!((usage.peak(), usage.budget()), (3 * BYTES, 3 * BYTES));
        assert!(usage.pinned() >= 6 * BYTES);
        Ok(())
    });
}

#[test]
fn an_array_larger_than_the_budget_is_used_in_parts() {
    test_with(with_room(3), async |_, flow| {
        let (x, y) = (Data::from_iter(0..8 * LEN as u32 + 2).named("x"), Data::unwritten(8 * LEN)?);
        let sizes = ["`x`", &(8 * BYTES + 8).to_string(), &(3 * BYTES).to_string(), "memory_budget"];
        assert_fails(increment(&flow, &x), ErrorKind::OutOfMemory, &sizes);
        for start in (0..8 * LEN).step_by(LEN) {
            increment(&flow, &x.rows(start..start + LEN)?)?;
        }
        increment(&flow, &x.rows(8 * LEN..)?)?;
        for start in (0..8 * LEN).step_by(LEN) {
            flow.launch(
                smooth(&x.rows(start..start + LEN + 2)?, &y.rows(start..start + LEN)?),
                Grid::over(LEN),
            )?;
        }
        assert!(contents(&y).await?.into_iter().eq((0..8 * LEN as u32).map(|at| 3 * at + 6)));
        Ok(())
    });
}

#[test]
fn spare_copies_go_first_and_then_the_least_recently_used() {
    test_with(with_room(3), async |runtime, flow| {
        let [a, b, spare, c, d] = arrays();
        for data in [&a, &b, &a] {
            increment(&flow, data)?.await?;
        }
        flow.prefetch(&spare)?.await?;
        increment(&flow, &c)?.await?;
        assert_eq!(moved(&runtime)?, [4, 0]);
        increment(&flow, &d)?.await?;
        increment(&flow, &a)?.await?;
        assert!(holds(&b, 2).await?);
        assert_eq!(moved(&runtime)?, [5, 1]);
        Ok(())
    });
}

#[test]
fn freed_memory_is_waited_for_cached_and_trimmed() {
    test_with(with_room(2), async |runtime, flow| {
        let [stays] = arrays();
        increment(&flow, &stays)?;
        for _ in 0..20 {
            increment(&flow, &Data::zeros(LEN)?)?.await?;
        }
        assert_eq!(moved(&runtime)?, [1, 0]);
        let usage = || runtime.usage(&Place::default()).map(|usage| (usage.live(), usage.cached())).unwrap();
        until(|| usage() == (BYTES, BYTES)).await;
        runtime.trim().await;
        assert_eq!(usage(), (BYTES, 0));
        Ok(())
    });
}

#[test]
fn data_that_a_held_task_waits_with_can_be_evicted() {
    test_with(with_room(3), async |_, flow| {
        let [a, b, c, d, e, f] = arrays();
        increment(&flow, &a)?.await?;
        let (release, _) = stall(&flow, b.write())?;
        flow.launch(sum(&a, &b, &c), Grid::over(LEN))?;
        flow.launch(sum(&d, &e, &f), Grid::over(LEN))?.await?;
        drop(release);
        assert!(holds(&c, 2).await? && holds(&f, 7).await?);
        Ok(())
    });
}

#[test]
fn resident_data_stays_and_a_task_that_cannot_fit_beside_it_harms_nothing() {
    test_with(with_room(3), async |runtime, flow| {
        let [kept, a, b, c] = arrays();
        let resident = flow.keep_resident(&kept).await?;
        let failed = flow.launch(sum(&a, &b, &c), Grid::over(LEN))?.await;
        let sizes = [&format!("needs {}", 3 * BYTES), &format!("{BYTES} are kept resident")[..]];
        assert_fails(failed, ErrorKind::OutOfMemory, &sizes);
        assert!(holds(&c, 3).await?);

        let before = moved(&runtime)?;
        increment(&flow, &kept)?.await?;
        assert_eq!(moved(&runtime)?, before);
        drop(resident);
        flow.launch(sum(&b, &b, &c), Grid::over(LEN))?;
        flow.launch(sum(&c, &a, &b), Grid::over(LEN))?;
        assert!(holds(&b, 5).await? && holds(&kept, 1).await?);
        Ok(())
    });
}

#[test]
fn a_graph_stays_right_when_its_data_has_been_evicted() {
    test_with(with_room(3), async |runtime, flow| {
        let [a, b, c, others @ ..] = arrays::<7>();
        let graph =
            flow.record(|flow| increment(flow, &a).and(flow.launch(sum(&a, &b, &c), Grid::over(LEN))));
        let graph = graph.await?;
        for round in 1..4 {
            flow.replay(&graph)?.await?;
            for other in &others[round % 2..] {
                increment(&flow, other)?.await?;
            }
        }
        assert!(moved(&runtime)?[1] >= 6);
        assert!(holds(&c, 4).await?);
        Ok(())
    });
}

#[test]
fn an_array_can_be_kept_resident_after_a_part_of_it_was_used() {
    test_with(with_room(3), async |_, flow| {
        let x = Data::zeros(2 * LEN)?;
        increment(&flow, &x.rows(..LEN)?)?.await?;
        let _resident = flow.keep_resident(&x).await?;
        assert!(holds(&x.rows(..LEN)?, 1).await? && holds(&x.rows(LEN..)?, 0).await?);
        Ok(())
    });
}

#[test]
fn stream_tasks_on_every_stream_can_evict_for_their_scratch() {
    const STREAMS: usize = 8;
    const SMALL: usize = 1024;
    test_with(Runtime::builder().memory_budget(2 * STREAMS * 4 * SMALL), async |_, flow| {
        let all: Vec<_> = (0..2 * STREAMS).map(|_| Data::from(vec![0; SMALL])).collect();
        for data in &all {
            increment(&flow, data)?.await?;
        }
        let together = Arc::new(Barrier::new(STREAMS));
        for together in std::iter::repeat_n(together, STREAMS) {
            // SAFETY: it puts no work on the stream.
            unsafe {
                flow.stream_task((), move |context, ()| {
                    together.wait();
                    Ok(context.scratch::<u32>(SMALL).map(drop)?)
                })?;
            }
        }
        flow.fence().await?;
        for data in &all {
            assert!(holds(data, 1).await?);
        }
        Ok(())
    });
}

#[test]
fn recordings_that_wait_for_room_leave_workers_for_other_tasks() {
    test_with(Runtime::builder().memory_budget(2 * 4096), async |_, flow| {
        let user = async |flow: cutask::Flow| {
            let x = Data::zeros(1024)?;
            let graph = flow.record(|flow| increment(flow, &x)).await?;
            // SAFETY: it puts no work on the stream.
            unsafe { flow.stream_task(x.read(), |_, _| Ok(())) }?;
            flow.replay(&graph)?;
            holds(&x, 1).await
        };
        let users: Vec<_> = (0..200).map(|_| tokio::spawn(user(flow.clone()))).collect();
        for user in users {
            assert!(user.await.unwrap()?);
        }
        Ok(())
    });
}
