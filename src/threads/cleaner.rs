//! The clean-up thread, which lets every `Drop` return at once.

use std::sync::mpsc::{self, Sender};

use futures::channel::oneshot;

use super::{Chore, contain, spawn};
use crate::error::Result;
use crate::exit;

/// A thread that runs chores in order, and ends when its last handle is gone.
#[derive(Clone)]
pub(crate) struct Cleaner(Sender<Chore>);

impl Cleaner {
    pub fn start() -> Result<Self> {
        let (sender, chores) = mpsc::channel::<Chore>();
        spawn("cutask-cleaner".into(), move || {
            for chore in chores {
                let _alive = exit::guard();
                contain(chore);
            }
        })?;
        Ok(Self(sender))
    }

    pub fn run(&self, chore: impl FnOnce() + Send + 'static) {
        // The thread outlives every sender, so this cannot fail.
        let _ = self.0.send(Box::new(chore));
    }

    /// Blocks until all earlier chores have run.
    pub fn flush(&self) {
        let (alive, ended) = mpsc::channel::<()>();
        self.run(|| drop(alive));
        let _ = exit::unguarded(|| ended.recv());
    }

    /// Runs `chore` after all earlier ones, and resolves to its result.
    pub fn ask<T: Send + 'static>(&self, chore: impl FnOnce() -> T + Send + 'static) -> oneshot::Receiver<T> {
        let (reply, answer) = oneshot::channel();
        self.run(move || drop(reply.send(chore())));
        answer
    }
}
