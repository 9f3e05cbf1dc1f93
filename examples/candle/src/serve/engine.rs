//! Two ways to run a batch.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use anyhow::Result;
use candle_core::{Device, Tensor};
use cutask::Runtime;
use cutask::candle::{Forward, Runner};
use tokio::task::spawn_blocking;

use super::model::{Model, padded};
use super::{Files, MAX_TEXTS, Tokens, Vector};

/// The rows and lengths that batches are padded to. Padding costs as much as text, so the steps are small.
const ROWS: [usize; 6] = [1, 4, 8, 16, 24, MAX_TEXTS];
const LENGTHS: [usize; 9] = [16, 24, 32, 48, 64, 96, 128, 192, 256];

pub trait Engine: Send + 'static {
    /// A vector for each text.
    fn embed(&mut self, texts: Vec<Tokens>) -> impl Future<Output = Result<Vec<Vector>>> + Send;
}

type Pass = Forward<(Tensor, Tensor), Tensor>;

/// Replays one graph for each bucket of shapes.
pub struct Replayed {
    runner: Runner,
    model: Arc<Model>,
    max_tokens: usize,
    passes: HashMap<(usize, usize), Pass>,
}

impl Replayed {
    pub async fn load(runtime: &Runtime, files: &Files) -> Result<Self> {
        let (runner, max_tokens, files) = (Runner::new(runtime).await?, files.max_tokens(), files.clone());
        let model = Arc::new(runner.run(move |device| Model::load(&files, device)).await?);
        let mut engine = Self { runner: runner.timed(), model, max_tokens, passes: HashMap::new() };
        // No request should wait for a capture. On the CPU there is nothing to gain, and warming up is slow.
        if !engine.runner.device().is_cpu() {
            for shape in ROWS.into_iter().flat_map(|rows| LENGTHS.map(|len| (rows, len.min(max_tokens)))) {
                engine.pass(shape).await?;
            }
        }
        Ok(engine)
    }

    async fn pass(&mut self, shape: (usize, usize)) -> Result<&Pass> {
        Ok(match self.passes.entry(shape) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let (model, example) = (Arc::clone(&self.model), padded(&[], shape, &Device::Cpu)?);
                // SAFETY: the closure shares the model, which never changes, and nobody else has the runner.
                new.insert(unsafe { self.runner.capture(example, move |batch| model.forward(batch)) }.await?)
            }
        })
    }
}

impl Engine for Replayed {
    async fn embed(&mut self, texts: Vec<Tokens>) -> Result<Vec<Vector>> {
        let bucket = |sizes: &[usize], size| sizes.iter().copied().find(|&it| it >= size).unwrap_or(size);
        let len = longest(&texts);
        let shape = (bucket(&ROWS, texts.len()), bucket(&LENGTHS, len).min(self.max_tokens).max(len));
        let batch = padded(&texts, shape, &Device::Cpu)?;
        let vectors = self.pass(shape).await?.replay_to_host(batch);
        Ok(vectors.await?.narrow(0, 0, texts.len())?.to_vec2()?)
    }
}

/// Plain candle in `spawn_blocking`, to compare with. It pads only to the longest text.
#[derive(Clone)]
pub struct Eager {
    device: Device,
    model: Arc<Model>,
}

impl Eager {
    pub async fn load(files: &Files, device: Device) -> Result<Self> {
        let files = files.clone();
        spawn_blocking(move || {
            let model = Arc::new(Model::load(&files, &device)?);
            // The weights went up on this thread's stream, and other threads will read them.
            device.synchronize()?;
            Ok(Self { device, model })
        })
        .await?
    }
}

impl Engine for Eager {
    async fn embed(&mut self, texts: Vec<Tokens>) -> Result<Vec<Vector>> {
        let Self { device, model } = self.clone();
        let shape = (texts.len(), longest(&texts));
        Ok(spawn_blocking(move || model.forward(padded(&texts, shape, &device)?)?.to_vec2()).await??)
    }
}

fn longest(texts: &[Tokens]) -> usize {
    texts.iter().map(Vec::len).max().unwrap_or(0)
}
