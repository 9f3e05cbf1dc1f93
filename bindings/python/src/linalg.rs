//! What `cutask.linalg` calls.

use cutask::dynamic;
use cutask::linalg::{self, Float, Matrices, Operand, Real, Side, Triangle};
use cutask::{Task, Tile, bf16, f16};
use pyo3::prelude::*;

use crate::convert::{choice, wrong};
use crate::data::{self, Data};
use crate::error::{Failure, Result, invalid};
use crate::flow::Flow;
use crate::waitable::Waitable;

/// A routine takes those of these that its signature has.
#[derive(FromPyObject)]
pub struct Options {
    alpha: f64,
    beta: f64,
    transposed: [bool; 2],
    triangle: String,
    side: String,
    unit_diagonal: bool,
}

/// Submits a routine on its matrices, the one that it writes last.
#[pyfunction]
pub fn submit_routine(
    py: Python<'_>,
    flow: &Flow,
    routine: &str,
    matrices: Vec<Bound<'_, PyAny>>,
    options: Options,
) -> Result<Waitable> {
    let tiles = matrices.iter().map(tile).collect::<Result<Vec<_>>>()?;
    let factors = [options.alpha, options.beta];
    flow.submit(py, |flow| match (typed(&tiles), typed(&tiles), typed(&tiles), typed(&tiles)) {
        (Some(tiles), ..) => submit(flow, routine, &tiles, factors.map(|it| it as f32), &options),
        (_, Some(tiles), ..) => submit(flow, routine, &tiles, factors, &options),
        (.., Some(tiles), _) if routine == "gemm" => gemm(flow, &tiles, factors.map(f16::from_f64), &options),
        (.., Some(tiles)) if routine == "gemm" => gemm(flow, &tiles, factors.map(bf16::from_f64), &options),
        _ => Err(mismatch(routine, tiles.iter().map(dynamic::Tile::dtype))),
    })
}

/// Submits `gemm_batched`.
#[pyfunction]
pub fn submit_batched(
    py: Python<'_>,
    flow: &Flow,
    a: &Data,
    b: &Data,
    c: &Data,
    options: Options,
) -> Result<Waitable> {
    fn of<T: Float>(
        flow: &cutask::Flow,
        [a, b, c]: [&dynamic::Data; 3],
        options: &Options,
    ) -> Option<cutask::Result<Task>> {
        let factors = [a.typed::<T>()?, b.typed()?];
        let [a, b] = [0, 1].map(|at| match options.transposed[at] {
            true => linalg::each_transposed(&factors[at]),
            false => Matrices::from(&factors[at]),
        });
        Some(linalg::gemm_batched(flow, options.alpha, a, b, options.beta, &c.typed()?))
    }
    let all = [a.core()?, b.core()?, c.core()?];
    flow.submit(py, |flow| {
        let task =
            [of::<f16>, of::<bf16>, of::<f32>, of::<f64>].into_iter().find_map(|of| of(flow, all, &options));
        Ok(task.ok_or_else(|| mismatch("gemm_batched", all.into_iter().map(dynamic::Data::dtype)))??)
    })
}

fn mismatch(routine: &str, types: impl Iterator<Item = dynamic::DType>) -> Failure {
    let types = Vec::from_iter(types.map(|it| it.to_string())).join(", ");
    let halves = if routine.starts_with("gemm") { ", or all float16 or all bf16" } else { "" };
    invalid(format!(
        "`{routine}` was given matrices of {types}; make them all float32 or all float64{halves}"
    ))
}

fn operand<T>(tile: &Tile<T>, transposed: bool) -> Operand<'_, T> {
    if transposed { linalg::transposed(tile) } else { tile.into() }
}

fn gemm<T: Float>(
    flow: &cutask::Flow,
    tiles: &[Tile<T>],
    [alpha, beta]: [T; 2],
    options: &Options,
) -> Result<Task> {
    let ([a, b, c], [ta, tb]) = (tiles, options.transposed) else {
        return Err(invalid("`gemm` takes three matrices"));
    };
    Ok(linalg::gemm(flow, alpha, operand(a, ta), operand(b, tb), beta, c)?)
}

fn tile(matrix: &Bound<'_, PyAny>) -> Result<dynamic::Tile> {
    match (matrix.cast::<data::Tile>(), matrix.cast::<Data>()) {
        (Ok(tile), _) => tile.get().0.get().cloned(),
        (_, Ok(data)) => Ok(data.get().core()?.tile(.., ..)?),
        _ => Err(wrong(matrix, "a tile, or `Data` with two axes")),
    }
}

fn typed<T: Float>(tiles: &[dynamic::Tile]) -> Option<Vec<Tile<T>>> {
    tiles.iter().map(dynamic::Tile::typed).collect()
}

fn submit<T: Real>(
    flow: &cutask::Flow,
    routine: &str,
    tiles: &[Tile<T>],
    [alpha, beta]: [T; 2],
    options: &Options,
) -> Result<Task> {
    let triangle = choice(&options.triangle, &[("lower", Triangle::Lower), ("upper", Triangle::Upper)])?;
    let side = choice(&options.side, &[("left", Side::Left), ("right", Side::Right)])?;
    let factor = || {
        let plain = if options.unit_diagonal {
            triangle.of(&tiles[0]).unit_diagonal()
        } else {
            triangle.of(&tiles[0])
        };
        if options.transposed[0] { plain.transposed() } else { plain }
    };
    Ok(match (routine, tiles) {
        ("gemm", _) => return gemm(flow, tiles, [alpha, beta], options),
        ("syrk", [a, c]) => linalg::syrk(flow, alpha, operand(a, options.transposed[0]), beta, triangle, c),
        ("trsm", [_, b]) => linalg::trsm(flow, side, alpha, factor(), b),
        ("trmm", [_, b]) => linalg::trmm(flow, side, alpha, factor(), b),
        ("potrf", [a]) => linalg::potrf(flow, triangle, a),
        ("potrf_ahead", [a]) => linalg::potrf_ahead(flow, triangle, a),
        _ => return Err(invalid(format!("there is no routine `{routine}` of {} matrices", tiles.len()))),
    }?)
}
