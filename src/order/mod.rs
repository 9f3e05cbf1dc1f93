//! Who waits for whom. Nothing here touches a driver, a thread or a clock.
//!
//! Two tasks conflict when they use the same data and one of them writes it. Each piece of data
//! orders its tasks in two stages:
//!
//! 1. On the host, a [`Queue`] gives tasks their turn in submission order. A device task keeps its
//!    turn only until it has been issued, and a host task until it ends.
//! 2. On the device, a [`History`] holds the [`Ticket`]s of issued tasks, which the next task's
//!    stream has to wait for.
//!
//! [`Copies`] knows which places hold the current contents. An array has all three for each piece of its
//! [`Mosaic`].

mod copies;
mod dag;
mod history;
mod mosaic;
mod queue;
mod region;
mod ticket;

pub(crate) use copies::{Copies, Site, Source};
pub(crate) use dag::{Dag, Users};
pub(crate) use history::History;
pub(crate) use mosaic::Mosaic;
pub(crate) use queue::{Queue, Share};
pub(crate) use region::{Region, covers, meet};
pub(crate) use ticket::{Ticket, Tickets};

/// How a task uses one piece of data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Reads it, side by side with other readers.
    Read,
    /// Reads and writes it.
    Write,
    /// Writes all of it and reads nothing, so the old contents are not fetched.
    Overwrite,
    /// May write it or not, as a loop does. It keeps the contents if there are any.
    Amend,
    /// Adds to it, in any order with other tasks that do.
    Accumulate,
    /// Needs only its address, as the task's other uses cover it.
    Locate,
}

impl Mode {
    #[inline]
    pub(crate) fn writes(self) -> bool {
        !matches!(self, Self::Read | Self::Locate)
    }

    #[inline]
    pub(crate) fn reads(self) -> bool {
        !matches!(self, Self::Overwrite | Self::Locate)
    }

    #[inline]
    pub(crate) fn share(self, device: usize) -> Share {
        match self {
            Self::Read => Share::Readers,
            Self::Accumulate => Share::Sums(device as u16),
            _ => Share::Nobody,
        }
    }
}
