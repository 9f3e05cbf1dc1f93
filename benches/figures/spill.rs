//! `ops.spill`: data that does not fit the memory budget.

use std::time::Instant;

use cutask::{Data, Flow, Grid, Runtime};

use crate::Result;
use crate::bare::{Bare, Memory, Pinned, Stream};
use crate::bench::Bench;
use crate::copies::{check_incremented, fill};
use crate::figure::{Figure, ROUNDS, micros_each};
use crate::kernels::{check, increment};

const ARRAYS: usize = 32;
const WORDS: usize = 8 << 20;
const BUDGET: usize = ARRAYS * WORDS * size_of::<u32>() / 4;
const SWEEPS: usize = 3;

pub async fn run(bench: &mut Bench) -> Result {
    let Some(bare) = bench.on_gpu("ops.spill") else { return Ok(()) };
    let runtime = Runtime::builder().memory_budget(BUDGET).build().await?;
    let arrays = (0..ARRAYS).map(|_| runtime.pinned(WORDS)).collect::<cutask::Result<Vec<_>>>()?;
    for array in &arrays {
        fill(&mut array.overwrite().await?);
    }
    let (mut by_hand, mut figure) = (ByHand::new(&bare)?, Figure::new("ops.spill", "us"));
    for _ in 0..ROUNDS {
        let before = moved(&runtime);
        figure.ours(sweeps(&runtime.flow(), &arrays).await?);
        let after = moved(&runtime);
        figure.baseline(by_hand.copy(&bare, [after[0] - before[0], after[1] - before[1]])?);
    }
    for array in &arrays {
        check_incremented("cutask", &array.read().await?, ROUNDS * SWEEPS)?;
    }
    // What the budget holds may stay from sweep to sweep, and the rest cannot.
    let uploaded = runtime.shutdown().await?.bytes_uploaded();
    check("the budget", uploaded >= (ROUNDS * SWEEPS * 3 * BUDGET) as u64)?;
    bench.record(figure);
    by_hand.check(&bare)
}

/// How many arrays have gone up, and down.
fn moved(runtime: &Runtime) -> [usize; 2] {
    let report = runtime.report();
    [report.bytes_uploaded(), report.bytes_downloaded()]
        .map(|bytes| bytes as usize / (WORDS * size_of::<u32>()))
}

/// Microseconds per sweep.
async fn sweeps(flow: &Flow, arrays: &[Data<u32>]) -> Result<f64> {
    let start = Instant::now();
    for _ in 0..SWEEPS {
        for array in arrays {
            flow.launch(increment(0, array), Grid::new(1024, 256))?;
        }
        flow.fence().await?;
    }
    Ok(micros_each(start, SWEEPS))
}

/// The copies up and the copies down, each with a stream and memory of their own.
struct ByHand {
    streams: [Stream; 2],
    memory: [Memory; 2],
    host: [Pinned; 2],
}

impl ByHand {
    fn new(bare: &Bare) -> Result<Self> {
        bare.bind()?;
        let mut host = [Pinned::new(ARRAYS * WORDS)?, Pinned::new(ARRAYS * WORDS)?];
        host[0].words().chunks_mut(WORDS).for_each(fill);
        let memory = [Memory::new(&vec![0; WORDS])?, Memory::new(&host[0].words()[..WORDS])?];
        Ok(Self { streams: [Stream::new()?, Stream::new()?], memory, host })
    }

    /// Microseconds per sweep, for this many arrays up and down in all.
    fn copy(&mut self, bare: &Bare, [up, down]: [usize; 2]) -> Result<f64> {
        bare.bind()?;
        let Self { streams, memory, host: [source, target] } = self;
        let start = Instant::now();
        for turn in 0..up.max(down) {
            let at = turn % ARRAYS * WORDS;
            if turn < up {
                streams[0].upload(&memory[0], &source.words()[at..][..WORDS])?;
            }
            if turn < down {
                streams[1].download(&mut target.words()[at..][..WORDS], &memory[1])?;
            }
        }
        streams.iter().try_for_each(Stream::sync)?;
        Ok(micros_each(start, SWEEPS))
    }

    fn check(mut self, bare: &Bare) -> Result {
        bare.bind()?;
        let mut uploaded = vec![0; WORDS];
        self.streams[0].download(&mut uploaded, &self.memory[0]).and_then(|()| self.streams[0].sync())?;
        let mut arrays = self.host[1].words().chunks(WORDS).chain([&uploaded[..]]);
        arrays.try_for_each(|array| check_incremented("the baseline", array, 0))
    }
}
