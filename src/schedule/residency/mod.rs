//! Getting data to where it is used: memory within the budgets, and copies.

mod evict;
mod fill;
mod gather;
mod host_memory;
mod lost;
mod obstacle;
mod placement;
mod prepare;
mod reserve;
mod room;
mod staged;
#[cfg(test)]
mod tests;

pub(super) use evict::Evictor;
pub(super) use gather::{Addresses, Gathering};
pub(super) use obstacle::{Obstacle, Stop};
pub(super) use placement::check_fit;
pub(super) use prepare::{Lack, check_readable, prepare, prepare_if_ready};
pub(crate) use reserve::Keep;
pub(super) use reserve::{Holds, bind, with_addresses};
pub(super) use staged::Staged;
