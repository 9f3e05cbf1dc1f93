//! Tests of `cutask::candle` and of the examples. They run on a GPU if there is one and the feature `cuda` is on.

mod cache;
mod decode;
#[cfg(feature = "cuda")]
mod gpu_streams;
mod passes;
mod serve;
mod tiny;

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::Result;
use candle_core::Tensor;
use cutask::Runtime;
use cutask::candle::{Forward, Runner, Tensors};

/// Runs `body` with a new runtime and a runner, and fails if it hangs.
fn test(body: impl AsyncFnOnce(Runtime, Runner) -> Result<()>) {
    // Closing a candle device synchronises the context, which would break another test's capture.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let run = async {
        let runtime = Runtime::new().await?;
        let runner = Runner::new(&runtime).await?;
        body(runtime, runner).await
    };
    let executor =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
    let outcome = executor.block_on(async { tokio::time::timeout(Duration::from_secs(60), run).await });
    executor.shutdown_background();
    outcome.expect("the test hangs").unwrap();
}

fn capture<I, O, F>(
    runner: &Runner,
    example: I,
    body: F,
) -> impl Future<Output = cutask::Result<Forward<I, O>>>
where
    I: Tensors,
    O: Tensors,
    F: Fn(I) -> candle_core::Result<O> + Send + 'static,
{
    // SAFETY: the tests' closures own their tensors, and the tests leave a device alone while it captures.
    unsafe { runner.capture(example, body) }
}

/// A vector on the CPU.
fn floats(values: &[f32]) -> Tensor {
    Tensor::new(values, &candle_core::Device::Cpu).unwrap()
}

fn values(tensor: &Tensor) -> Vec<f32> {
    tensor.flatten_all().unwrap().to_vec1().unwrap()
}

#[track_caller]
fn assert_says(error: impl std::fmt::Display, words: &str) {
    assert!(error.to_string().contains(words), "`{words}` is not in: {error}");
}
