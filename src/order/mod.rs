//! Who waits for whom. Nothing here touches a driver, a thread or a clock.

/// How a task uses one piece of data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Reads it, side by side with other readers.
    Read,
    /// Reads and writes it.
    Write,
    /// Writes all of it and reads nothing, so the old contents are not fetched.
    Overwrite,
}

impl Mode {
    pub(crate) fn writes(self) -> bool {
        self != Self::Read
    }

    pub(crate) fn reads(self) -> bool {
        self != Self::Overwrite
    }
}
