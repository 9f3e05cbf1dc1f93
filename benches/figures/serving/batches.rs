//! Requests through a `Batcher`.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use cutask::{Batcher, Data, Flow, Grid};
use futures::future::try_join_all;

use crate::Result;
use crate::bench::Bench;
use crate::figure::{Figure, ROUNDS, micros_each};
use crate::kernels::{check, increment};

const MAX_BATCH: usize = 64;
const CLIENTS: usize = 256;
const REQUESTS: usize = 64;
const KERNEL_NANOS: u64 = 1_000_000;
/// What a device that runs whole batches back to back would serve.
const IDEAL: f64 = MAX_BATCH as f64 * 1e9 / KERNEL_NANOS as f64;

/// One kernel of `nanos` that takes every thread of the GPU.
async fn compute(flow: Flow, items: Vec<u32>, (nanos, processors): (u64, usize)) -> cutask::Result<Vec<u32>> {
    let x = Data::from(items);
    flow.launch(increment(nanos, &x), Grid::new(2 * processors, 1024))?;
    x.take_vec().await
}

pub async fn run(bench: &mut Bench) -> Result {
    let processors = bench.runtime.devices()[0].processors() as usize;
    if bench.on_gpu("serve.batcher").is_some() {
        many(bench, processors).await?;
    }
    for (name, nanos, count) in [("serve.lone", KERNEL_NANOS, 50), ("serve.lone_short", 0, 1000)] {
        if bench.on_gpu(name).is_some() {
            lone(bench, name, (nanos, processors), count).await?;
        }
    }
    Ok(())
}

async fn many(bench: &mut Bench, processors: usize) -> Result {
    let batches = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&batches);
    let batcher = Batcher::builder(MAX_BATCH).start(&bench.runtime.flow(), move |flow, items| {
        counted.fetch_add(1, Relaxed);
        compute(flow, items, (KERNEL_NANOS, processors))
    })?;
    let (mut rate, mut size) =
        (Figure::new("serve.batcher", "requests/s"), Figure::new("serve.batcher_mean", "items"));
    for _ in 0..ROUNDS {
        let start = Instant::now();
        let clients = (0..CLIENTS).map(|client| {
            let batcher = batcher.clone();
            tokio::spawn(async move {
                for item in (client * REQUESTS..).take(REQUESTS).map(|it| it as u32) {
                    check("the batcher", batcher.submit(item)?.await? == item + 1)?;
                }
                Result::Ok(())
            })
        });
        try_join_all(clients).await?.into_iter().collect::<Result>()?;
        let served = (CLIENTS * REQUESTS) as f64;
        rate.ours(served / start.elapsed().as_secs_f64());
        rate.baseline(IDEAL);
        size.ours(served / batches.swap(0, Relaxed) as f64);
        size.baseline(MAX_BATCH as f64);
    }
    bench.record(rate);
    bench.record(size);
    Ok(())
}

async fn lone(bench: &mut Bench, name: &str, kernel: (u64, usize), count: u32) -> Result {
    let batcher = Batcher::builder(MAX_BATCH)
        .start(&bench.runtime.flow(), move |flow, items| compute(flow, items, kernel))?;
    let mut figure = Figure::new(name, "us");
    for _ in 0..ROUNDS {
        let start = Instant::now();
        for item in 0..count {
            check("the baseline", compute(bench.runtime.flow(), vec![item], kernel).await? == [item + 1])?;
        }
        figure.baseline(micros_each(start, count as usize));
        let start = Instant::now();
        for item in 0..count {
            check("the batcher", batcher.submit(item)?.await? == item + 1)?;
        }
        figure.ours(micros_each(start, count as usize));
    }
    bench.record(figure);
    Ok(())
}
