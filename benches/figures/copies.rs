//! `copy.*`: moving data between the host and the GPU.

use std::future::IntoFuture;
use std::time::Instant;

use cutask::{Data, Flow, Grid, Runtime};

use crate::Result;
use crate::bare::{Bare, Memory, Pinned, Stream};
use crate::bench::Bench;
use crate::figure::{Figure, ROUNDS, gigabytes_per_second, micros, micros_each};
use crate::kernels::{check, increment};

const WORDS: usize = 64 << 20;
const BYTES: usize = WORDS * size_of::<u32>();
const ITEMS: usize = 64;
const ITEM_WORDS: usize = 2 << 20;
/// Blocks and threads that fill a GPU.
const GRID: [u32; 2] = [1024, 256];

pub async fn run(bench: &mut Bench) -> Result {
    there_and_back(bench, "pinned").await?;
    there_and_back(bench, "vec").await?;
    pipeline(bench).await
}

fn grid() -> Grid {
    Grid::new(GRID[0] as usize, GRID[1] as usize)
}

fn word(index: usize) -> u32 {
    (index as u32).wrapping_mul(2_654_435_761)
}

pub fn fill(words: &mut [u32]) {
    words.iter_mut().enumerate().for_each(|(index, it)| *it = word(index));
}

pub fn check_incremented(who: &str, words: &[u32], times: usize) -> Result {
    check(who, words.iter().enumerate().all(|(index, it)| *it == word(index).wrapping_add(times as u32)))
}

/// Each round copies up, increments on the device and copies down, into the same host memory.
async fn there_and_back(bench: &mut Bench, kind: &str) -> Result {
    let [mut up, mut down] = ["up", "down"].map(|way| Figure::new(&format!("copy.{kind}_{way}"), "GB/s"));
    let Some(bare) = bench.on_gpu(up.name()).or(bench.on_gpu(down.name())) else { return Ok(()) };
    bare.bind()?;
    let (mut pinned, mut pageable);
    let (ours, theirs) = if kind == "pinned" {
        pinned = Pinned::new(WORDS)?;
        (bench.runtime.pinned(WORDS)?, pinned.words())
    } else {
        pageable = vec![0; WORDS];
        (Data::from(vec![0; WORDS]), &mut pageable[..])
    };
    fill(theirs);
    let (memory, stream, flow) = (Memory::new(theirs)?, Stream::new()?, bench.runtime.flow());
    fill(&mut ours.overwrite().await?);

    for _ in 0..ROUNDS {
        bare.bind()?;
        let start = Instant::now();
        stream.upload(&memory, theirs).and_then(|()| stream.sync())?;
        up.baseline(gigabytes_per_second(start, BYTES));
        stream.launch(bare.increment, GRID, 0, [&memory]).and_then(|()| stream.sync())?;
        let start = Instant::now();
        stream.download(theirs, &memory).and_then(|()| stream.sync())?;
        down.baseline(gigabytes_per_second(start, BYTES));

        let start = Instant::now();
        flow.prefetch(&ours)?.await?;
        up.ours(gigabytes_per_second(start, BYTES));
        flow.launch(increment(0, &ours), grid())?.await?;
        let start = Instant::now();
        // Writing leaves the host's copy as the only one, for the next round.
        drop(ours.write().await?);
        down.ours(gigabytes_per_second(start, BYTES));
    }
    check_incremented("the baseline", theirs, ROUNDS)?;
    check_incremented("cutask", &ours.read().await?, ROUNDS)?;
    for figure in [up, down] {
        if bench.wants(figure.name()) {
            bench.record(figure);
        }
    }
    bare.bind()
}

async fn pipeline(bench: &mut Bench) -> Result {
    let Some(bare) = bench.on_gpu("copy.pipeline") else { return Ok(()) };
    let items = items(&bench.runtime).await?;
    let mut stages = Stages::new(&bare)?;
    let nanos = stages.one_copy()?;
    let mut figure = Figure::new("copy.pipeline", "us");
    for _ in 0..ROUNDS {
        figure.baseline(stages.side_by_side(&bare, nanos)?);
        figure.ours(through(&bench.runtime.flow(), &items, nanos).await?);
    }
    for item in &items {
        check_incremented("cutask", &item.read().await?, ROUNDS)?;
    }
    bench.record(figure);
    stages.check(&bare)
}

async fn items(runtime: &Runtime) -> Result<Vec<Data<u32>>> {
    let items = (0..ITEMS).map(|_| runtime.pinned(ITEM_WORDS)).collect::<cutask::Result<Vec<_>>>()?;
    for item in &items {
        fill(&mut item.overwrite().await?);
    }
    Ok(items)
}

/// Microseconds per item.
async fn through(flow: &Flow, items: &[Data<u32>], nanos: u64) -> Result<f64> {
    let (start, mut results) = (Instant::now(), Vec::new());
    for item in items {
        flow.launch(increment(nanos, item), grid())?;
        results.push(item.write().into_future());
    }
    for result in results {
        drop(result.await?);
    }
    Ok(micros_each(start, ITEMS))
}

/// The three stages by hand, each with a stream and memory of its own, so that none waits for another.
struct Stages {
    streams: [Stream; 3],
    memory: [Memory; 3],
    host: [Pinned; 2],
}

impl Stages {
    fn new(bare: &Bare) -> Result<Self> {
        bare.bind()?;
        let mut host = [Pinned::new(ITEMS * ITEM_WORDS)?, Pinned::new(ITEMS * ITEM_WORDS)?];
        host[0].words().chunks_mut(ITEM_WORDS).for_each(fill);
        let mut memory = || Memory::new(&host[0].words()[..ITEM_WORDS]);
        let memory = [Memory::new(&vec![0; ITEM_WORDS])?, memory()?, memory()?];
        Ok(Self { streams: [Stream::new()?, Stream::new()?, Stream::new()?], memory, host })
    }

    /// The nanoseconds of one upload.
    fn one_copy(&mut self) -> Result<u64> {
        let start = Instant::now();
        for item in self.host[0].words().chunks(ITEM_WORDS) {
            self.streams[0].upload(&self.memory[0], item)?;
        }
        self.streams[0].sync()?;
        Ok((micros(start.elapsed()) * 1e3) as u64 / ITEMS as u64)
    }

    /// Microseconds per item, until the slowest stage ends.
    fn side_by_side(&mut self, bare: &Bare, nanos: u64) -> Result<f64> {
        bare.bind()?;
        let Self { streams, memory, host: [source, target] } = self;
        let start = Instant::now();
        for (source, target) in source.words().chunks(ITEM_WORDS).zip(target.words().chunks_mut(ITEM_WORDS)) {
            streams[0].upload(&memory[0], source)?;
            streams[1].launch(bare.increment, GRID, nanos, [&memory[1]])?;
            streams[2].download(target, &memory[2])?;
        }
        streams.iter().try_for_each(Stream::sync)?;
        Ok(micros_each(start, ITEMS))
    }

    fn check(mut self, bare: &Bare) -> Result {
        bare.bind()?;
        let mut words = vec![0; ITEM_WORDS];
        for (memory, times) in self.memory.iter().zip([0, ROUNDS * ITEMS]) {
            self.streams[0].download(&mut words, memory).and_then(|()| self.streams[0].sync())?;
            check_incremented("the baseline", &words, times)?;
        }
        self.host[1]
            .words()
            .chunks(ITEM_WORDS)
            .try_for_each(|item| check_incremented("the baseline", item, 0))
    }
}
