//! Where tasks run.

/// Where a task runs. The default is the runtime's first device.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Place {
    device: usize,
}

impl Place {
    /// The device at `index` of [`Runtime::devices`](crate::Runtime::devices). A task for a device that
    /// is not there is refused.
    pub fn device(index: usize) -> Self {
        Self { device: index }
    }

    #[inline]
    pub(crate) fn index(&self) -> usize {
        self.device
    }
}
