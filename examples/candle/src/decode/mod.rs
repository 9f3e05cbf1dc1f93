//! Greedy generation, one token at a time: by replaying a captured step, and with plain candle.

mod model;

use anyhow::{Result, ensure};
use candle_core::{Context, DType, Device, Tensor};
use cutask::candle::{Forward, KvCache, Positions, Runner};
pub use model::{CONTEXT, Transformer, VOCABULARY};
use model::{HEAD_WIDTH, HEADS, LAYERS};

/// One graph that serves every position.
pub struct Decoder {
    /// All the caches have this one's capacity.
    cache: KvCache,
    step: Forward<(Tensor, Positions), Tensor>,
}

impl Decoder {
    /// Makes a runner, and captures the step of the model that `seed` gives.
    pub async fn new(runtime: &cutask::Runtime, seed: u64) -> Result<Self> {
        let runner = Runner::new(runtime).await?;
        let load = runner.run(move |device| {
            let cache = |_| KvCache::zeros((2, HEADS, CONTEXT, HEAD_WIDTH), 2, DType::F32, device);
            let caches = (0..LAYERS).map(cache).collect::<candle_core::Result<Vec<_>>>()?;
            // Shapes cannot change, so attention sees the whole cache, and each position has a mask for its future.
            let masks = ((Tensor::tril2(CONTEXT, DType::F32, device)? - 1.0)? * 1e30)?;
            Ok((Transformer::random(seed, device)?, caches, masks))
        });
        let (model, caches, masks) = load.await?;
        let cache = caches[0].clone();

        let step = move |(token, at): (Tensor, Positions)| {
            model.step(&token, at.tensor(), Some(&masks.index_select(at.tensor(), 0)?), |layer, pair| {
                caches[layer].write(&at, pair).map(|()| caches[layer].tensor().clone())
            })
        };
        let example = (Tensor::new(&[0u32], &Device::Cpu)?, cache.positions(0..1)?);
        // SAFETY: the closure owns all its tensors and keeps no new one, and nobody else has the runner.
        let step = unsafe { runner.capture(example, step) }.await?;
        Ok(Self { step, cache })
    }

    /// The prompt, continued to `len` tokens.
    pub async fn generate(&mut self, prompt: &[u32], len: usize) -> Result<Vec<u32>> {
        let mut tokens = checked(prompt, len)?;
        for position in 0..len - 1 {
            let token = Tensor::new(&[tokens[position]], &Device::Cpu)?;
            let next =
                self.step.replay_to_host((token, self.cache.positions(position..position + 1)?)).await?;
            if position + 1 == tokens.len() {
                tokens.extend(next.to_vec1::<u32>()?);
            }
        }
        Ok(tokens)
    }
}

/// Like [`Decoder::generate`], with candle's own cache and a launch for each operation. It blocks.
pub fn generate_eagerly(
    model: &Transformer,
    device: &Device,
    prompt: &[u32],
    len: usize,
) -> Result<Vec<u32>> {
    let mut tokens = checked(prompt, len)?;
    let mut caches: Vec<_> = (0..LAYERS).map(|_| candle_nn::kv_cache::Cache::new(2, CONTEXT)).collect();
    for position in 0..len - 1 {
        let (token, at) =
            (Tensor::new(&[tokens[position]], device)?, Tensor::new(&[position as u32], device)?);
        let next = model.step(&token, &at, None, |layer, pair| {
            caches[layer].append(pair)?;
            caches[layer].current_data()?.context("the cache is empty")
        })?;
        if position + 1 == tokens.len() {
            tokens.extend(next.to_vec1::<u32>()?);
        }
    }
    Ok(tokens)
}

fn checked(prompt: &[u32], len: usize) -> Result<Vec<u32>> {
    ensure!(!prompt.is_empty(), "the prompt needs a token");
    let given = prompt.len();
    ensure!((given..=CONTEXT).contains(&len), "the length is {len}, but must be from {given} to {CONTEXT}");
    // On a GPU, an index outside the embedding table would fail the device.
    ensure!(prompt.iter().all(|&token| (token as usize) < VOCABULARY), "tokens must be below {VOCABULARY}");
    Ok(prompt.to_vec())
}
