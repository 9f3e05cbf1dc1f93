//! Data made while recording, and the instances that have their own.

use cutask::{Data, ErrorKind, Flow, Grid, Result};

use super::kernels::{add_to, up};
use super::{both_drivers, every_way, first, firsts, words};
use crate::support::kernels::sum;
use crate::support::*;

/// Adds 22 to `total`, if temporaries of every kind start afresh.
fn with_temporaries(flow: &Flow, total: &Data<u32>) -> Result<()> {
    let (zeros, filled, unwritten) = (Data::zeros(1)?, Data::from(vec![10]), Data::unwritten(1)?);
    up(flow, &zeros)?;
    up(flow, &filled)?;
    add_to(flow, &Data::from(vec![10]), &filled)?;
    add_to(flow, &Data::zeros(1)?, &filled)?;
    flow.launch(sum(&zeros, &filled, &unwritten), Grid::over(1))?;
    add_to(flow, &unwritten, total)
}

#[test]
fn temporaries_start_afresh_at_each_replay() {
    test(async |_, flow| {
        let [total] = words([0]);
        let graph = flow.record(|flow| with_temporaries(flow, &total)).await?;
        for _ in 0..3 {
            flow.replay(&graph)?;
        }
        assert_eq!(first(&total).await?, 3 * 22);
        Ok(())
    });
}

#[test]
fn temporaries_start_afresh_at_each_turn_of_their_own_loop() {
    every_way(async |way| {
        let [total] = words([0]);
        way.run(|flow| {
            flow.repeat(2, |flow| {
                let subtotal = Data::from([1000]);
                flow.repeat(3, |flow| with_temporaries(flow, &subtotal))?;
                add_to(flow, &subtotal, &total)
            })
        })
        .await?;
        assert_eq!(first(&total).await?, 2 * (1000 + 3 * 22));
        Ok(())
    });
}

#[test]
fn a_large_temporary_can_be_taken_out_and_changed_between_replays() {
    test(async |_, flow| {
        let mut kept = None;
        let graph = flow.record(|flow| up(flow, kept.insert((0..100_000).collect()))).await?;
        let kept = kept.unwrap();
        for _ in 0..2 {
            flow.replay(&graph)?;
            assert!(contents(&kept).await?.into_iter().eq(1..=100_000));
            kept.write().await?.fill(7);
        }
        Ok(())
    });
}

#[test]
fn a_cancelled_replay_does_not_spoil_the_temporaries() {
    both_drivers(async |runtime, flow| {
        let [total] = words([0]);
        let program = |flow: &Flow| {
            with_temporaries(flow, &total)?;
            flow.repeat(2, |flow| with_temporaries(flow, &total))
        };
        let graph = flow.record(program).await?;
        for _ in 0..2 {
            let (doomed, (release, _)) = (runtime.flow(), stall(&flow, total.write())?);
            let replay = doomed.replay(&graph)?;
            doomed.cancel();
            assert_fails(replay.await, ErrorKind::Cancelled, &[]);
            drop(release);
            assert_fails(total.read().await, ErrorKind::Cancelled, &[]);

            total.overwrite().await?.fill(0);
            flow.replay(&graph)?;
            assert_eq!(first(&total).await?, 3 * 22);
        }
        Ok(())
    });
}

#[test]
fn instances_share_weights_and_run_side_by_side() {
    test(async |_, flow| {
        let ([weight, input, other_input], mut output) = (words([100, 1, 2]), None);
        let graph = flow
            .record(|flow| {
                let output = output.insert(Data::zeros(1)?);
                with_temporaries(flow, output)?;
                add_to(flow, &weight, output)?;
                add_to(flow, &input, output)
            })
            .await?;
        let (output, instance) = (output.unwrap(), graph.instance());
        instance.bind(&input, &other_input)?;
        let other_output = instance.bound(&output)?;

        let (release, _) = stall(&flow, input.write())?;
        flow.replay(&graph)?;
        flow.replay(&instance)?;
        assert_eq!(first(&other_output).await?, 124, "the instance does not wait for the original");
        assert!(is_pending(output.read()).await);
        drop(release);
        assert_eq!(first(&output).await?, 123);

        up(&flow, &weight)?;
        drop(graph);
        flow.replay(&instance)?;
        assert_eq!(firsts([&output, &other_output]).await?, [123, 125]);
        Ok(())
    });
}

#[test]
fn instances_have_their_own_temporaries_of_a_graph_inside() {
    crate::support::test(async |_, flow| {
        let (a, b, mut out) = (Data::from([1u32]), Data::from([100]), None);
        let layer = flow.record(|flow| Ok(out.replace(flow.get(&a, ..)?))).await?;
        let (out, model) = (out.unwrap(), flow.record(|flow| flow.replay(&layer)).await?);
        let (first, second) = (model.instance(), model.instance());
        second.bind(&a, &b)?;
        flow.replay(&first)?;
        flow.replay(&second)?;
        assert_eq!(contents(&first.bound(&out)?).await?, [1]);
        assert_eq!(contents(&second.bound(&out)?).await?, [100]);

        let mine = Data::from([0]);
        layer.bind(&out, &mine)?;
        flow.replay(&flow.record(|flow| flow.replay(&layer)).await?.instance())?;
        assert_eq!(contents(&mine).await?, [1]);
        Ok(())
    });
}

#[test]
fn pinned_temporaries_start_afresh_too() {
    crate::support::test(async |runtime, flow| {
        let out = Data::<u32>::unwritten(1)?;
        let body = |flow: &cutask::Flow| {
            let temporary = runtime.pinned(1)?;
            crate::support::kernels::increment(flow, &temporary)?;
            flow.copy(&temporary, &out)
        };
        let graph = flow.record(body).await?;
        for graph in [&graph, &graph, &graph.instance()] {
            flow.replay(graph)?;
            assert_eq!(contents(&out).await?, [1]);
        }
        Ok(())
    });
}
