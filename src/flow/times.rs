//! How long tasks take on the device, and how long they are held.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use super::Flow;
use crate::error::{Error, ErrorKind, Result};
use crate::schedule::Timing;

/// The sums over some tasks, from [`Flow::times`]. Times that overlap each count in full.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Times {
    on_device: Duration,
    held: Duration,
}

impl Times {
    /// From the end of what each kernel, stream task or replay waited for until its own, by the device's clock. Copies are
    /// left out.
    pub fn on_device(&self) -> Duration {
        self.on_device
    }

    /// From each task's submission until it went to the device, began on the host, or was given up.
    pub fn held(&self) -> Duration {
        self.held
    }
}

impl Flow {
    /// A handle whose tasks are timed, as are those of the handles made from it. To time one task, give it a handle of its
    /// own; it also counts for any timed handle that this is made from.
    ///
    /// A timed task costs two more events, and is not [batched](crate::Builder::batching).
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> cutask::Result<()> {
    /// let (flow, x) = (cutask::Runtime::new().await?.flow().timed(), cutask::Data::<u8>::unwritten(1 << 20)?);
    /// flow.fill(&x, 1)?;
    /// assert!(!flow.times().await?.on_device().is_zero());
    /// # Ok(()) }
    /// ```
    #[must_use]
    pub fn timed(&self) -> Self {
        let (mut flow, outer) =
            (self.clone(), self.terms.timing.iter().flat_map(|timing| timing.meters.iter()));
        flow.terms.timing = Some(Timing::new(outer.cloned().chain([Arc::default()]).collect()));
        flow
    }

    pub(crate) fn timing(&self) -> Option<&Timing> {
        self.terms.timing.as_deref()
    }

    /// The times of this [timed](Self::timed) handle's tasks, once all that have been submitted to the flow are over. It
    /// does not return their failures.
    pub fn times(&self) -> impl Future<Output = Result<Times>> + Send + use<> {
        let meter = self.timing().and_then(|timing| timing.meters.last().cloned());
        let (mut fence, scheduler) = (self.fence(), Arc::clone(self.scheduler()));
        async move {
            let meter =
                meter.ok_or_else(|| Error::invalid("the handle is not timed; use one from `Flow::timed`"))?;
            scheduler.check_process()?;
            match poll_fn(|cx| fence.poll_unseen(cx)).await {
                Err(refusal) if refusal.kind() == ErrorKind::Deadlock && refusal.task().is_none() => {
                    return Err(refusal);
                }
                _ => {}
            }
            let totals = scheduler.cleaner.ask(move || meter.totals()).await;
            let [on_device, held] =
                totals.map_err(|_| Error::new(ErrorKind::Task, "the recorder of metrics panicked"))?;
            Ok(Times { on_device, held })
        }
    }
}
