//! Whole requests: a new `Vec` goes up, through a kernel and down.

use std::hint::black_box;
use std::sync::Arc;
use std::time::Instant;

use cutask::{Data, Grid, Runtime};
use futures::future::try_join_all;

use crate::Result;
use crate::bare::{Bare, Memory, Pinned, Stream};
use crate::bench::Bench;
use crate::figure::{Figure, ROUNDS, micros_each};
use crate::kernels::{check, increment};

const THREADS: usize = 256;
/// As many as the executor has.
const WORKERS: usize = 8;

pub async fn run(bench: &mut Bench) -> Result {
    for (name, kib) in [("small", 8), ("medium", 588), ("large", 6 << 10)] {
        compare(bench, &format!("service.request_{name}"), kib, 1).await?;
    }
    for (clients, kib) in [1, 64].into_iter().flat_map(|it| (0..=8).map(move |step| (it, 1 << (2 * step)))) {
        compare(bench, &format!("service.sweep_{clients}_{kib}k"), kib, clients).await?;
    }
    Ok(())
}

async fn compare(bench: &mut Bench, name: &str, kib: usize, clients: usize) -> Result {
    let Some(bare) = bench.on_gpu(name) else { return Ok(()) };
    let (words, each) = (kib << 8, ((32 << 10) / kib / clients).clamp(if clients > 1 { 1 } else { 2 }, 200));
    bare.bind()?;
    let mut experts = Result::<Vec<_>>::from_iter((0..clients.min(WORKERS)).map(|_| Expert::new(words)))?;
    let mut figure = Figure::new(name, "us");
    for _ in 0..if kib * clients > 1 << 20 { 1 + 5 } else { ROUNDS } {
        figure.baseline(by_hand(&bare, &mut experts, clients * each)?);
        let start = Instant::now();
        let client = |runtime: Runtime| async move {
            for value in 0..each {
                request(&runtime, words, value as u32 + 1).await?;
            }
            Result::Ok(())
        };
        match clients {
            1 => client(bench.runtime.clone()).await?,
            _ => {
                let tasks = (0..clients).map(|_| tokio::spawn(client(bench.runtime.clone())));
                try_join_all(tasks).await?.into_iter().collect::<Result>()?;
            }
        }
        figure.ours(micros_each(start, clients * each));
    }
    bench.record(figure);
    bare.bind()
}

fn blocks(words: usize) -> usize {
    words.div_ceil(THREADS).min(4096)
}

fn check_reply(what: &str, reply: &[u32], value: u32) -> Result {
    check(what, [0, reply.len() / 2, reply.len() - 1].iter().all(|&at| reply[at] == value + 1))
}

async fn request(runtime: &Runtime, words: usize, value: u32) -> Result {
    let (flow, x) = (runtime.flow(), Data::from(black_box(vec![value; words])));
    flow.launch(increment(0, &x), Grid::new(blocks(words), THREADS))?;
    check_reply("cutask", &x.read().await?, value)
}

/// One stream, with buffers that it reuses.
struct Expert(Stream, Pinned, Memory);

impl Expert {
    fn new(words: usize) -> Result<Self> {
        Ok(Self(Stream::new()?, Pinned::new(words)?, Memory::new(&vec![0; words])?))
    }

    fn serve(&mut self, bare: &Bare, count: usize) -> Result {
        let Self(stream, pinned, memory) = self;
        bare.bind()?;
        for value in 1..=count as u32 {
            pinned.words().copy_from_slice(&black_box(vec![value; memory.len]));
            stream.upload(memory, pinned.words())?;
            stream.launch(bare.increment, [blocks(memory.len) as u32, THREADS as u32], 0, [&*memory])?;
            stream.download(pinned.words(), memory)?;
            stream.sync()?;
            check_reply("the baseline", pinned.words(), value)?;
        }
        Ok(())
    }
}

/// Microseconds for each of `count` requests, which the experts share. Several have a thread each.
fn by_hand(bare: &Arc<Bare>, experts: &mut [Expert], count: usize) -> Result<f64> {
    let (start, share) = (Instant::now(), count / experts.len());
    match experts {
        [alone] => alone.serve(bare, count)?,
        _ => std::thread::scope(|scope| {
            let threads =
                Vec::from_iter(experts.iter_mut().map(|it| scope.spawn(move || it.serve(bare, share))));
            threads.into_iter().try_for_each(|thread| thread.join().map_err(|_| "a thread panicked")?)
        })?,
    }
    Ok(micros_each(start, count))
}
