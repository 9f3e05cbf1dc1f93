//! What a server's answers are compared with.

use anyhow::{Error, Result};
use candle_core::Device;
use tokio::task::spawn_blocking;

use super::{Eager, Engine, Files, Vector};

/// The least cosine that counts as a match.
pub const MATCH: f32 = 0.999;

/// The vectors of an eager run on the CPU, one text at a time and so with no padding.
pub async fn reference(files: &Files, texts: &[&str]) -> Result<Vec<Vector>> {
    let (mut eager, files) = (Eager::load(files, Device::Cpu).await?, files.clone());
    let tokenizer = spawn_blocking(move || files.tokenizer()).await??;
    let mut vectors = Vec::new();
    for &text in texts {
        let tokens = tokenizer.encode(text, true).map_err(Error::from_boxed)?.get_ids().to_vec();
        vectors.extend(eager.embed(vec![tokens]).await?);
    }
    Ok(vectors)
}

/// The cosine of the angle between two vectors. It is NaN if their lengths differ.
pub fn cosine(a: &[f32], b: &[f32]) -> f32 {
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
    if a.len() == b.len() { dot(a, b) / (dot(a, a) * dot(b, b)).sqrt() } else { f32::NAN }
}
