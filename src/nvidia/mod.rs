//! NVIDIA's libraries beside the driver, found and loaded at run time.
//!
//! Each gets a table of functions of its own: cudarc's loader knows few file names and places, and panics on
//! a missing library or symbol.

mod locate;
mod table;

pub use locate::add_wheel_folder;
pub(crate) use locate::{Locator, Package};
pub(crate) use table::{copy_string, functions, open};
