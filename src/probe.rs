//! Which GPUs can be used, or why none can.

use std::fmt;

use crate::backend::Driver;
use crate::backend::cuda::Survey;
pub use crate::backend::cuda::Unavailable;
use crate::device::Device;
use crate::error::{ErrorKind, Result};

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

    /// The GPUs that can launch kernels, in the order of their ordinals.
    ///
    /// The list leaves out a GPU that cannot be used, such as one that another process has to itself. So
    /// take an ordinal from [`Device::ordinal`], and not from a position here.
    pub fn devices(&self) -> &[Device] {
        &Survey::get().devices
    }

    /// The newest CUDA version that the driver supports, as major and minor, if a driver told it.
    pub fn driver_version(&self) -> Option<(u32, u32)> {
        Survey::get().version
    }

    /// Why no GPU can be used. It is `Some` exactly when [`devices`](Self::devices) is empty.
    pub fn unavailable(&self) -> Option<&Unavailable> {
        Survey::get().obstacle.as_ref()
    }

    /// Opens a GPU with a memory pool of its own. Blocks while the driver creates its context.
    pub(crate) fn open(&self, ordinal: usize) -> Result<Box<dyn Driver>> {
        Survey::get().open(ordinal)
    }

    /// Opens each GPU that is free. It fails if none is. Blocks.
    pub(crate) fn open_all(&self) -> Result<Vec<Box<dyn Driver>>> {
        let survey = Survey::get();
        let (mut drivers, mut refusals) = (Vec::new(), Vec::new());
        for ordinal in 0..survey.devices.len() + survey.unusable.len() {
            match survey.open(ordinal) {
                Ok(driver) => drivers.push(driver),
                // Another process can also have taken it since the survey.
                Err(error) if error.kind() == ErrorKind::Unavailable => refusals.push(error),
                Err(error) => return Err(error),
            }
        }
        if let ([], Some(first)) = (&drivers[..], refusals.first()) {
            return Err(first.clone());
        }
        refusals.iter().for_each(|why| tracing::warn!(%why, "the runtime leaves a GPU out"));
        Ok(drivers)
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
