//! The thread that drives a candle device.
//!
//! A pool's threads would not do. candle keeps what a capture uploads in a thread-local cache, which the graph
//! then reads, and a capture must have the device's stream to itself.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, Sender};

use futures::channel::oneshot;

use crate::error::{Error, ErrorKind, Result};
use crate::{exit, threads};

type Chore = Box<dyn FnOnce() + Send>;

thread_local! {
    /// Holds back the process's exit while candle's thread-local cache frees its device memory.
    static ENDING: Cell<Option<exit::Guard>> = const { Cell::new(None) };
}

/// Runs chores in order, and ends when its last handle is gone.
#[derive(Clone)]
pub(super) struct Thread(Sender<Chore>);

impl Thread {
    pub fn start() -> Result<Self> {
        let (sender, chores) = mpsc::channel::<Chore>();
        threads::spawn("cutask-candle".into(), move || {
            // The first thread-local to be used is the last to be dropped.
            ENDING.set(None);
            for chore in chores {
                let _alive = exit::guard();
                threads::contain(chore);
            }
            ENDING.set(Some(exit::guard()));
        })?;
        Ok(Self(sender))
    }

    /// Queues `work` at once. If the future is dropped, the result is dropped on the thread.
    pub fn ask<T, F>(&self, work: F) -> impl Future<Output = Result<Homed<T>>> + Send + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce() -> Result<T> + Send + 'static,
    {
        let (reply, answer) = oneshot::channel();
        let home = self.clone();
        self.run(move || {
            let result = catch_unwind(AssertUnwindSafe(work))
                .unwrap_or_else(|panic| Err(Error::from_panic(panic).context("the closure failed")));
            drop(reply.send(result.map(|value| home.keep(value))));
        });
        async { answer.await.map_err(|_| Error::new(ErrorKind::Task, "the runner's thread panicked"))? }
    }

    pub fn keep<T: Send>(&self, value: T) -> Homed<T> {
        Homed(Some(value), self.clone())
    }

    fn run(&self, chore: impl FnOnce() + Send + 'static) {
        // The thread outlives every sender, so this cannot fail.
        let _ = self.0.send(Box::new(chore));
    }
}

/// A value that is dropped on the thread, where freeing device memory neither blocks an executor nor meets a capture.
pub(super) struct Homed<T: Send + 'static>(Option<T>, Thread);

impl<T: Send> Homed<T> {
    pub fn get(&self) -> &T {
        self.0.as_ref().expect("the value stays until its holder is consumed")
    }

    pub fn get_mut(&mut self) -> &mut T {
        self.0.as_mut().expect("the value stays until its holder is consumed")
    }

    pub fn into_inner(mut self) -> T {
        self.0.take().expect("the value stays until its holder is consumed")
    }
}

impl<T: Send> Drop for Homed<T> {
    fn drop(&mut self) {
        if let Some(value) = self.0.take() {
            self.1.run(move || drop(value));
        }
    }
}
