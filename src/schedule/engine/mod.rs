//! What a runtime owns: its engines, their code and memory, and its threads.

#[expect(clippy::module_inception, reason = "the folder is named after its main type")]
mod engine;
mod fault;
mod library;
mod meter;
mod quarantine;
mod release;
mod returns;
mod room;
mod scheduler;
mod settings;
mod start;
mod target;
mod terms;
mod unseen;
mod watchdog;

pub(super) use engine::Engine;
pub(crate) use engine::{Purpose, Tally};
pub(super) use library::Loaded;
#[cfg(feature = "candle")]
pub(crate) use meter::OnDevice;
pub(super) use meter::Stopwatch;
pub(crate) use meter::Timing;
pub(super) use room::{Victim, Worth};
pub(crate) use scheduler::Scheduler;
pub(crate) use settings::Settings;
pub(crate) use start::start;
pub(super) use target::At;
pub(crate) use target::{Origin, Target};
pub(crate) use terms::Terms;
