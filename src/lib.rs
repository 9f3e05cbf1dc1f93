//! Await CUDA work from tokio.
//!
//! A program says which [`Data`] each task reads and writes. Tasks then behave as if they ran one after
//! another, in the order of their submission, while cutask overlaps whatever does not conflict and makes
//! the copies. Without a GPU the same program runs on the CPU, and the [`Report`] says so.
//!
//! ```
//! use cutask::{Data, Grid, Runtime};
//!
//! cutask::kernel! {
//!     // SAFETY: for any grid, the source stays inside `x`.
//!     unsafe fn square(x: &mut [u32]);
//!     cuda = r#"
//!         __global__ void square(unsigned* x, size_t n) {
//!             size_t i = blockIdx.x * size_t(blockDim.x) + threadIdx.x;
//!             if (i < n) x[i] *= x[i];
//!         }"#;
//!     host = |x| x.iter_mut().for_each(|x| *x = x.wrapping_mul(*x));
//! }
//!
//! #[tokio::main]
//! async fn main() -> cutask::Result<()> {
//!     let runtime = Runtime::new().await?;
//!     let x = Data::from([1, 2, 3]);
//!     runtime.flow().launch(square(&x), Grid::over(x.len()))?;
//!     assert_eq!(*x.read().await?, [1, 4, 9]);
//!     Ok(())
//! }
//! ```
//!
//! Start at [`Runtime`], [`Flow`], [`Data`] and [`kernel!`]. The package's `docs` folder has a guide.

#[cfg(not(all(unix, target_pointer_width = "64")))]
compile_error!("cutask needs a 64-bit Unix");

#[cfg(test)]
extern crate self as cutask;

mod backend;
pub mod batcher;
mod code;
mod data;
mod device;
pub mod dynamic;
mod error;
mod exit;
mod flow;
mod graph;
mod interop;
mod kernel;
mod label;
mod memory;
#[cfg(doctest)]
mod misuse;
mod moves;
mod nvidia;
mod ops;
mod order;
pub mod partition;
mod place;
mod probe;
mod reactor;
mod runtime;
mod schedule;
mod shape;
mod sync;
#[cfg(test)]
mod tests;
mod threads;
mod trace;

pub use backend::Priority;
pub use batcher::Batcher;
pub use code::compile::precompile;
pub use code::module::{Compiler, Module};
pub use code::scalar::{Argument, Scalar};
pub use code::{Extent, Grid, Kernel};
pub use data::{
    Access, Acquire, Data, Element, InputList, Inputs, Read, ReadGuard, Span, SpanMut, Tile, TileMut,
    TileRead, TileRef, TileWrite, Token, TokenAccess, Write, WriteGuard,
};
pub use device::{Backend, Device, Feature};
pub use error::{BoxError, Error, ErrorKind, Result};
pub use flow::{CancelOnDrop, Fence, Flow, Permit, Pipeline, Resident, StreamContext, Task, Times};
pub use graph::{Condition, Graph, GraphCache, Joined, LoopStatus, Number, StreamFlow};
pub use half::{bf16, f16};
pub use interop::Refused;
#[cfg(feature = "candle")]
pub use interop::candle;
#[cfg(feature = "linalg")]
pub use interop::linalg;
#[cfg(feature = "nccl")]
pub use interop::nccl;
#[cfg(feature = "safetensors")]
pub use interop::weights::Weights;
pub use kernel::call::{Call, UncheckedCall};
pub use kernel::descriptor::Descriptor;
pub use num_complex::Complex;
pub use ops::{AxisIndex, MapCall, Normed, Ordered, Scannable, Select, Selection, Summable};
pub use place::{Place, PlaceGrid, Position};
pub use probe::{Probe, Unavailable, device_count};
pub use reactor::Waiting;
pub use runtime::{Allocation, Builder, Counters, Entered, PooledStream, Report, Runtime, Split, Usage};
pub use shape::Shape;
pub use {bytemuck, bytes, cudarc};

/// What the expansions of `kernel!` and `map!` use. It is not part of the API.
#[doc(hidden)]
pub mod __private {
    pub use crate::code::Declaration;
    pub use crate::code::fields::{Described, Question, TypeLayout};
    pub use crate::code::signature::{Param, Role};
    pub use crate::kernel::call::{Packer, Unpacker};
    pub use crate::kernel::exclusion::Exclusion;
    pub use crate::ops::map::Function;
    pub use crate::ops::map::arguments::{MapPacker, MapUnpacker};
    pub use crate::ops::map::parameter::{Kind, Parameter};
    pub use crate::order::Mode;
}

/// Runs the examples of the manual.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/guide.md")]
    struct Guide;
    #[doc = include_str!("../docs/kernels.md")]
    struct Kernels;
    #[doc = include_str!("../docs/graphs.md")]
    struct Graphs;
    #[doc = include_str!("../docs/memory.md")]
    struct Memory;
    #[doc = include_str!("../docs/operations.md")]
    struct Operations;
    #[doc = include_str!("../docs/arithmetic.md")]
    struct Arithmetic;
    #[doc = include_str!("../docs/partitions.md")]
    struct Partitions;
    #[doc = include_str!("../docs/places.md")]
    struct Places;
    #[doc = include_str!("../docs/service.md")]
    struct Service;
    #[doc = include_str!("../docs/tracing.md")]
    struct Tracing;
    #[doc = include_str!("../docs/cudarc.md")]
    struct Cudarc;
    #[cfg(feature = "linalg")]
    #[doc = include_str!("../docs/linalg.md")]
    struct Linalg;
    #[cfg(feature = "nccl")]
    #[doc = include_str!("../docs/nccl.md")]
    struct Nccl;
}
