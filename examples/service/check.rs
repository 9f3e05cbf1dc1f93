//! Drives the service over loopback. Holding the model's lock stalls its batches, as a slow device would.

use std::alloc::System;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use cutask::{BoxError, Place, Report, Runtime, bytemuck};
use futures::future::try_join_all;
use safetensors::tensor::{Dtype, TensorView};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::service::{CLASSES, FEATURES, QUEUE, Service};

type Result<T = ()> = std::result::Result<T, BoxError>;

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const PATIENCE: Duration = Duration::from_secs(40);
const CLIENTS: u64 = 48;
const ROUNDS: u64 = 12;
/// Keeping the bodies of one round in six would pass this.
const HEAP_SLACK: usize = 512 << 10;

/// Small integers, so that every sum is exact.
fn numbers(len: usize, seed: u64) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| random.i8(-8..=8).into()).collect()
}

pub fn write_weights(file: &Path, version: u64) -> Result {
    let weights = numbers(CLASSES * FEATURES, version);
    let tensor = TensorView::new(Dtype::F32, vec![CLASSES, FEATURES], bytemuck::cast_slice(&weights))?;
    Ok(safetensors::serialize_to_file([("weight", tensor)], None, file)?)
}

fn row(client: u64) -> Vec<u8> {
    bytemuck::pod_collect_to_vec(&numbers(FEATURES, !client))
}

fn expected(client: u64, version: u64) -> Vec<u8> {
    let (x, weights, mut scores) =
        (numbers(FEATURES, !client), numbers(CLASSES * FEATURES, version), [0; CLASSES]);
    weights
        .iter()
        .enumerate()
        .for_each(|(at, &w)| scores[at / FEATURES] += w as i32 * x[at % FEATURES] as i32);
    scores.iter().flat_map(|&score| (score as f32).to_le_bytes()).collect()
}

fn require(holds: bool, what: &str) -> Result {
    if holds { Ok(()) } else { Err(format!("the check failed: {what}").into()) }
}

async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) -> Result {
    let wait = async {
        while !holds().await {
            sleep(Duration::from_millis(2)).await;
        }
    };
    require(timeout(PATIENCE, wait).await.is_ok(), what)
}

/// Returns the status and the body.
async fn receive(mut connection: TcpStream) -> Result<(u16, Vec<u8>)> {
    let mut response = Vec::new();
    connection.read_to_end(&mut response).await?;
    let head = response.windows(4).position(|it| it == b"\r\n\r\n").ok_or("the response has no head")?;
    Ok((str::from_utf8(&response[9..12])?.parse()?, response.split_off(head + 4)))
}

struct Server {
    service: Arc<Service>,
    address: SocketAddr,
    file: PathBuf,
    stop: oneshot::Sender<()>,
    serving: JoinHandle<Result<Report>>,
}

impl Server {
    async fn start(file: PathBuf, deadline: Duration) -> Result<Self> {
        write_weights(&file, 0)?;
        let service = Service::start(Runtime::new().await?, file.clone(), deadline).await?;
        let (listener, (stop, stopped)) =
            (TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?, oneshot::channel());
        let address = listener.local_addr()?;
        let serving = tokio::spawn(Arc::clone(&service).serve(listener, async { _ = stopped.await }));
        Ok(Self { service, address, file, stop, serving })
    }

    /// Sends a request whose body is said to have `len` bytes.
    async fn send(&self, line: &str, body: &[u8], len: usize) -> Result<TcpStream> {
        let head =
            format!("{line} HTTP/1.1\r\nhost: check\r\nconnection: close\r\ncontent-length: {len}\r\n\r\n");
        let mut connection = TcpStream::connect(self.address).await?;
        connection.write_all(&[head.as_bytes(), body].concat()).await?;
        Ok(connection)
    }

    async fn send_row(&self, client: u64) -> Result<TcpStream> {
        self.send("POST /score", &row(client), 4 * FEATURES).await
    }

    async fn status(&self, line: &str, body: &[u8], len: usize) -> Result<u16> {
        Ok(receive(self.send(line, body, len).await?).await?.0)
    }

    /// Some clients stay, and some leave in their body, leave before the answer, or send too much. The weights change to
    /// `version` meanwhile.
    async fn round(&self, version: u64) -> Result {
        let client = async |client| {
            for _ in 0..4 {
                drop((
                    self.send("POST /score", &[0; 100], 4 * FEATURES).await?,
                    self.send_row(client).await?,
                ));
                let status = self.status("POST /score", &[0; 4 * FEATURES + 1], 1 << 40).await?;
                require(status == 413, "a body past the limit is refused")?;
                let (status, scores) = receive(self.send_row(client).await?).await?;
                let is_right = [version - 1, version].into_iter().any(|it| scores == expected(client, it));
                require(status == 200 && is_right, "each answer is that of the old or of the new weights")?;
            }
            Ok(())
        };
        let swap = async {
            write_weights(&self.file, version)?;
            require(self.status("POST /reload", &[], 0).await? == 200, "the weights are swapped")
        };
        tokio::try_join!(try_join_all((0..CLIENTS).map(client)), swap)?;
        require(receive(self.send_row(0).await?).await?.1 == expected(0, version), "the new weights serve")
    }

    /// The bytes on the heap, once the device has only one model.
    async fn settled_heap(&self) -> Result<usize> {
        let runtime = &self.service.runtime;
        let has_one_model =
            async || runtime.usage(&Place::device(0)).is_ok_and(|it| it.live() == 4 * CLASSES * FEATURES);
        until("old weights and batches are freed", has_one_model).await?;
        runtime.trim().await;
        Ok(HEAP.stats().bytes_allocated.saturating_sub(HEAP.stats().bytes_deallocated))
    }

    async fn load_and_swaps(&self) -> Result {
        let mut heap = Vec::new();
        for version in 1..=ROUNDS {
            self.round(version).await?;
            heap.push(self.settled_heap().await?);
        }
        let (early, late) = (heap[2], heap[heap.len() - 1]);
        println!("{ROUNDS} swaps under load; the heap went from {early} to {late} bytes");
        require(late < early + HEAP_SLACK, "memory stays flat")?;

        std::fs::File::options().write(true).open(&self.file)?.set_len(1000)?;
        require(self.status("POST /reload", &[], 0).await? == 500, "a file that is cut is refused")?;
        require(receive(self.send_row(1).await?).await?.1 == expected(1, ROUNDS), "the old weights stay")?;
        require(self.status("POST /score", b"odd", 3).await? == 400, "a short body is refused")
    }

    async fn overload_and_shutdown(self) -> Result<Report> {
        let (service, mut queued) = (Arc::clone(&self.service), Vec::new());
        let (stall, batcher) = (service.model.write().await, &service.batcher);
        // Batches in flight take some, and then the queue fills.
        while batcher.waiting() < QUEUE {
            queued.push(self.send_row(0).await?);
            sleep(Duration::from_millis(1)).await;
        }
        require(receive(self.send_row(0).await?).await?.0 == 503, "a full queue answers 503")?;
        require(self.status("GET /health", &[], 0).await? == 200, "an overloaded service is healthy")?;
        drop(queued);
        until("clients that leave give up their places", async || batcher.waiting() == 0).await?;

        let last = self.send_row(2).await?;
        until("a request waits", async || batcher.waiting() == 1).await?;
        drop(self.stop);
        until("it stops listening", async || TcpStream::connect(self.address).await.is_err()).await?;
        drop(stall);
        require(
            receive(last).await? == (200, expected(2, ROUNDS)),
            "a request that is under way is answered",
        )?;
        self.serving.await?
    }

    async fn deadlines(self) -> Result {
        let stall = self.service.model.write().await;
        require(receive(self.send_row(0).await?).await?.0 == 504, "a late request answers 504")?;
        require(
            self.status("POST /score", b"slow", 4 * FEATURES).await? == 504,
            "so does a body that never ends",
        )?;
        drop(stall);
        Ok(())
    }
}

pub async fn run() -> Result {
    let folder = tempfile::tempdir()?;
    Server::start(folder.path().join("hasty.safetensors"), Duration::from_millis(50))
        .await?
        .deadlines()
        .await?;
    let server = Server::start(folder.path().join("model.safetensors"), PATIENCE).await?;
    server.load_and_swaps().await?;
    println!("{}", server.overload_and_shutdown().await?);
    Ok(())
}
