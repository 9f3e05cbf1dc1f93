//! Requests, priorities and cancelling beside long kernels.

use std::time::{Duration, Instant};

use cutask::{Data, Flow, Grid, Priority, Runtime};
use futures::FutureExt;
use futures::future::try_join_all;

use crate::bare::{Bare, Memory, Stream};
use crate::bench::Bench;
use crate::figure::{Figure, ROUNDS, micros};
use crate::kernels::{self, WORDS, bump, bumped, check, increment};
use crate::waiting::Client;
use crate::{Result, plain};

const CHAINS: usize = 32;
const LINKS: usize = 10;
const LINK: Duration = Duration::from_millis(10);
const STEP: Duration = Duration::from_millis(2);
const TINY: Duration = Duration::from_micros(2);

/// What the kernels of the other flows are like.
#[derive(Clone, Copy, PartialEq)]
enum Load {
    /// One thread each.
    Thin,
    /// They take every thread of the GPU.
    Full,
    /// One thread each, from a call site whose kernels have all been tiny.
    Turned,
}

impl Load {
    const ALL: [(Self, &str); 3] = [(Self::Thin, ""), (Self::Full, "_full"), (Self::Turned, "_turned")];

    fn grid(self, runtime: &Runtime) -> Grid {
        if self == Self::Full {
            Grid::new(2 * runtime.devices()[0].processors() as usize, 1024)
        } else {
            Grid::over(1)
        }
    }

    /// Has the call site of `Chain::submit` run as it has so far in the life of such a service.
    async fn warm(self, runtime: &Runtime, length: Duration) -> Result {
        let mut chain = Chain::new(runtime.flow()).await?;
        let (count, length) = if self == Self::Turned { (1000, TINY) } else { (3, length) };
        chain.submit(count, length, self.grid(runtime))?;
        chain.check().await
    }
}

struct Chain {
    flow: Flow,
    buffer: Data<u32>,
    count: u32,
}

impl Chain {
    async fn new(flow: Flow) -> Result<Self> {
        let buffer = Data::from([0; WORDS]);
        flow.prefetch(&buffer)?.await?;
        Ok(Self { flow, buffer, count: 0 })
    }

    async fn several(runtime: &Runtime, count: usize, priority: Priority) -> Result<Vec<Self>> {
        try_join_all((0..count).map(|_| Self::new(runtime.flow().priority(priority)))).await
    }

    fn submit(&mut self, count: usize, length: Duration, grid: Grid) -> Result {
        self.count += count as u32;
        let launch = |_| self.flow.launch(increment(length.as_nanos() as u64, &self.buffer), grid).map(drop);
        Ok((0..count).try_for_each(launch)?)
    }

    async fn check(&self) -> Result {
        check("cutask", self.buffer.read().await?[0] == self.count)
    }
}

pub async fn run(bench: &mut Bench) -> Result {
    for (load, suffix) in Load::ALL {
        beside_busy(bench, load, &format!("service.beside_busy{suffix}")).await?;
        cancel(bench, load, &format!("service.cancel{suffix}")).await?;
    }
    busy_rate(bench).await?;
    beside_load(bench).await?;
    priority(bench).await
}

/// The longest round trip, in microseconds, until `busy` ends.
async fn longest_trip<T>(client: &mut Client, busy: impl Future<Output = cutask::Result<T>>) -> Result<f64> {
    let (mut busy, mut longest) = (std::pin::pin!(busy), Duration::ZERO);
    loop {
        let start = Instant::now();
        client.launch(Duration::ZERO)?.await?;
        longest = longest.max(start.elapsed());
        if let Some(ended) = (&mut busy).now_or_never() {
            return ended.map(|_| micros(longest)).map_err(Into::into);
        }
    }
}

async fn beside_busy(bench: &mut Bench, load: Load, name: &str) -> Result {
    let Some(bare) = bench.on_gpu(name) else { return Ok(()) };
    let (runtime, mut figure) = (bench.runtime.clone(), Figure::new(name, "us"));
    let (mut client, mixers) = (Client::new(&runtime).await?, plain::load(&bare)?);
    // Kernels that fill the GPU run one after another.
    let links = if load == Load::Full { 1 } else { LINKS };
    for _ in 0..ROUNDS {
        load.warm(&runtime, LINK).await?;
        let mut chains = Chain::several(&runtime, CHAINS, Priority::Normal).await?;
        chains.iter_mut().try_for_each(|chain| chain.submit(links, LINK, load.grid(&runtime)))?;
        figure.ours(longest_trip(&mut client, runtime.fence().into_future()).await?);
        figure.baseline(micros(LINK));
        try_join_all(chains.iter().map(Chain::check)).await?;
        if load == Load::Thin {
            figure.peer("cudarc", Ok(plain::beside_busy(&bare, &mixers, [CHAINS, LINKS], LINK).await?));
            bench.peers.join(&mut figure, &["cudastf"]);
        }
    }
    client.check().await.map(|()| bench.record(figure))
}

async fn busy_rate(bench: &mut Bench) -> Result {
    let Some(bare) = bench.on_gpu("service.busy_rate") else { return Ok(()) };
    let (runtime, mut figure) = (bench.runtime.clone(), Figure::new("service.busy_rate", "us"));
    for _ in 0..ROUNDS {
        figure.baseline(chains_by_hand(&bare)?);
        let (mut chains, start) = (Chain::several(&runtime, CHAINS, Priority::Normal).await?, Instant::now());
        chains.iter_mut().try_for_each(|chain| chain.submit(LINKS, LINK, Grid::over(1)))?;
        runtime.fence().await?;
        figure.ours(micros(start.elapsed()));
        try_join_all(chains.iter().map(Chain::check)).await?;
    }
    bench.record(figure);
    Ok(())
}

/// The links go out in turns, so that no chain waits behind another in a hardware queue.
fn chains_by_hand(bare: &Bare) -> Result<f64> {
    bare.bind()?;
    let chains = Result::<Vec<_>>::from_iter((0..CHAINS).map(|_| Ok((Stream::new()?, Memory::new(&[0])?))))?;
    let start = Instant::now();
    for (stream, memory) in chains.iter().cycle().take(CHAINS * LINKS) {
        stream.launch(bare.increment, [1, 1], LINK.as_nanos() as u64, [memory])?;
    }
    chains.iter().try_for_each(|(stream, _)| stream.sync())?;
    let time = micros(start.elapsed());
    chains
        .iter()
        .try_for_each(|(stream, memory)| check("the baseline", stream.first(memory)? == LINKS as u32))?;
    Ok(time)
}

async fn beside_load(bench: &mut Bench) -> Result {
    const LONG: Duration = Duration::from_millis(300);

    let Some(_) = bench.on_gpu("service.beside_load") else { return Ok(()) };
    let mut figure = Figure::new("service.beside_load", "us");
    for _ in 0..1 + 5 {
        // A new runtime has loaded nothing.
        let runtime = Runtime::new().await?;
        runtime.prepare(bump::kernel()).await?;
        let (mut client, x) = (Client::new(&runtime).await?, Data::from([0]));
        client.launch(Duration::ZERO)?.await?;
        runtime.flow().prefetch(&x)?.await?;
        let long = runtime.flow().launch(bump(LONG.as_nanos() as u64, &x), Grid::over(1))?;
        let both = futures::future::try_join(long, runtime.prepare(kernels::apart::kernel()));
        figure.ours(longest_trip(&mut client, both).await?);
        figure.baseline(micros(LONG));
        runtime.flow().launch(kernels::apart(&x), Grid::over(1))?;
        check("cutask", x.read().await?[0] == bumped(1) + 1).and(client.check().await)?;
        runtime.shutdown().await?;
    }
    bench.record(figure);
    Ok(())
}

async fn cancel(bench: &mut Bench, load: Load, name: &str) -> Result {
    let Some(_) = bench.on_gpu(name) else { return Ok(()) };
    let (runtime, mut figure) = (bench.runtime.clone(), Figure::new(name, "us"));
    let length = if load == Load::Turned { LINK } else { STEP };
    for _ in 0..1 + 5 {
        load.warm(&runtime, length).await?;
        let mut chain = Chain::new(runtime.flow()).await?;
        chain.submit(200, length, load.grid(&runtime))?;
        tokio::time::sleep(Duration::from_millis(5)).await;
        let start = Instant::now();
        chain.flow.cancel();
        runtime.fence().await?;
        figure.ours(micros(start.elapsed()));
        figure.baseline(micros(length));
        check("cancelling", chain.buffer.read().await.is_err())?;
    }
    bench.record(figure);
    Ok(())
}

async fn priority(bench: &mut Bench) -> Result {
    let Some(_) = bench.on_gpu("service.priority") else { return Ok(()) };
    let (runtime, mut figure) = (bench.runtime.clone(), Figure::new("service.priority", "us"));
    let (grid, urgent, x) =
        (Load::Full.grid(&runtime), runtime.flow().priority(Priority::High), Data::from([0]));
    for _ in 0..ROUNDS {
        let mut chains = Chain::several(&runtime, 16, Priority::Low).await?;
        chains.iter_mut().try_for_each(|chain| chain.submit(4, STEP, grid))?;
        tokio::time::sleep(Duration::from_millis(5)).await;
        let start = Instant::now();
        urgent.launch(increment(0, &x), grid)?.await?;
        figure.ours(micros(start.elapsed()));
        figure.baseline(micros(STEP));
        try_join_all(chains.iter().map(Chain::check)).await?;
    }
    check("cutask", x.read().await?[0] == ROUNDS as u32).map(|()| bench.record(figure))
}
