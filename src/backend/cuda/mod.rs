//! The CUDA backend.

mod abi;
mod api;
mod context;
mod decision;
mod driver;
mod failure;
mod graph;
mod green;
mod lasting;
mod launch;
mod mapping;
mod memory;
mod module;
mod pinning;
mod survey;
mod unavailable;

pub(crate) use survey::Survey;
pub use unavailable::Unavailable;
