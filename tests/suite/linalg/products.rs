//! Every variant of the BLAS calls.

use cutask::linalg::{Operand, Side, Triangle, gemm, syrk, transposed, trmm, trsm};
use cutask::{Data, Flow, Place, Result, Tile};

use super::matrix::{Float, Matrix};
use crate::support::*;

fn bits<const N: usize>() -> impl Iterator<Item = [bool; N]> {
    (0..1 << N).map(|case| std::array::from_fn(|bit| case >> bit & 1 == 1))
}

fn operand<T>(tile: &Tile<T>, flipped: bool) -> Operand<'_, T> {
    if flipped { transposed(tile) } else { tile.into() }
}

fn triangle(lower: bool) -> Triangle {
    if lower { Triangle::Lower } else { Triangle::Upper }
}

async fn general<T: Float>(flow: &Flow) -> Result<()> {
    for [m, k, n] in [[19, 7, 33], [1, 1, 1], [3, 0, 2], [0, 2, 3], [3, 2, 0]] {
        for case @ [ta, tb, keep] in bits() {
            let (a, b, c) = (Matrix::random([m, k], 1), Matrix::random([k, n], 2), Matrix::random([m, n], 3));
            let (x, y) = (a.transposed_if(ta).framed::<T>()?, b.transposed_if(tb).framed()?);
            let (beta, z) =
                if keep { (-0.5, c.framed()?) } else { (0.0, c.map(|_, _, _| f64::NAN).framed()?) };
            gemm(flow, T::of(1.5), operand(&x.tile, ta), operand(&y.tile, tb), T::of(beta), &z.tile)?;
            let expected = a.times(&b).map(|i, j, sum| 1.5 * sum + beta * c.at(i, j));
            z.read().await?.assert_near::<T>(&expected, ("gemm", m, k, n, case));
        }
    }
    Ok(())
}

async fn symmetric<T: Float>(flow: &Flow) -> Result<()> {
    for case @ [flipped, lower, keep] in bits() {
        let (a, c, beta) =
            (Matrix::random([21, 6], 4), Matrix::random([21, 21], 5), if keep { 0.5 } else { 0.0 });
        let (x, z) = (a.transposed_if(flipped).framed::<T>()?, c.framed()?);
        syrk(flow, T::of(-2.0), operand(&x.tile, flipped), T::of(beta), triangle(lower), &z.tile)?;
        let full = a.times(&a.transposed_if(true)).map(|i, j, sum| beta * c.at(i, j) - 2.0 * sum);
        z.read().await?.assert_near::<T>(&full.half(triangle(lower), |i, j| c.at(i, j)), ("syrk", case));
    }
    Ok(())
}

async fn triangular<T: Float>(flow: &Flow) -> Result<()> {
    for case @ [left, lower, flipped, unit] in bits() {
        let (a, b) = (Matrix::dominant(if left { 18 } else { 11 }, 6), Matrix::random([18, 11], 7));
        let meant =
            a.half(triangle(lower), |_, _| 0.0).map(|i, j, value| if unit && i == j { 1.0 } else { value });
        let meant = meant.transposed_if(flipped);
        let product = if left { meant.times(&b) } else { b.times(&meant) };

        let (x, side) = (a.framed::<T>()?, if left { Side::Left } else { Side::Right });
        let factor = triangle(lower).of(&x.tile);
        let factor = if flipped { factor.transposed() } else { factor };
        let factor = if unit { factor.unit_diagonal() } else { factor };
        let (multiplied, solved) = (b.framed()?, product.framed()?);
        trmm(flow, side, T::of(2.0), factor, &multiplied.tile)?;
        trsm(flow, side, T::of(-3.0), factor, &solved.tile)?;
        multiplied.read().await?.assert_near::<T>(&product.map(|_, _, value| 2.0 * value), ("trmm", case));
        solved.read().await?.assert_near::<T>(&b.map(|_, _, value| -3.0 * value), ("trsm", case));
    }
    Ok(())
}

#[test]
fn products_match_plain_loops() {
    alone(async |_, flow| {
        for flow in [&flow, &flow.on(Place::host())] {
            general::<f32>(flow).await?;
            general::<f64>(flow).await?;
            symmetric::<f32>(flow).await?;
            symmetric::<f64>(flow).await?;
            triangular::<f32>(flow).await?;
            triangular::<f64>(flow).await?;
        }
        Ok(())
    });
}

#[test]
fn recorded_products_fill_neighbouring_tiles() {
    alone(async |_, flow| {
        let (x, product) = (Data::<f64>::zeros([12, 40])?, Data::unwritten([12, 12])?);
        let graph = flow.record(|flow| {
            for (i, j) in (0..9).map(|at| (at / 3 * 4, at % 3 * 4)) {
                let (a, b) = (x.tile(i..i + 4, ..)?, x.tile(j..j + 4, ..)?);
                gemm(flow, 1.0, &a, transposed(&b), 0.0, &product.tile(i..i + 4, j..j + 4)?)?;
            }
            Ok(())
        });
        let graph = graph.await?;
        for seed in 0..3 {
            let a = Matrix::random([12, 40], seed);
            x.write().await?.iter_mut().enumerate().for_each(|(at, x)| *x = a.at(at / 40, at % 40));
            flow.replay(&graph)?;
            let found = contents(&product).await?;
            Matrix::new([12, 12], |i, j| found[i * 12 + j])
                .assert_near::<f64>(&a.times(&a.transposed_if(true)), seed);
        }
        Ok(())
    });
}
