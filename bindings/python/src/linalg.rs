//! What `cutask.linalg` calls.

use cutask::dynamic;
use cutask::linalg::{self, Operand, Real, Side, Triangle};
use cutask::{Task, Tile};
use pyo3::prelude::*;

use crate::convert::{choice, wrong};
use crate::data::{self, Data};
use crate::error::{Result, invalid};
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
    flow.submit(py, |flow| match (typed(&tiles), typed(&tiles)) {
        (Some(tiles), _) => {
            submit(flow, routine, &tiles, [options.alpha as f32, options.beta as f32], &options)
        }
        (_, Some(tiles)) => submit(flow, routine, &tiles, [options.alpha, options.beta], &options),
        _ => {
            let types = Vec::from_iter(tiles.iter().map(|it| it.dtype().to_string())).join(", ");
            Err(invalid(format!(
                "`{routine}` was given matrices of {types}; make them all float32 or all float64"
            )))
        }
    })
}

fn tile(matrix: &Bound<'_, PyAny>) -> Result<dynamic::Tile> {
    match (matrix.cast::<data::Tile>(), matrix.cast::<Data>()) {
        (Ok(tile), _) => tile.get().0.get().cloned(),
        (_, Ok(data)) => Ok(data.get().core()?.tile(.., ..)?),
        _ => Err(wrong(matrix, "a tile, or `Data` with two axes")),
    }
}

fn typed<T: Real>(tiles: &[dynamic::Tile]) -> Option<Vec<Tile<T>>> {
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
    let operand = |at: usize| {
        if options.transposed[at] { linalg::transposed(&tiles[at]) } else { Operand::from(&tiles[at]) }
    };
    let factor = || {
        let plain = if options.unit_diagonal {
            triangle.of(&tiles[0]).unit_diagonal()
        } else {
            triangle.of(&tiles[0])
        };
        if options.transposed[0] { plain.transposed() } else { plain }
    };
    Ok(match (routine, tiles) {
        ("gemm", [_, _, c]) => linalg::gemm(flow, alpha, operand(0), operand(1), beta, c),
        ("syrk", [_, c]) => linalg::syrk(flow, alpha, operand(0), beta, triangle, c),
        ("trsm", [_, b]) => linalg::trsm(flow, side, alpha, factor(), b),
        ("trmm", [_, b]) => linalg::trmm(flow, side, alpha, factor(), b),
        ("potrf", [a]) => linalg::potrf(flow, triangle, a),
        ("potrf_ahead", [a]) => linalg::potrf_ahead(flow, triangle, a),
        _ => return Err(invalid(format!("there is no routine `{routine}` of {} matrices", tiles.len()))),
    }?)
}
