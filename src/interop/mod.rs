//! Working with other crates and libraries.

mod adopt;
#[cfg(feature = "candle")]
pub mod candle;
pub(crate) mod cudarc;
#[cfg(feature = "linalg")]
pub mod linalg;
#[cfg(feature = "nccl")]
pub mod nccl;
#[cfg(feature = "ndarray")]
mod ndarray;
mod owners;
#[cfg(feature = "safetensors")]
pub mod weights;

pub use adopt::Refused;
