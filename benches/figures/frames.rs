//! `real.pipeline`: the `pipeline` example's GPU stage on decoded frames, over a synchronous cudarc loop.

#[path = "../../examples/pipeline/kernels.rs"]
mod stage;

use std::sync::Arc;
use std::time::Instant;

use cudarc::driver::{CudaFunction, CudaSlice, CudaStream, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::compile_ptx;
use cutask::{Data, Runtime};
use futures::{TryStreamExt, stream};

use crate::Result;
use crate::bare::Bare;
use crate::bench::Bench;
use crate::figure::{Figure, ROUNDS};
use crate::kernels::check;

const NAME: &str = "real.pipeline";
const WIDTH: usize = 3840;
const HEIGHT: usize = 2160;
const PIXELS: usize = WIDTH * HEIGHT;
const FRAMES: usize = 32;
const IN_FLIGHT: usize = 8;

pub async fn run(bench: &mut Bench) -> Result {
    let Some(bare) = bench.on_gpu(NAME) else { return Ok(()) };
    stage::prepare(&bench.runtime).await?;
    let (mut plain, mut figure) = (Plain::new(&bare)?, Figure::new(NAME, "images/s"));
    // Faint, so that few edges are clamped.
    let noise: Vec<_> = std::iter::repeat_with(|| fastrand::u8(..64)).take(3 * PIXELS + FRAMES).collect();
    let rate = |start: Instant| FRAMES as f64 / start.elapsed().as_secs_f64();
    for _ in 0..ROUNDS {
        let (frames, start) = (decode(&noise), Instant::now());
        let expected = frames.iter().map(|rgb| plain.process(rgb)).collect::<Result<Vec<_>>>()?;
        figure.baseline(rate(start));

        let start = Instant::now();
        let found = pipelined(&bench.runtime, frames).await?;
        figure.ours(rate(start));
        check(NAME, found == expected && found[0] != found[1])?;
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

/// The baseline, which allocates nothing for a frame.
struct Plain {
    stream: Arc<CudaStream>,
    kernels: [CudaFunction; 2],
    buffers: [CudaSlice<u8>; 3],
    edges: Vec<u8>,
}

impl Plain {
    fn new(bare: &Bare) -> Result<Self> {
        // NVRTC has no headers of its own.
        let source = stage::SOURCE.replace("#include <stdint.h>", "typedef unsigned char uint8_t;");
        let (module, stream) = (bare.context.load_module(compile_ptx(source)?)?, bare.context.new_stream()?);
        let kernels = [module.load_function("grey")?, module.load_function("sobel")?];
        let buffers =
            [stream.alloc_zeros(3 * PIXELS)?, stream.alloc_zeros(PIXELS)?, stream.alloc_zeros(PIXELS)?];
        Ok(Self { stream, kernels, buffers, edges: vec![0; PIXELS] })
    }

    fn process(&mut self, frame: &[u8]) -> Result<Vec<u8>> {
        let Self { stream, kernels: [grey, sobel], buffers: [rgb, levels, edges], .. } = self;
        let grid = LaunchConfig {
            grid_dim: (PIXELS as u32 / 256, 1, 1),
            block_dim: (256, 1, 1),
            shared_mem_bytes: 0,
        };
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
        stream.memcpy_dtoh(&*edges, &mut self.edges)?;
        stream.synchronize()?;
        Ok(sample(&self.edges))
    }
}
