//! What an inference service is made of.

mod batcher;
#[cfg(feature = "metrics")]
mod metrics;
mod owners;
mod times;
#[cfg(feature = "safetensors")]
mod weights;
