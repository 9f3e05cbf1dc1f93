//! A latency-critical flow beside a batch job. A priority gets its kernels to the front of the queue, but they
//! still wait for one of the batch job's blocks to end. On SMs of their own they do not.

use std::time::{Duration, Instant};

use cutask::{Backend, BoxError, Data, Grid, Place, Priority, Runtime};

const RESERVED: u32 = 16;
/// The batch job fills its SMs this many times over, with blocks that take `BLOCK_TIME` each.
const WAVES: usize = 400;
const BLOCK_TIME: Duration = Duration::from_millis(1);
/// Requests are timed for this long, which the batch job outlasts.
const WINDOW: Duration = Duration::from_millis(300);
/// Together, these take all the threads of an SM.
const THREADS: usize = 512;
const BLOCKS_PER_SM: usize = 4;

cutask::kernel! {
    /// Each block is busy for `nanos`, and then adds one to its own counter.
    // SAFETY: for any grid and arguments, the source stays inside `counters`.
    unsafe fn work(nanos: u64, counters: &mut [u32]);
    cuda = r#"
        __device__ unsigned long long now() {
            unsigned long long nanos;
            asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanos));
            return nanos;
        }

        __global__ void work(unsigned long long nanos, unsigned* counters, size_t n) {
            for (unsigned long long start = now(); now() - start < nanos;) {}
            if (threadIdx.x == 0 && blockIdx.x < n) counters[blockIdx.x] += 1;
        }"#;
    host = |nanos, counters| {
        for counter in counters {
            let start = Instant::now();
            while start.elapsed() < Duration::from_nanos(nanos) {}
            *counter += 1;
        }
    };
}

/// Serves requests one after another at `place`, and returns the time of each.
async fn serve(runtime: &Runtime, place: &Place) -> Result<Vec<Duration>, BoxError> {
    let flow = runtime.flow().on(place.clone()).priority(Priority::High);
    let (served, opened, mut times) = (Data::zeros(1)?, Instant::now(), Vec::new());
    while times.is_empty() || opened.elapsed() < WINDOW {
        let start = Instant::now();
        flow.launch(work(0, &served), Grid::new(1, 32))?.await?;
        times.push(start.elapsed());
    }
    assert_eq!(served.read().await?[0] as usize, times.len());
    Ok(times)
}

/// The same, while a batch job fills `others`.
async fn serve_beside(runtime: &Runtime, place: &Place, others: &Place) -> Result<Vec<Duration>, BoxError> {
    let device = runtime.device_of(others)?;
    // A twin does one block at a time.
    let wave =
        if device.backend() == Backend::Cuda { device.processors() as usize * BLOCKS_PER_SM } else { 1 };
    let (flow, done) = (runtime.flow().on(others.clone()), Data::zeros(WAVES * wave)?);
    flow.prefetch(&done)?.await?;
    flow.launch(work(BLOCK_TIME.as_nanos() as u64, &done), Grid::new(done.len(), THREADS))?;
    let times = serve(runtime, place).await?;
    assert!(done.read().await?.iter().all(|&count| count == 1));
    Ok(times)
}

fn print(name: &str, mut times: Vec<Duration>) {
    times.sort();
    let (count, [median, p99]) = (times.len(), [50, 99].map(|percent| times[times.len() * percent / 100]));
    println!("{name:<34}{median:>10.1?}{p99:>10.1?}{count:>10}");
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let runtime = Runtime::new().await?;
    let (whole, split) = (Place::device(0), runtime.split(0, 1, RESERVED).await?);
    let (reserved, rest) =
        (&split.groups()[0], split.rest().ok_or("the GPU has no SMs left for a batch job")?);
    // Loading a kernel later would wait for the batch job.
    runtime.prepare(work::kernel()).await?;

    if runtime.backend() == Backend::Cuda {
        let sms = |place| runtime.device_of(place).map(|device| device.processors());
        println!("{} SMs are reserved, and {} are left for the batch job.", sms(reserved)?, sms(rest)?);
    } else {
        println!("On the CPU nothing is reserved, so the last two rows measure the same thing.");
    }
    println!("\n{:<34}{:>10}{:>10}{:>10}", "latency", "median", "p99", "requests");
    print("alone", serve(&runtime, reserved).await?);
    print("beside the batch job", serve_beside(&runtime, &whole, &whole).await?);
    print("beside it, with the reservation", serve_beside(&runtime, reserved, rest).await?);

    println!("\n{}", runtime.shutdown().await?);
    Ok(())
}
