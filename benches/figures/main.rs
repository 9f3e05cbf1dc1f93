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
#[cfg(feature = "nccl")]
mod ranks;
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
    #[cfg(feature = "nccl")]
    ranks::run(&mut bench).await?;
    let features = [
        (
            "linalg",
            cfg!(feature = "linalg"),
            &["serve.gemm_half", "real.cholesky", "real.cholesky_library"][..],
        ),
        ("nccl", cfg!(feature = "nccl"), &["nccl.chain", "nccl.replay"]),
        ("safetensors", cfg!(feature = "safetensors"), &["serve.load_weights"]),
    ];
    for (feature, _, names) in features.into_iter().filter(|(_, is_on, _)| !is_on) {
        for name in Vec::from_iter(names.iter().filter(|name| bench.wants(name))) {
            bench.skip(name, &format!("it needs `--features {feature}`"));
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
