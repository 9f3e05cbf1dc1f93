//! `place.*`: partitions and places.

use std::hint::black_box;
use std::time::{Duration, Instant};

use cutask::partition::{Partition, Rule};
use cutask::{Data, Flow, Grid, PlaceGrid};
use futures::future::try_join_all;

use crate::Result;
use crate::bare::{Bare, Memory, Stream};
use crate::bench::Bench;
use crate::figure::{Figure, ROUNDS, micros, micros_each, quantile};
use crate::kernels::{self, WORDS, bump, bumped, check, increment};

const POSITIONS: usize = 4;
const STEPS: usize = 1000;

pub async fn run(bench: &mut Bench) -> Result {
    isolated(bench).await?;
    grid(bench).await?;
    if bench.wants("place.evaluate") {
        let mut figure = Figure::new("place.evaluate", "us");
        for _ in 0..ROUNDS {
            figure.baseline(evaluate(1 << 12)?);
            figure.ours(evaluate(1 << 17)?);
        }
        bench.record(figure);
    }
    Ok(())
}

async fn isolated(bench: &mut Bench) -> Result {
    /// The batch job fills its SMs this many times over, with blocks of a millisecond.
    const WAVES: usize = 200;
    const WINDOW: Duration = Duration::from_millis(150);

    /// The 99th percentile of the round trips in one window.
    async fn slow_trip(flow: &Flow) -> Result<f64> {
        let buffer = resident(flow).await?;
        let (opened, mut times) = (Instant::now(), Vec::new());
        while opened.elapsed() < WINDOW {
            let start = Instant::now();
            flow.launch(bump(0, &buffer), Grid::over(1))?.await?;
            times.push(micros(start.elapsed()));
        }
        check("cutask", buffer.read().await?[0] == bumped(times.len())).map(|()| quantile(times, 0.99))
    }

    let Some(_) = bench.on_gpu("place.isolated") else { return Ok(()) };
    let (runtime, mut figure) = (&bench.runtime, Figure::new("place.isolated", "us"));
    let split = runtime.split(0, 1, 16).await?;
    let rest = split.rest().ok_or("the GPU has no SMs left for a batch job")?;
    kernels::prepare(runtime).await?;
    let (quick, batch) = (runtime.flow().on(split.groups()[0].clone()), runtime.flow().on(rest.clone()));
    // Four blocks of 512 take all the threads of an SM.
    let full = Grid::new(runtime.device_of(rest)?.processors() as usize * 4 * WAVES, 512);
    for _ in 0..ROUNDS {
        figure.baseline(slow_trip(&quick).await?);
        let counts = resident(&batch).await?;
        batch.launch(increment(1_000_000, &counts), full)?;
        figure.ours(slow_trip(&quick).await?);
        check("the batch job", *counts.read().await? == [1; WORDS])?;
    }
    bench.record(figure);
    Ok(())
}

async fn grid(bench: &mut Bench) -> Result {
    let Some(bare) = bench.on_gpu("place.grid") else { return Ok(()) };
    let (runtime, mut figure) = (&bench.runtime, Figure::new("place.grid", "us"));
    let split = runtime.split(0, POSITIONS, (runtime.devices()[0].processors() / 8).max(1)).await?;
    let grid = PlaceGrid::line(split.groups().to_vec())?;
    kernels::prepare(runtime).await?;
    // As many rounds as `task.*` has, for the same drift.
    for _ in 0..4 * ROUNDS {
        figure.baseline(bare_launches(&bare)?);
        figure.ours(grid_tasks(&runtime.flow(), &grid).await?);
    }
    bench.record(figure);
    Ok(())
}

/// A buffer of zeros, already on the device.
async fn resident(flow: &Flow) -> Result<Data<u32>> {
    let buffer = Data::from([0; WORDS]);
    flow.prefetch(&buffer)?.await?;
    Ok(buffer)
}

/// Microseconds for each grid task, in which every position bumps a buffer of its own.
async fn grid_tasks(flow: &Flow, grid: &PlaceGrid) -> Result<f64> {
    let buffers = try_join_all((0..POSITIONS).map(|_| resident(flow))).await?;
    let start = Instant::now();
    for _ in 0..STEPS {
        flow.across(grid, |flow, at| flow.launch(bump(0, &buffers[at.index()]), Grid::over(1)))?;
    }
    flow.fence().await?;
    let time = micros_each(start, STEPS);
    for buffer in &buffers {
        check("cutask", buffer.read().await?[0] == bumped(STEPS))?;
    }
    Ok(time)
}

/// Microseconds for the same kernels of each step, on one stream.
fn bare_launches(bare: &Bare) -> Result<f64> {
    bare.bind()?;
    let buffers = (0..POSITIONS).map(|_| Memory::new(&[0; WORDS])).collect::<Result<Vec<_>>>()?;
    let (stream, start) = (Stream::new()?, Instant::now());
    for buffer in buffers.iter().cycle().take(STEPS * POSITIONS) {
        stream.launch(bare.mixers[0], [1, 1], 0, [buffer])?;
    }
    stream.sync()?;
    let time = micros_each(start, STEPS);
    for buffer in &buffers {
        check("the baseline", stream.first(buffer)? == bumped(STEPS))?;
    }
    Ok(time)
}

/// Microseconds to score a square of `f32`, whose rows and columns are both split in two.
fn evaluate(side: usize) -> Result<f64> {
    const BLOCKS: usize = 1 << 15;
    const REPEATS: usize = 20;

    let (shape, grid, granularity) = ([side, side], [2, 2], side * side * size_of::<f32>() / BLOCKS);
    let rules = [Rule::Blocked { grid_axis: 0 }, Rule::Blocked { grid_axis: 1 }];
    let partition = Partition::structured(&shape, &grid, &rules, &[])?;
    // A block of whole rows is a tie between two owners, and a smaller one has a single owner.
    let accuracy = if granularity >= side * size_of::<f32>() { (1, 2) } else { (1, 1) };

    let start = Instant::now();
    for _ in 0..REPEATS {
        let placement = black_box(&partition).evaluate(&shape, &grid, size_of::<f32>(), granularity)?;
        let exact = !placement.is_estimate() && placement.accuracy_fraction() == accuracy;
        check("cutask", exact && placement.blocks() == BLOCKS)?;
    }
    Ok(micros_each(start, REPEATS))
}
