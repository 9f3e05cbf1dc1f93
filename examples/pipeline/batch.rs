//! Takes a folder's images through the stages, several at a time.

use std::num::NonZero;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::thread::available_parallelism;
use std::time::{Duration, Instant};
use std::{fmt, fs};

use cutask::{Data, Flow, Runtime};
use futures::{StreamExt, stream};
use indicatif::{ProgressBar, ProgressStyle};
use tokio::task::spawn_blocking;

use crate::budget::Budget;
use crate::codec::{self, Encoded};
use crate::output::Output;
use crate::plan::{Job, Plan};
use crate::{Result, kernels};

/// A folder of images, ready to be processed.
pub struct Batch {
    jobs: Vec<Job>,
    output: Arc<Output>,
    // An image takes from these in this order, so that two images never wait for each other.
    file_bytes: Budget,
    pixels: Budget,
}

impl Batch {
    /// Lists the inputs and makes the output folder. It blocks.
    pub fn open(in_dir: &Path, out_dir: &Path) -> Result<Self> {
        let Plan { jobs, ignored } =
            Plan::scan(in_dir).map_err(|why| format!("cannot read {}: {why}", in_dir.display()))?;
        if ignored > 0 {
            eprintln!("Ignoring subfolders, hidden files, and files not named as PNG or JPEG: {ignored}.");
        }
        if jobs.is_empty() {
            return Err(format!("there are no PNG or JPEG files in {}", in_dir.display()).into());
        }
        let output = Output::create(out_dir, in_dir, &jobs)
            .map_err(|why| format!("cannot write to {}: {why}", out_dir.display()))?;
        Ok(Self {
            jobs,
            output: Arc::new(output),
            file_bytes: Budget::new(256 << 20, 1 << 30, "bytes"),
            pixels: Budget::new(64 << 20, 256 << 20, "pixels"),
        })
    }

    /// Processes every image. Those that fail are named on standard error and counted.
    pub async fn run(&self, runtime: &Runtime) -> Result<Summary> {
        let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} images, {eta} left")?;
        let progress = ProgressBar::new(self.jobs.len() as u64).with_style(style);
        let mut summary = Summary::default();
        let start = Instant::now();

        // Enough to keep every core decoding or encoding while others wait for the disk or the GPU.
        let in_flight = 2 * available_parallelism().map_or(2, NonZero::get);
        let results =
            runtime.pipeline(stream::iter(&self.jobs), in_flight, |flow, job| self.process(flow, job))?;
        let mut results = pin!(results.zip(stream::iter(&self.jobs)));

        while let Some((result, job)) = results.next().await {
            // Unlike `println`, `suspend` also prints where the bar is hidden, such as in a log.
            let note = |note: String| progress.suspend(|| eprintln!("{}: {note}", job.input.display()));
            match result {
                Ok(pixels) => {
                    summary.written += 1;
                    summary.pixels += pixels;
                    if job.is_renamed() {
                        note(format!("written as {}, as another input has its name", job.output.display()));
                    }
                }
                Err(why) => {
                    summary.skipped += 1;
                    note(format!("skipped: {why}"));
                }
            }
            progress.inc(1);
        }
        progress.finish_and_clear();
        Ok(Summary { elapsed: start.elapsed(), ..summary })
    }

    /// Takes one image from file to file, and returns how many pixels it has.
    async fn process(&self, flow: Flow, job: &Job) -> Result<u64> {
        let file_share = self.file_bytes.take(regular_size(&tokio::fs::metadata(&job.input).await?)?).await?;
        let bytes = tokio::fs::read(&job.input).await?;
        let image = spawn_blocking(|| Encoded::new(bytes)).await??;

        let Encoded { width, height, .. } = image;
        let pixels = u64::from(width) * u64::from(height);
        let _pixel_share = self.pixels.take(pixels).await?;
        let rgb = Data::from(spawn_blocking(|| image.into_rgb()).await??).named("rgb");
        drop(file_share);

        // Nothing here waits or copies: the order and the transfers follow from the data used.
        let edges = kernels::find_edges(&flow, &rgb, width as usize, height as usize)?;
        // The kernel keeps the data for as long as it needs it.
        drop(rgb);
        let (output, name) = (self.output.clone(), job.output.clone());
        let saved = flow.host_blocking(edges.read(), move |edges| {
            output.write(&name, &codec::encode_grey(&edges, width, height)?)
        })?;
        saved.await??;
        Ok(pixels)
    }
}

/// Pipes and devices are refused, since reading one may never end.
fn regular_size(file: &fs::Metadata) -> Result<u64> {
    if file.is_file() { Ok(file.len()) } else { Err("it is not a regular file".into()) }
}

/// How a batch went.
#[derive(Default)]
pub struct Summary {
    pub written: usize,
    pub skipped: usize,
    pixels: u64,
    elapsed: Duration,
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = self.elapsed.as_secs_f64();
        write!(
            f,
            "{} of {} images written in {seconds:.2} s ({:.1} images/s, {:.1} megapixels/s)",
            self.written,
            self.written + self.skipped,
            self.written as f64 / seconds,
            self.pixels as f64 / 1e6 / seconds,
        )
    }
}
