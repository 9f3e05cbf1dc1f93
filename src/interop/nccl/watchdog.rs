//! The thread that keeps a communicator's time, and ends it. Until it aborts, it makes no call that could be stuck.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::Instant;

use futures::channel::oneshot;

use super::session::{Session, timed_out};
use crate::error::{Error, ErrorKind, Result};
use crate::reactor::Timeline;
use crate::schedule::{self, Scheduler};
use crate::{exit, threads};

/// How the communicator ended.
pub(super) type Ended = oneshot::Receiver<Result<()>>;

pub(super) fn start(
    scheduler: &Arc<Scheduler>,
    device: usize,
    session: &Arc<Session>,
    alarms: Receiver<()>,
) -> Result<Ended> {
    let ((end, ended), scheduler, session) = (oneshot::channel(), Arc::clone(scheduler), Arc::clone(session));
    let watch = move || {
        let engine = &scheduler.engines[device];
        match session.watch(&engine.timeline, &alarms) {
            Ok(()) => drop(end.send(session.close())),
            Err(error) => {
                let cause = session.break_with(error);
                let failed = session.unconfirmed.lock().take_failed(&cause);
                let _alive = exit::guard();
                // Both ahead of the abort, which can wait for other ranks.
                schedule::confirm(failed);
                let _ = end.send(Err(cause));
                session.discard_graphs();
                let mut handle = session.handle.lock().take();
                engine.driver.scoped(&mut || drop(handle.take()));
                session.aborted.get_or_init(|| ());
            }
        }
        session.chores.close();
    };
    threads::spawn("cutask-timeout".into(), watch).map(|_| ended)
}

pub(super) fn panicked(_: oneshot::Canceled) -> Error {
    Error::new(ErrorKind::Unavailable, "the communicator's thread panicked")
}

impl Session {
    /// Returns when the communicator has to be aborted, or can be closed.
    fn watch(&self, timeline: &Timeline, alarms: &Receiver<()>) -> Result<()> {
        loop {
            let _ = alarms.recv_timeout(self.tick());
            // A task begins its operation before it lets go, or else fails the communicator.
            let is_held = self.is_held();
            timeline.health().and_then(|()| self.health())?;
            let unconfirmed = self.unconfirmed.lock();
            // The clock can be a tick behind.
            if self.on_gpu && unconfirmed.running_for() >= self.timeout.saturating_add(self.tick()) {
                return Err(self.overdue());
            }
            if unconfirmed.tickets().next().is_none() {
                self.in_step()?;
            }
            if !is_held && unconfirmed.is_empty() {
                return Ok(());
            }
        }
    }

    /// Has the calling thread close it, and waits for that up to the timeout.
    fn close(self: &Arc<Self>) -> Result<()> {
        let ((answer, answered), session, start) = (mpsc::channel(), Arc::clone(self), Instant::now());
        let late =
            |session: &Self| timed_out(session.timeout, "closing did not end", "a rank is lost or late");
        self.chores.add(Box::new(move || {
            session.discard_graphs();
            let mut handle = session.handle.lock().take();
            let in_time = || if start.elapsed() < session.timeout { Ok(()) } else { Err(late(&session)) };
            // Ahead of an abort, as above.
            let _ = answer.send(handle.as_mut().map_or(Ok(()), |handle| handle.close(in_time)));
        }));
        answered.recv_timeout(self.timeout).unwrap_or_else(|_| Err(late(self)))
    }
}
