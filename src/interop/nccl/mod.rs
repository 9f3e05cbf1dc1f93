//! Collectives and messages between GPUs, also across machines, through NCCL. Needs the feature `nccl`.
//!
//! Each rank makes a [`Communicator`], from [its launcher's variables](Communicator::from_env) or from the same [`Id`]. Its
//! operations are tasks like any other.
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
//! Several ranks have been run only as processes on one GPU.

mod api;
mod builder;
mod caller;
mod chores;
mod communicator;
mod handle;
mod id;
mod launcher;
mod meeting;
mod operation;
mod reduction;
mod session;
mod submit;
mod unconfirmed;
mod watchdog;

pub use builder::Builder;
pub use communicator::Communicator;
pub use id::Id;
pub use reduction::{Reducible, Reduction};
