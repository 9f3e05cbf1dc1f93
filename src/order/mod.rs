//! Who waits for whom. Nothing here touches a driver, a thread or a clock.
//!
//! Two tasks conflict when they use the same bytes and one of them writes those. An array orders its tasks in two
//! stages:
//!
//! 1. On the host, [`Turns`] are given in the order of submission. A device task keeps its turn only until it has
//!    been issued, and a host task until it ends.
//! 2. On the device, a [`History`] holds the [`Ticket`]s of issued tasks, which the next task's stream has to wait
//!    for.
//!
//! Its [`Pieces`] of [`Contents`] say which sites hold each byte. All three keep only the regions that are in use
//! or that differ, in a [`RegionTree`], so a task costs by what it touches.

mod confirmation;
mod contents;
mod dag;
mod history;
mod mode;
mod pieces;
mod region;
#[cfg(test)]
mod tests;
mod ticket;
mod tree;
mod turns;

pub(crate) use confirmation::{Confirmation, Follows};
pub(crate) use contents::{Contents, Site, Source};
pub(crate) use dag::Users;
pub(crate) use history::{History, Needs};
pub use mode::Mode;
pub(crate) use mode::Share;
pub(crate) use pieces::{Flagged, Flags, Pieces};
pub(crate) use region::{Region, covers, meet};
pub(crate) use ticket::{Ticket, Tickets};
pub(crate) use tree::{Plain, RegionTree};
pub(crate) use turns::{Event, Turn, Turns};
