//! `real.pipeline` and `service.pipeline`: the `pipeline` example's GPU stage on decoded frames, over a synchronous
//! cudarc loop and over a pipeline that is written by hand.

#[path = "../../examples/pipeline/kernels.rs"]
mod stage;

use std::sync::Arc;
use std::time::Instant;

use cudarc::driver::{CudaFunction, CudaSlice, CudaStream, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::compile_ptx;
use cutask::{Data, Runtime};
use futures::{TryStreamExt, stream};

use crate::Result;
use crate::bare::{Bare, Pinned};
use crate::bench::Bench;
use crate::figure::{Figure, ROUNDS};
use crate::kernels::check;

const WIDTH: usize = 3840;
const HEIGHT: usize = 2160;
const PIXELS: usize = WIDTH * HEIGHT;
const FRAMES: usize = 32;
const IN_FLIGHT: usize = 8;

pub async fn run(bench: &mut Bench) -> Result {
    compare(bench, "real.pipeline", Plain::one_by_one).await?;
    compare(bench, "service.pipeline", Plain::overlapped).await
}

type Samples = Vec<Vec<u8>>;

async fn compare(
    bench: &mut Bench,
    name: &str,
    baseline: fn(&mut Plain, &[Vec<u8>]) -> Result<Samples>,
) -> Result {
    let Some(bare) = bench.on_gpu(name) else { return Ok(()) };
    stage::prepare(&bench.runtime).await?;
    let (mut plain, mut figure) = (Plain::new(&bare)?, Figure::new(name, "images/s"));
    // Faint, so that few edges are clamped.
    let noise: Vec<_> = std::iter::repeat_with(|| fastrand::u8(..64)).take(3 * PIXELS + FRAMES).collect();
    let rate = |start: Instant| FRAMES as f64 / start.elapsed().as_secs_f64();
    for _ in 0..ROUNDS {
        let (frames, start) = (decode(&noise), Instant::now());
        let expected = baseline(&mut plain, &frames)?;
        figure.baseline(rate(start));

        let start = Instant::now();
        let found = pipelined(&bench.runtime, frames).await?;
        figure.ours(rate(start));
        check(name, found == expected && found[0] != found[1])?;
    }
    bench.record(figure);
    Ok(())
}

/// Different frames in ordinary memory, as a decoder leaves them.
fn decode(noise: &[u8]) -> Vec<Vec<u8>> {
    std::thread::scope(|scope| {
        let threads: Vec<_> =
            (0..FRAMES).map(|at| scope.spawn(move || noise[at..][..3 * PIXELS].to_vec())).collect();
        threads.into_iter().flat_map(|thread| thread.join()).collect()
    })
}

/// Stands in for the encoder, and takes next to no time.
fn sample(edges: &[u8]) -> Vec<u8> {
    edges.iter().step_by(8191).copied().collect()
}

async fn pipelined(runtime: &Runtime, frames: Vec<Vec<u8>>) -> cutask::Result<Vec<Vec<u8>>> {
    let samples = runtime.pipeline(stream::iter(frames), IN_FLIGHT, |flow, rgb: Vec<u8>| async move {
        let edges = stage::find_edges(&flow, &Data::from(rgb), WIDTH, HEIGHT)?;
        flow.host_blocking(edges.read(), |edges| sample(&edges))?.await
    })?;
    samples.try_collect().await
}

/// The baselines, which allocate nothing for a frame.
struct Plain {
    kernels: [CudaFunction; 2],
    lanes: Vec<Lane>,
    edges: Vec<u8>,
}

/// A stream with its buffers on the device, and its pinned ones for a frame and its edges.
struct Lane {
    stream: Arc<CudaStream>,
    buffers: [CudaSlice<u8>; 3],
    staging: [Pinned; 2],
}

impl Plain {
    fn new(bare: &Bare) -> Result<Self> {
        // NVRTC has no headers of its own.
        let source = stage::SOURCE.replace("#include <stdint.h>", "typedef unsigned char uint8_t;");
        let module = bare.context.load_module(compile_ptx(source)?)?;
        let kernels = [module.load_function("grey")?, module.load_function("sobel")?];
        let lane = |_| {
            let stream = bare.context.new_stream()?;
            let buffers =
                [stream.alloc_zeros(3 * PIXELS)?, stream.alloc_zeros(PIXELS)?, stream.alloc_zeros(PIXELS)?];
            Ok(Lane { stream, buffers, staging: [Pinned::new(3 * PIXELS / 4)?, Pinned::new(PIXELS / 4)?] })
        };
        Ok(Self { kernels, lanes: (0..3).map(lane).collect::<Result<_>>()?, edges: vec![0; PIXELS] })
    }

    fn one_by_one(&mut self, frames: &[Vec<u8>]) -> Result<Samples> {
        let Self { kernels, lanes, edges } = self;
        let Lane { stream, buffers, .. } = &mut lanes[0];
        let process = |frame: &Vec<u8>| {
            submit(stream, kernels, buffers, frame, edges)?;
            stream.synchronize()?;
            Ok(sample(edges))
        };
        frames.iter().map(process).collect()
    }

    /// Each of three streams takes a frame in turn, once its last one is down.
    fn overlapped(&mut self, frames: &[Vec<u8>]) -> Result<Samples> {
        let (count, mut samples) = (self.lanes.len(), Vec::new());
        for at in 0..frames.len() + count {
            let Lane { stream, buffers, staging } = &mut self.lanes[at % count];
            let [rgb, edges] = staging.each_mut().map(|it| bytemuck::cast_slice_mut::<_, u8>(it.words()));
            stream.synchronize()?;
            samples.extend((at >= count).then(|| sample(edges)));
            if let Some(frame) = frames.get(at) {
                rgb.copy_from_slice(frame);
                submit(stream, &self.kernels, buffers, rgb, edges)?;
            }
        }
        Ok(samples)
    }
}

/// Puts a frame's upload, kernels and download on the stream.
fn submit(
    stream: &Arc<CudaStream>,
    [grey, sobel]: &[CudaFunction; 2],
    [rgb, levels, edges]: &mut [CudaSlice<u8>; 3],
    frame: &[u8],
    out: &mut [u8],
) -> Result {
    let grid =
        LaunchConfig { grid_dim: (PIXELS as u32 / 256, 1, 1), block_dim: (256, 1, 1), shared_mem_bytes: 0 };
    stream.memcpy_htod(frame, rgb)?;
    // SAFETY: the arguments are the kernels', with the lengths of the buffers.
    unsafe {
        stream
            .launch_builder(grey)
            .arg(&*rgb)
            .arg(&(3 * PIXELS))
            .arg(&mut *levels)
            .arg(&PIXELS)
            .launch(grid)?;
        let mut launch = stream.launch_builder(sobel);
        launch.arg(&WIDTH).arg(&*levels).arg(&PIXELS).arg(&mut *edges).arg(&PIXELS).launch(grid)?;
    }
    Ok(stream.memcpy_dtoh(&*edges, out)?)
}
