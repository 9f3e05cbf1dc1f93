//! Arithmetic in recordings and loops.

use cutask::{Condition, Data, Flow, GraphCache, Result, Runtime, Scalar};

use super::map::{count, divide};
use crate::support::*;

/// Long enough for each operation to have temporaries.
const LEN: u32 = 40_000;

/// Leaves the sums of `step`, `2·step`, … in `x`, and their total in `total`.
fn program(flow: &Flow, step: &Scalar<u32>, x: &Data<u32>, total: &Data<u32>) -> Result<()> {
    flow.map(count(step), x)?;
    flow.inclusive_scan(x, x)?;
    flow.sum(x, total).map(drop)
}

async fn check(step: u32, x: &Data<u32>, total: &Data<u32>) -> Result<()> {
    let (step, len) = (u64::from(step), u64::from(LEN));
    assert!(contents(x).await?.into_iter().eq((0..len).map(|at| (step * at * (at + 1) / 2) as u32)));
    assert_eq!(contents(total).await?, [(step * (len - 1) * len * (len + 1) / 6) as u32]);
    Ok(())
}

#[test]
fn replays_take_new_scalars_and_data() {
    test(async |_, flow| {
        let fresh = || Ok::<_, cutask::Error>((Data::unwritten(LEN as usize)?, Data::unwritten(1)?));
        let (step, recorded) = (Scalar::new(1), fresh()?);
        let graph = flow.record(|flow| program(flow, &step, &recorded.0, &recorded.1)).await?;
        for graph in [graph.instance(), graph] {
            for value in 1..4 {
                let other = fresh()?;
                graph.bind(&recorded, &other)?;
                graph.set(&step, value)?;
                flow.replay(&graph)?;
                check(value, &other.0, &other.1).await?;
            }
        }
        Ok(())
    });
}

#[test]
fn a_cached_scope_finds_its_graph() {
    test(async |_, flow| {
        let (cache, x, total) = (GraphCache::new(1), Data::unwritten(LEN as usize)?, Data::unwritten(1)?);
        for step in 1..4 {
            flow.cached(&cache, |flow| program(flow, &Scalar::new(step), &x, &total))?;
            check(step, &x, &total).await?;
        }
        assert_eq!(cache.hits(), 2);
        Ok(())
    });
}

#[test]
fn a_loop_tests_a_reduction() {
    for on_device in [device_loops(), false] {
        test_with(Runtime::builder().device_control_flow(on_device), async |_, flow| {
            let (x, two) = (Data::from(vec![1.0; LEN as usize]), Data::from([2.0]));
            let (sums, last) = (Data::unwritten(x.len())?, Data::from([f64::from(LEN)]));
            let status = flow.repeat_while(Condition::above(&last, 1000.0), 100, |flow| {
                flow.map(divide(&x, &two), &x)?;
                flow.inclusive_scan(&x, &sums)?;
                flow.max(&sums, &last).map(drop)
            })?;
            assert_eq!(status.read().await?[0].iterations(), 6);
            assert_eq!(contents(&last).await?, [625.0]);
            Ok(())
        });
    }
}
