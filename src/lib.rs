//! Await CUDA work from tokio.

mod backend;
mod device;
mod error;
mod exit;
mod kernel;
mod order;

pub use backend::Priority;
pub use device::{Backend, Device, Feature};
pub use error::{Error, ErrorKind, Result};
