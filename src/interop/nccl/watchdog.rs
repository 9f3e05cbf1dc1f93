//! A communicator's thread, which connects it, watches it and ends it.
//!
//! It holds the runtime throughout, so the streams and the context outlive the communicator.

use std::ffi::c_int;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use futures::channel::oneshot;

use super::Builder;
use super::api::Api;
use super::handle::Handle;
use super::progress::Progress;
use super::session::{Session, timed_out};
use crate::device::Backend;
use crate::error::{Error, ErrorKind, Result};
use crate::schedule::Scheduler;
use crate::{exit, threads};

/// How often it looks, unless the timeout is short.
const TICK: Duration = Duration::from_millis(100);

/// A hold on a communicator, which is closed when the last is gone.
#[derive(Clone)]
pub(super) struct Link {
    pub session: Arc<Session>,
    alarm: Sender<()>,
}

impl Link {
    /// Breaks the communicator, and has it aborted at once.
    pub fn fail(&self, error: Error) {
        self.session.fail(error);
        // A watchdog that has gone has aborted already.
        let _ = self.alarm.send(());
    }
}

/// How the communicator ended.
pub(super) type Ended = oneshot::Receiver<Result<()>>;

struct Watchdog {
    settings: Builder,
    device: usize,
    scheduler: Arc<Scheduler>,
}

/// Connects. Dropping the future gives up.
pub(super) async fn start(
    scheduler: Arc<Scheduler>,
    device: usize,
    settings: Builder,
) -> Result<(Link, Ended)> {
    let ((ready, connected), (end, ended), (alarm, alarms)) =
        (oneshot::channel(), oneshot::channel(), mpsc::channel());
    let watchdog = Watchdog { settings, device, scheduler };
    threads::spawn("cutask-nccl".into(), move || {
        let (_alive, mut channels) = (exit::guard(), Some((ready, end)));
        watchdog.scheduler.engines[device].driver.scoped(&mut || {
            if let Some((ready, end)) = channels.take()
                && let Some(session) = watchdog.connect(ready)
            {
                watchdog.watch(&session, &alarms, end);
            }
        });
    })?;
    let session = connected.await.map_err(panicked)??;
    Ok((Link { session, alarm }, ended))
}

pub(super) fn panicked(_: oneshot::Canceled) -> Error {
    Error::new(ErrorKind::Unavailable, "the communicator's thread panicked")
}

impl Watchdog {
    /// Answers `ready`, and returns the session if there is one.
    fn connect(&self, ready: oneshot::Sender<Result<Arc<Session>>>) -> Option<Arc<Session>> {
        let mut gpu = None;
        let joined = match self.scheduler.devices[self.device].backend() {
            Backend::Host => Ok(()),
            _ => self.join(&mut gpu, &ready),
        };
        let session = joined.map(|()| Arc::new(Session::new(self.settings.timeout, gpu.take())));
        // Ahead of an abort, which can be slow.
        let _ = ready.send(session.clone());
        session.ok()
    }

    /// Also after an error, a handle can be left in `gpu`.
    fn join<T>(&self, gpu: &mut Option<(Handle, Progress)>, ready: &oneshot::Sender<T>) -> Result<()> {
        static FIRST: Once = Once::new();
        let Builder { id, rank, size, timeout, .. } = self.settings;
        let api = Api::find(&self.scheduler)?;
        let progress = Progress::new(&self.scheduler, &self.scheduler.engines[self.device].driver)?;
        let (handle, _) = gpu.insert((Handle::new(api, id, rank as c_int, size as c_int)?, progress));
        let start = Instant::now();
        let settled = handle.settle(|| {
            if ready.is_canceled() {
                return Err(Error::new(ErrorKind::Cancelled, "nobody waits for it any more"));
            }
            let advice = "start every rank with the same id and size, and see that they can reach each other";
            if start.elapsed() < timeout {
                Ok(())
            } else {
                Err(timed_out(timeout, "the ranks did not meet", advice))
            }
        });
        // NCCL registers exit handlers with its first communicator.
        FIRST.call_once(exit::arm);
        settled
    }

    /// Returns when the communicator is gone.
    fn watch(&self, session: &Session, alarms: &Receiver<()>, end: oneshot::Sender<Result<()>>) {
        let tick = (session.timeout / 8).clamp(Duration::from_millis(1), TICK);
        let watched = loop {
            let unused = exit::unguarded(|| alarms.recv_timeout(tick)) == Err(RecvTimeoutError::Disconnected);
            // The tasks of a failed device keep their links.
            let health =
                self.scheduler.engines[self.device].timeline.health().and_then(|()| session.inspect());
            if unused || health.is_err() {
                break health.inspect_err(|error| drop(session.fail(error.clone())));
            }
        };
        let (mut handle, start, timeout) = (session.take_handle(), Instant::now(), session.timeout);
        let in_time = || match start.elapsed() < timeout {
            true => Ok(()),
            false => Err(timed_out(timeout, "closing did not end", "a rank is lost or late")),
        };
        let closed = watched.and_then(|()| handle.as_mut().map_or(Ok(()), |handle| handle.close(in_time)));
        // Ahead of an abort, as above.
        let _ = end.send(closed);
    }
}
