//! Row blocks, tiles and accumulation.

use cutask::{Data, ErrorKind, Grid, Place};

use super::kernels::{count, replace, smooth, tally};
use crate::support::gate::Gate;
use crate::support::kernels::{fill, increment, sum};
use crate::support::{alone, assert_fails, contents, is_pending, stall, test};

#[test]
fn disjoint_parts_do_not_wait_for_each_other_and_the_whole_waits_for_all() {
    test(async |_, flow| {
        let x = Data::<u32>::zeros([4, 2])?;
        let (release, _) = stall(&flow, x.tile(..2, ..1)?.write())?;
        increment(&flow, &x.rows(2..)?)?.await?;
        x.tile(..2, 1..)?.write().await?[[1, 0]] = 7;

        let mut whole = increment(&flow, &x)?;
        assert!(is_pending(&mut whole).await);
        drop(release);
        assert_eq!(contents(&x).await?, [1, 1, 1, 8, 2, 2, 2, 2]);
        Ok(())
    });
}

#[test]
fn one_task_takes_several_parts_unless_a_written_one_overlaps() {
    test(async |_, flow| {
        let x = Data::from([1, 2, 3, 4, 0, 0]).named("x");
        flow.launch(sum(&x.rows(..2)?, &x.rows(1..3)?, &x.rows(4..)?), Grid::over(2))?;
        let refused = flow.launch(sum(&x.rows(..2)?, &x.rows(3..5)?, &x.rows(4..)?), Grid::over(2));
        assert_fails(refused, ErrorKind::InvalidInput, &["a part of `x`"]);
        assert_eq!(contents(&x).await?, [1, 2, 3, 4, 3, 5]);
        Ok(())
    });
}

#[test]
fn a_halo_spans_parts_and_only_what_is_used_moves() {
    test(async |runtime, flow| {
        let (x, y) = (Data::from_iter(0..1000u32), Data::unwritten(1000)?);
        for start in [10, 14] {
            increment(&flow, &x.rows(start..start + 4)?)?;
        }
        flow.launch(smooth(&x.rows(9..19)?, &y.rows(10..18)?), Grid::over(8))?;
        assert_eq!(contents(&y.rows(10..18)?).await?, [32, 36, 39, 42, 45, 48, 51, 53]);
        let usage = runtime.usage(&Place::default())?;
        assert_eq!((usage.moved_in(), usage.moved_out()), (40, 32));
        assert_fails(y.read().await, ErrorKind::NoContents, &[]);
        Ok(())
    });
}

#[test]
fn a_failure_marks_only_its_part() {
    test(async |_, flow| {
        let x = Data::from([1, 2, 3, 4]);
        flow.try_host(x.rows(..2)?.write(), |_| async { Err::<(), _>("torn") })?;
        assert_eq!(contents(&x.rows(2..)?).await?, [3, 4]);
        assert_fails(x.read().await, ErrorKind::Task, &["torn"]);
        flow.launch(fill(9, &x.rows(..2)?), Grid::over(2))?;
        assert_eq!(contents(&x).await?, [9, 9, 3, 4]);
        Ok(())
    });
}

#[test]
fn bad_parts_are_refused_and_empty_ones_are_not() {
    test(async |_, flow| {
        let x = Data::<u32>::zeros([4, 6])?.named("x");
        assert_fails(x.rows(3..5), ErrorKind::InvalidInput, &["`x` has no rows 3..5", "0..4"]);
        assert_fails(x.tile(.., ..=usize::MAX), ErrorKind::InvalidInput, &["columns"]);
        assert_fails(x.reshape(24)?.tile(.., ..), ErrorKind::InvalidInput, &["two axes"]);
        let empty = x.tile(1..3, 2..4)?.tile(.., 2..)?;
        assert_fails(x.reshape([6, 4])?.tile(.., ..2), ErrorKind::InvalidInput, &["one shape"]);
        assert_eq!(format!("{:?}", empty.read().await?), "[[], []]");
        increment(&flow, &x.rows(4..)?)?.await
    });
}

#[test]
fn large_tiles_move_with_their_gaps_left_alone() {
    test(async |runtime, flow| {
        let values: Vec<_> = (0..700 * 900).collect();
        let pinned = runtime.pinned([700, 900])?;
        pinned.overwrite().await?.copy_from_slice(&values);
        for x in [Data::from(values).reshape([700, 900])?, pinned] {
            flow.launch(replace(0, &x.tile(1.., ..400)?, &x.tile(1.., 450..850)?), Grid::over(699 * 400))?;
            let moved = |at: u32| at >= 900 && (450..850).contains(&(at % 900));
            assert!(
                x.read().await?.iter().zip(0..).all(|(&x, at)| x == if moved(at) { at - 450 } else { at })
            );
        }
        Ok(())
    });
}

#[test]
fn a_graph_moves_its_parts_with_the_array() {
    test(async |_, flow| {
        let (x, out) = (Data::from([1, 2, 3, 4]), Data::unwritten(2)?);
        let graph = flow.record(|flow| {
            let temporary = Data::from([10, 20, 30, 40]);
            increment(flow, &x.rows(1..)?)?;
            increment(flow, &temporary.rows(2..)?)?;
            flow.launch(sum(&x.rows(..2)?, &temporary.rows(1..3)?, &out), Grid::over(2)).map(drop)
        });
        let (graph, other) = (graph.await?.instance(), Data::from([0, 0, 100, 200, 300, 400]));
        flow.replay(&graph)?;
        assert_eq!(contents(&out).await?, [21, 34]);

        assert_fails(graph.bind(&x.rows(..2)?, &other.rows(..2)?), ErrorKind::InvalidInput, &["whole array"]);
        graph.bind(&x, &other.rows(2..)?)?;
        flow.replay(&graph)?;
        assert_eq!(contents(&out).await?, [120, 232]);
        assert_eq!(contents(&other).await?, [0, 0, 100, 201, 301, 401]);
        Ok(())
    });
}

#[test]
fn accumulating_tasks_pass_one_that_is_held() {
    test(async |_, flow| {
        let (slow, quick, bins) = (Data::from([0, 1]), Data::from([1, 1]), Data::zeros(2)?);
        let (release, _) = stall(&flow, slow.write())?;
        flow.launch(count(&slow, &bins), Grid::over(2))?;
        flow.launch(count(&quick, &bins), Grid::over(2))?.await?;
        assert!(is_pending(bins.read()).await);
        drop(release);
        assert_eq!(contents(&bins).await?, [1, 3]);
        Ok(())
    });
}

#[test]
fn accumulating_tasks_pass_one_that_waits_on_the_device() {
    alone(async |runtime, flow| {
        let (slow, quick, bins) = (Data::from([0]), Data::from([1, 0]), Data::zeros(2)?);
        runtime.prepare(count::kernel()).await?;
        flow.prefetch(&bins)?.await?;
        let gate = Gate::new(&runtime).await?;
        gate.hold(&flow, &slow).await?;
        flow.launch(count(&slow, &bins), Grid::over(1))?;
        flow.launch(count(&quick, &bins), Grid::over(2))?.await?;
        gate.open();
        assert_eq!(contents(&bins).await?, [1, 2]);
        Ok(())
    });
}

#[test]
fn one_task_cannot_accumulate_twice_into_the_same_elements() {
    test(async |_, flow| {
        let x = Data::from([0, 0]).named("x");
        flow.launch(tally(&x.rows(..1)?, &x.rows(1..)?), Grid::over(1))?.await?;
        assert_fails(flow.launch(tally(&x, &x.rows(1..)?), Grid::over(2)), ErrorKind::InvalidInput, &["`x`"]);
        assert_eq!(contents(&x).await?, [1, 1]);
        Ok(())
    });
}
