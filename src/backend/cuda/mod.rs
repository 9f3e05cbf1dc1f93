//! The CUDA backend.

mod abi;
mod api;
mod context;
mod driver;
mod failure;
mod graph;
mod launch;
mod memory;
mod module;
mod survey;
mod unavailable;

pub(crate) use survey::Survey;
pub use unavailable::Unavailable;
