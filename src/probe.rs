//! Which GPUs can be used, or why none can.

use std::fmt;

use crate::backend::Driver;
use crate::backend::cuda::Survey;
pub use crate::backend::cuda::Unavailable;
use crate::device::Device;
use crate::error::Result;

/// A hold on the CUDA driver: which GPUs can be used, or why none can.
///
/// The driver is loaded and asked once, and stays loaded, so all probes of a process agree.
///
/// ```
/// let probe = cutask::Probe::new();
/// match probe.unavailable() {
///     Some(why) => println!("no GPU: {why}"),
///     None => println!("the first GPU is {}", probe.devices()[0]),
/// }
/// assert_eq!(probe.devices().len(), cutask::device_count());
/// ```
#[derive(Clone)]
pub struct Probe(());

// Every method asks for the survey again, so that a probe that crosses a `fork` tells the truth.
impl Probe {
    /// Looks for the driver and its GPUs. It never fails, panics or aborts.
    ///
    /// The first call in a process **blocks** while the driver initialises, which can take
    /// seconds. In async code, make that call through `spawn_blocking`.
    pub fn new() -> Self {
        Survey::get();
        Self(())
    }

    /// The GPUs that can launch kernels, indexed by ordinal.
    ///
    /// The list ends before the first GPU that cannot be used, such as one that another process
    /// has to itself. `CUDA_VISIBLE_DEVICES` can leave that one out.
    pub fn devices(&self) -> &[Device] {
        &Survey::get().devices
    }

    /// The newest CUDA version that the driver supports, as major and minor, if a driver told it.
    pub fn driver_version(&self) -> Option<(u32, u32)> {
        Survey::get().version
    }

    /// Why no GPU can be used. It is `Some` exactly when [`devices`](Self::devices) is empty.
    pub fn unavailable(&self) -> Option<&Unavailable> {
        let survey = Survey::get();
        survey.obstacle.as_ref().filter(|_| survey.devices.is_empty())
    }

    /// Opens a GPU with a memory pool of its own. Blocks while the driver creates its context.
    pub(crate) fn open(&self, ordinal: usize) -> Result<Box<dyn Driver>> {
        Survey::get().open(ordinal)
    }
}

impl Default for Probe {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Probe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Probe")
            .field("driver_version", &self.driver_version())
            .field("devices", &self.devices())
            .field("unavailable", &self.unavailable())
            .finish()
    }
}

/// The number of GPUs that can be used. When it is zero, a [`Probe`] says why.
///
/// Like [`Probe::new`], it never panics or aborts, and blocks on first use.
pub fn device_count() -> usize {
    Probe::new().devices().len()
}
