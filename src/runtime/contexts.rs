//! Places that share a device: slices of its processors, and the caller's contexts.

use std::ffi::c_void;
use std::sync::Arc;

use super::Runtime;
use crate::error::{Error, Result};
use crate::place::Place;
use crate::schedule::Purpose;

/// Disjoint sets of one device's processors, from [`Runtime::split`].
#[derive(Clone, Debug)]
pub struct Split {
    places: Vec<Place>,
    groups: usize,
}

impl Split {
    /// The groups that were asked for.
    pub fn groups(&self) -> &[Place] {
        &self.places[..self.groups]
    }

    /// The processors that are left, if there are any.
    pub fn rest(&self) -> Option<&Place> {
        self.places.get(self.groups)
    }
}

impl Runtime {
    /// Splits a device into `groups` green contexts of at least `processors` SMs each, and the rest. The
    /// driver rounds sizes up; [`device_of`](Self::device_of) tells the result.
    ///
    /// Only the places of one split are disjoint, and tasks on the device itself use all of its SMs. The
    /// places last as long as the runtime, and the same split gives the same places again.
    ///
    /// NVIDIA documents a green context as current on one thread at a time. cutask does not keep to that: its
    /// own threads and those that submit use the context together, with no lock. Where only documented
    /// behaviour will do, use [priorities](crate::Priority) instead.
    ///
    /// On the CPU backend each place has streams of its own, and nothing is reserved.
    pub async fn split(&self, device: usize, groups: usize, processors: u32) -> Result<Split> {
        let scheduler = self.scheduler();
        let driver = Arc::clone(&scheduler.device(device).map(|_| &scheduler.engines[device])?.driver);
        if !(1..=MAX_GROUPS).contains(&groups) || processors == 0 {
            return Err(Error::invalid(format!(
                "a device cannot be split into {groups} groups of {processors} processors; ask for 1 to {MAX_GROUPS} groups of at least one"
            )));
        }
        let engines = scheduler.on_worker(move |scheduler| {
            scheduler
                .add_engines(device, Purpose::Split(groups, processors), || driver.split(groups, processors))
        });
        Ok(Split {
            places: engines.await?.into_iter().map(|engine| Place::of_engine(scheduler, engine)).collect(),
            groups,
        })
    }

    /// A place whose tasks run in `context`, a `CUcontext` that stays the caller's. It is an error if the
    /// context is not on the runtime's device at index `device`, or has been destroyed.
    ///
    /// # Safety
    /// `context` is null or came from the driver. It is destroyed only while no call on the place is under
    /// way, and after a [fence](Self::fence) that covers all its tasks has completed. Later tasks there fail.
    pub unsafe fn adopt_context(
        &self,
        device: usize,
        context: *mut c_void,
    ) -> impl Future<Output = Result<Place>> + Send + use<> {
        let (scheduler, context) = (Arc::clone(self.scheduler()), context as usize);
        async move {
            scheduler.device(device)?;
            let adopted = scheduler.on_worker(move |scheduler| {
                // SAFETY: by the caller's promise.
                let (id, driver) = unsafe { scheduler.engines[device].driver.adopt(context) }?;
                driver.map_or(Ok(vec![device]), |driver| {
                    scheduler.add_engines(device, Purpose::Foreign(id), || Ok(vec![driver]))
                })
            });
            Ok(Place::of_engine(&scheduler, adopted.await?[0]))
        }
    }
}

const MAX_GROUPS: usize = 128;
