//! Cached scopes are never stale.

use std::convert::Infallible;

use cutask::{Condition, Data, Error, ErrorKind, Flow, GraphCache, Grid, Place};

use super::kernels::{add_to, append, pick, slow_increment, up};
use super::{both_drivers, ending, first, firsts, words};
use crate::support::kernels::{add, sum};
use crate::support::*;

#[test]
fn changed_scalars_are_patched_and_leave_earlier_calls_alone() {
    test(async |_, flow| {
        for held in [false, true] {
            let (cache, [x]) = (GraphCache::new(4), words([0]));
            let release = held.then(|| stall(&flow, x.write())).transpose()?;
            for value in [1, 2, 2, 3] {
                let scope =
                    |flow: &Flow| append(flow, value, &x).and_then(|()| append(flow, 0, &x)).map(|()| value);
                assert_eq!(flow.cached(&cache, scope)?, value);
            }
            drop(release);
            assert_eq!(first(&x).await?, 10_202_030);
            assert_eq!((cache.len(), cache.misses(), cache.hits()), (1, 1, 3));
        }
        Ok(())
    });
}

#[test]
fn other_data_is_patched_and_each_call_has_its_own_results() {
    test(async |_, flow| {
        let (cache, mut outputs) = (GraphCache::new(4), Vec::new());
        for input in words([1, 2, 3, 4]) {
            outputs.push(flow.cached(&cache, |flow| {
                let (zeros, output) = (Data::zeros(1)?, Data::from([10 * outputs.len() as u32]));
                add_to(flow, &input, &zeros)?;
                add_to(flow, &zeros, &output).map(|()| output)
            })?);
        }
        assert_eq!(firsts(std::array::from_fn(|index| &outputs[index])).await?, [1, 12, 23, 34]);
        assert_eq!((cache.misses(), cache.hits()), (1, 3));
        Ok(())
    });
}

#[test]
fn changed_grids_lengths_and_offsets_take_effect() {
    test(async |_, flow| {
        let (cache, [mark]) = (GraphCache::new(4), words([9]));
        for (len, offset) in [(3, 0), (3, 2), (5000, 2), (5000, 4999), (1, 0), (70_000, 7)] {
            let (x, mut wanted) = (Data::zeros(len)?, vec![1; len]);
            flow.cached(&cache, |flow| {
                up(flow, &x).and_then(|()| flow.copy_at(&mark, &x, 0, offset).map(drop))
            })?;
            wanted[offset] = 9;
            assert!(contents(&x).await? == wanted, "{len} elements");
        }
        let x = Data::zeros(256)?;
        for (blocks, threads) in [(8, 32), (1, 256), (4, 64)] {
            flow.cached(&cache, |flow| flow.launch(add(1, &x), Grid::new(blocks, threads)).map(drop))?;
        }
        assert_eq!(contents(&x).await?, [3; 256]);
        Ok(())
    });
}

#[test]
fn the_same_kernels_with_other_dependencies_are_another_structure() {
    test(async |_, flow| {
        let cache = GraphCache::new(4);
        for chained in [false, true, false, true] {
            let [a, b, c] = words([1, 5, 0]);
            flow.cached(&cache, |flow| {
                flow.launch(slow_increment(1000, &a), Grid::over(1))?;
                flow.launch(sum(if chained { &a } else { &b }, &b, &c), Grid::over(1))?;
                add_to(flow, if chained { &a } else { &b }, &c)
            })?;
            assert_eq!(firsts([&a, &c]).await?, [2, if chained { 9 } else { 15 }]);
        }
        assert_eq!((cache.len(), cache.misses(), cache.hits()), (2, 2, 2));
        Ok(())
    });
}

#[test]
fn a_changed_structure_is_recorded_anew_in_a_bounded_cache() {
    test_with(two_devices(0), async |_, flow| {
        let (cache, [x], mut wanted) = (GraphCache::new(2), words([0]), 0);
        for (launches, device) in [(2, 0), (3, 0), (2, 0), (3, 0), (1, 0), (4, 0), (4, 1), (0, 0), (2, 0)] {
            flow.cached(&cache, |flow| {
                (0..launches).try_for_each(|_| up(&flow.on(Place::device(device)), &x))
            })?;
            wanted += launches;
            assert_eq!(first(&x).await?, wanted);
            assert!(cache.len() <= 2);
        }
        flow.cached(&cache, |flow| (0..2).try_for_each(|_| append(flow, 7, &x)))?;
        assert_eq!((first(&x).await?, cache.hits()), (100 * wanted + 77, 2));
        Ok(())
    });
}

#[test]
fn closures_are_those_of_the_current_call() {
    test(async |_, flow| {
        let (cache, table, [picked, total, log]) =
            (GraphCache::new(4), Data::from([1, 20, 300]), words([0; 3]));
        for index in 0..3 {
            flow.cached(&cache, |flow| {
                pick(flow, &table, index, &picked).and_then(|()| add_to(flow, &picked, &total))
            })?;
            flow.cached(&cache, |flow| {
                append(flow, 0, &log)?;
                let task = flow.host_repeatable(log.write(), move |mut log| async move {
                    log[0] += index as u32 + 1;
                    Ok::<_, Infallible>(())
                });
                task.map(drop)
            })?;
        }
        assert_eq!(firsts([&total, &log]).await?, [321, 123]);
        Ok(())
    });
}

#[test]
fn counts_caps_and_thresholds_are_those_of_the_current_call() {
    both_drivers(async |_, flow| {
        let cache = GraphCache::new(4);
        for (turns, limit, cap, wanted) in
            [(1, 5, 9, (4, false)), (2, 5, 9, (3, false)), (2, 8, 9, (6, false)), (2, 8, 2, (2, true))]
        {
            let [x] = words([0]);
            let status = flow.cached(&cache, |flow| {
                flow.repeat(turns, |flow| up(flow, &x))?;
                flow.repeat_while(Condition::below(&x, limit), cap, |flow| up(flow, &x))
            })?;
            assert_eq!(ending(&status).await?, wanted);
        }
        Ok(())
    });
}

#[test]
fn a_scope_that_fails_runs_nothing_and_the_cache_goes_on() {
    test(async |_, flow| {
        let (cache, [x]) = (GraphCache::new(4), words([0]));
        for value in 1..=4 {
            let outcome = flow.cached(&cache, |flow| {
                append(flow, value, &x)?;
                if value % 2 == 1 { Err(Error::other("odd")) } else { Ok(()) }
            });
            match value % 2 {
                1 => drop(assert_fails(outcome, ErrorKind::Task, &["odd"])),
                _ => outcome?,
            }
        }
        assert_eq!(first(&x).await?, 24);
        Ok(())
    });
}

#[test]
fn threads_share_a_cache_and_a_scope_can_be_recorded() {
    test(async |runtime, flow| {
        let (cache, totals) = (GraphCache::new(4), words([0; 3]));
        let step = |flow: &Flow, amount: u32, x: &Data<u32>| {
            flow.cached(&cache, |flow| flow.launch(add(amount, x), Grid::over(1)).and_then(|_| up(flow, x)))
        };
        std::thread::scope(|scope| {
            for total in &totals {
                let flow = runtime.flow();
                scope.spawn(move || (0..100).for_each(|amount| step(&flow, amount, total).unwrap()));
            }
        });
        let graph = flow.record(|flow| step(flow, 9, &totals[0])).await?;
        flow.replay(&graph)?;
        flow.replay(&graph)?;
        assert_eq!(firsts(totals.each_ref()).await?, [5070, 5050, 5050]);
        Ok(())
    });
}
