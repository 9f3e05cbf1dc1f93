//! The benchmark's workloads on NVIDIA's `cuda-async`. `benches/figures/peers.rs` has the protocol.

use std::sync::Arc;
use std::time::Instant;

use cuda_async::device_context::{global_policy, with_device};
use cuda_async::futures::future::try_join_all;
use cuda_async::launch::{AsyncKernelLaunch, AsyncKernelLaunchBuilder};
use cuda_async::prelude::{DeviceOp, DeviceOpVec};
use cuda_core::{DeviceBuffer, Function, LaunchConfig};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const KERNELS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/kernels.fatbin"));
const ONE_THREAD: LaunchConfig =
    LaunchConfig { grid_dim: (1, 1, 1), block_dim: (1, 1, 1), shared_mem_bytes: 0 };
const COLUMNS: usize = 8;
const WORDS: usize = 256;
const TRIPS: usize = 2000;
const CLIENTS: usize = 1000;
const TRIPS_EACH: usize = 20;

/// A buffer on the device, and the kernel that bumps it.
struct Client {
    bump: Arc<Function>,
    buffer: DeviceBuffer<u32>,
}

impl Client {
    fn several(count: usize) -> Result<Vec<Self>> {
        // The copy is aligned, as the driver requires.
        let image = Vec::from(KERNELS);
        let module = with_device(0, |device| device.load_module_from_image(&image))??;
        let (bump, stream) = (Arc::new(module.load_function("bump")?), global_policy(0)?.next_stream()?);
        let client =
            |_| Ok(Self { bump: Arc::clone(&bump), buffer: DeviceBuffer::from_host(&stream, &[0; WORDS])? });
        (0..count).map(client).collect()
    }

    /// # Safety
    /// Without `lease`, an earlier launch of the same submission must have taken one.
    unsafe fn launch(&self, nanos: u64, lease: bool) -> AsyncKernelLaunch<'static> {
        let mut launch = AsyncKernelLaunchBuilder::new(Arc::clone(&self.bump));
        launch.push_args((nanos, self.buffer.cu_deviceptr(), self.buffer.len()));
        if lease {
            launch.retain_buffer(self.buffer.storage().clone(), true);
        }
        // SAFETY: these are `bump`'s arguments, it touches one element, and a lease keeps the buffer ours.
        unsafe { launch.finalize_unchecked(ONE_THREAD) }
    }

    /// Launches that run in order on one stream, as `then` would chain them.
    fn chain(&self, count: usize, nanos: u64) -> DeviceOpVec<()> {
        // SAFETY: the first takes the lease. One each would make cuda-async search thousands of them.
        let launches = (0..count).map(|index| unsafe { self.launch(nanos, index == 0) });
        DeviceOpVec::new(launches.map(DeviceOp::boxed).collect())
    }

    async fn round_trips(self, count: usize) -> Result<Self> {
        for _ in 0..count {
            // SAFETY: it takes a lease.
            unsafe { self.launch(0, true) }.await?;
        }
        Ok(self)
    }

    fn check(&self, bumps: usize) -> Result {
        let expected = (0..bumps).fold(0, |value: u32, _| value.wrapping_mul(3).wrapping_add(1));
        let values = self.buffer.to_host_vec(&*global_policy(0)?.next_stream()?)?;
        if values[0] == expected { Ok(()) } else { Err("a wrong result".into()) }
    }
}

fn micros_each(start: Instant, count: usize) -> f64 {
    start.elapsed().as_secs_f64() * 1e6 / count as f64
}

async fn graph(pattern: &str, steps: usize, nanos: u64) -> Result<f64> {
    let chains = match pattern {
        "chain" => 1,
        "independent" => COLUMNS,
        "stencil" | "butterfly" | "scattered" => return Err("it infers no dependencies from data".into()),
        _ => return Err("no such pattern".into()),
    };
    let (clients, length) = (Client::several(chains)?, steps * COLUMNS / chains);
    let start = Instant::now();
    try_join_all(clients.iter().map(|client| client.chain(length, nanos).into_future())).await?;
    let time = micros_each(start, steps * COLUMNS);
    clients.iter().try_for_each(|client| client.check(length)).map(|()| time)
}

async fn round_trip() -> Result<f64> {
    let client = Client::several(1)?.remove(0);
    let start = Instant::now();
    let client = client.round_trips(TRIPS).await?;
    let time = micros_each(start, TRIPS);
    client.check(TRIPS).map(|()| time)
}

async fn many() -> Result<f64> {
    let clients = Client::several(CLIENTS)?;
    let start = Instant::now();
    let clients =
        try_join_all(clients.into_iter().map(|client| tokio::spawn(client.round_trips(TRIPS_EACH)))).await?;
    let rate = 1e6 / micros_each(start, CLIENTS * TRIPS_EACH);
    clients.into_iter().try_for_each(|client| client?.check(TRIPS_EACH)).map(|()| rate)
}

async fn measure(figure: String) -> Result<f64> {
    match figure.split_once('.') {
        Some(("task", pattern)) => graph(pattern, 1000, 0).await,
        Some(("overlap", pattern)) => graph(pattern, 100, 100_000).await,
        Some(("wait", "round_trip")) => round_trip().await,
        Some(("wait", "many")) => many().await,
        _ => Err("no such figure".into()),
    }
}

fn main() -> Result {
    let workers = tokio::runtime::Builder::new_multi_thread().worker_threads(4).build()?;
    for figure in std::io::stdin().lines() {
        match workers.block_on(workers.spawn(measure(figure?))).unwrap_or_else(|panic| Err(panic.into())) {
            Ok(value) => println!("{value}"),
            Err(why) => println!("cuda-async: {}", why.to_string().lines().next().unwrap_or_default()),
        }
    }
    Ok(())
}
