//! `wait.executor`: whether an executor thread keeps its time while it drives slow things.

use std::time::{Duration, Instant};

use cutask::{Data, Grid, Runtime};
use futures::FutureExt;
use tokio::time::{MissedTickBehavior, interval, sleep};

use crate::Result;
use crate::bench::Bench;
use crate::figure::{Figure, ROUNDS, micros, quantile};
use crate::kernels::{bump, check, increment, mix2, mix3};
use crate::waiting::Client;

const WORDS: usize = 64 << 20;

pub async fn run(bench: &mut Bench) -> Result {
    if bench.wants("wait.executor") {
        let measure =
            || tokio::runtime::Builder::new_current_thread().enable_time().build()?.block_on(rounds());
        bench.record(tokio::task::spawn_blocking(measure).await??);
    }
    Ok(())
}

async fn rounds() -> Result<Figure> {
    let mut figure = Figure::new("wait.executor", "us");
    for _ in 0..ROUNDS {
        // A new runtime with no cache has to compile and load again.
        let runtime = Runtime::builder().kernel_cache(None).build().await?;
        runtime.prepare(bump::kernel()).await?;
        let (mut client, large) = (Client::new(&runtime).await?, Data::from(vec![1; WORDS]));

        figure.baseline(slow_tick(sleep(Duration::from_millis(400)).map(Ok)).await?);
        figure.ours(slow_tick(chores(&runtime, &mut client, &large)).await?);

        client.check().await?;
        check("cutask", large.read().await?.iter().all(|&word| word == 3))?;
        runtime.shutdown().await?;
    }
    Ok(figure)
}

/// Compiles, 256 MiB copies, and 5,000 launches behind a long kernel, all at once.
async fn chores(runtime: &Runtime, client: &mut Client, large: &Data<u32>) -> Result {
    let launches = async {
        let mut last = client.launch(Duration::from_millis(300))?;
        for _ in 0..5000 {
            last = client.launch(Duration::ZERO)?;
        }
        last.await
    };
    let copies = async {
        let flow = runtime.flow();
        flow.prefetch(large)?.await?;
        for _ in 0..2 {
            flow.launch(increment(0, large), Grid::over(1 << 20))?;
            drop(large.write().await?);
        }
        Ok(())
    };
    tokio::try_join!(launches, copies, runtime.prepare(mix2::kernel()), runtime.prepare(mix3::kernel()))?;
    Ok(())
}

/// The 99th percentile of a 1 ms interval's period, while this thread also drives `work`.
async fn slow_tick(work: impl Future<Output = Result>) -> Result<f64> {
    let (mut ticks, mut periods) = (interval(Duration::from_millis(1)), Vec::new());
    // Catching up in a burst would hide a stall among very short periods.
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    ticks.tick().await;
    let (mut last, mut work) = (Instant::now(), std::pin::pin!(work));
    loop {
        tokio::select! {
            biased;
            _ = ticks.tick() => periods.push(micros(std::mem::replace(&mut last, Instant::now()).elapsed())),
            done = &mut work => break done?,
        }
    }
    Ok(quantile(periods, 0.99))
}
