//! `task.threads` and `task.scale`: more submitters, and more tasks.

use std::time::Instant;

use cutask::{Data, Grid, Runtime};

use crate::Result;
use crate::bench::Bench;
use crate::figure::{Figure, ROUNDS, micros_each};
use crate::kernels::{WORDS, bump, bumped, check};

pub async fn run(bench: &mut Bench) -> Result {
    if bench.wants("task.threads") {
        let mut figure = Figure::new("task.threads", "tasks/s");
        for _ in 0..ROUNDS {
            figure.baseline(1e6 / chains(&bench.runtime, 1, 40_000).await?);
            figure.ours(1e6 / chains(&bench.runtime, 8, 40_000).await?);
        }
        bench.record(figure);
    }
    if bench.wants("task.scale") {
        let mut figure = Figure::new("task.scale", "us");
        for _ in 0..1 + 5 {
            figure.baseline(chains(&bench.runtime, 1, 10_000).await?);
            figure.ours(chains(&bench.runtime, 1, 1_000_000).await?);
        }
        bench.record(figure);
    }
    Ok(())
}

/// Microseconds per task, when each of `threads` submits its share as a chain on a flow of its own.
async fn chains(runtime: &Runtime, threads: usize, tasks: usize) -> Result<f64> {
    let buffers: Vec<_> = (0..threads).map(|_| Data::from([0; WORDS])).collect();
    for buffer in &buffers {
        runtime.flow().prefetch(buffer)?.await?;
    }
    let start = Instant::now();
    let submitters = buffers.iter().cloned().map(|buffer| {
        let flow = runtime.flow();
        tokio::spawn(async move {
            for _ in 0..tasks / threads {
                flow.launch(bump(0, &buffer), Grid::over(1))?;
            }
            flow.fence().await
        })
    });
    for submitter in submitters.collect::<Vec<_>>() {
        submitter.await??;
    }
    let time = micros_each(start, tasks);
    for buffer in &buffers {
        check("cutask", buffer.read().await?[0] == bumped(tasks / threads))?;
    }
    Ok(time)
}
