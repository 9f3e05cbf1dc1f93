//! The C API. It converts arguments and errors, and leaves the rest to the core.
//!
//! The comments of exported items become the header's, whose opening lines are the safety contract of every function.

#![allow(non_camel_case_types, reason = "the types have their names in C")]
#![allow(unused_unsafe, reason = "the macros of `arguments` have blocks of their own")]

#[macro_use]
mod arguments;

// The header has their functions in this order.
mod handle;
mod status;

mod options;
mod runtime;

mod data;
mod downloads;
mod flow;
mod task;

mod grid;
mod kernel;
mod module;

mod block;
mod callback;
mod operations;

mod condition;
mod graph;

mod place;

mod direct;
mod partition;
mod placement;
mod ranks;
mod report;
