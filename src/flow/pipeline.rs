//! A stream adapter that keeps a number of items in flight.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures::stream::{Fuse, FusedStream, FuturesOrdered};
use futures::{Stream, StreamExt, TryFuture};
use pin_project::pin_project;

use super::{Fence, Flow};
use crate::error::{Error, Result};
use crate::schedule::Scheduler;

/// The results of a stream's items, in order, from [`Runtime::pipeline`](crate::Runtime::pipeline).
///
/// Like any stream, it starts items and polls their futures only while it is polled. Dropping it drops
/// those futures, and leaves the tasks that they submitted running.
#[pin_project]
#[must_use = "a stream does nothing unless it is polled"]
pub struct Pipeline<S, F, Fut: TryFuture<Error: From<Error>>> {
    #[pin]
    items: Fuse<S>,
    start: F,
    limit: usize,
    running: FuturesOrdered<Item<Fut>>,
    scheduler: Arc<Scheduler>,
}

impl<S: Stream, F, Fut: TryFuture<Error: From<Error>>> Pipeline<S, F, Fut> {
    pub(crate) fn new(scheduler: Arc<Scheduler>, items: S, limit: usize, start: F) -> Result<Self> {
        if limit == 0 {
            return Err(Error::invalid("a pipeline with no items in flight never moves; allow at least one"));
        }
        Ok(Self { items: items.fuse(), start, limit, running: FuturesOrdered::new(), scheduler })
    }
}

impl<S, F, Fut> Stream for Pipeline<S, F, Fut>
where
    S: Stream,
    F: FnMut(Flow, S::Item) -> Fut,
    Fut: TryFuture<Error: From<Error>>,
{
    type Item = Result<Fut::Ok, Fut::Error>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let mut this = self.project();
        while this.running.len() < *this.limit
            && let Poll::Ready(Some(item)) = this.items.as_mut().poll_next(cx)
        {
            let flow = Flow::new(this.scheduler);
            this.running.push_back(Item {
                future: Some((this.start)(flow.clone(), item)),
                ending: None,
                flow,
            });
        }
        match ready!(this.running.poll_next_unpin(cx)) {
            None if !this.items.is_terminated() => Poll::Pending,
            next => Poll::Ready(next),
        }
    }
}

impl<S, F, Fut: TryFuture<Error: From<Error>>> fmt::Debug for Pipeline<S, F, Fut> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pipeline")
            .field("limit", &self.limit)
            .field("in_flight", &self.running.len())
            .finish()
    }
}

type Ending<Fut> = (Result<<Fut as TryFuture>::Ok, <Fut as TryFuture>::Error>, Fence);

/// An item's future, and then the fence of its flow.
#[pin_project]
struct Item<Fut: TryFuture> {
    #[pin]
    future: Option<Fut>,
    ending: Option<Ending<Fut>>,
    flow: Flow,
}

impl<Fut: TryFuture<Error: From<Error>>> Future for Item<Fut> {
    type Output = Result<Fut::Ok, Fut::Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if let Some(future) = this.future.as_mut().as_pin_mut() {
            let result = ready!(future.try_poll(cx));
            // It may hold guards that the flow's tasks are waiting for.
            this.future.set(None);
            *this.ending = Some((result, this.flow.fence()));
        }
        let Some((result, mut fence)) = this.ending.take() else { return Poll::Pending };
        match Pin::new(&mut fence).poll(cx) {
            Poll::Ready(fenced) => Poll::Ready(result.and_then(|value| Ok(fenced.map(|()| value)?))),
            Poll::Pending => {
                *this.ending = Some((result, fence));
                Poll::Pending
            }
        }
    }
}
