//! Futures that any number of threads and coroutines wait for.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::Thread;
use std::time::Instant;

use cutask::{Error, ErrorKind, Result};
use futures::future::BoxFuture;
use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::holders::Held;
use crate::process::executor;

thread_local! {
    /// The deadlock that the last poll ran into.
    static REFUSAL: Cell<Option<Error>> = const { Cell::new(None) };
    static UNPARK: Waker = new_unparker();
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

fn new_unparker() -> Waker {
    Arc::new(Unpark(std::thread::current())).into()
}

/// What wakes this thread in [`Shared::park`].
pub fn unparker() -> Waker {
    UNPARK.try_with(Waker::clone).unwrap_or_else(|_| new_unparker())
}

/// Awaits a future of the core that can refuse one waiter as a deadlock, and still serve the others.
pub async fn patiently<T>(mut future: impl Future<Output = Result<T>> + Unpin) -> Result<T> {
    poll_fn(|cx| match Pin::new(&mut future).poll(cx) {
        // A task that has failed in that way has a name.
        Poll::Ready(Err(error)) if error.kind() == ErrorKind::Deadlock && error.task().is_none() => REFUSAL
            .try_with(|it| it.set(Some(error.clone())))
            .map_or(Poll::Ready(Err(error)), |()| Poll::Pending),
        polled => polled,
    })
    .await
}

/// Everybody who waits. It owns nothing of the user's, as a reactor wakes and drops it.
#[derive(Default)]
struct Wakers(Mutex<SmallVec<[Waker; 2]>>);

impl Wake for Wakers {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let wakers = std::mem::take(&mut *self.0.lock());
        wakers.into_iter().for_each(Waker::wake);
    }
}

enum State<T> {
    Pending(BoxFuture<'static, Result<T>>),
    Succeeded(Option<T>),
    Failed(Error),
}

/// No poll needs Python's GIL, so a thread that has it can wait for the lock.
pub struct Shared<T> {
    state: Mutex<State<T>>,
    wakers: Arc<Wakers>,
}

impl<T: Send + 'static> Shared<T> {
    /// Unless it is [driven](Self::drive), it is polled only by those who wait.
    pub fn new(future: impl Future<Output = Result<T>> + Send + 'static) -> Arc<Self> {
        Arc::new(Self { state: Mutex::new(State::Pending(Box::pin(future))), wakers: Arc::default() })
    }

    /// Starts the future now, and has the executor see to the rest.
    pub fn drive(self: &Arc<Self>, held: &[Arc<Held>]) -> Result<()> {
        let executor = executor()?;
        if !matches!(self.poll(Waker::noop(), held), Poll::Ready(Ok(()))) {
            executor.spawn(Arc::clone(self).ended());
        }
        Ok(())
    }

    /// For a waiter that holds nothing.
    pub async fn ended(self: Arc<Self>) {
        drop(poll_fn(|cx| self.poll(cx.waker(), &[])).await);
    }

    /// `Err` is a deadlock with what is `held`, or with the task that this thread is running.
    pub fn poll(&self, waker: &Waker, held: &[Arc<Held>]) -> Poll<Result<()>> {
        let mut state = self.state.lock();
        let State::Pending(future) = &mut *state else { return Poll::Ready(Ok(())) };
        let mut wakers = self.wakers.0.lock();
        if !wakers.iter().any(|it| it.will_wake(waker)) {
            wakers.push(waker.clone());
        }
        drop(wakers);
        let all = Waker::from(Arc::clone(&self.wakers));
        let polled = within(held, &mut || future.as_mut().poll(&mut Context::from_waker(&all)));
        let refusal = REFUSAL.try_with(Cell::take).ok().flatten();
        let Poll::Ready(result) = polled else {
            return refusal.map_or(Poll::Pending, |it| Poll::Ready(Err(it)));
        };
        *state = result.map_or_else(State::Failed, |output| State::Succeeded(Some(output)));
        drop(state);
        self.forget(waker);
        all.wake();
        Poll::Ready(Ok(()))
    }

    /// Blocks after a poll with this thread's [`unparker`], until it has ended or the time has come.
    pub fn park(&self, waker: &Waker, held: &[Arc<Held>], until: Instant) -> Poll<Result<()>> {
        loop {
            std::thread::park_timeout(until.saturating_duration_since(Instant::now()));
            let polled = self.poll(waker, held);
            if polled.is_ready() || Instant::now() >= until {
                return polled;
            }
        }
    }

    pub fn forget(&self, waker: &Waker) {
        self.wakers.0.lock().retain(|it| !it.will_wake(waker));
    }

    /// Drops the future, unless it has ended.
    pub fn withdraw(&self) {
        let mut state = self.state.lock();
        if matches!(*state, State::Pending(_)) {
            *state = State::Failed(Error::of_kind(ErrorKind::Cancelled, "the entry was cancelled"));
        }
    }

    /// Its error, if it has failed.
    pub fn check(&self) -> Result<()> {
        if let State::Failed(error) = &*self.state.lock() { Err(error.clone()) } else { Ok(()) }
    }

    /// Its value, once.
    pub fn take(&self) -> Result<T> {
        self.check()?;
        let value = if let State::Succeeded(value) = &mut *self.state.lock() { value.take() } else { None };
        value.ok_or_else(|| crate::invalid("it has not ended; wait for it"))
    }
}

/// Polls on behalf of all that is `held`. A thread can have any number of guards, so they are entered some at a time.
fn within<T>(held: &[Arc<Held>], poll: &mut dyn FnMut() -> Poll<T>) -> Poll<T> {
    fn enter<T>(held: &[Arc<Held>], poll: &mut dyn FnMut() -> Poll<T>) -> Poll<T> {
        match held {
            [] => poll(),
            [first, rest @ ..] => first.holder.enter(|| enter(rest, poll)),
        }
    }
    match held {
        [] => poll(),
        _ => held.chunks(256).map(|some| enter(some, poll)).find(Poll::is_ready).unwrap_or(Poll::Pending),
    }
}
