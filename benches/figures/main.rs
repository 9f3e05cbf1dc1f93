//! Every figure of `docs/performance.md`, each as a ratio to a baseline measured beside it.
//!
//! `cargo bench -- [NAME…]` runs the figures whose names begin with one of the NAMEs.

mod bare;
mod bare_copy;
mod bare_graph;
mod bare_loop;
#[cfg(feature = "linalg")]
mod bare_solver;
mod bench;
mod bursts;
#[cfg(feature = "linalg")]
mod cholesky;
mod copies;
mod executor;
mod figure;
mod frames;
mod gradients;
mod graphs;
mod kernels;
mod loops;
mod operations;
mod pattern;
mod peers;
mod places;
mod plain;
mod scaling;
mod service;
mod serving;
mod spill;
mod tasks;
mod waiting;

use std::process::ExitCode;

use self::bench::Bench;

type Result<T = ()> = std::result::Result<T, cutask::BoxError>;

async fn run(names: Vec<String>) -> Result {
    let mut bench = Bench::start(names).await?;
    tasks::run(&mut bench).await?;
    bursts::run(&mut bench).await?;
    scaling::run(&mut bench).await?;
    waiting::run(&mut bench).await?;
    executor::run(&mut bench).await?;
    copies::run(&mut bench).await?;
    graphs::run(&mut bench).await?;
    loops::run(&mut bench).await?;
    operations::run(&mut bench).await?;
    spill::run(&mut bench).await?;
    places::run(&mut bench).await?;
    frames::run(&mut bench).await?;
    service::run(&mut bench).await?;
    serving::run(&mut bench).await?;
    #[cfg(feature = "linalg")]
    cholesky::run(&mut bench).await?;
    #[cfg(not(feature = "linalg"))]
    for name in ["real.cholesky", "real.cholesky_library"] {
        if bench.wants(name) {
            bench.skip(name, "it needs `--features linalg`");
        }
    }
    bench.finish().await
}

#[tokio::main(worker_threads = 8)]
async fn main() -> ExitCode {
    // Cargo passes `--bench`.
    let names = std::env::args().skip(1).filter(|name| !name.starts_with("--")).collect();
    // One task, so that cutask and its baselines are mostly timed on the same thread.
    match tokio::spawn(run(names)).await {
        Ok(Ok(())) => ExitCode::SUCCESS,
        Ok(Err(error)) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
        Err(_) => ExitCode::FAILURE,
    }
}
