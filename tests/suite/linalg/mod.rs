//! Linear algebra on tiles, against plain loops.
//!
//! Tests that reach a library run alone: destroying its handles synchronises the device, which would wait for
//! other tests' gates and break their captures.

mod batches;
mod cholesky;
#[cfg(target_os = "linux")]
mod fake_versions;
mod handles;
mod matrix;
mod products;
mod refusals;
