//! A tiled Cholesky factorisation and inverse, on cuBLAS and cuSOLVER or on the CPU.
//!
//! `cargo run --release --features linalg --example cholesky --  --size 8192`

mod residual;
mod tiled;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use cutask::{Backend, Data, Flow, Runtime};

use self::residual::Probe;

type Result<T = ()> = std::result::Result<T, cutask::BoxError>;

const USAGE: &str = "Usage: cholesky [--size ROWS] [--tile ROWS] [--dot FILE]
  --dot  writes the task graph of one factorisation for Graphviz, and leaves out the inverse";
const TOLERANCE: f64 = 1e-11;

#[derive(Default)]
struct Options {
    size: Option<usize>,
    tile: Option<usize>,
    dot: Option<PathBuf>,
}

fn parse(mut words: impl Iterator<Item = String>) -> Result<Options> {
    let mut options = Options::default();
    while let Some(name) = words.next() {
        let mut value = || words.next().ok_or(format!("{name} needs a value\n{USAGE}"));
        let rows = |text: String| {
            let rows = text.parse().ok().filter(|rows| (1..=32_768).contains(rows));
            rows.ok_or(format!("{name} takes a number from 1 to 32768, not `{text}`"))
        };
        match name.as_str() {
            "--size" => options.size = Some(rows(value()?)?),
            "--tile" => options.tile = Some(rows(value()?)?),
            "--dot" => options.dot = Some(value()?.into()),
            _ => return Err(format!("there is no option `{name}`\n{USAGE}").into()),
        }
    }
    Ok(options)
}

/// The time until what `submit` submits is complete, with `data` already on the device.
async fn time(
    flow: &Flow,
    data: &[&Data<f64>],
    submit: impl FnOnce() -> cutask::Result<()>,
) -> Result<Duration> {
    for data in data {
        flow.prefetch(data)?.await?;
    }
    let start = Instant::now();
    submit()?;
    flow.fence().await?;
    Ok(start.elapsed())
}

fn show(what: &str, time: Duration, operations: f64, residual: f64) -> Result {
    let rate = operations / time.as_secs_f64() / 1e9;
    println!("{what}: {time:.2?}, {rate:.2} GFLOP/s, relative residual {residual:.1e}");
    if residual < TOLERANCE { Ok(()) } else { Err(format!("the residual exceeds {TOLERANCE:e}").into()) }
}

async fn run(options: Options) -> Result {
    let runtime = Runtime::builder().task_graph(options.dot.is_some()).build().await?;
    let (flow, on_gpu) = (runtime.flow(), runtime.backend() == Backend::Cuda);
    let n = options.size.unwrap_or(if on_gpu { 4096 } else { 256 });
    let side = options.tile.unwrap_or(tiled::side_for(n));
    if n.div_ceil(side) > 64 {
        return Err(format!("that is too many tasks; use tiles of at least {} rows", n.div_ceil(64)).into());
    }
    println!("{n} × {n} in tiles of {side} × {side}");
    let square = |values: Vec<f64>, name| Data::from(values).named(name).reshape([n, n]);
    let (values, operations) = (residual::matrix(n), (n as f64).powi(3) / 3.0);
    let probe = Probe::new(&values, n);

    // The first round on a GPU also loads the libraries and their kernels.
    let rounds: &[_] = if on_gpu && options.dot.is_none() { &["cold ", "warm "] } else { &[""] };
    for round in rounds {
        let a = square(values.clone(), "A")?;
        let u = tiled::cut(&a, side)?;
        let uploaded: &[_] = if options.dot.is_some() { &[] } else { &[&a] };
        let spent = time(&flow, uploaded, || tiled::factorise(&flow, &u)).await?;
        if let Some(file) = &options.dot {
            let written = tokio::fs::write(file, runtime.task_graph()?).await;
            written.map_err(|why| format!("cannot write {}: {why}", file.display()))?;
        }
        show(&format!("{round}factorisation"), spent, operations, probe.of_factor(&a.read().await?))?;
        if options.dot.is_some() {
            break;
        }

        let mut identity = vec![0.0; n * n];
        identity.iter_mut().step_by(n + 1).for_each(|one| *one = 1.0);
        let (w, inverse) = (square(identity, "W")?, Data::zeros([n, n])?.named("inverse"));
        let tiles = [tiled::cut(&w, side)?, tiled::cut(&inverse, side)?];
        let spent = time(&flow, &[&w, &inverse], || tiled::invert(&flow, &u, &tiles[0], &tiles[1])).await?;
        show(&format!("{round}inverse"), spent, 2.0 * operations, probe.of_inverse(&inverse.read().await?))?;
    }
    println!("{}", runtime.shutdown().await?);
    Ok(())
}

#[tokio::main]
async fn main() -> ExitCode {
    if std::env::args().any(|word| word == "--help" || word == "-h") {
        println!("{USAGE}");
        return ExitCode::SUCCESS;
    }
    match async { run(parse(std::env::args().skip(1))?).await }.await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
