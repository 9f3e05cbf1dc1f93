//! Await CUDA work from tokio.

mod backend;
mod device;
mod error;
mod exit;
mod kernel;
mod order;
mod probe;

pub use backend::Priority;
pub use device::{Backend, Device, Feature};
pub use error::{Error, ErrorKind, Result};
pub use probe::{Probe, Unavailable, device_count};
pub use kernel::module::Module;
