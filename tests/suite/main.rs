//! The public API, on whichever backend `CUTASK_BACKEND` picks.

mod arithmetic;
mod data;
mod dynamic;
mod failure;
#[cfg(target_os = "linux")]
mod fake_gpu;
mod fences;
mod gated;
mod graphs;
mod host_tasks;
mod interop;
mod lifecycle;
mod limits;
#[cfg(feature = "linalg")]
mod linalg;
mod load;
mod memory;
mod modules;
mod moves;
#[cfg(feature = "nccl")]
mod nccl;
mod partitions;
mod places;
mod refusals;
mod reports;
mod service;
mod serving;
mod stream_tasks;
mod support;
mod traces;
