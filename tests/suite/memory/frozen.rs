//! Data that is read-only for good.

use std::convert::Infallible;

use cutask::{Data, ErrorKind, Grid, Place, Runtime};

use crate::support::kernels::{increment, sum};
use crate::support::{assert_fails, contents, stall, test, test_with};

#[test]
fn earlier_writers_finish_and_later_ones_are_refused() {
    test(async |_, flow| {
        let (weights, out) = (Data::from([1, 2]).named("weights"), Data::unwritten(2)?);
        increment(&flow, &weights)?.await?;
        let graph = flow.record(|flow| increment(flow, &weights)).await?;
        let (release, _) = stall(&flow, weights.read())?;
        increment(&flow, &weights)?;
        weights.freeze();
        flow.launch(sum(&weights, &weights, &out), Grid::over(2))?;
        drop(release);
        assert_eq!(contents(&out).await?, [6, 8]);

        let parts = ["`weights`", "frozen"];
        assert_fails(increment(&flow, &weights.rows(..1)?), ErrorKind::InvalidInput, &parts);
        assert_fails(flow.replay(&graph), ErrorKind::InvalidInput, &parts);
        assert_fails(weights.overwrite().await, ErrorKind::InvalidInput, &parts);
        assert_eq!(contents(&weights).await?, [3, 4]);
        Ok(())
    });
}

#[test]
fn frozen_data_is_evicted_and_dropped_behind_its_untracked_readers() {
    const LEN: usize = 1024;
    test_with(Runtime::builder().shuffle(1).memory_budget(4 * 4 * LEN), async |runtime, flow| {
        let weights: Vec<_> = (0..4).map(|value| Data::from(vec![value; LEN])).collect();
        weights.iter().for_each(Data::freeze);
        let users = (0..4).map(|user| {
            let (flow, weights) = (flow.clone(), weights.clone());
            tokio::spawn(async move {
                let (mut total, mut next) = (Data::zeros(LEN)?, Data::unwritten(LEN)?);
                for round in 0..64 {
                    let task =
                        flow.launch(sum(&weights[(user + round / 8) % 4], &total, &next), Grid::over(LEN))?;
                    std::mem::swap(&mut total, &mut next);
                    if round % 4 == 1 {
                        task.await?;
                    }
                }
                drop(weights);
                contents(&total).await
            })
        });
        let users: Vec<_> = users.collect();
        drop(weights);
        for user in users {
            assert_eq!(user.await.unwrap()?, [16 * 6; LEN]);
        }
        assert!(runtime.usage(&Place::default())?.moved_in() > 4 * 4 * LEN as u64);
        Ok(())
    });
}

#[test]
fn an_earlier_replay_finishes_when_the_host_drives_it() {
    test(async |_, flow| {
        let x = Data::from([1]);
        let graph = flow.record(|flow| {
            flow.host_repeatable(x.write(), |mut x| async move {
                x[0] *= 10;
                Ok::<_, Infallible>(())
            })?;
            increment(flow, &x).map(drop)
        });
        let graph = graph.await?;
        let (release, _) = stall(&flow, x.read())?;
        flow.replay(&graph)?;
        x.freeze();
        drop(release);
        assert_eq!(contents(&x).await?, [11]);
        Ok(())
    });
}
