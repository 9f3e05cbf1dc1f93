//! Loops that are long enough to be unrolled, and conditions that are tested every few turns.

use cutask::{Condition, Data, ErrorKind, Flow, GraphCache, Grid, Result, Scalar};

use super::kernels::{add_to, append, digit, pick, up};
use super::{both_drivers, ending, every_way, first, firsts, words};
use crate::support::*;

/// A turn with two roots and two ends, each of which depends on the other's last turn.
fn turn(flow: &Flow, [a, b, c, d]: &[Data<u32>; 4]) -> Result<()> {
    add_to(flow, c, a)?;
    add_to(flow, d, b)?;
    add_to(flow, b, c)?;
    add_to(flow, a, d)?;
    append(flow, 3, d)
}

fn after(turns: u64, start: [u32; 4]) -> [u32; 4] {
    (0..turns).fold(start, |[a, b, c, d], _| {
        let (a, b) = (a.wrapping_add(c), b.wrapping_add(d));
        [a, b, c.wrapping_add(b), d.wrapping_add(a).wrapping_mul(10).wrapping_add(3)]
    })
}

#[test]
fn repeat_runs_every_count_exactly() {
    every_way(async |way| {
        for count in [7, 8, 9, 13, 31, 32, 39, 100] {
            let data = words([1, 2, 3, 4]);
            way.run(|flow| flow.repeat(count, |flow| turn(flow, &data))).await?;
            assert_eq!(firsts(data.each_ref()).await?, after(count, [1, 2, 3, 4]), "{count} turns");
        }
        Ok(())
    });
}

#[test]
fn a_cached_loop_takes_any_count() {
    both_drivers(async |_, flow| {
        let (cache, data, mut total) = (GraphCache::new(1), words([1, 2, 3, 4]), 0);
        for count in [64, 0, 3, 8, 69] {
            flow.cached(&cache, |flow| flow.repeat(count, |flow| turn(flow, &data)))?;
            total += count;
            assert_eq!(firsts(data.each_ref()).await?, after(total, [1, 2, 3, 4]), "{count} turns");
        }
        Ok(())
    });
}

#[test]
fn new_inputs_reach_every_turn() {
    both_drivers(async |_, flow| {
        let (value, [x, y]) = (Scalar::new(1), words([0; 2]));
        let graph =
            flow.record(|flow| flow.repeat(35, |flow| flow.launch(digit(&value, &x), Grid::over(1)))).await?;
        graph.bind(&x, &y)?;
        graph.set(&value, 7)?;
        flow.replay(&graph)?;
        let sevens = (0..35).fold(0u32, |x, _| x.wrapping_mul(10).wrapping_add(7));
        assert_eq!(firsts([&x, &y]).await?, [0, sevens]);
        Ok(())
    });
}

#[test]
fn a_condition_is_tested_at_each_stride_and_at_the_cap() {
    every_way(async |way| {
        // The stride, the turns after which the condition fails, the cap; then the count and whether it is capped.
        for (stride, goal, cap, wanted) in [
            (8, 0, 100, (0, false)),
            (8, 1, 100, (8, false)),
            (8, 16, 100, (16, false)),
            (8, 97, 100, (100, false)),
            (8, 101, 100, (100, true)),
            (8, 2, 5, (5, false)),
            (12, 13, u64::MAX, (24, false)),
            (11, 200, 61, (61, true)),
            (u32::MAX, 1, 40, (40, false)),
        ] {
            // A stream task keeps the body from being unrolled.
            for captures in [false, true] {
                let [count, copy] = words([0; 2]);
                let body = |flow: &Flow| {
                    up(flow, &count)
                        .and_then(|()| if captures { pick(flow, &count, 0, &copy) } else { Ok(()) })
                };
                let status = way
                    .run(|flow| flow.repeat_while(Condition::below(&count, goal).every(stride), cap, body))
                    .await?;
                assert_eq!(
                    (ending(&status).await?, first(&count).await?),
                    (wanted, wanted.0 as u32),
                    "{stride}, {goal}"
                );
            }
        }
        Ok(())
    });
}

#[test]
fn a_cached_loop_takes_another_stride() {
    both_drivers(async |_, flow| {
        let (cache, [count]) = (GraphCache::new(1), words([0]));
        for (stride, wanted) in [(8, 16), (3, 9), (1, 9)] {
            flow.fill(&count, 0)?;
            let unfinished = Condition::below(&count, 9).every(stride);
            flow.cached(&cache, |flow| flow.repeat_while(unfinished, 100, |flow| up(flow, &count)))?;
            assert_eq!(first(&count).await?, wanted);
        }
        Ok(())
    });
}

#[test]
fn a_stride_of_zero_is_refused() {
    test(async |_, flow| {
        let [x] = words([1]);
        let refused = flow.repeat_while(Condition::nonzero(&x).every(0), 5, |flow| up(flow, &x));
        assert_fails(refused, ErrorKind::InvalidInput, &["every 0 turns", "at least 1"]);
        Ok(())
    });
}
