//! Cancelling a flow when its handler goes away.

use std::ops::Deref;

use super::Flow;

/// A [`Flow`] that is cancelled when this is dropped, from [`Flow::cancel_on_drop`].
#[derive(Debug)]
#[must_use = "dropping it cancels the flow"]
pub struct CancelOnDrop {
    flow: Flow,
    armed: bool,
}

impl Flow {
    /// A guard for a future that may be dropped, such as a handler whose client hangs up, or one under `timeout`
    /// or a `CancellationToken`. Call it last in a chain, and keep its result: [`on`](Self::on) and the like give
    /// plain handles.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> cutask::Result<()> {
    /// let flow = cutask::Runtime::new().await?.flow();
    /// let handler = async {
    ///     let flow = flow.cancel_on_drop();
    ///     flow.host((), |()| std::future::pending::<()>())?.await
    /// };
    /// assert!(tokio::time::timeout(std::time::Duration::from_millis(1), handler).await.is_err());
    /// assert!(flow.is_cancelled());
    /// # Ok(()) }
    /// ```
    pub fn cancel_on_drop(&self) -> CancelOnDrop {
        CancelOnDrop { flow: self.clone(), armed: true }
    }
}

impl CancelOnDrop {
    /// Leaves the flow's tasks running.
    pub fn disarm(mut self) {
        self.armed = false;
    }
}

impl Deref for CancelOnDrop {
    type Target = Flow;

    fn deref(&self) -> &Flow {
        &self.flow
    }
}

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        if self.armed {
            self.flow.cancel();
        }
    }
}
