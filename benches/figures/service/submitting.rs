//! What other kinds of task cost, over bare launches.

use std::time::{Duration, Instant};

use cudarc::driver::sys;
use cutask::{BoxError, Data, Flow, Grid, Runtime, SpanMut, StreamContext};

use crate::bare::{Memory, parameters};
use crate::bench::Bench;
use crate::figure::{Figure, ROUNDS, micros_each};
use crate::kernels::{self, WORDS, bump, bumped, check};
use crate::pattern::{self, Pattern};
use crate::{Result, tasks};

const TASKS: usize = 8000;
const ROWS: usize = 1000;

pub async fn run(bench: &mut Bench) -> Result {
    let flow = bench.runtime.flow();
    compare(bench, "service.stream_task", Pattern::Chain, |bump| stream_tasks(&flow, bump, false)).await?;
    compare(bench, "service.stream_inline", Pattern::Chain, |bump| stream_tasks(&flow, bump, true)).await?;
    compare(bench, "service.parts", Pattern::Chain, |_| rows(&flow)).await?;
    if bench.wants("service.traced") {
        let folder = tempfile::tempdir()?;
        let runtime = Runtime::builder().trace(Some(folder.path().join("timeline.json"))).build().await?;
        kernels::prepare(&runtime).await?;
        compare(bench, "service.traced", Pattern::Stencil, |_| traced(&runtime)).await?;
        runtime.shutdown().await?;
    }
    Ok(())
}

/// `ours` is given the handle of `bump`.
async fn compare<F: Future<Output = Result<f64>>>(
    bench: &mut Bench,
    name: &str,
    pattern: Pattern,
    ours: impl Fn(usize) -> F,
) -> Result {
    let Some(bare) = bench.on_gpu(name) else { return Ok(()) };
    let (steps, mut figure) = (pattern.tasks(TASKS / pattern::COLUMNS), Figure::new(name, "us"));
    for _ in 0..2 * ROUNDS {
        figure.baseline(tasks::on_one_stream(&bare, &steps)?);
        figure.ours(ours(bare.mixers[0].0).await?);
    }
    bench.record(figure);
    Ok(())
}

async fn stream_tasks(flow: &Flow, function: usize, inline: bool) -> Result<f64> {
    let x = Data::from([0u32; WORDS]);
    flow.prefetch(&x)?.await?;
    let body = move |on: &StreamContext<'_>, x: SpanMut<u32>| -> std::result::Result<(), BoxError> {
        let memory = std::mem::ManuallyDrop::new(Memory { address: x.address(), len: x.len() });
        let (mut parameters, stream) =
            (parameters(&0, [&*memory]), on.cu_stream().ok_or("no stream")?.cast());
        // SAFETY: the parameters are those of `bump`, which stays within its buffer.
        let launched = unsafe {
            sys::cuLaunchKernel(
                function as _,
                1,
                1,
                1,
                1,
                1,
                1,
                0,
                stream,
                parameters.as_mut_ptr(),
                std::ptr::null_mut(),
            )
        };
        Ok(launched.result()?)
    };
    let start = Instant::now();
    for _ in 0..TASKS {
        // SAFETY: the closure only launches on the task's stream and data, and does not block.
        unsafe {
            if inline { flow.stream_task_inline(x.write(), body) } else { flow.stream_task(x.write(), body) }
        }?;
    }
    flow.fence().await?;
    let time = micros_each(start, TASKS);
    check("cutask", x.read().await?[0] == bumped(TASKS)).map(|()| time)
}

async fn rows(flow: &Flow) -> Result<f64> {
    let table = Data::from(vec![0u32; ROWS * WORDS]).reshape([ROWS, WORDS])?;
    flow.prefetch(&table)?.await?;
    let start = Instant::now();
    for row in (0..ROWS).cycle().take(TASKS) {
        flow.launch(bump(0, &table.rows(row..=row)?), Grid::over(1))?;
    }
    flow.fence().await?;
    let time = micros_each(start, TASKS);
    check("cutask", table.read().await?.iter().step_by(WORDS).all(|&it| it == bumped(TASKS / ROWS)))
        .map(|()| time)
}

async fn traced(runtime: &Runtime) -> Result<f64> {
    let time = tasks::ours(&runtime.flow(), &Pattern::Stencil.tasks(TASKS / pattern::COLUMNS), 0).await?;
    // The writer's calls would slow the baseline's.
    tokio::time::sleep(Duration::from_millis(200)).await;
    Ok(time)
}
