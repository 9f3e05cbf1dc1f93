//! The ways to use data, and which of them go together.

/// How a task uses its data.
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

    /// Whether it fails on data that has no contents.
    #[inline]
    pub(crate) fn needs_contents(self) -> bool {
        self.reads() && self != Self::Amend
    }

    #[inline]
    pub(crate) fn share(self, device: usize) -> Share {
        match self {
            Self::Read => Share::Readers,
            Self::Accumulate => Share::Sums(device as u8),
            _ => Share::Nobody,
        }
    }
}

/// With whom a turn is shared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Share {
    Nobody,
    Readers,
    /// The tasks that accumulate into the copy on this device.
    Sums(u8),
    /// Nobody either: it is what a writer has left in its place.
    Mark,
}

impl Share {
    #[inline]
    pub fn conflicts(self, other: Self) -> bool {
        self != other || matches!(self, Self::Nobody | Self::Mark)
    }
}
