//! Tests of the whole crate that watch the driver, on whichever backend `CUTASK_BACKEND` picks.

mod batches;
mod cancelling;
mod gated;
pub(crate) mod growth;
mod injection;
pub(crate) mod interleave;
mod loss;
mod models;
mod program;
mod property;
mod races;
mod recorded;
mod release;
mod runner;
mod soak;
mod spy;
mod traffic;

#[allow(dead_code, reason = "the suite uses the rest")]
#[path = "../../tests/suite/support/mod.rs"]
pub(crate) mod support;
