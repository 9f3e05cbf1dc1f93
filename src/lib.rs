//! Await CUDA work from tokio.

#[cfg(test)]
extern crate self as cutask;

mod backend;
mod data;
mod device;
mod error;
mod exit;
mod flow;
mod kernel;
mod memory;
mod order;
mod place;
mod probe;
mod reactor;
mod runtime;
mod schedule;
mod threads;

pub use backend::Priority;
pub use bytemuck;
pub use data::{
    Access, Acquire, Data, Element, Read, ReadGuard, Shape, Span, SpanMut, Token, TokenAccess, Write,
    WriteGuard,
};
pub use device::{Backend, Device, Feature};
pub use error::{BoxError, Error, ErrorKind, Result};
pub use flow::{Fence, Flow, Permit, Pipeline, StreamContext, Task};
pub use half::{bf16, f16};
pub use kernel::call::{Call, UncheckedCall};
pub use kernel::module::Module;
pub use kernel::{Extent, Grid, Kernel};
pub use num_complex::Complex;
pub use place::Place;
pub use probe::{Probe, Unavailable, device_count};
pub use reactor::Waiting;
pub use runtime::{Builder, Report, Runtime};

/// What the expansion of `kernel!` uses. It is not part of the API.
#[doc(hidden)]
pub mod __private {
    pub use crate::kernel::Declaration;
    pub use crate::kernel::call::{Packer, Unpacker};
    pub use crate::kernel::signature::{Param, Role};
    pub use crate::order::Mode;
}
