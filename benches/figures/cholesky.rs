//! `real.cholesky` and `real.cholesky_library`: tiled factorisations, over CUDASTF's and over one call of cuSOLVER.

#[allow(dead_code)]
#[path = "../../examples/cholesky/tiled.rs"]
mod tiled;

use std::time::Instant;

use cutask::linalg::{Side, Triangle::Lower, gemm, potrf, syrk, transposed, trsm};
use cutask::{Data, Flow, Grid, Priority, Tile};

use crate::Result;
use crate::bare::Bare;
use crate::bare_solver::BareSolver;
use crate::bench::Bench;
use crate::figure::{Figure, ROUNDS};
use crate::kernels::check;

const NAME: &str = "real.cholesky";
const LIBRARY: &str = "real.cholesky_library";
const SIZES: [usize; 3] = [8192, 16_384, 20_000];

// As in ../peers/cholesky.cuh.
const N: usize = 16_384;
const TILE: usize = 1024;
const SOURCE: &str = include_str!("cholesky.cu");

cutask::kernel! {
    // SAFETY: for any grid and arguments, the source stays inside `a`.
    unsafe fn correlations(n: usize, a: &out [f64]);
    cuda = SOURCE;
}

cutask::kernel! {
    // SAFETY: for any grid and arguments, the source stays inside both slices.
    unsafe fn check_factor(n: usize, by_rows: u32, a: &[f64], wrong: &mut [u32]);
    cuda = SOURCE;
}

pub async fn run(bench: &mut Bench) -> Result {
    if bench.on_gpu(NAME).is_some() {
        against_cudastf(bench).await?;
    }
    if let Some(bare) = bench.on_gpu(LIBRARY) {
        against_library(bench, &bare).await?;
    }
    Ok(())
}

/// Milliseconds for `factorise` on a new matrix. It leaves the factor in the lower triangle, or else in the upper.
async fn time(
    flow: &Flow,
    a: &Data<f64>,
    lower: bool,
    factorise: impl FnOnce() -> cutask::Result<()>,
) -> Result<f64> {
    let (n, grid, wrong) = (a.shape()[0], Grid::new(4096, 256), Data::zeros(1)?);
    flow.launch(correlations(n, a), grid)?.await?;
    let start = Instant::now();
    factorise()?;
    flow.fence().await?;
    let time = start.elapsed().as_secs_f64() * 1e3;
    flow.launch(check_factor(n, u32::from(lower), a, &wrong), grid)?;
    check("the factorisation", wrong.read().await?[0] == 0).map(|()| time)
}

/// The tasks of ../peers/cholesky.cuh.
fn like_the_peer(flow: &Flow, a: &[Vec<Tile<f64>>]) -> cutask::Result<()> {
    let urgent = &flow.priority(Priority::High);
    for k in 0..a.len() {
        potrf(urgent, Lower, &a[k][k])?;
        for row in &a[k + 1..] {
            trsm(urgent, Side::Right, 1.0, Lower.of(&a[k][k]).transposed(), &row[k])?;
        }
        for j in k + 1..a.len() {
            let flow = if j == k + 1 { urgent } else { flow };
            syrk(flow, -1.0, &a[j][k], 1.0, Lower, &a[j][j])?;
            for row in &a[j + 1..] {
                gemm(flow, -1.0, &row[k], transposed(&a[j][k]), 1.0, &row[j])?;
            }
        }
    }
    Ok(())
}

async fn against_cudastf(bench: &mut Bench) -> Result {
    let (flow, a, mut figure) = (bench.runtime.flow(), Data::unwritten([N, N])?, Figure::new(NAME, "ms"));
    let range = |index: usize| index * TILE..(index + 1) * TILE;
    let row = |i| cutask::Result::<Vec<_>>::from_iter((0..=i).map(|j| a.tile(range(i), range(j))));
    let tiles = cutask::Result::<Vec<_>>::from_iter((0..N / TILE).map(row))?;
    for _ in 0..ROUNDS {
        match bench.peers.ask("cudastf", NAME) {
            Ok(time) => figure.baseline(time),
            Err(why) => {
                bench.skip(NAME, &why);
                return Ok(());
            }
        }
        figure.peer("cusolver", bench.peers.ask("cudastf", "real.cholesky@cusolver"));
        figure.ours(time(&flow, &a, true, || like_the_peer(&flow, &tiles)).await?);
    }
    bench.record(figure);
    Ok(())
}

/// A figure for each size, and the worst of them once more.
async fn against_library(bench: &mut Bench, bare: &Bare) -> Result {
    let (flow, mut figures) = (bench.runtime.flow(), Vec::new());
    for n in SIZES {
        let (a, mut figure) = (Data::unwritten([n, n])?, Figure::new(&format!("{LIBRARY}_{n}"), "ms"));
        let (tiles, mut solver) = (tiled::cut(&a, tiled::side_for(n))?, None);
        for _ in 0..ROUNDS {
            figure.ours(time(&flow, &a, false, || tiled::factorise(&flow, &tiles)).await?);
            bare.bind()?;
            let made = solver.take().map_or_else(|| BareSolver::new(bare, SOURCE, n), Ok)?;
            figure.baseline(solver.insert(made).time()?);
        }
        figures.push(figure);
    }
    let worst = figures.iter().max_by(|a, b| a.ratio().total_cmp(&b.ratio())).map(|it| it.renamed(LIBRARY));
    figures.into_iter().chain(worst).for_each(|figure| bench.record(figure));
    Ok(())
}
