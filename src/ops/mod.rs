//! Built-in tasks. Their kernels ship as PTX, which `.ci/ptx` makes, so all but maps need only the driver.

mod axis;
mod index;
pub(crate) mod map;
mod number;
mod operands;
mod reduce;
mod scan;

pub use index::{Select, Selection};
pub use map::MapCall;
pub(crate) use number::Type;
pub use number::{AxisIndex, Normed, Ordered, Scannable, Summable};
pub(crate) use reduce::Op as Reduction;
