//! A batcher's options.

use std::fmt;
use std::hash::Hash;
use std::time::Duration;

use futures::{FutureExt, TryFutureExt};
use tokio::sync::Semaphore;

use super::Batcher;
use super::queue::Key;
use super::run::{Rules, Shared};
use crate::error::{BoxError, Error, Result};
use crate::flow::Flow;

const QUEUED_BATCHES: usize = 16;
const LEAST_QUEUE: usize = 1024;

/// The options of a [`Batcher`], from [`Batcher::builder`].
#[must_use]
pub struct Builder<I>(Rules<I>);

impl<I> Builder<I> {
    pub(super) fn new(max_batch: usize) -> Self {
        let max_queue = max_batch.saturating_mul(QUEUED_BATCHES).max(LEAST_QUEUE);
        Self(Rules {
            max_batch,
            max_wait: Duration::ZERO,
            max_queue,
            max_in_flight: 2,
            key: None,
            size: None,
        })
    }

    /// Lets a batch that is not full wait for company, until its first item is this old. By default none waits.
    pub fn max_wait(self, max_wait: Duration) -> Self {
        Self(Rules { max_wait, ..self.0 })
    }

    /// How many items may wait for their batch to begin. The default is sixteen batches, and at least 1,024.
    pub fn max_queue(self, items: usize) -> Self {
        Self(Rules { max_queue: items, ..self.0 })
    }

    /// How many batches may run at once. The default is two, so that one is prepared while the device runs the other.
    pub fn max_in_flight(self, batches: usize) -> Self {
        Self(Rules { max_in_flight: batches, ..self.0 })
    }

    /// Batches only items with equal keys, such as their padded length. The bucket with the oldest item goes first.
    pub fn bucket_by<K>(self, key: impl Fn(&I) -> K + Send + Sync + 'static) -> Self
    where
        K: Hash + Eq + Send + Sync + 'static,
    {
        Self(Rules { key: Some(Box::new(move |item| Key::new(key(item)))), ..self.0 })
    }

    /// Lets an item count as so many of a batch's items, such as its rows or tokens, and at least as one. It is never split.
    pub fn size_by(self, size: impl Fn(&I) -> usize + Send + Sync + 'static) -> Self {
        Self(Rules { size: Some(Box::new(size)), ..self.0 })
    }

    /// Starts the batcher. For each batch, `run` gets a new flow with the settings of `flow`, and the items in the order of
    /// their arrival. It returns a result for each, in that order. It runs where host tasks do, and must not block.
    ///
    /// A batch is over when that future and all its flow's tasks are. If either fails or panics, all its callers get the
    /// error. To fail single items, let the results be `Result`s.
    pub fn start<O, E, F>(
        self,
        flow: &Flow,
        run: impl Fn(Flow, Vec<I>) -> F + Send + Sync + 'static,
    ) -> Result<Batcher<I, O>>
    where
        I: Send + 'static,
        O: Send + 'static,
        E: Into<BoxError>,
        F: Future<Output = Result<Vec<O>, E>> + Send + 'static,
    {
        let mut rules = self.0;
        let counts = [
            ("max_batch", rules.max_batch),
            ("max_queue", rules.max_queue),
            ("max_in_flight", rules.max_in_flight),
        ];
        if let Some((name, _)) = counts.into_iter().find(|&(_, count)| count == 0) {
            return Err(Error::invalid(format!(
                "with a `{name}` of 0 no item could run; allow at least one"
            )));
        }
        rules.max_queue = rules.max_queue.min(Semaphore::MAX_PERMITS);
        let run = move |flow, items| run(flow, items).map_err(|error| Error::other(error)).boxed();
        Shared::start(flow, rules, Box::new(run)).map(Batcher::new)
    }
}

impl<I> fmt::Debug for Builder<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Builder").field(&self.0).finish()
    }
}
