//! Gathering the requests of many callers into batches. Start at [`Batcher`].

mod builder;
mod queue;
mod run;
#[cfg(feature = "tower")]
mod service;

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};

pub use builder::Builder;
use futures::channel::oneshot;
use tokio::sync::{OwnedSemaphorePermit, TryAcquireError};

use self::run::Shared;
use crate::error::{Error, ErrorKind, Result};

/// Many callers each await their own result, and one closure runs their items in batches, each on a flow of its own.
///
/// A batch starts as soon as there is room for one, with what has arrived by then. So a lone request waits for nothing,
/// and batches grow with the load. A clone is another handle. Items that have been accepted run even if all are dropped.
///
/// ```
/// use cutask::{Batcher, Data, Runtime};
///
/// # #[tokio::main] async fn main() -> cutask::Result<()> {
/// let flow = Runtime::new().await?.flow();
/// let sums = Batcher::builder(64).start(&flow, |flow, rows: Vec<[f32; 3]>| async move {
///     let (x, sums) = (Data::from(rows.concat()).reshape([rows.len(), 3])?, Data::unwritten(rows.len())?);
///     flow.sum_along(&x, 1, &sums)?;
///     sums.take_vec().await
/// })?;
/// let (first, second) = (sums.submit([1.0, 2.0, 3.0])?, sums.submit([4.0; 3])?);
/// assert_eq!([first.await?, second.await?], [6.0, 12.0]);
/// # Ok(()) }
/// ```
pub struct Batcher<I, O> {
    shared: Arc<Shared<I, O>>,
    #[cfg(feature = "tower")]
    readiness: service::Readiness<I, O>,
}

/// Room for one item in a [`Batcher`]'s queue. Dropping it gives the room back.
#[must_use = "submit an item through it"]
pub struct Slot<I, O> {
    shared: Arc<Shared<I, O>>,
    room: OwnedSemaphorePermit,
}

/// The result of one item of a [`Batcher`]. Dropping it takes the item out of the queue, unless its batch has begun.
#[must_use = "dropping it withdraws the item"]
pub struct Reply<O> {
    answer: oneshot::Receiver<Result<O>>,
    /// The queue and the item's number there, until the answer has come.
    waiting: Option<(Weak<dyn run::Withdraw>, u64)>,
}

impl<I> Batcher<I, ()> {
    /// Options for a batcher whose batches have at most `max_batch` items.
    pub fn builder(max_batch: usize) -> Builder<I> {
        Builder::new(max_batch)
    }
}

impl<I, O> Batcher<I, O> {
    fn new(shared: Arc<Shared<I, O>>) -> Self {
        Self {
            shared,
            #[cfg(feature = "tower")]
            readiness: service::Readiness::default(),
        }
    }
}

impl<I: Send + 'static, O: Send + 'static> Batcher<I, O> {
    /// Puts an item in the queue. If that is full, it is refused as [`Overloaded`](ErrorKind::Overloaded).
    pub fn submit(&self, item: I) -> Result<Reply<O>> {
        self.try_reserve()?.submit(item)
    }

    /// Takes room in the queue, or is refused like [`submit`](Self::submit). Use it where an item is costly to make.
    pub fn try_reserve(&self) -> Result<Slot<I, O>> {
        self.shared.flow.scheduler().check_open()?;
        match Arc::clone(&self.shared.room).try_acquire_owned() {
            Ok(room) => Ok(Slot { shared: Arc::clone(&self.shared), room }),
            Err(TryAcquireError::Closed) => Err(closed()),
            Err(TryAcquireError::NoPermits) => Err(Error::new(
                ErrorKind::Overloaded,
                format!(
                    "too many requests wait for a batch, {}; try again later",
                    self.shared.rules.max_queue
                ),
            )),
        }
    }

    /// Waits for room in the queue. Callers are served in turn.
    pub fn reserve(&self) -> impl Future<Output = Result<Slot<I, O>>> + Send + use<I, O> {
        let shared = Arc::clone(&self.shared);
        async move {
            shared.flow.scheduler().check_open()?;
            let room = Arc::clone(&shared.room).acquire_owned().await.map_err(|_| closed())?;
            Ok(Slot { shared, room })
        }
    }

    /// How many items wait for their batch to begin.
    pub fn waiting(&self) -> usize {
        self.shared.waiting()
    }

    /// Refuses new items from now on, through every handle, and runs those that wait without further delay. The future
    /// completes when all have their results.
    pub fn close(&self) -> impl Future<Output = ()> + Send + use<I, O> {
        self.shared.close()
    }
}

impl<I: Send + 'static, O: Send + 'static> Slot<I, O> {
    /// Puts the item in the queue. It is refused if it is [larger](Builder::size_by) than a batch, or the batcher has closed.
    pub fn submit(self, item: I) -> Result<Reply<O>> {
        let (number, answer) = self.shared.add(item, self.room)?;
        Ok(Reply { answer, waiting: Some((Arc::downgrade(&self.shared) as _, number)) })
    }
}

fn closed() -> Error {
    Error::new(ErrorKind::Shutdown, "the batcher has been closed; start a new one")
}

impl<O> Future for Reply<O> {
    type Output = Result<O>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<O>> {
        if self.waiting.is_none() {
            return Poll::Ready(Err(Error::invalid("the reply has been awaited already")));
        }
        let answer = ready!(Pin::new(&mut self.answer).poll(cx));
        self.waiting = None;
        let dropped = |_| Err(Error::new(ErrorKind::Cancelled, "the executor has dropped the item's batch"));
        Poll::Ready(answer.unwrap_or_else(dropped))
    }
}

impl<O> Drop for Reply<O> {
    fn drop(&mut self) {
        if let Some((queue, number)) = self.waiting.take().filter(|_| !crate::exit::forked())
            && let Some(queue) = queue.upgrade()
        {
            queue.withdraw(number);
        }
    }
}

impl<I, O> Clone for Batcher<I, O> {
    fn clone(&self) -> Self {
        Self::new(Arc::clone(&self.shared))
    }
}

impl<I, O> fmt::Debug for Batcher<I, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batcher").field("rules", &self.shared.rules).finish_non_exhaustive()
    }
}

impl<I, O> fmt::Debug for Slot<I, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Slot").finish_non_exhaustive()
    }
}

impl<O> fmt::Debug for Reply<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply").finish_non_exhaustive()
    }
}
