//! What the Python and C bindings have in common, and a Rust program has no use for. It is no API of its own.

pub mod copies;
pub mod holders;
pub mod logging;
pub mod options;
pub mod process;
pub mod ranks;
pub mod waiting;

use cutask::{Error, ErrorKind};

pub fn invalid(message: impl Into<String>) -> Error {
    Error::of_kind(ErrorKind::InvalidInput, message.into())
}
