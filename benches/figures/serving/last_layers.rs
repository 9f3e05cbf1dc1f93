//! The operations that end a forward pass.

use std::time::Instant;

use cutask::{Data, Flow, Task};

use crate::Result;
use crate::bare_copy::BareCopy;
use crate::bench::Bench;
use crate::figure::{Figure, ROUNDS, gigabytes_per_second, micros_each};
use crate::kernels::check;
use crate::operations::random;

// As in the PyTorch peer.
const ROWS: usize = 256;
const LEN: usize = 131_072;
const K: usize = 50;
const IN_FLIGHT: usize = 64;
/// They are read in turn, so that none is found in the cache.
const ARRAYS: usize = 8;

/// Submits the operations of a round, which all write the same data, and returns when it started.
async fn round(operation: impl Fn(usize) -> cutask::Result<Task>) -> Result<Instant> {
    let start = Instant::now();
    (1..IN_FLIGHT).try_for_each(|turn| operation(turn).map(drop))?;
    operation(0)?.await?;
    Ok(start)
}

/// The figure of a time over PyTorch's. If that is missing, it is listed as skipped.
async fn over_pytorch(
    bench: &mut Bench,
    name: &str,
    operation: impl Fn(usize) -> cutask::Result<Task>,
) -> Result<Option<Figure>> {
    let mut figure = Figure::new(name, "us");
    for _ in 0..ROUNDS {
        if let Some(why) = figure.peer_as_baseline(bench.peers.ask("pytorch", name)) {
            bench.skip(name, &why);
            return Ok(None);
        }
        figure.ours(micros_each(round(&operation).await?, IN_FLIGHT));
    }
    Ok(Some(figure))
}

pub async fn run(bench: &mut Bench) -> Result {
    let [argmax, sum, top_k] =
        ["serve.argmax", "serve.sum_rows", "serve.top_k"].map(|name| bench.on_gpu(name).is_some());
    if argmax || sum || top_k {
        let rows = Rows::new(bench.runtime.flow()).await?;
        if argmax {
            rows.argmax(bench).await?;
        }
        if sum {
            rows.sum(bench).await?;
        }
        if top_k {
            rows.top_k(bench).await?;
        }
    }
    #[cfg(feature = "linalg")]
    if bench.on_gpu("serve.gemm_half").is_some() {
        gemm(bench).await?;
    }
    Ok(())
}

struct Rows {
    flow: Flow,
    elements: Vec<f32>,
    /// Each has the elements.
    arrays: Vec<Data<f32>>,
}

impl Rows {
    async fn new(flow: Flow) -> Result<Self> {
        let (elements, mut arrays) = (random(ROWS * LEN, 1), Vec::new());
        let x = Data::from(&elements[..]).reshape([ROWS, LEN])?;
        for _ in 0..ARRAYS {
            flow.copy(&x, arrays.push_mut(Data::unwritten(x.shape())?))?.await?;
        }
        Ok(Self { flow, elements, arrays })
    }

    async fn rate(
        &self,
        bench: &mut Bench,
        name: &str,
        operation: impl Fn(&Data<f32>) -> cutask::Result<Task>,
    ) -> Result<Figure> {
        let mut copy = BareCopy::new(bench.bare(), cutask::bytemuck::cast_slice(&self.elements))?;
        let (mut figure, bytes) = (Figure::new(name, "GB/s"), IN_FLIGHT * size_of_val(&self.elements[..]));
        for _ in 0..ROUNDS {
            figure.baseline(gigabytes_per_second(copy.copy(IN_FLIGHT)?, 2 * bytes));
            figure.ours(gigabytes_per_second(
                round(|turn| operation(&self.arrays[turn % ARRAYS])).await?,
                bytes,
            ));
            bench.peers.join(&mut figure, &["pytorch"]);
        }
        copy.check().map(|()| figure)
    }

    async fn argmax(&self, bench: &mut Bench) -> Result {
        let out = Data::<usize>::unwritten(ROWS)?;
        let figure = self.rate(bench, "serve.argmax", |x| self.flow.argmax(x, 1, &out)).await?;
        let first_greatest = |row: &[f32]| (0..LEN).min_by(|&a, &b| row[b].total_cmp(&row[a]));
        check(figure.name(), self.elements.chunks(LEN).filter_map(first_greatest).eq(out.take_vec().await?))?;
        bench.record(figure);
        Ok(())
    }

    async fn sum(&self, bench: &mut Bench) -> Result {
        let out = Data::unwritten(ROWS)?;
        let figure = self.rate(bench, "serve.sum_rows", |x| self.flow.sum_along(x, 1, &out)).await?;
        let is_near = |(row, found): (&[f32], f32)| {
            (row.iter().copied().map(f64::from).sum::<f64>() - f64::from(found)).abs() < 1e-3
        };
        check(figure.name(), self.elements.chunks(LEN).zip(out.take_vec().await?).all(is_near))?;
        bench.record(figure);
        Ok(())
    }

    async fn top_k(&self, bench: &mut Bench) -> Result {
        let (values, indices) = (Data::unwritten([ROWS, K])?, Data::<usize>::unwritten([ROWS, K])?);
        let top_k = |turn| self.flow.top_k(&self.arrays[turn % ARRAYS], K, &values, &indices);
        let Some(figure) = over_pytorch(bench, "serve.top_k", top_k).await? else { return Ok(()) };
        let (values, indices) = (values.take_vec().await?, indices.take_vec().await?);
        for (row, (values, indices)) in self.elements.chunks(LEN).zip(values.chunks(K).zip(indices.chunks(K)))
        {
            let mut best = Vec::from_iter((0..LEN).filter(|&at| row[at] >= values[K - 1]));
            best.sort_by(|&a, &b| row[b].total_cmp(&row[a]));
            check(figure.name(), best.starts_with(indices) && indices.iter().map(|&at| &row[at]).eq(values))?;
        }
        bench.record(figure);
        Ok(())
    }
}

#[cfg(feature = "linalg")]
async fn gemm(bench: &mut Bench) -> Result {
    use cutask::bf16;
    const SIDE: usize = 4096;

    let [x, y] = [1, 2].map(|seed| Vec::from_iter(random(SIDE * SIDE, seed).into_iter().map(bf16::from_f32)));
    let square = |data: Data<bf16>| data.reshape([SIDE; 2])?.tile(.., ..);
    let (flow, out) = (bench.runtime.flow(), Data::unwritten(SIDE * SIDE)?);
    let (a, b, c) = (square(Data::from(&x[..]))?, square(Data::from(&y[..]))?, square(out.clone())?);
    let product = |_| cutask::linalg::gemm(&flow, bf16::ONE, &a, &b, bf16::ZERO, &c);
    let Some(figure) = over_pytorch(bench, "serve.gemm_half", product).await? else { return Ok(()) };
    let out = out.take_vec().await?;
    let is_near = |at: usize| {
        let exact: f64 =
            (0..SIDE).map(|k| x[at / SIDE * SIDE + k].to_f64() * y[k * SIDE + at % SIDE].to_f64()).sum();
        (out[at].to_f64() - exact).abs() < 0.01 * (1.0 + exact.abs())
    };
    check(figure.name(), (0..out.len()).step_by(16_411).all(is_near))?;
    bench.record(figure);
    Ok(())
}
