//! Tasks that run on tokio.

use std::convert::Infallible;
use std::sync::Arc;

use tokio::task::JoinError;

use super::task::Slot;
use super::{Flow, Task};
use crate::data::{Access, Grant};
use crate::error::{BoxError, Error, ErrorKind, Result};
use crate::schedule::{self, Op, Uses, Work};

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
        if self.recorder.is_none() {
            return self.try_host(access, body);
        }
        let (origin, mut access, mut uses) = (self.origin("host", || Ok(()))?, access, Uses::default());
        access.declare(&mut uses);
        access.forget_data();
        let op = Op::Host(Arc::new(move |granted| {
            // SAFETY: each replay calls this once per grant, which is on data of these types and shapes.
            let running = body(unsafe { access.guards(&mut Grant::new(granted)) });
            Box::pin(async { running.await.map_err(Error::other) })
        }));
        self.submit(origin, &uses, Work::Op(op))
    }

    #[track_caller]
    fn spawn<A, T, F>(&self, access: A, body: impl FnOnce(A::Guards) -> F + Send + 'static) -> Result<Task<T>>
    where
        A: Access,
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let origin = self.unrecorded("host", "its closure can run only once; use `host_repeatable`")?;
        let (mut uses, slot) = (Uses::default(), Slot::default());
        access.declare(&mut uses);
        let filled = Arc::clone(&slot);
        let work = Work::Host(Some(Box::new(move |granted| {
            // SAFETY: the grant was requested for this access, and this closure runs once.
            let running = body(unsafe { access.guards(&mut Grant::new(granted)) });
            Box::pin(async move { running.await.map(|value| *filled.lock() = Some(value)) })
        })));
        Ok(self.submit(origin, &uses, work)?.returning(slot))
    }
}

fn unfinished(error: JoinError) -> Error {
    error
        .try_into_panic()
        .map_or_else(|_| Error::new(ErrorKind::Cancelled, "its executor dropped it"), Error::from_panic)
}
