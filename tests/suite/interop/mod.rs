//! Other crates' arrays, slices and streams.

mod adopted;
#[cfg(feature = "ndarray")]
mod arrays;
mod gpu_cudarc;
