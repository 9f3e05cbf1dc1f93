//! `graph.loop`, `graph.loop_by_hand` and `graph.dependent`: what the device pays between small kernels.

use std::ptr::null_mut;
use std::time::Instant;

use cudarc::driver::sys;
use cutask::{Condition, Data, Flow, Graph, LoopStatus};

use crate::Result;
use crate::bare::{Bare, Stream};
use crate::bare_graph::BareGraph;
use crate::bare_loop::BareLoop;
use crate::bench::Bench;
use crate::figure::{Figure, ROUNDS, micros_each};
use crate::gradients::System;
use crate::kernels::check;

const UNKNOWNS: usize = 10_000;
const ITERATIONS: usize = 1000;
/// Reaching it would take 5,000 iterations.
const GOAL: f64 = 1e-16;

const MAPS: usize = 500;
const REPLAYS: usize = 10;

cutask::map! {
    // SAFETY: the expression is plain arithmetic.
    unsafe fn next(x: [u32]) -> u32;
    cuda = "3 * x + 1";
}

pub async fn run(bench: &mut Bench) -> Result {
    let flow = bench.runtime.flow();
    if bench.on_gpu("graph.loop").is_some() {
        bench.record(against_eager(&flow).await?);
    }
    if let Some(bare) = bench.on_gpu("graph.loop_by_hand") {
        bench.record(against_hand(&flow, &bare).await?);
    }
    if let Some(bare) = bench.on_gpu("graph.dependent") {
        bench.record(dependent(&flow, &bare).await?);
    }
    Ok(())
}

struct Solver {
    system: System,
    graph: Graph,
    status: Data<LoopStatus>,
}

impl Solver {
    async fn new(flow: &Flow, stride: u32) -> Result<Self> {
        let (system, mut status) = (System::new(UNKNOWNS), None);
        let recording = flow.record(|flow| {
            let unsolved = Condition::above(system.square(), GOAL).every(stride);
            status = Some(flow.repeat_while(unsolved, ITERATIONS as u64, |flow| system.iterate(flow))?);
            Ok(())
        });
        let graph = recording.await?;
        Ok(Self { system, graph, status: status.ok_or("the loop was not recorded")? })
    }

    /// Microseconds per iteration.
    async fn time(&self, flow: &Flow) -> Result<f64> {
        self.system.restart(flow).await?;
        let start = Instant::now();
        flow.replay(&self.graph)?;
        let iterations = self.status.read().await?[0].iterations();
        let time = micros_each(start, ITERATIONS);
        check(
            "the device's loop",
            iterations == ITERATIONS as u64 && self.system.is_after(ITERATIONS).await?,
        )?;
        Ok(time)
    }
}

async fn against_eager(flow: &Flow) -> Result<Figure> {
    let (solver, mut figure) = (Solver::new(flow, 1).await?, Figure::new("graph.loop", "us"));
    let system = &solver.system;
    for _ in 0..ROUNDS {
        system.restart(flow).await?;
        let start = Instant::now();
        for _ in 0..ITERATIONS {
            system.iterate(flow)?;
            if system.square().read().await?[0] <= GOAL {
                break;
            }
        }
        figure.baseline(micros_each(start, ITERATIONS));
        check("the eager loop", system.is_after(ITERATIONS).await?)?;
        figure.ours(solver.time(flow).await?);
    }
    Ok(figure)
}

async fn against_hand(flow: &Flow, bare: &Bare) -> Result<Figure> {
    let (solver, mut figure) = (Solver::new(flow, 8).await?, Figure::new("graph.loop_by_hand", "us"));
    let by_hand = BareLoop::new(bare, UNKNOWNS, GOAL)?;
    for _ in 0..ROUNDS {
        bare.bind()?;
        by_hand.restart(ITERATIONS)?;
        let start = Instant::now();
        by_hand.run()?;
        figure.baseline(micros_each(start, ITERATIONS));
        check("the baseline", by_hand.is_after(ITERATIONS)?)?;
        figure.ours(solver.time(flow).await?);
    }
    bare.bind().map(|()| figure)
}

/// The plain graph is the caller's own capture of the same maps, which has no dependent launches.
async fn dependent(flow: &Flow, bare: &Bare) -> Result<Figure> {
    let [ours, theirs] = [(); 2].map(|()| Data::from(vec![1; UNKNOWNS]));
    let chain = |flow: &Flow, x| (0..MAPS).try_for_each(|_| flow.map(next(x), x).map(drop));
    let graph = flow.record(|flow| chain(flow, &ours)).await?;
    flow.prefetch(&theirs)?.await?;

    bare.bind()?;
    let stream = Stream::new()?;
    // SAFETY: the stream is live, is in the flow's context, and outlives the flow on it.
    let captured = unsafe {
        sys::cuStreamBeginCapture_v2(stream.raw(), sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)
            .result()?;
        flow.on_stream(stream.raw().cast())?
    };
    chain(&captured, &theirs)?;
    let joined = captured.join().await?;
    bare.bind()?;
    // SAFETY: the stream is being captured, and the graph is ours.
    let plain = unsafe {
        let mut plain = null_mut();
        sys::cuStreamEndCapture(stream.raw(), &raw mut plain).result()?;
        BareGraph::of(plain)?
    };

    let mut figure = Figure::new("graph.dependent", "us");
    for _ in 0..ROUNDS {
        bare.bind()?;
        let start = Instant::now();
        (0..REPLAYS).try_for_each(|_| plain.launch(&stream)).and(stream.sync())?;
        figure.baseline(micros_each(start, REPLAYS * MAPS));
        let start = Instant::now();
        (0..REPLAYS).try_for_each(|_| flow.replay(&graph).map(drop))?;
        flow.fence().await?;
        figure.ours(micros_each(start, REPLAYS * MAPS));
    }
    // SAFETY: the graph's launches are all on this stream.
    unsafe { joined.launched(stream.raw().cast()) }?;
    let wanted = (0..ROUNDS * REPLAYS * MAPS).fold(1u32, |x, _| x.wrapping_mul(3).wrapping_add(1));
    for (what, x) in [("cutask", &ours), ("the baseline", &theirs)] {
        check(what, x.read().await?.iter().all(|&it| it == wanted))?;
    }
    bare.bind().map(|()| figure)
}
