//! Running the batches.
//!
//! There is no task that hands them out. Whoever makes a batch ready spawns a runner if there is room for one, and a runner
//! goes on until it finds no batch.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Weak, mpsc};
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::BoxFuture;
use parking_lot::{Mutex, MutexGuard};
use tokio::runtime::Handle;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use super::queue::{Key, Queue};
use crate::error::{Error, Result};
use crate::flow::Flow;
use crate::threads;

type Property<I, T> = Option<Box<dyn Fn(&I) -> T + Send + Sync>>;
type Run<I, O> = Box<dyn Fn(Flow, Vec<I>) -> BoxFuture<'static, Result<Vec<O>>> + Send + Sync>;

pub(super) struct Rules<I> {
    pub max_batch: usize,
    pub max_wait: Duration,
    pub max_queue: usize,
    pub max_in_flight: usize,
    pub key: Property<I, Key>,
    pub size: Property<I, usize>,
}

pub(super) struct Shared<I, O> {
    pub flow: Flow,
    pub rules: Rules<I>,
    /// It is closed when the batcher is.
    pub room: Arc<Semaphore>,
    run: Run<I, O>,
    executor: Handle,
    state: Mutex<State<I, O>>,
    idle: Notify,
    /// Tells the timer's thread that the queue has a first item, and ends it when it is dropped.
    timer: mpsc::SyncSender<()>,
}

struct State<I, O> {
    queue: Queue<Waiting<I, O>>,
    runners: usize,
    /// One of them has yet to look for its first batch.
    starting: bool,
    /// While items wait for company, only the timer would come back for them.
    keep_alive: Option<Arc<Shared<I, O>>>,
}

struct Waiting<I, O> {
    item: I,
    answer: oneshot::Sender<Result<O>>,
    since: Instant,
    _room: OwnedSemaphorePermit,
}

/// What a reply needs of its batcher.
pub(super) trait Withdraw: Send + Sync {
    fn withdraw(&self, number: u64);
}

impl<I: Send + 'static, O: Send + 'static> Withdraw for Shared<I, O> {
    fn withdraw(&self, number: u64) {
        let mut state = self.state.lock();
        let _gone = state.queue.remove(number);
        self.unlock(state);
    }
}

impl<I: Send + 'static, O: Send + 'static> Shared<I, O> {
    pub fn start(flow: &Flow, rules: Rules<I>, run: Run<I, O>) -> Result<Arc<Self>> {
        flow.scheduler().check_open()?;
        let (executor, (timer, news)) = (flow.scheduler().settings.executor()?, mpsc::sync_channel(1));
        let state =
            State { queue: Queue::new(rules.max_batch), runners: 0, starting: false, keep_alive: None };
        let (room, state) = (Arc::new(Semaphore::new(rules.max_queue)), Mutex::new(state));
        let shared = Arc::new(Self {
            flow: flow.sibling(),
            rules,
            room,
            run,
            executor,
            state,
            idle: Notify::new(),
            timer,
        });
        // A thread, as tokio's timers are off by a millisecond, and need not be enabled.
        if !shared.rules.max_wait.is_zero() {
            let weak = Arc::downgrade(&shared);
            threads::spawn("cutask-batcher".into(), move || Self::keep_time(&weak, &news))?;
        }
        Ok(shared)
    }

    pub fn waiting(&self) -> usize {
        self.state.lock().queue.len()
    }

    /// Returns the item's number, and where its result will come.
    pub fn add(
        self: &Arc<Self>,
        item: I,
        room: OwnedSemaphorePermit,
    ) -> Result<(u64, oneshot::Receiver<Result<O>>)> {
        let Rules { max_batch, key, size, .. } = &self.rules;
        let (key, size) =
            (key.as_ref().map(|key| key(&item)), size.as_ref().map_or(1, |size| size(&item).max(1)));
        if size > *max_batch {
            return Err(Error::invalid(format!(
                "the item has the size {size}, and a batch at most {max_batch}; split it"
            )));
        }
        let ((answer, reply), since) = (oneshot::channel(), Instant::now());
        let mut state = self.state.lock();
        if self.room.is_closed() {
            return Err(super::closed());
        }
        let number = state.queue.push(Waiting { item, answer, since, _room: room }, size, key);
        if !self.rules.max_wait.is_zero() && state.keep_alive.is_none() {
            state.keep_alive = Some(Arc::clone(self));
            let _ = self.timer.try_send(());
        }
        self.add_runner(state);
        Ok((number, reply))
    }

    pub fn close(self: &Arc<Self>) -> impl Future<Output = ()> + Send + use<I, O> {
        let shared = (!crate::exit::forked()).then(|| Arc::clone(self));
        if shared.is_some() {
            self.room.close();
            self.add_runner(self.state.lock());
        }
        async move {
            while let Some(shared) = &shared {
                let idle = shared.idle.notified();
                if shared.state.lock().is_idle() {
                    break;
                }
                idle.await;
            }
        }
    }

    fn next_batch(&self, state: &State<I, O>) -> Option<u64> {
        let wait = self.rules.max_wait;
        state
            .queue
            .next_batch(|oldest| wait.is_zero() || oldest.since.elapsed() >= wait || self.room.is_closed())
    }

    /// Spawns a runner if a batch is ready, and there is room for it.
    fn add_runner(self: &Arc<Self>, mut state: MutexGuard<'_, State<I, O>>) {
        let is_needed =
            !state.starting && state.runners < self.rules.max_in_flight && self.next_batch(&state).is_some();
        state.runners += usize::from(is_needed);
        state.starting |= is_needed;
        self.unlock(state);
        if is_needed {
            self.executor.spawn(Runner { shared: Arc::clone(self), is_new: true, has_ended: false }.run());
        }
    }

    /// The caller has a handle, so this does not drop the last.
    fn unlock(&self, mut state: MutexGuard<'_, State<I, O>>) {
        if state.queue.len() == 0 {
            state.keep_alive = None;
        }
        let is_idle = state.is_idle();
        drop(state);
        if is_idle && self.room.is_closed() {
            self.idle.notify_waiters();
        }
    }

    /// Blocks until the batcher is gone.
    fn keep_time(shared: &Weak<Self>, news: &mpsc::Receiver<()>) {
        let mut sleep = Duration::MAX;
        while news.recv_timeout(sleep) != Err(mpsc::RecvTimeoutError::Disconnected)
            && let Some(shared) = shared.upgrade()
        {
            let state = shared.state.lock();
            let left = state
                .queue
                .oldest()
                .map(|oldest| shared.rules.max_wait.saturating_sub(oldest.since.elapsed()));
            // Once the oldest is due, the runner that takes it tells of the next.
            sleep = left.filter(|left| !left.is_zero()).unwrap_or(Duration::MAX);
            shared.add_runner(state);
        }
    }

    async fn run_batch(&self, batch: Vec<Waiting<I, O>>) {
        #[cfg(feature = "metrics")]
        crate::trace::metrics::batch(batch.iter().map(|it| it.since.elapsed()));
        let (items, answers): (Vec<_>, Vec<_>) = batch.into_iter().map(|it| (it.item, it.answer)).unzip();
        let (flow, count) = (self.flow.sibling(), answers.len());
        let ran = AssertUnwindSafe(async { (self.run)(flow.clone(), items).await }).catch_unwind().await;
        let (ran, fenced) = (ran.unwrap_or_else(|panic| Err(Error::from_panic(panic))), flow.fence().await);
        let results = ran.and_then(|results| match results.len() {
            given if given == count => fenced.map(|()| results),
            given => {
                Err(Error::invalid(format!("its closure returned {given} results; return one for each item")))
            }
        });
        let mut results =
            results.map(Vec::into_iter).map_err(|error| error.context(format!("a batch of {count} failed")));
        for answer in answers {
            let result = results.as_mut().map(Iterator::next).map_err(|error| error.clone()).transpose();
            threads::contain(|| {
                result.into_iter().zip([answer]).for_each(|(result, answer)| drop(answer.send(result)))
            });
        }
    }
}

impl<I, O> State<I, O> {
    fn is_idle(&self) -> bool {
        self.runners == 0 && self.queue.len() == 0
    }
}

/// One of the batches in flight, after another.
struct Runner<I: Send + 'static, O: Send + 'static> {
    shared: Arc<Shared<I, O>>,
    is_new: bool,
    has_ended: bool,
}

impl<I: Send + 'static, O: Send + 'static> Runner<I, O> {
    async fn run(mut self) {
        while let Some(batch) = self.take_batch() {
            self.shared.run_batch(batch).await;
            tokio::task::coop::consume_budget().await;
        }
    }

    fn take_batch(&mut self) -> Option<Vec<Waiting<I, O>>> {
        let mut state = self.shared.state.lock();
        state.starting &= !std::mem::take(&mut self.is_new);
        let batch = self.shared.next_batch(&state).map(|first| state.queue.take_batch(first));
        self.has_ended = batch.is_none();
        state.runners -= usize::from(self.has_ended);
        if state.keep_alive.is_some() {
            let _ = self.shared.timer.try_send(());
        }
        self.shared.add_runner(state);
        batch
    }
}

impl<I: Send + 'static, O: Send + 'static> Drop for Runner<I, O> {
    /// If the executor has shut down, nothing will run what waits. Dropping those items fails their replies.
    fn drop(&mut self) {
        if !self.has_ended {
            self.shared.room.close();
            let mut state = self.shared.state.lock();
            state.runners -= 1;
            let _lost = std::mem::replace(&mut state.queue, Queue::new(0));
            self.shared.unlock(state);
        }
    }
}

impl<I> fmt::Debug for Rules<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut out = f.debug_struct("Rules");
        out.field("max_batch", &self.max_batch).field("max_wait", &self.max_wait);
        out.field("max_queue", &self.max_queue)
            .field("max_in_flight", &self.max_in_flight)
            .finish_non_exhaustive()
    }
}
