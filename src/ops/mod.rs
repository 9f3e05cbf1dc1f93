//! Built-in tasks. Their kernels ship as PTX, which `.ci/ptx` makes, so they need only the driver.

mod copy;
mod fill;
mod index;
mod pieces;

pub use index::{Select, Selection};
