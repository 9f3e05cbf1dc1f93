//! `task.*`, `overlap.*` and `c.launch`: the cost of a task, and how well tasks overlap.

use std::time::Instant;

use cutask::{Data, Flow, Grid};

use crate::bare::{Bare, Event, Memory, Stream};
use crate::bench::Bench;
use crate::figure::{Figure, ROUNDS, micros_each};
use crate::kernels::{WORDS, bump, check, mix2, mix3};
use crate::pattern::{self, BUFFERS, COLUMNS, Pattern, Step};
use crate::{Result, plain};

pub async fn run(bench: &mut Bench) -> Result {
    for (group, steps, nanos) in [("task", 1000, 0), ("overlap", 100, 100_000)] {
        for pattern in Pattern::ALL {
            let name = format!("{group}.{}", pattern.name());
            let Some(bare) = bench.on_gpu(&name) else { continue };
            let (tasks, mixers) = (pattern.tasks(steps), plain::load(&bare)?);
            let mut figure = Figure::new(&name, "us");
            // A launch's cost drifts by a fifth with the machine's load, so these get more rounds.
            for round in 0..if nanos == 0 { 4 * ROUNDS } else { ROUNDS } {
                let by_hand = by_hand(&bare, &tasks, nanos)?;
                if nanos == 0 {
                    figure.peer("hand", Ok(by_hand));
                    figure.baseline(on_one_stream(&bare, &tasks)?);
                } else {
                    figure.baseline(by_hand);
                }
                figure.ours(ours(&bench.runtime.flow(), &tasks, nanos).await?);
                if nanos == 0 && round % 4 != 0 {
                    continue;
                }
                let cudarc = plain::tasks(&bare, &mixers, &tasks, nanos).await;
                figure.peer("cudarc", cudarc.map_err(|error| error.to_string()));
                bench.peers.join(&mut figure, &["cudastf", "cudastf-8", "cuda-async"]);
            }
            bench.record(figure);
        }
    }
    through_c(bench).await
}

async fn through_c(bench: &mut Bench) -> Result {
    if bench.on_gpu("c.launch").is_none() {
        return Ok(());
    }
    let (mut figure, tasks) = (Figure::new("c.launch", "us"), Pattern::Chain.tasks(1000));
    for _ in 0..4 * ROUNDS {
        match bench.peers.ask("c", figure.name()) {
            Ok(time) => figure.ours(time),
            Err(why) => {
                bench.skip(figure.name(), &why);
                return Ok(());
            }
        }
        figure.baseline(ours(&bench.runtime.flow(), &tasks, 0).await?);
    }
    bench.record(figure);
    Ok(())
}

/// The buffers, already on the device.
pub async fn buffers(flow: &Flow) -> Result<[Data<u32>; BUFFERS]> {
    let buffers = pattern::initial().map(|first| Data::from([first; WORDS]));
    for buffer in &buffers {
        flow.prefetch(buffer)?.await?;
    }
    Ok(buffers)
}

#[inline]
pub fn submit(flow: &Flow, tasks: &[Step], nanos: u64, buffers: &[Data<u32>]) -> cutask::Result<()> {
    for Step { output, inputs, .. } in tasks {
        let output = &buffers[*output];
        let call = match inputs[..] {
            [a, b, c] => mix3(nanos, output, &buffers[a], &buffers[b], &buffers[c]),
            [a, b] => mix2(nanos, output, &buffers[a], &buffers[b]),
            _ => bump(nanos, output),
        };
        flow.launch(call, Grid::over(1))?;
    }
    Ok(())
}

pub async fn check_data(buffers: &[Data<u32>], expected: [u32; BUFFERS]) -> Result {
    for (buffer, expected) in buffers.iter().zip(expected) {
        check("cutask", buffer.read().await?[0] == expected)?;
    }
    Ok(())
}

pub async fn ours(flow: &Flow, tasks: &[Step], nanos: u64) -> Result<f64> {
    let buffers = buffers(flow).await?;
    let start = Instant::now();
    submit(flow, tasks, nanos, &buffers)?;
    flow.fence().await?;
    let time = micros_each(start, tasks.len());
    check_data(&buffers, pattern::expected(tasks, 1)).await.map(|()| time)
}

pub fn memory(bare: &Bare) -> Result<Vec<Memory>> {
    bare.bind()?;
    pattern::initial().into_iter().map(|first| Memory::new(&[first; WORDS])).collect()
}

#[inline]
pub fn arguments<'a>(task: &'a Step, memory: &'a [Memory]) -> impl Iterator<Item = &'a Memory> {
    std::iter::once(&task.output).chain(&task.inputs).map(|&buffer| &memory[buffer])
}

pub fn check_memory(stream: &Stream, memory: &[Memory], expected: [u32; BUFFERS]) -> Result {
    memory
        .iter()
        .zip(expected)
        .try_for_each(|(buffer, expected)| check("the baseline", stream.first(buffer)? == expected))
}

pub fn on_one_stream(bare: &Bare, tasks: &[Step]) -> Result<f64> {
    let (memory, stream) = (memory(bare)?, Stream::new()?);
    let start = Instant::now();
    for task in tasks {
        stream.launch(bare.mixers[task.inputs.len()], [1, 1], 0, arguments(task, &memory))?;
    }
    stream.sync()?;
    let time = micros_each(start, tasks.len());
    check_memory(&stream, &memory, pattern::expected(tasks, 1)).map(|()| time)
}

/// For each task, the earlier ones that it conflicts with directly.
pub fn dependencies(tasks: &[Step]) -> Vec<Vec<usize>> {
    let (mut writer, mut readers) = ([None; BUFFERS], [const { Vec::new() }; BUFFERS]);
    let edges = |(index, task): (usize, &Step)| {
        let mut before = std::mem::take(&mut readers[task.output]);
        before.extend(task.inputs.iter().chain([&task.output]).filter_map(|&buffer| writer[buffer]));
        before.sort_unstable();
        before.dedup();
        task.inputs.iter().for_each(|&buffer| readers[buffer].push(index));
        writer[task.output] = Some(index);
        before
    };
    tasks.iter().enumerate().map(edges).collect()
}

/// A stream per column, an event per task and a wait per dependency, all worked out beforehand.
fn by_hand(bare: &Bare, tasks: &[Step], nanos: u64) -> Result<f64> {
    let memory = memory(bare)?;
    let streams = (0..COLUMNS).map(|_| Stream::new()).collect::<Result<Vec<_>>>()?;
    let events = tasks.iter().map(|_| Event::new()).collect::<Result<Vec<_>>>()?;
    let mut waits = dependencies(tasks);
    for (task, waits) in tasks.iter().zip(&mut waits) {
        waits.retain(|&earlier| tasks[earlier].column != task.column);
    }

    let start = Instant::now();
    for ((task, waits), event) in tasks.iter().zip(&waits).zip(&events) {
        let stream = &streams[task.column];
        waits.iter().try_for_each(|&earlier| stream.wait(&events[earlier]))?;
        stream.launch(bare.mixers[task.inputs.len()], [1, 1], nanos, arguments(task, &memory))?;
        stream.record(event)?;
    }
    streams.iter().try_for_each(Stream::sync)?;
    let time = micros_each(start, tasks.len());
    check_memory(&streams[0], &memory, pattern::expected(tasks, 1)).map(|()| time)
}
