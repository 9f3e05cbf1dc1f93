//! The peer that is plain cudarc: its event tracking orders streams, and `spawn_blocking` waits.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cudarc::driver::{CudaFunction, CudaSlice, CudaStream, LaunchConfig, PushKernelArg};

use crate::Result;
use crate::bare::Bare;
use crate::figure::{micros, micros_each};
use crate::kernels::{WORDS, bumped, check};
use crate::pattern::{self, COLUMNS, Step};

const ONE_THREAD: LaunchConfig =
    LaunchConfig { grid_dim: (1, 1, 1), block_dim: (1, 1, 1), shared_mem_bytes: 0 };

/// By the number of inputs.
pub type Mixers = Arc<[CudaFunction; 4]>;

pub fn load(bare: &Bare) -> Result<Mixers> {
    let module = bare.context.load_module(bare.ptx.clone())?;
    let find = |name| module.load_function(name);
    Ok(Arc::new([find("bump")?, find("bump")?, find("mix2")?, find("mix3")?]))
}

async fn finished(streams: Vec<Arc<CudaStream>>) -> Result {
    Ok(tokio::task::spawn_blocking(move || streams.iter().try_for_each(|stream| stream.synchronize()))
        .await??)
}

/// Microseconds per task, with a stream for each column.
pub async fn tasks(bare: &Bare, mixers: &Mixers, tasks: &[Step], nanos: u64) -> Result<f64> {
    let streams: Vec<_> =
        (0..COLUMNS).map(|_| bare.context.new_stream()).collect::<std::result::Result<_, _>>()?;
    let mut buffers = Vec::new();
    for (first, stream) in pattern::initial().into_iter().zip(streams.iter().cycle()) {
        buffers.push(Some(stream.clone_htod(&[first; WORDS])?));
    }
    finished(streams.clone()).await?;

    let start = Instant::now();
    for Step { column, output, inputs } in tasks {
        let mut written = buffers[*output].take().ok_or("a buffer is missing")?;
        let mut launch = streams[*column].launch_builder(&mixers[inputs.len()]);
        launch.arg(&nanos).arg(&mut written).arg(&WORDS);
        for input in inputs.iter().flat_map(|&input| &buffers[input]) {
            launch.arg(input).arg(&WORDS);
        }
        // SAFETY: the arguments are the kernel's, and it stays within its buffers.
        unsafe { launch.launch(ONE_THREAD) }?;
        buffers[*output] = Some(written);
    }
    finished(streams.clone()).await?;
    let time = micros_each(start, tasks.len());

    // Its tracking keeps only the latest reader of a buffer, so with several it can really be wrong.
    for (buffer, expected) in buffers.iter().flatten().zip(pattern::expected(tasks, 1)) {
        check("cudarc's event tracking", streams[0].clone_dtoh(buffer)?[0] == expected)?;
    }
    Ok(time)
}

/// One client, which launches a kernel and awaits it.
pub struct Client {
    mixers: Mixers,
    stream: Arc<CudaStream>,
    buffer: CudaSlice<u32>,
    trips: usize,
}

impl Client {
    pub fn new(bare: &Bare, mixers: &Mixers) -> Result<Self> {
        let stream = bare.context.new_stream()?;
        Ok(Self { mixers: Arc::clone(mixers), buffer: stream.alloc_zeros(WORDS)?, stream, trips: 0 })
    }

    pub async fn round_trips(&mut self, count: usize) -> Result {
        for _ in 0..count {
            self.launch(0)?;
            let stream = Arc::clone(&self.stream);
            tokio::task::spawn_blocking(move || stream.synchronize()).await??;
        }
        self.trips += count;
        Ok(())
    }

    fn launch(&mut self, nanos: u64) -> Result {
        let mut launch = self.stream.launch_builder(&self.mixers[0]);
        // SAFETY: the arguments are the kernel's, and it stays within its buffer.
        unsafe { launch.arg(&nanos).arg(&mut self.buffer).arg(&WORDS).launch(ONE_THREAD) }?;
        Ok(())
    }

    pub fn check(&self) -> Result {
        check("cudarc", self.stream.clone_dtoh(&self.buffer)?[0] == bumped(self.trips))
    }
}

/// The longest round trip of one client, in microseconds, while others each run a chain of long kernels.
pub async fn beside_busy(
    bare: &Bare,
    mixers: &Mixers,
    [chains, links]: [usize; 2],
    link: Duration,
) -> Result<f64> {
    let mut others = Result::<Vec<_>>::from_iter((0..chains).map(|_| Client::new(bare, mixers)))?;
    let (mut client, mut longest) = (Client::new(bare, mixers)?, Duration::ZERO);
    for other in &mut others {
        (0..links).try_for_each(|_| other.launch(link.as_nanos() as u64))?;
        other.trips += links;
    }
    let busy = tokio::spawn(finished(others.iter().map(|it| Arc::clone(&it.stream)).collect()));
    while !busy.is_finished() {
        let start = Instant::now();
        client.round_trips(1).await?;
        longest = longest.max(start.elapsed());
    }
    busy.await??;
    others.iter().chain([&client]).try_for_each(Client::check).map(|()| micros(longest))
}
