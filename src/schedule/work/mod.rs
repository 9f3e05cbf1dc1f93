//! Issuing each kind of work, once its task has its turn on all of its data.

mod access;
mod attempt;
mod closure;
mod launch;
mod on_host;
mod op;
mod peers;
mod stream;
mod surrender;
#[cfg(feature = "safetensors")]
mod upload;
mod verdict;

pub use access::HostAccess;
pub(super) use attempt::{Attempt, Ending};
pub(crate) use closure::{StreamBody, StreamRun};
pub(super) use launch::launch;
pub(super) use on_host::run_on_host;
pub(crate) use op::{KernelOp, Op, StreamOp, Words};
pub(super) use peers::work_before;
pub(crate) use peers::{Discard, Due, Peers};
pub(super) use stream::OpenStream;
pub(super) use surrender::{surrender, write_back};
#[cfg(feature = "safetensors")]
pub(super) use upload::upload;
pub(crate) use verdict::Explain;
pub(super) use verdict::{Awaited, Reports, Verdict};
