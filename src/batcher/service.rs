//! A batcher as a tower service.

use std::task::{Context, Poll, ready};

use futures::future::{self, BoxFuture, Either, FutureExt, Ready};
use parking_lot::Mutex;

use super::{Batcher, Reply, Slot};
use crate::error::{Error, Result};

/// The room that one handle has, or waits for.
#[derive(Default)]
pub(super) enum Readiness<I, O> {
    #[default]
    Unasked,
    /// The lock only makes it `Sync`.
    Waiting(Mutex<BoxFuture<'static, Result<Slot<I, O>>>>),
    Ready(Slot<I, O>),
}

/// It is ready when it has [reserved](Batcher::reserve) room in the queue, which it keeps for its next call. A call without
/// that is a [`submit`](Batcher::submit).
impl<I: Send + 'static, O: Send + 'static> tower_service::Service<I> for Batcher<I, O> {
    type Response = O;
    type Error = Error;
    type Future = Either<Reply<O>, Ready<Result<O>>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        loop {
            let slot = match &mut self.readiness {
                Readiness::Ready(_) => return Poll::Ready(Ok(())),
                Readiness::Waiting(room) => ready!(room.get_mut().poll_unpin(cx)),
                Readiness::Unasked => match self.try_reserve() {
                    Ok(slot) => Ok(slot),
                    Err(_) => {
                        self.readiness = Readiness::Waiting(Mutex::new(self.reserve().boxed()));
                        continue;
                    }
                },
            };
            self.readiness = Readiness::Unasked;
            self.readiness = Readiness::Ready(slot?);
        }
    }

    fn call(&mut self, item: I) -> Self::Future {
        let submitted = match std::mem::take(&mut self.readiness) {
            Readiness::Ready(slot) => slot.submit(item),
            _ => self.submit(item),
        };
        submitted.map_or_else(|refusal| Either::Right(future::err(refusal)), Either::Left)
    }
}
