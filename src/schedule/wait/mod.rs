//! Where held tasks wait, and who runs them again.

mod admission;
mod barrier;
mod dispatcher;
mod failure;
mod latch;
mod ready;
mod running;
mod scope;
#[cfg(test)]
mod tests;

pub(super) use admission::Admission;
pub(crate) use barrier::Barrier;
pub(super) use dispatcher::{Dispatcher, Line};
pub(crate) use failure::Outcome;
pub(super) use failure::{Blame, Failure};
pub(super) use latch::Latch;
pub(super) use ready::{ReadyList, WaitList, Waiter, stop_all};
pub(super) use running::{Activity, Running};
pub(super) use scope::Scope;
