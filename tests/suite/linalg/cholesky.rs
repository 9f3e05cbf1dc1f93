//! `potrf`, and its verdict.

use cutask::linalg::Triangle::{self, Lower, Upper};
use cutask::linalg::{Side, potrf, potrf_ahead, syrk, trmm, trsm};
use cutask::{ErrorKind, Flow, Place, Result};

use super::matrix::{Float, Matrix};
use crate::support::*;

/// A factor, and the matrix that has it.
fn problem(n: usize, triangle: Triangle, seed: u64) -> (Matrix, Matrix) {
    let l = Matrix::dominant(n, seed).half(Lower, |_, _| 0.0);
    (l.transposed_if(triangle == Upper), l.times(&l.transposed_if(true)))
}

async fn factors<T: Float>(flow: &Flow) -> Result<()> {
    for case @ (n, triangle) in [(0, Lower), (1, Upper), (9, Lower), (70, Lower), (70, Upper)] {
        let (factor, a) = problem(n, triangle, 1);
        let a = a.half(triangle, |_, _| -9.0).framed::<T>()?;
        potrf(flow, triangle, &a.tile)?.await?;
        a.read().await?.half(triangle, |_, _| 0.0).assert_near::<T>(&factor, case);
    }
    Ok(())
}

#[test]
fn potrf_finds_a_known_factor() {
    alone(async |_, flow| {
        for flow in [&flow, &flow.on(Place::host())] {
            factors::<f32>(flow).await?;
            factors::<f64>(flow).await?;
        }
        Ok(())
    });
}

#[test]
fn a_bad_minor_is_named_and_fails_only_its_readers() {
    alone(async |_, flow| {
        for flow in [&flow, &flow.on(Place::host())] {
            for bad in [-1.0, f64::NAN] {
                let (factor, good) = problem(80, Lower, 2);
                let a =
                    good.map(|i, j, value| if (i, j) == (70, 70) { bad } else { value }).framed::<f64>()?;
                let (b, other) = (good.framed()?, good.framed::<f64>()?);
                let failed = potrf(flow, Lower, &a.tile)?;
                let reader = trmm(flow, Side::Left, 1.0, Lower.of(&a.tile), &b.tile)?;
                potrf(flow, Lower, &other.tile)?;

                let words = ["`potrf`", "minor of order 71", "row 72 of", "not positive definite"];
                assert_fails(failed.await, ErrorKind::InvalidInput, &words);
                assert_fails(reader.await, ErrorKind::InvalidInput, &words);
                other.read().await?.half(Lower, |_, _| 0.0).assert_near::<f64>(&factor, bad);
            }
        }
        Ok(())
    });
}

#[test]
fn going_ahead_fails_the_task_and_the_fence_but_no_reader() {
    alone(async |_, flow| {
        let (factor, matrix) = problem(48, Upper, 1);
        let good = matrix.framed::<f64>()?;
        potrf_ahead(&flow, Upper, &good.tile)?.await?;
        good.read().await?.half(Upper, |_, _| 0.0).assert_near::<f64>(&factor, 1);

        let bad = matrix.map(|i, j, value| if (i, j) == (40, 40) { 0.0 } else { value }).framed::<f64>()?;
        let (failed, words) = (potrf_ahead(&flow, Upper, &bad.tile)?, ["`potrf`", "minor of order 41"]);
        trsm(&flow, Side::Left, 1.0, Upper.of(&bad.tile), &good.tile)?.await?;
        assert_fails(failed.await, ErrorKind::InvalidInput, &words);
        assert_fails(flow.fence().await, ErrorKind::InvalidInput, &words);
        Ok(())
    });
}

#[test]
fn a_recorded_factorisation_is_judged_at_each_replay() {
    alone(async |_, flow| {
        let (input, a) = (Matrix::dominant(48, 0).framed::<f64>()?, Matrix::dominant(48, 0).framed()?);
        let graph = flow.record(|flow| {
            let (first, below, last) =
                (a.tile.tile(..32, ..32)?, a.tile.tile(32.., ..32)?, a.tile.tile(32.., 32..)?);
            flow.copy_tile(&input.tile, &a.tile)?;
            potrf(flow, Lower, &first)?;
            trsm(flow, Side::Right, 1.0, Lower.of(&first).transposed(), &below)?;
            syrk(flow, -1.0, &below, 1.0, Lower, &last)?;
            potrf(flow, Lower, &last).map(drop)
        });
        let graph = graph.await?;
        for (seed, good) in [(1, true), (2, true), (3, false)] {
            let (factor, matrix) = problem(48, Lower, seed);
            let matrix = matrix.map(|i, j, value| if !good && (i, j) == (40, 40) { 0.0 } else { value });
            flow.copy_tile(&matrix.framed()?.tile, &input.tile)?;
            let outcome = flow.replay(&graph)?.await;
            if good {
                outcome?;
                a.read().await?.half(Lower, |_, _| 0.0).assert_near::<f64>(&factor, seed);
            } else {
                assert_fails(outcome, ErrorKind::InvalidInput, &["minor of order 9", "row 42 of"]);
            }
        }
        Ok(())
    });
}
