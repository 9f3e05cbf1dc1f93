//! The end of a runtime, or of one of its devices.

use std::future::{pending, poll_fn};
use std::pin::pin;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use futures::channel::oneshot;
use futures::future::{Either, select};

use super::{Report, Runtime, write_back};
use crate::error::{Error, ErrorKind, Result};
use crate::flow::Fence;
use crate::threads;

impl Runtime {
    /// Resolves to the fault of one of the [devices](Self::devices) when it fails, for a health check. If the
    /// runtime ends first, the error is of the kind [`Shutdown`](ErrorKind::Shutdown).
    ///
    /// The future does not keep the runtime alive. A fault of other code in the same context is found when the
    /// runtime next uses the device.
    pub fn device_failure(&self, index: usize) -> impl Future<Output = Error> + Send + use<> {
        let usable = self.scheduler.check_process().and_then(|()| self.scheduler.device(index));
        let watching = usable.map(|_| self.scheduler.engines[index].failure.subscribe());
        async move {
            match watching {
                Ok(mut failure) => failure
                    .wait_for(Option::is_some)
                    .await
                    .ok()
                    .and_then(|it| it.clone())
                    .unwrap_or_else(ended)
                    .seen(),
                Err(error) => error,
            }
        }
    }

    /// Refuses new tasks, waits for all others, gives unused memory back, and reports.
    ///
    /// It returns the first failure that nobody has been handed, if there is one. It can be called
    /// again. Data stays readable through guards afterwards.
    pub async fn shutdown(&self) -> Result<Report> {
        self.shut_down(pending()).await
    }

    /// Like [`shutdown`](Self::shutdown), but at the deadline it stops every task that is on the host, and
    /// returns a [`Timeout`](ErrorKind::Timeout) that names what was in the way. Work on a device runs on.
    pub async fn shutdown_within(&self, deadline: Duration) -> Result<Report> {
        self.scheduler.check_process()?;
        // A thread, so that it needs no executor's timer.
        let ((_waiting, done), (expire, expired)) = (mpsc::channel::<()>(), oneshot::channel::<()>());
        threads::spawn("cutask-deadline".into(), move || drop((done.recv_timeout(deadline), expire)))?;
        self.shut_down(async { _ = expired.await }).await
    }

    async fn shut_down(&self, deadline: impl Future<Output = ()>) -> Result<Report> {
        let scheduler = &self.scheduler;
        scheduler.check_process()?;
        crate::schedule::refuse_inside("the shutdown of its runtime", scheduler)?;
        let borrowed = std::mem::take(&mut *scheduler.borrowed.lock()).members();
        let arrays = borrowed.into_iter().filter_map(|array| array.downcast().ok());
        arrays.for_each(|array| drop(write_back(&array)));
        scheduler.closed.store(true, Ordering::SeqCst);
        scheduler.admission.interrupt();
        let mut deadline = pin!(deadline);
        let drained = match select(pin!(self.drain()), deadline.as_mut()).await {
            Either::Left((drained, _)) => drained,
            Either::Right(_) => return Err(self.give_up()),
        };
        // Unpinning waits for the kernels of others.
        select(pin!(self.tidy()), deadline).await;

        let faults: Vec<_> =
            scheduler.all_engines().filter_map(|engine| engine.timeline.health().err()).collect();
        self.announce_end();
        let drained =
            drained.err().filter(|error| !matches!(error.kind(), ErrorKind::Cancelled | ErrorKind::Timeout));
        let failures = scheduler.unseen.on(None).into_iter().chain(drained).chain(faults);
        let first = failures.filter(|error| !error.was_seen()).map(Error::seen).reduce(|first, _| first);
        scheduler.unseen.log(Duration::ZERO);
        first.map_or_else(|| Ok(self.report()), Err)
    }

    async fn drain(&self) -> Result<()> {
        let reach = |mut fence: Fence| poll_fn(move |cx| fence.poll_unseen(cx));
        let drained = reach(self.fence()).await;
        // A replay that is cancelled ends before its parts, which can be later than the first fence.
        drained.and(reach(self.fence()).await)
    }

    async fn tidy(&self) {
        if let Some(timeline) = self.scheduler.tracer.as_ref().and_then(|tracer| tracer.timeline.as_ref()) {
            timeline.flush().await;
        }
        // Closures and graphs keep kernels alive, which trimming unloads.
        for _ in 0..2 {
            self.trim().await;
            self.scheduler.retiring.closed().await;
        }
    }

    fn give_up(&self) -> Error {
        let why = Error::new(ErrorKind::Timeout, "the deadline of the runtime's shutdown has passed").seen();
        let names = self.scheduler.stop_all(&why);
        self.announce_end();
        why.context(format!(
            "gave up waiting for {}",
            if names.is_empty() { "held tasks".into() } else { names.join(", ") }
        ))
    }

    fn announce_end(&self) {
        for engine in self.scheduler.all_engines() {
            let end = engine.timeline.health().err().unwrap_or_else(ended);
            threads::contain(|| drop(engine.failure.send_replace(Some(end))));
        }
    }

    /// Gives cached device memory and unused pinned memory back to the system. Pinned memory goes at a moment when no
    /// long kernel runs, which this waits for.
    pub async fn trim(&self) {
        if self.scheduler.check_process().is_ok() {
            let scheduler = Arc::clone(&self.scheduler);
            // It can wait for a quiet moment, which must not hold up the cleaner.
            let _ = self.scheduler.cleaner.ask(|| ()).await;
            let _ = self.scheduler.workers.ask(move || scheduler.trim()).await;
        }
    }
}

fn ended() -> Error {
    Error::new(ErrorKind::Shutdown, "the runtime has ended")
}
