//! `serve.*`: what an inference service is made of.

mod batches;
mod last_layers;
#[cfg(feature = "safetensors")]
mod weights;

use crate::Result;
use crate::bench::Bench;

pub async fn run(bench: &mut Bench) -> Result {
    batches::run(bench).await?;
    #[cfg(feature = "safetensors")]
    weights::run(bench).await?;
    last_layers::run(bench).await
}
