//! Running a host task on its executor.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Poll, ready};

use futures::future::OptionFuture;

use super::current::Holder;
use super::held::HeldTask;
use super::request::{AccessRequest, dropped};
use crate::error::{Error, Result};
use crate::schedule::wait::Failure;
use crate::schedule::work::HostAccess;
use crate::trace;

/// A host task that has its access. Dropping it before it ends fails the task.
struct Granted {
    task: Arc<HeldTask>,
    access: Option<Arc<HostAccess>>,
}

impl AccessRequest {
    /// Runs the closure that the task was submitted with.
    pub(super) async fn run_closure(self) {
        let task = Arc::clone(&self.task);
        let start = |access: &Arc<HostAccess>| {
            let closure = task.state.lock().closure.take().and_then(|mut closure| closure.0.take());
            if let Some(scheduler) = task.origin().scheduler.filter(|_| access.has_addresses()) {
                scheduler.engines[task.target.engine].counters.host_tasks.fetch_add(1, Ordering::Relaxed);
            }
            let running = OptionFuture::from(closure.map(|closure| closure(access)));
            async { running.await.unwrap_or(Ok(())) }
        };
        self.run(start).await;
    }

    /// Waits for the access, runs the future that `start` makes of it, and records the outcome.
    pub async fn run<F: Future<Output = Result<()>>>(mut self, start: impl FnOnce(&Arc<HostAccess>) -> F) {
        let Ok(access) = poll_fn(|cx| self.poll(cx)).await else { return };
        let task = &self.task;
        let mut granted = Granted { task: Arc::clone(task), access: Some(Arc::clone(&access)) };
        let failure = {
            let (mut start, mut future) = (Some(start), pin!(None));
            let holder = Holder::of_task("host task", task, &access.uses.0);
            let failure = poll_fn(|cx| {
                if let Poll::Ready(stopped) = task.poll_holder(cx, |_| task.stop_reason().cloned()) {
                    return Poll::Ready(stopped.ok());
                }
                let polled = catch_unwind(AssertUnwindSafe(|| {
                    let _range = trace::Range::new(task.label);
                    holder.enter(|| {
                        if let Some(start) = start.take() {
                            future.set(Some(start(&access)));
                        }
                        future.as_mut().as_pin_mut().map_or(Poll::Pending, |future| future.poll(cx))
                    })
                }));
                let result =
                    ready!(polled.unwrap_or_else(|panic| Poll::Ready(Err(Error::from_panic(panic)))));
                Poll::Ready(result.err().map(|error| Failure::new(task.label, error)))
            });
            failure.await
        };
        drop(access);
        granted.end(failure);
    }
}

impl Granted {
    fn end(&mut self, failure: Option<Failure>) {
        if let Some(access) = self.access.take() {
            self.task.end_access(access, failure);
        }
    }
}

impl Drop for Granted {
    fn drop(&mut self) {
        if self.access.is_some() {
            self.end(Some(Failure::new(self.task.label, dropped())));
        }
    }
}
