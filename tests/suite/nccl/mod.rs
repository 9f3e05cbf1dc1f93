//! Communicators: with the real library, and with a fake one.

mod every_operation;
#[cfg(target_os = "linux")]
mod fake;
#[cfg(target_os = "linux")]
mod fake_failures;
#[cfg(target_os = "linux")]
mod fake_ranks;
#[cfg(target_os = "linux")]
mod meeting;
mod one_rank;
mod real_ranks;

use std::time::Duration;

use cutask::nccl::{Builder, Communicator, Id};
use cutask::{Result, Runtime};

/// A timeout that a test waits for.
const SHORT: Duration = Duration::from_millis(200);

async fn connect(runtime: &Runtime, builder: Builder) -> Result<Communicator> {
    // SAFETY: in every test, the ranks' operations match for as long as they submit any.
    unsafe { builder.connect(runtime) }.await
}

async fn one_rank(runtime: &Runtime) -> Result<Communicator> {
    connect(runtime, Communicator::builder(Id::new(runtime).await?, 0, 1)).await
}

/// Ranks that take turns over two devices. The first has `timeout`, and the others outlast the test.
#[cfg(target_os = "linux")]
async fn ranks<const N: usize>(runtime: &Runtime, timeout: Option<Duration>) -> Result<[Communicator; N]> {
    let (bytes, joined) = (Id::new(runtime).await?.to_bytes(), fake::get("joined"));
    let rank = async |rank| {
        let builder = Communicator::builder(Id::from_bytes(bytes), rank, N);
        let builder = builder.place(cutask::Place::device(rank % 2));
        let Some(timeout) = timeout.filter(|_| rank == 0) else { return connect(runtime, builder).await };
        // Last, so that it cannot time out here.
        fake::reaches("joined", joined + N as i32 - 1).await;
        connect(runtime, builder.timeout(timeout)).await
    };
    Ok(futures::future::try_join_all((0..N).map(rank)).await?.try_into().unwrap())
}
