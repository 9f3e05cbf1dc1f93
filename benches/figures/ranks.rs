//! `nccl.*`: a kernel and an all-reduce in turn, on one rank.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::time::Instant;

use cudarc::driver::sys;
use cutask::nccl::{Communicator, Id, Reduction};
use cutask::{Data, Flow, Grid, Task};
use libloading::Library;

use crate::Result;
use crate::bare::{Bare, Memory, Stream};
use crate::bare_graph::BareGraph;
use crate::bench::Bench;
use crate::figure::{Figure, ROUNDS, micros_each};
use crate::kernels::{WORDS, bump, bumped, check};

/// Those of a round. Each is a kernel and an all-reduce.
const PAIRS: usize = 2000;
const RECORDED: usize = 100;

type AllReduce = unsafe extern "C" fn(u64, u64, usize, c_int, c_int, usize, usize) -> c_int;

/// The same calls on one stream. Its communicator is never destroyed.
struct ByHand {
    all_reduce: AllReduce,
    communicator: usize,
    memory: [Memory; 2],
    stream: Stream,
}

fn ok(status: c_int) -> Result {
    if status == 0 { Ok(()) } else { Err(format!("NCCL failed with status {status}").into()) }
}

impl ByHand {
    /// It finds the copy of NCCL that cutask has loaded.
    fn new(bare: &Bare) -> Result<Self> {
        bare.bind()?;
        let (memory, mut communicator) = ([Memory::new(&[0; WORDS])?, Memory::new(&[0; WORDS])?], 0);
        // SAFETY: the library is never unloaded, the types are those of its header, and the pointer is to a local.
        let all_reduce = unsafe {
            let library = Box::leak(Box::new(Library::new("libnccl.so.2")?));
            let start = library
                .get::<unsafe extern "C" fn(*mut usize, c_int, *const c_void) -> c_int>("ncclCommInitAll")?;
            ok(start(&raw mut communicator, 1, std::ptr::null()))?;
            *library.get("ncclAllReduce")?
        };
        Ok(Self { all_reduce, communicator, memory, stream: Stream::new()? })
    }

    fn submit(&self, bare: &Bare, pairs: usize) -> Result {
        const UINT32: c_int = 3;
        const SUM: c_int = 0;
        (0..pairs).try_for_each(|turn| {
            let (x, out) = (&self.memory[turn % 2], &self.memory[1 - turn % 2]);
            self.stream.launch(bare.mixers[0], [1, 1], 0, [x])?;
            // SAFETY: both have that many words.
            ok(unsafe {
                (self.all_reduce)(
                    x.address,
                    out.address,
                    WORDS,
                    UINT32,
                    SUM,
                    self.communicator,
                    self.stream.0,
                )
            })
        })
    }

    fn capture(&self, bare: &Bare) -> Result<BareGraph> {
        let (mut graph, mode) = (null_mut(), sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED);
        // SAFETY: the stream is live, and the graph is not used again.
        unsafe {
            sys::cuStreamBeginCapture_v2(self.stream.raw(), mode).result()?;
            self.submit(bare, RECORDED)?;
            sys::cuStreamEndCapture(self.stream.raw(), &raw mut graph).result()?;
            BareGraph::of(graph)
        }
    }
}

pub async fn run(bench: &mut Bench) -> Result {
    let [chain, replay] =
        ["nccl.chain", "nccl.replay"].map(|name| bench.on_gpu(name).map(|bare| (name, bare)));
    if chain.is_none() && replay.is_none() {
        return Ok(());
    }
    let builder = Communicator::builder(Id::new(&bench.runtime).await?, 0, 1);
    // SAFETY: there is no other rank to disagree with.
    let (ranks, flow) = (unsafe { builder.connect(&bench.runtime) }.await?, bench.runtime.flow());
    for ((name, bare), records) in chain.into_iter().zip([false]).chain(replay.into_iter().zip([true])) {
        let (by_hand, data) = (ByHand::new(&bare)?, [Data::zeros(WORDS)?, Data::zeros(WORDS)?]);
        let pair = |flow: &Flow, turn: usize| -> cutask::Result<Task> {
            flow.launch(bump(0, &data[turn % 2]), Grid::new(1, 1))?;
            ranks.all_reduce(flow, &data[turn % 2], &data[1 - turn % 2], Reduction::Sum)
        };
        let pairs = |flow: &Flow, count| (0..count).try_for_each(|turn| pair(flow, turn).map(drop));
        let graphs = match records {
            true => Some((by_hand.capture(&bare)?, flow.record(|flow| pairs(flow, RECORDED)).await?)),
            false => None,
        };
        let mut figure = Figure::new(name, "us");
        for _ in 0..ROUNDS {
            bare.bind()?;
            let start = Instant::now();
            match &graphs {
                Some((graph, _)) => (0..PAIRS / RECORDED).try_for_each(|_| graph.launch(&by_hand.stream))?,
                None => by_hand.submit(&bare, PAIRS)?,
            }
            by_hand.stream.sync()?;
            figure.baseline(micros_each(start, PAIRS));
            let start = Instant::now();
            match &graphs {
                Some((_, graph)) => (0..PAIRS / RECORDED).try_for_each(|_| flow.replay(graph).map(drop))?,
                None => pairs(&flow, PAIRS)?,
            }
            flow.fence().await?;
            figure.ours(micros_each(start, PAIRS));
        }
        let (ours, expected) = (data[0].read().await?[0], bumped(ROUNDS * PAIRS));
        bare.bind()?;
        check(name, ours == expected && by_hand.stream.first(&by_hand.memory[0])? == expected)?;
        bench.record(figure);
    }
    Ok(ranks.close().await?)
}
