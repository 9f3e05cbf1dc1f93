//! A service that turns text into embeddings.
//!
//! A request goes through `http`, which checks and tokenises it, to a `Batcher`, which hands whatever is waiting to an
//! [`Engine`].

mod client;
mod engine;
mod files;
mod http;
mod metrics;
mod model;
mod reference;

pub use client::{Client, Reply};
pub use engine::{Eager, Engine, Replayed};
pub use files::{Files, MODEL};
pub use http::{Limits, Server};
pub use reference::{MATCH, cosine, reference};

/// The most texts in a batch, and so in a request.
pub const MAX_TEXTS: usize = 32;

/// Lets the GPU's tensor cores multiply `f32` matrices as TF32. It holds for all of candle in the process.
pub fn use_tensor_cores() {
    candle_core::cuda::set_gemm_reduced_precision_f32(true);
}

/// The token ids of one text.
pub type Tokens = Vec<u32>;

/// The embedding of one text.
pub type Vector = Vec<f32>;
