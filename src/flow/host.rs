//! Tasks that run on tokio.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::runtime::Handle;
use tokio::task::JoinError;

use super::task::Slot;
use super::{Flow, Task};
use crate::data::{Access, Grant};
use crate::error::{BoxError, Error, ErrorKind, Result};
use crate::schedule::tape::Op;
use crate::schedule::{self, Accepted, Holder, HostAccess, Job, Origin, Request, Uses, Work};

impl Flow {
    /// Submits an async closure, which is spawned on tokio and handed guards on its data.
    ///
    /// Only tasks that conflict with it wait for it. They go on when it has ended and its guards are
    /// gone. If it panics, the task fails.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> cutask::Result<()> {
    /// # use cutask::{Data, Runtime};
    /// let flow = Runtime::new().await?.flow();
    /// let (x, y) = (Data::from([1, 2, 3]), Data::<i32>::zeros(3)?);
    /// flow.host((x.read(), y.write()), |(x, mut y)| async move { y.copy_from_slice(&x) })?;
    /// let sum = flow.host(y.read(), |y| async move { y.iter().sum::<i32>() })?;
    /// assert_eq!(sum.await?, 6);
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn host<A, T, F>(
        &self,
        access: A,
        body: impl FnOnce(A::Guards) -> F + Send + 'static,
    ) -> Result<Task<T>>
    where
        A: Access,
        T: Send + 'static,
        F: Future<Output = T> + Send + 'static,
    {
        self.spawn(access, |guards| async { Ok(body(guards).await) })
    }

    /// Like [`host`](Self::host), but an `Err` fails the task, and with it the tasks that read what it
    /// writes. [`Error::downcast_ref`] gets the error back.
    #[track_caller]
    pub fn try_host<A, T, E, F>(
        &self,
        access: A,
        body: impl FnOnce(A::Guards) -> F + Send + 'static,
    ) -> Result<Task<T>>
    where
        A: Access,
        T: Send + 'static,
        E: Into<BoxError>,
        F: Future<Output = Result<T, E>> + Send + 'static,
    {
        self.spawn(access, |guards| async {
            body(guards).await.map_err(|error| Error::from_user(error.into()))
        })
    }

    /// Like [`host`](Self::host), for a closure that computes or blocks. It runs on tokio's blocking
    /// threads, and once begun it cannot be cancelled.
    #[track_caller]
    pub fn host_blocking<A, T>(
        &self,
        access: A,
        body: impl FnOnce(A::Guards) -> T + Send + 'static,
    ) -> Result<Task<T>>
    where
        A: Access,
        T: Send + 'static,
    {
        self.try_host_blocking(access, |guards| Ok::<T, Infallible>(body(guards)))
    }

    /// Like [`try_host`](Self::try_host), for a closure that computes or blocks.
    #[track_caller]
    pub fn try_host_blocking<A, T, E>(
        &self,
        access: A,
        body: impl FnOnce(A::Guards) -> Result<T, E> + Send + 'static,
    ) -> Result<Task<T>>
    where
        A: Access,
        T: Send + 'static,
        E: Into<BoxError>,
    {
        self.spawn(access, |guards| async {
            let run =
                schedule::carry_current(|| body(guards).map_err(|error| Error::from_user(error.into())));
            tokio::task::spawn_blocking(run).await.map_err(unfinished)?
        })
    }

    /// Like [`try_host`](Self::try_host), for a closure that can be called again, so it can be recorded. It
    /// then runs at each replay, and the graph is split around it.
    #[track_caller]
    pub fn host_repeatable<A, E, F>(
        &self,
        access: A,
        body: impl Fn(A::Guards) -> F + Send + Sync + 'static,
    ) -> Result<Task>
    where
        A: Access,
        E: Into<BoxError>,
        F: Future<Output = Result<(), E>> + Send + 'static,
    {
        let Some(recorder) = &self.recorder else { return self.try_host(access, body) };
        let origin = self.origin("host", |_| Ok(()))?;
        let mut uses = Uses::default();
        access.declare(&mut uses);
        let op = Op::Host(Arc::new(move |lease| {
            // SAFETY: each replay calls this once per lease, which is on data of these types and shapes.
            let running = body(unsafe { access.guards(&mut Grant::new(lease)) });
            Box::pin(async { running.await.map_err(Error::other) })
        }));
        recorder.push(origin, &uses.0, op).map(|()| self.recorded(origin.label))
    }

    #[track_caller]
    fn spawn<A, T, F>(&self, access: A, body: impl FnOnce(A::Guards) -> F + Send + 'static) -> Result<Task<T>>
    where
        A: Access,
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let origin = self.unrecorded("host", "its closure can run only once; use `host_repeatable`")?;
        let mut uses = Uses::default();
        access.declare(&mut uses);
        let slot = Slot::default();
        let (filled, engine) =
            (Arc::clone(&slot), Arc::clone(&self.scheduler().engines[origin.target.engine]));
        let task = self.spawn_holder(origin, Job::new(uses, Work::Host), move |lease| {
            engine.counters.host_tasks.fetch_add(1, Ordering::Relaxed);
            // SAFETY: the lease was requested for this access, and this closure runs once.
            let running = body(unsafe { access.guards(&mut Grant::new(lease)) });
            async move { running.await.map(|value| *filled.lock() = Some(value)) }
        });
        Ok(task?.returning(slot))
    }

    /// Submits a job that ends in a lease, and spawns the future that `start` makes of it.
    pub(crate) fn spawn_holder<F>(
        &self,
        origin: Origin<'_>,
        job: Job,
        start: impl FnOnce(&Arc<HostAccess>) -> F + Send + 'static,
    ) -> Result<Task>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let executor = self.executor().map_err(|error| error.in_task(origin.label, "was refused"))?;
        let accepted = schedule::submit(origin, job, self.credit.as_deref())?;
        if let Accepted::Held(node) = &accepted {
            executor.spawn(Holder::run(Request::new(Arc::clone(node)), start));
        }
        Ok(Task::new(Arc::clone(&self.state), origin.label, accepted))
    }

    fn executor(&self) -> Result<Handle> {
        let settings = &self.scheduler().settings;
        let found = settings.executor.clone().or_else(|| Handle::try_current().ok());
        found.or_else(|| settings.built_on.clone()).ok_or_else(|| {
            Error::new(
                ErrorKind::Unavailable,
                "host tasks run on tokio, and there is none; set `Builder::executor`",
            )
        })
    }
}

fn unfinished(error: JoinError) -> Error {
    error
        .try_into_panic()
        .map_or_else(|_| Error::new(ErrorKind::Cancelled, "its executor dropped it"), Error::from_panic)
}
