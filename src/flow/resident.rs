//! Data that is not evicted.

use std::fmt;

use super::Flow;
use crate::data::{Data, Element};
use crate::error::Result;
use crate::schedule::Keep;

/// Keeps data on a device until it is dropped, from [`Flow::keep_resident`].
#[must_use = "dropping it lets the data be evicted again"]
pub struct Resident {
    _keep: Keep,
}

impl Flow {
    /// Copies `data` to the flow's place, and keeps it from being evicted. It still counts towards the
    /// budget, and other places can still use it.
    #[track_caller]
    pub fn keep_resident<T: Element>(
        &self,
        data: &Data<T>,
    ) -> impl Future<Output = Result<Resident>> + Send + use<T> {
        let started = self.unrecorded("keep_resident", "call it before the recording").and_then(|origin| {
            let resident = Resident { _keep: Keep::new(data.view(), origin.target.device) };
            Ok((resident, self.prefetch(data)?))
        });
        async move {
            let (resident, task) = started?;
            task.await.map(|()| resident)
        }
    }
}

impl fmt::Debug for Resident {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Resident").finish_non_exhaustive()
    }
}
