//! Many flows at once, with drops, timeouts, cancels, replays and too little memory.
//!
//! `CUTASK_SOAK_SECONDS` makes it run longer.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use cutask::{Builder, Data, ErrorKind, Flow, Graph, Grid, Place, Priority, Result, Runtime};
use fastrand::Rng;

use super::spy::Spy;
use super::support::kernels::{add, increment, sum};
use super::support::{PATIENCE, until, with_env};
use crate::reactor::Batching;

const FLOWS: usize = 1000;
const LEN: usize = 2048;
/// A quarter of what the flows hold.
const BUDGET: usize = FLOWS * LEN;

struct Service {
    runtime: Runtime,
    weights: Data<u32>,
    /// Adds two to its data.
    graph: (Graph, Data<u32>, std::sync::Mutex<()>),
    /// Those that ended with a checked result, and those that were given up.
    requests: [AtomicU64; 2],
}

impl Service {
    /// Submits some steps, and returns the data with what it has to hold.
    fn submit(&self, flow: &Flow, rng: &mut Rng) -> Result<(Data<u32>, u32)> {
        let mut value = rng.u32(..1000);
        let mut x = Data::from(vec![value; LEN]);
        for _ in 0..rng.usize(1..6) {
            value += match rng.u8(..6) {
                0 => {
                    let (graph, recorded, turn) = &self.graph;
                    let _turn = turn.lock().unwrap();
                    graph.bind(recorded, &x).and_then(|()| flow.replay(graph)).map(|_| 2)?
                }
                1 => {
                    let y = Data::unwritten(LEN)?;
                    flow.launch(sum(&x, &self.weights, &y), Grid::over(LEN))?;
                    x = y;
                    5
                }
                2 => flow
                    .host(x.write(), |mut x| async move { x.iter_mut().for_each(|x| *x += 3) })
                    .map(|_| 3)?,
                3 => [x.rows(..100)?, x.rows(100..)?]
                    .iter()
                    .try_for_each(|part| increment(flow, part).map(drop))
                    .map(|()| 1)?,
                4 => {
                    x = flow.get(&x, cutask::Select::step(.., -1))?;
                    0
                }
                _ => flow.launch(add(4, &x), Grid::over(LEN)).map(|_| 4)?,
            };
        }
        Ok((x, value))
    }

    async fn request(&self, rng: &mut Rng) -> Result<()> {
        let priority = [Priority::Low, Priority::Normal, Priority::Normal, Priority::High][rng.usize(..4)];
        let flow = self.runtime.flow().priority(priority).cancel_on_drop();
        let (x, value) = self.submit(&flow, rng)?;
        let (fate, patience) = (rng.u8(..8), Duration::from_micros(rng.u64(..20_000)));
        let read = match fate {
            0 => {
                flow.disarm();
                return Ok(());
            }
            1 => tokio::time::timeout(patience, x.read()).await.ok(),
            2 => {
                tokio::time::sleep(patience).await;
                flow.cancel();
                Some(x.read().await)
                    .filter(|read| !read.as_ref().is_err_and(|error| error.kind() == ErrorKind::Cancelled))
            }
            _ => Some(x.read().await),
        };
        self.requests[usize::from(read.is_none())].fetch_add(1, Relaxed);
        read.map_or(Ok(()), |read| {
            read.map(|x| assert!(x.iter().all(|&x| x == value), "{} for {value}", x[0]))
        })
    }

    /// Runs all flows for a time, and returns the threads that are no stream's and the resident KiB once they have ended.
    async fn run(self: &Arc<Self>, seed: usize, time: Duration) -> Result<[usize; 2]> {
        let end = Instant::now() + time;
        let users = (0..FLOWS).map(|user| {
            let (service, mut rng) = (Arc::clone(self), Rng::with_seed((seed * FLOWS + user) as u64));
            tokio::spawn(async move {
                loop {
                    service.request(&mut rng).await?;
                    if Instant::now() > end {
                        return Ok(());
                    }
                    tokio::task::yield_now().await;
                }
            })
        });
        futures::future::try_join_all(users).await.unwrap().into_iter().collect::<Result<()>>()?;
        let usage = || self.runtime.usage(&Place::default()).unwrap();
        // The weights and the graph's two inputs.
        until(|| self.runtime.counters().held() == 0 && usage().live() <= 3 * 4 * LEN).await;
        assert!(usage().peak() <= BUDGET);
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let memory = status.split_whitespace().skip_while(|&word| word != "VmRSS:").nth(1).unwrap();
        let threads = std::fs::read_dir("/proc/self/task").unwrap().flatten();
        let names = threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("comm")).ok());
        let (streams, others) = names.partition::<Vec<_>, _>(|name| name.trim() == "cutask-stream");
        // A stream of the CPU gets its thread on first use, which any phase's peak can bring.
        assert!(streams.len() <= crate::reactor::MOST_LANES, "{} stream threads", streams.len());
        Ok([others.len(), memory.parse().unwrap()])
    }
}

async fn soak(phase: Duration, builder: Builder) -> Result<()> {
    let events = Arc::<AtomicUsize>::default();
    let runtime = Spy::counting(Arc::clone(&events)).watch(builder).memory_budget(BUDGET).build().await?;
    let (weights, recorded) = (Data::from(vec![5; LEN]), Data::zeros(LEN)?);
    weights.freeze();
    let graph = runtime
        .flow()
        .record(|flow| increment(flow, &recorded).and(increment(flow, &recorded)).map(drop))
        .await?;
    let service = Arc::new(Service {
        runtime,
        weights,
        graph: (graph, recorded, Default::default()),
        requests: Default::default(),
    });
    let mut levels = Vec::new();
    for seed in 0..6 {
        let ran = tokio::time::timeout(phase + PATIENCE, service.run(seed, phase)).await;
        levels.push(ran.expect("the soak hangs")?);
    }
    let (report, [checked, given_up]) =
        (service.runtime.shutdown().await?, service.requests.each_ref().map(|count| count.load(Relaxed)));
    println!(
        "soak: {checked} results checked, {given_up} given up, {events:?} events; threads and KiB by phase: {levels:?}. {report}"
    );
    assert!(checked > FLOWS as u64 && given_up > 0 && report.bytes_downloaded() > 0);
    // Each lane fills its ring, and makes no more.
    assert!(events.load(Relaxed) <= crate::reactor::MOST_LANES * 256, "{events:?} events");
    // The first phases grow the pools.
    let ([threads, memory], [last_threads, last_memory]) = (levels[2], levels[5]);
    assert!(last_threads <= threads + 16 && last_memory <= memory + memory / 8 + (32 << 10), "{levels:?}");
    Ok(())
}

fn run(builder: Builder) {
    let seconds = std::env::var("CUTASK_SOAK_SECONDS").map_or(3, |seconds| seconds.parse().unwrap());
    let executor =
        tokio::runtime::Builder::new_multi_thread().worker_threads(4).enable_time().build().unwrap();
    executor.block_on(soak(Duration::from_secs(seconds) / 6, builder)).unwrap();
}

#[test]
fn a_thousand_flows_get_right_results_from_flat_resources() {
    with_env(&[], || run(Runtime::builder().batching(false)));
}

#[test]
fn a_thousand_flows_do_the_same_with_batching() {
    with_env(&[], || run(Runtime::builder().tweak(|it| it.batching = Some(Batching::BLIND))));
}
