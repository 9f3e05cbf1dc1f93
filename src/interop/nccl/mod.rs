//! Collectives and messages between GPUs, also across machines, through NCCL. Needs the feature `nccl`.
//!
//! Each rank makes a [`Communicator`] from the same [`Id`]. Its operations are tasks like any other.
//!
//! ```
//! # #[tokio::main] async fn main() -> cutask::Result<()> {
//! use cutask::nccl::{Communicator, Id, Reduction};
//! use cutask::{Data, Runtime};
//!
//! let runtime = Runtime::new().await?;
//! let id = Id::new(&runtime).await?;
//! // SAFETY: there is no other rank to disagree with.
//! let ranks = unsafe { Communicator::builder(id, 0, 1).connect(&runtime) }.await?;
//!
//! let x = Data::from([1.0f32, 2.0]);
//! ranks.all_reduce_in_place(&runtime.flow(), &x, Reduction::Sum)?;
//! assert_eq!(*x.read().await?, [1.0, 2.0]);
//! ranks.close().await
//! # }
//! ```
//!
//! Only one rank has been run with NCCL itself. Several ranks are untried.

mod api;
mod builder;
mod communicator;
mod handle;
mod id;
mod operation;
mod progress;
mod reduction;
mod session;
mod submit;
mod watchdog;

pub use builder::Builder;
pub use communicator::Communicator;
pub use id::Id;
pub use reduction::{Reducible, Reduction};
