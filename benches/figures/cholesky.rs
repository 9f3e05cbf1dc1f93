//! `real.cholesky`: the `cholesky` example's factorisation, over the same tile tasks in CUDASTF.

#[allow(dead_code)]
#[path = "../../examples/cholesky/tiled.rs"]
mod tiled;

use std::time::Instant;

use cutask::{Data, Grid};

use crate::Result;
use crate::bench::Bench;
use crate::figure::{Figure, ROUNDS};
use crate::kernels::check;

const NAME: &str = "real.cholesky";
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
    if bench.on_gpu(NAME).is_none() {
        return Ok(());
    }
    let (flow, a) = (bench.runtime.flow(), Data::unwritten([N, N])?);
    let (tiles, mut figure) = (tiled::cut(&a, TILE)?, Figure::new(NAME, "ms"));
    for _ in 0..ROUNDS {
        match bench.peers.ask("cudastf", NAME) {
            Ok(time) => figure.baseline(time),
            Err(why) => {
                bench.skip(NAME, &why);
                return Ok(());
            }
        }
        figure.peer("cusolver", bench.peers.ask("cudastf", "real.cholesky@cusolver"));

        flow.launch(correlations(N, &a), Grid::new(4096, 256))?.await?;
        let start = Instant::now();
        tiled::factorise(&flow, &tiles)?;
        flow.fence().await?;
        figure.ours(start.elapsed().as_secs_f64() * 1e3);

        let wrong = Data::zeros(1)?;
        flow.launch(check_factor(N, 1, &a, &wrong), Grid::new(4096, 256))?;
        check(NAME, wrong.read().await?[0] == 0)?;
    }
    bench.record(figure);
    Ok(())
}
