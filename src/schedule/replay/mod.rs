//! Recordings, and the native graphs that replay them.

mod capture;
mod footprint;
mod lower;
mod plan;
mod recorder;
mod segment;
mod tape;
#[cfg(test)]
mod tests;
mod values;

pub(crate) use capture::{Captured, being_captured, capture, mark};
pub(crate) use footprint::Footprint;
pub(crate) use lower::load_kernels;
pub(crate) use plan::Plan;
pub(crate) use recorder::{Draft, Recorder, Recording};
pub(super) use segment::Replay;
pub(crate) use segment::Segment;
pub(crate) use tape::{Item, STATUS, Tape, VALUE, Views};
pub(crate) use values::Values;
