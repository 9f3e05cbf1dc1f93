//! `graph.replay`, `graph.rebind` and `graph.cached`: what the host pays for a graph.

use std::time::Instant;

use cutask::{Data, Flow, Graph, GraphCache};

use crate::Result;
use crate::bare::{Bare, Stream};
use crate::bare_graph::BareGraph;
use crate::bench::Bench;
use crate::figure::{Figure, ROUNDS, micros_each};

use crate::kernels::{WORDS, check};
use crate::pattern::{self, BUFFERS, COLUMNS, Pattern, Step};
use crate::tasks::{buffers, check_data, check_memory, memory, on_one_stream, submit};

const STEPS: usize = 100;
const TASKS: usize = STEPS * COLUMNS;
/// In each round.
const REPLAYS: usize = 20;
/// A round takes milliseconds, so these figures can afford more of them.
const REPLAY_ROUNDS: usize = 2 * ROUNDS;

pub async fn run(bench: &mut Bench) -> Result {
    let (flow, tasks) = (bench.runtime.flow(), Pattern::Stencil.tasks(STEPS));
    if let Some(bare) = bench.on_gpu("graph.replay") {
        bench.record(replay(&flow, &bare, &tasks).await?);
    }
    if bench.on_gpu("graph.rebind").is_some() {
        bench.record(rebind(&flow, &tasks).await?);
    }
    if let Some(bare) = bench.on_gpu("graph.cached") {
        bench.record(cached(&flow, &bare, &tasks).await?);
    }
    Ok(())
}

async fn record(flow: &Flow, tasks: &[Step]) -> Result<(Graph, [Data<u32>; BUFFERS])> {
    let buffers = buffers(flow).await?;
    Ok((flow.record(|flow| submit(flow, tasks, 0, &buffers)).await?, buffers))
}

/// Microseconds per task, where each call of `start_one` submits all of them.
async fn round<T>(flow: &Flow, mut start_one: impl FnMut() -> cutask::Result<T>) -> Result<f64> {
    let start = Instant::now();
    (0..REPLAYS).try_for_each(|_| start_one().map(drop))?;
    flow.fence().await?;
    Ok(micros_each(start, REPLAYS * TASKS))
}

async fn replay(flow: &Flow, bare: &Bare, tasks: &[Step]) -> Result<Figure> {
    let (graph, buffers) = record(flow, tasks).await?;
    let (memory, stream) = (memory(bare)?, Stream::new()?);
    let by_hand = BareGraph::new(bare, tasks, &memory)?;
    let mut figure = Figure::new("graph.replay", "us");
    for _ in 0..REPLAY_ROUNDS {
        bare.bind()?;
        let start = Instant::now();
        (0..REPLAYS).try_for_each(|_| by_hand.launch(&stream))?;
        stream.sync()?;
        figure.baseline(micros_each(start, REPLAYS * TASKS));
        figure.ours(round(flow, || flow.replay(&graph)).await?);
    }
    let expected = pattern::expected(tasks, REPLAY_ROUNDS * REPLAYS);
    check_data(&buffers, expected).await?;
    bare.bind()?;
    check_memory(&stream, &memory, expected).map(|()| figure)
}

async fn rebind(flow: &Flow, tasks: &[Step]) -> Result<Figure> {
    // The first step reads this buffer, so its contents matter. A quarter of the tasks use it.
    const INPUT: usize = COLUMNS;
    let (plain, plain_buffers) = record(flow, tasks).await?;
    let (graph, buffers) = record(flow, tasks).await?;
    let mut contents = [100, 200, 300];
    let inputs = contents.map(|first| Data::from([first; WORDS]));

    let (mut figure, mut turn) = (Figure::new("graph.rebind", "us"), 0);
    for _ in 0..REPLAY_ROUNDS {
        figure.baseline(round(flow, || flow.replay(&plain)).await?);
        let rebound = || {
            graph.bind(&buffers[INPUT], &inputs[turn % inputs.len()])?;
            turn += 1;
            flow.replay(&graph)
        };
        figure.ours(round(flow, rebound).await?);
    }

    let mut expected = pattern::initial();
    for input in (0..inputs.len()).cycle().take(REPLAY_ROUNDS * REPLAYS) {
        std::mem::swap(&mut expected[INPUT], &mut contents[input]);
        pattern::apply(tasks, &mut expected);
        std::mem::swap(&mut expected[INPUT], &mut contents[input]);
    }
    for (input, contents) in inputs.iter().zip(contents) {
        check("a rebound graph", input.read().await?[0] == contents)?;
    }
    check_data(&buffers, expected).await?;
    check_data(&plain_buffers, pattern::expected(tasks, REPLAY_ROUNDS * REPLAYS)).await.map(|()| figure)
}

async fn cached(flow: &Flow, bare: &Bare, tasks: &[Step]) -> Result<Figure> {
    let (buffers, cache) = (buffers(flow).await?, GraphCache::new(4));
    let launches = Pattern::Stencil.tasks(REPLAYS * STEPS);
    let mut figure = Figure::new("graph.cached", "us");
    for _ in 0..ROUNDS {
        figure.baseline(on_one_stream(bare, &launches)?);
        figure.ours(round(flow, || flow.cached(&cache, |flow| submit(flow, tasks, 0, &buffers))).await?);
    }
    check_data(&buffers, pattern::expected(tasks, ROUNDS * REPLAYS)).await.map(|()| figure)
}
