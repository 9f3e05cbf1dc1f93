//! Room that is reserved under the limit on held tasks.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::error::Result;
use crate::schedule::engine::Scheduler;

/// Room for a number of submissions, which are not refused as overloaded.
pub(crate) struct Credit {
    scheduler: Arc<Scheduler>,
    left: AtomicUsize,
}

impl Credit {
    pub async fn reserve(scheduler: Arc<Scheduler>, count: usize) -> Result<Self> {
        scheduler.admission.reserve(count, || scheduler.check_open()).await?;
        Ok(Self { scheduler, left: AtomicUsize::new(count) })
    }

    /// Takes the room even if that passes the limit.
    pub fn take(scheduler: Arc<Scheduler>, count: usize) -> Self {
        scheduler.admission.take(count);
        Self { scheduler, left: AtomicUsize::new(count) }
    }

    pub fn left(&self) -> usize {
        self.left.load(SeqCst)
    }

    /// Uses up the room of one accepted task, which now counts by itself if it is held.
    pub fn spend(&self) {
        if self.left.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok() {
            self.scheduler.admission.release(1);
        }
    }
}

impl Drop for Credit {
    fn drop(&mut self) {
        self.scheduler.admission.release(*self.left.get_mut());
    }
}
