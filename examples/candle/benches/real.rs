//! The figures `real.decode` and `real.serve`. The arguments are beginnings of names, as for cutask's other figures.

#[expect(dead_code, reason = "the other figures use the rest")]
#[path = "../../../benches/figures/figure.rs"]
mod figure;

use std::net::SocketAddr;
use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use candle_core::Device;
use cutask::{Backend, Runtime};
use cutask_candle::decode::{CONTEXT, Decoder, Transformer, generate_eagerly};
use cutask_candle::serve::{
    Client, Eager, Files, Limits, MATCH, Replayed, Server, Vector, cosine, reference, use_tensor_cores,
};
use figure::{Figure, Line, ROUNDS, quantile};
use tokio::task::spawn_blocking;

const CLIENTS: usize = 64;
const ROUND: Duration = Duration::from_millis(400);

const TEXTS: [&str; 8] = [
    "How do I reset my password?",
    "The train to Leeds leaves from platform four at half past nine.",
    "cheap flights to Lisbon in March",
    "What is the difference between a mutex and a semaphore?",
    "She planted tomatoes, beans and basil along the south wall of the garden.",
    "My parcel has not arrived, and the tracking page has not changed since Tuesday morning.",
    "symptoms of vitamin D deficiency",
    "The committee will publish its report on coastal erosion after the summer recess, a spokesman said.",
];

async fn decode(runtime: &Runtime) -> Result<Vec<Line>> {
    const PROMPT: [u32; 1] = [3];
    let mut decoder = Decoder::new(runtime, 1).await?;
    let device = Device::new_cuda(runtime.devices()[0].ordinal())?;
    let model = Transformer::random(1, &device)?;
    device.synchronize()?;

    let mut figure = Figure::new("real.decode", "tokens/s");
    let rate = |start: Instant| (CONTEXT - PROMPT.len()) as f64 / start.elapsed().as_secs_f64();
    for _ in 0..ROUNDS {
        let start = Instant::now();
        let replayed = decoder.generate(&PROMPT, CONTEXT).await?;
        figure.ours(rate(start));

        let (model, device, start) = (model.clone(), device.clone(), Instant::now());
        let eager = spawn_blocking(move || generate_eagerly(&model, &device, &PROMPT, CONTEXT)).await??;
        figure.baseline(rate(start));
        ensure!(replayed == eager, "the replayed tokens {replayed:?} are not the eager ones {eager:?}");
    }
    Ok(figure.lines())
}

/// Requests per second, and the p99 latency in ms, of clients that each send a text when their last is answered.
fn load(address: SocketAddr, expected: &[Vector]) -> Result<(f64, f64)> {
    let ready = Barrier::new(CLIENTS + 1);
    let client = |first: usize| {
        let (client, mut latencies) = (Client::new(address), Vec::new());
        let connected = client.get("/health");
        ready.wait();
        connected?;
        let start = Instant::now();
        while start.elapsed() < ROUND {
            let (text, sent) = ((first + latencies.len()) % TEXTS.len(), Instant::now());
            let vectors = client.embed(&[TEXTS[text]])?;
            latencies.push(sent.elapsed().as_secs_f64() * 1e3);
            ensure!(
                cosine(&vectors[0], &expected[text]) >= MATCH,
                "the vector of {:?} is wrong",
                TEXTS[text]
            );
        }
        Ok(latencies)
    };
    std::thread::scope(|scope| {
        let clients: Vec<_> = (0..CLIENTS).map(|index| scope.spawn(move || client(index))).collect();
        ready.wait();
        let start = Instant::now();
        let latencies = clients.into_iter().map(|client| client.join().expect("a client panicked"));
        let latencies = latencies.collect::<Result<Vec<_>>>()?.concat();
        Ok((latencies.len() as f64 / start.elapsed().as_secs_f64(), quantile(latencies, 0.99)))
    })
}

async fn serve(runtime: &Runtime) -> Result<Vec<Line>> {
    use_tensor_cores();
    let files = spawn_blocking(|| Files::find(None)).await??;
    let expected: Arc<[Vector]> = reference(&files, &TEXTS).await?.into();
    let ours =
        Server::start(runtime, Replayed::load(runtime, &files).await?, &files, 0, Limits::default()).await?;
    let eager = Eager::load(&files, Device::new_cuda(runtime.devices()[0].ordinal())?).await?;
    let baseline = Server::start(runtime, eager, &files, 0, Limits::default()).await?;
    let measure = |address| {
        let expected = Arc::clone(&expected);
        spawn_blocking(move || load(address, &expected))
    };

    let (mut rate, mut tail) = (Figure::new("real.serve", "requests/s"), Figure::new("real.serve_p99", "ms"));
    for _ in 0..ROUNDS {
        let (ours, baseline) = (measure(ours.address).await??, measure(baseline.address).await??);
        rate.ours(ours.0);
        rate.baseline(baseline.0);
        tail.ours(ours.1);
        tail.baseline(baseline.1);
    }
    ours.drain().await?;
    baseline.drain().await?;
    Ok(rate.lines().into_iter().chain(tail.lines()).collect())
}

async fn run(names: Vec<String>) -> Result<()> {
    let wants = |name: &str| names.is_empty() || names.iter().any(|prefix| name.starts_with(prefix));
    let runtime = Runtime::new().await?;
    let on_gpu = cfg!(feature = "cuda") && runtime.backend() == Backend::Cuda;
    let mut lines = Vec::new();
    // Each workload with the longest name among its figures, which the others begin.
    for (name, longest) in [("real.decode", "real.decode"), ("real.serve", "real.serve_p99")] {
        let new = match name {
            _ if !wants(longest) => continue,
            _ if !on_gpu => vec![Line::skipped(name.into(), "it needs a GPU and the feature `cuda`")],
            "real.decode" => decode(&runtime).await?,
            _ => serve(&runtime).await?,
        };
        new.iter().for_each(|line| println!("{}", line.json()));
        lines.extend(new);
    }
    if lines.is_empty() {
        bail!("no figure begins with any of {names:?}");
    }
    println!("\n{}", Line::header());
    lines.iter().for_each(|line| println!("{line}"));
    println!("\n{}", runtime.shutdown().await?);
    Ok(())
}

#[tokio::main(worker_threads = 8)]
async fn main() -> Result<()> {
    // Cargo passes `--bench`.
    tokio::spawn(run(std::env::args().skip(1).filter(|name| !name.starts_with("--")).collect())).await?
}
