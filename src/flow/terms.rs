//! Handles whose tasks have a deadline, or run whatever happens to their request.

use std::time::Instant;

use super::Flow;
use crate::schedule::Terms;

impl Flow {
    /// A handle whose tasks fail as [`Timeout`](crate::ErrorKind::Timeout), unrun, if they have not reached a device
    /// or begun on the host by `deadline`. From then on it refuses new ones. It keeps an earlier deadline.
    ///
    /// What such a task would have written counts as failed, as after [`cancel`](Self::cancel).
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> cutask::Result<()> {
    /// use std::time::{Duration, Instant};
    ///
    /// let (flow, x) = (cutask::Runtime::new().await?.flow(), cutask::Data::from([0]));
    /// let _guard = x.read().await?;
    /// let late = flow.deadline(Instant::now() + Duration::from_millis(10));
    /// let error = async { late.fill(&x, 1)?.await }.await.unwrap_err();
    /// assert_eq!(error.kind(), cutask::ErrorKind::Timeout);
    /// # Ok(()) }
    /// ```
    #[must_use]
    pub fn deadline(&self, deadline: impl Into<Instant>) -> Self {
        let (mut flow, deadline) = (self.clone(), deadline.into());
        flow.terms.deadline = Some(self.terms.deadline.map_or(deadline, |earlier| earlier.min(deadline)));
        flow
    }

    /// A handle whose tasks, once accepted, are past [cancelling](Self::cancel) and [deadlines](Self::deadline). So are
    /// the tasks that they wait for, in any flow. Use it to update what requests share, such as a cache.
    ///
    /// A flow that has been cancelled, or is past its deadline, still refuses new tasks.
    #[must_use]
    pub fn uncancellable(&self) -> Self {
        self.demanding(Terms::KEPT)
    }

    pub(crate) fn without_deadline(mut self) -> Self {
        self.terms.deadline = None;
        self
    }

    pub(crate) fn demanding(&self, demands: u8) -> Self {
        let flow = self.clone();
        flow.terms.demand(demands);
        flow
    }
}
