//! Calls of kernels, and the macro that declares them.

pub(crate) mod call;
mod declare;
pub(crate) mod descriptor;
pub(crate) mod exclusion;
