//! `wait.*`: how soon an `await` returns, and what it costs meanwhile.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use cutask::{Data, Flow, Grid, Runtime, Task, Token};
use futures::future::try_join_all;

use crate::bare::{Bare, Memory, Stream};
use crate::bench::Bench;
use crate::figure::{Figure, ROUNDS, micros, micros_each, quantile};
use crate::kernels::{WORDS, bump, bumped, check};
use crate::{Result, plain};

const TRIPS: usize = 2000;
const HOPS: usize = 1000;
const LONG: Duration = Duration::from_millis(200);

pub async fn run(bench: &mut Bench) -> Result {
    round_trip(bench).await?;
    host_hop(bench).await?;
    many(bench).await?;
    beside_long(bench).await?;
    late_and_cpu(bench, "2ms", Duration::from_millis(2), 50).await?;
    late_and_cpu(bench, "200ms", LONG, 1).await?;
    idle(bench).await
}

/// A flow with a buffer that it bumps.
pub struct Client {
    flow: Flow,
    buffer: Data<u32>,
    bumps: usize,
}

impl Client {
    pub async fn new(runtime: &Runtime) -> Result<Self> {
        let (flow, buffer) = (runtime.flow(), Data::from([0; WORDS]));
        flow.prefetch(&buffer)?.await?;
        Ok(Self { flow, buffer, bumps: 0 })
    }

    #[inline]
    pub fn launch(&mut self, length: Duration) -> cutask::Result<Task> {
        self.bumps += 1;
        self.flow.launch(bump(length.as_nanos() as u64, &self.buffer), Grid::over(1))
    }

    /// Microseconds for each launch and its `await`.
    async fn round_trips(&mut self, count: usize, length: Duration) -> Result<f64> {
        let start = Instant::now();
        for _ in 0..count {
            self.launch(length)?.await?;
        }
        Ok(micros_each(start, count))
    }

    pub async fn check(&self) -> Result {
        check("cutask", self.buffer.read().await?[0] == bumped(self.bumps))
    }
}

/// Microseconds for each launch and its stream synchronisation, which spins.
fn bare_round_trips(bare: &Bare, count: usize, length: Duration) -> Result<f64> {
    bare.bind()?;
    let (memory, stream) = (Memory::new(&[0; WORDS])?, Stream::new()?);
    let start = Instant::now();
    for _ in 0..count {
        stream.launch(bare.mixers[0], [1, 1], length.as_nanos() as u64, [&memory])?;
        stream.sync()?;
    }
    let time = micros_each(start, count);
    check("the baseline", stream.first(&memory)? == bumped(count)).map(|()| time)
}

async fn round_trip(bench: &mut Bench) -> Result {
    let Some(bare) = bench.on_gpu("wait.round_trip") else { return Ok(()) };
    let mut figure = Figure::new("wait.round_trip", "us");
    let (mut ours, mut cudarc) =
        (Client::new(&bench.runtime).await?, plain::Client::new(&bare, &plain::load(&bare)?)?);
    for _ in 0..ROUNDS {
        figure.baseline(bare_round_trips(&bare, TRIPS, Duration::ZERO)?);
        figure.ours(ours.round_trips(TRIPS, Duration::ZERO).await?);
        let start = Instant::now();
        cudarc.round_trips(TRIPS).await?;
        figure.peer("cudarc", Ok(micros_each(start, TRIPS)));
        bench.peers.join(&mut figure, &["cudastf", "cuda-async"]);
    }
    ours.check().await.and(cudarc.check()).map(|()| bench.record(figure))
}

async fn host_hop(bench: &mut Bench) -> Result {
    let Some(_) = bench.on_gpu("wait.host_hop") else { return Ok(()) };
    let mut figure = Figure::new("wait.host_hop", "us");
    for _ in 0..ROUNDS {
        match bench.peers.ask("cudastf", figure.name()) {
            Ok(time) => figure.baseline(time),
            Err(why) => {
                bench.skip(figure.name(), &why);
                return Ok(());
            }
        }
        let Client { flow, buffer, .. } = Client::new(&bench.runtime).await?;
        let (token, hops) = (Token::new(), Arc::new(AtomicUsize::new(0)));
        let start = Instant::now();
        for hop in 0..HOPS {
            flow.launch(bump(0, &buffer).with(token.write()), Grid::over(1))?;
            let hops = Arc::clone(&hops);
            flow.try_host(token.write(), move |()| async move {
                check("a host task", hops.fetch_add(1, Ordering::Relaxed) == hop)
            })?;
        }
        flow.fence().await?;
        figure.ours(micros_each(start, HOPS));
        check("cutask", buffer.read().await?[0] == bumped(HOPS))?;
    }
    bench.record(figure);
    Ok(())
}

async fn many(bench: &mut Bench) -> Result {
    const CLIENTS: usize = 1000;
    const EACH: usize = 20;

    let Some(bare) = bench.on_gpu("wait.many") else { return Ok(()) };
    let (mixers, mut ours, mut theirs) = (plain::load(&bare)?, Vec::new(), Vec::new());
    for _ in 0..CLIENTS {
        ours.push(Client::new(&bench.runtime).await?);
        theirs.push(plain::Client::new(&bare, &mixers)?);
    }
    let workers = tokio::runtime::Builder::new_multi_thread().worker_threads(4).build()?;
    let mut figure = Figure::new("wait.many", "trips/s");
    for _ in 0..ROUNDS {
        let start = Instant::now();
        let clients =
            theirs.into_iter().map(|mut it| workers.spawn(async { it.round_trips(EACH).await.map(|()| it) }));
        theirs = try_join_all(clients).await?.into_iter().collect::<Result<_>>()?;
        figure.baseline(1e6 / micros_each(start, CLIENTS * EACH));

        let start = Instant::now();
        let trips = async |mut client: Client| client.round_trips(EACH, Duration::ZERO).await.map(|_| client);
        let clients = ours.into_iter().map(|client| workers.spawn(trips(client)));
        ours = try_join_all(clients).await?.into_iter().collect::<Result<_>>()?;
        figure.ours(1e6 / micros_each(start, CLIENTS * EACH));
        bench.peers.join(&mut figure, &["cuda-async"]);
    }
    workers.shutdown_background();
    for (ours, theirs) in ours.iter().zip(&theirs) {
        ours.check().await.and(theirs.check())?;
    }
    bench.record(figure);
    Ok(())
}

async fn beside_long(bench: &mut Bench) -> Result {
    /// The 99th percentile over most of a long kernel's time.
    async fn slow_trip(client: &mut Client) -> Result<f64> {
        let (start, mut times) = (Instant::now(), Vec::new());
        while start.elapsed() < LONG * 3 / 4 {
            times.push(client.round_trips(1, Duration::ZERO).await?);
        }
        Ok(quantile(times, 0.99))
    }

    if !bench.wants("wait.beside_long") {
        return Ok(());
    }
    let mut quick = Client::new(&bench.runtime).await?;
    let mut others = try_join_all((0..4).map(|_| Client::new(&bench.runtime))).await?;
    let mut figure = Figure::new("wait.beside_long", "us");
    for _ in 0..ROUNDS {
        figure.baseline(slow_trip(&mut quick).await?);
        let long = others.iter_mut().map(|other| other.launch(LONG)).collect::<cutask::Result<Vec<_>>>()?;
        let long = tokio::spawn(try_join_all(long));
        figure.ours(slow_trip(&mut quick).await?);
        long.await??;
    }
    try_join_all(others.iter().chain([&quick]).map(Client::check)).await?;
    bench.record(figure);
    Ok(())
}

/// The CPU time of all the process's threads.
pub fn cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a local.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

async fn late_and_cpu(bench: &mut Bench, suffix: &str, length: Duration, count: usize) -> Result {
    let [mut late, mut cpu] = ["late", "cpu"].map(|kind| Figure::new(&format!("wait.{kind}_{suffix}"), "us"));
    let bare = bench.on_gpu(late.name());
    if bare.is_none() && !bench.wants(cpu.name()) {
        return Ok(());
    }
    let mut client = Client::new(&bench.runtime).await?;
    for _ in 0..ROUNDS {
        if let Some(bare) = &bare {
            late.baseline(bare_round_trips(bare, count, length)?);
        }
        let before = cpu_time();
        let time = client.round_trips(count, length).await?;
        cpu.ours(micros(cpu_time() - before) / count as f64);
        cpu.baseline(time);
        late.ours(time);
    }
    client.check().await?;
    if bare.is_some() {
        bench.record(late);
    }
    if bench.wants(cpu.name()) {
        bench.record(cpu);
    }
    Ok(())
}

async fn idle(bench: &mut Bench) -> Result {
    if !bench.wants("wait.cpu_idle") {
        return Ok(());
    }
    let (mut client, mut figure) = (Client::new(&bench.runtime).await?, Figure::new("wait.cpu_idle", "us"));
    for _ in 0..ROUNDS {
        // Straight after work, so that the way into sleep counts too.
        client.launch(Duration::ZERO)?.await?;
        let (start, before) = (Instant::now(), cpu_time());
        tokio::time::sleep(Duration::from_millis(500)).await;
        figure.ours(micros(cpu_time() - before));
        figure.baseline(micros(start.elapsed()));
    }
    client.check().await.map(|()| bench.record(figure))
}
