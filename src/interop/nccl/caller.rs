//! The thread that connects a communicator, issues its operations and confirms them.
//!
//! Before 2.26, NCCL keeps pointers into the thread that last called it, so that is always this one.

use std::ffi::{c_int, c_void};
use std::sync::{Arc, Once, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use futures::channel::oneshot;

use super::Builder;
use super::api::Api;
use super::handle::{Handle, poll_until};
use super::operation::Operation;
use super::session::{Link, Session, timed_out};
use super::watchdog::{self, Ended};
use crate::device::Backend;
use crate::error::{Error, ErrorKind, Result};
use crate::schedule::{self, Scheduler};
use crate::{exit, threads};

/// While it has operations to issue, it confirms earlier ones this often. Each time wakes the dispatcher, which costs as much
/// as an operation.
const BUSY_LOOK: Duration = Duration::from_micros(400);
/// A call that fails ends earlier kernels before NCCL reports it. So during a call, work that has ended counts only this much later.
const GRACE: Duration = Duration::from_millis(200);

/// Connects. Dropping the future gives up.
pub(super) async fn start(
    scheduler: Arc<Scheduler>,
    device: usize,
    settings: Builder,
) -> Result<(Arc<Session>, Arc<Link>, Ended)> {
    let ((ready, connected), (alarm, alarms)) = (oneshot::channel(), mpsc::channel());
    let on_gpu = scheduler.devices[device].backend() != Backend::Host;
    let (shared, link) = Session::new(&scheduler, settings.timeout, on_gpu, alarm);
    let session = Arc::clone(&shared);
    threads::spawn("cutask-nccl".into(), move || {
        let (_alive, mut channels) = (exit::guard(), Some((ready, alarms)));
        session.caller.get_or_init(|| thread::current().id());
        scheduler.engines[device].driver.scoped(&mut || {
            let Some((ready, alarms)) = channels.take() else { return };
            let joined = if on_gpu { session.join(&scheduler, &settings, &ready) } else { Ok(()) };
            let watched = joined.and_then(|()| watchdog::start(&scheduler, device, &session, alarms));
            let works = watched.is_ok();
            // Ahead of an abort, which can be slow.
            let _ = ready.send(watched);
            if works { session.serve(&scheduler) } else { drop(session.handle.lock().take()) }
        });
    })?;
    Ok((shared, link, connected.await.map_err(watchdog::panicked)??))
}

impl Session {
    /// Also after an error, it can leave a handle.
    fn join<T>(&self, scheduler: &Scheduler, settings: &Builder, ready: &oneshot::Sender<T>) -> Result<()> {
        static FIRST: Once = Once::new();
        let (&Builder { rank, size, timeout, .. }, start) = (settings, Instant::now());
        let go_on = |why: &dyn Fn() -> String| match start.elapsed() < timeout {
            _ if ready.is_canceled() => Err(Error::new(ErrorKind::Cancelled, "nobody waits for it any more")),
            true => Ok(()),
            false => Err(timed_out(timeout, "the ranks did not meet", &why())),
        };
        let api = Api::find(scheduler)?;
        let (id, mut slot) = (settings.meeting.id(api, (rank, size), &go_on)?, self.handle.lock());
        let advice =
            || "start every rank with the same id and size, and see that they can reach each other".into();
        let settled =
            slot.insert(Handle::new(api, id, rank as c_int, size as c_int)?).settle(|| go_on(&advice));
        // NCCL registers exit handlers with its first communicator.
        FIRST.call_once(exit::arm);
        settled
    }

    /// Returns when the communicator is gone.
    fn serve(self: &Arc<Self>, scheduler: &Scheduler) {
        let mut looked = Instant::now();
        loop {
            let was_busy = self.chores.next().map(|chore| chore()).is_some();
            exit::stop_if_exiting();
            if was_busy && looked.elapsed() < BUSY_LOOK {
                continue;
            }
            looked = Instant::now();
            let poll = || self.handle.lock().as_mut().map(Handle::poll).transpose().map(drop);
            if let Err(error) = self.confirm_ended(scheduler, Duration::ZERO, poll) {
                self.break_with(error);
            }
            if !was_busy {
                let (first, session) = (self.unconfirmed.lock().tickets().next(), Arc::downgrade(self));
                let wake = move || session.upgrade().into_iter().for_each(|it| it.chores.wake());
                let _watch =
                    first.filter(|_| self.health().is_ok()).map(|it| scheduler.timelines.watch(it, wake));
                if !exit::unguarded(|| self.chores.wait(self.tick())) {
                    return;
                }
            }
        }
    }

    /// Confirms the operations that have ended, if `poll` then finds no error.
    fn confirm_ended(
        &self,
        scheduler: &Scheduler,
        grace: Duration,
        poll: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        if self.health().is_err() {
            return Ok(());
        }
        let has_ended = |ticket| scheduler.timelines.check(ticket).unwrap_or(false);
        let (tickets, before) = {
            let unconfirmed = self.unconfirmed.lock();
            (Vec::from_iter(unconfirmed.tickets()), unconfirmed.work_before())
        };
        let count = tickets.partition_point(|&ticket| has_ended(ticket));
        let has_begun = count > 0 || before.iter().all(has_ended);
        poll()?;
        let mut unconfirmed = self.unconfirmed.lock();
        self.health()?;
        if !has_begun {
            unconfirmed.restart_clock();
        }
        let (ended, is_idle) = (unconfirmed.take_ended(count, grace), unconfirmed.is_empty());
        drop(unconfirmed);
        schedule::confirm(ended);
        if is_idle && count > 0 && (!self.is_held() || self.in_step().is_err()) {
            self.alarm();
        }
        Ok(())
    }

    /// Puts the operation on the stream, or on the CPU does it. Blocks.
    ///
    /// # Safety
    /// The caller is a stream task at the communicator's place. The spans are its own and fit the operation, the stream
    /// comes after the last operation, and the other ranks' operations match.
    pub(super) unsafe fn issue(
        self: &Arc<Self>,
        operation: Operation,
        stream: Option<*mut c_void>,
    ) -> Result<()> {
        let Some(stream) = stream else {
            // SAFETY: spans are host memory on the CPU, and with its one rank they have one length.
            return self.health().map(|()| unsafe { operation.copy() });
        };
        if self.caller.get() == Some(&thread::current().id()) {
            // SAFETY: by the caller's promise.
            return unsafe { self.launch(&operation, stream) };
        }
        let ((answer, answered), session, stream) =
            (mpsc::channel(), Arc::clone(self), stream.expose_provenance());
        self.chores.add(Box::new(move || {
            // SAFETY: by the caller's promise, who waits for the answer.
            drop(answer.send(unsafe { session.capture(&operation, stream as *mut c_void) }))
        }));
        exit::unguarded(|| answered.recv()).map_err(|_| watchdog::panicked(oneshot::Canceled))?
    }

    /// The first operation of each kind connects to the peers, so this can wait for them.
    ///
    /// # Safety
    /// As for [`issue`](Self::issue), on the calling thread.
    unsafe fn launch(&self, operation: &Operation, stream: *mut c_void) -> Result<()> {
        let mut looked = Instant::now();
        // It has the handle only to poll, so that the watchdog can abort while this is stuck in the driver.
        let is_over = || {
            if let Some(scheduler) = self.scheduler.upgrade().filter(|_| looked.elapsed() >= self.tick() / 2)
            {
                looked = Instant::now();
                self.confirm_ended(&scheduler, GRACE, || Ok(()))?;
            }
            self.with_handle(Handle::poll)
        };
        // SAFETY: by the caller's promise, and below the call settles or NCCL is aborted.
        let started = self.with_handle(|handle| unsafe { handle.start(operation, stream) });
        started.and_then(|()| poll_until(is_over)).map_err(|error| self.await_abort(error))
    }

    /// The operation has been launched before, so this waits for no peer. It keeps the handle until the call is over, as
    /// an abort would wait for the graph, which waits for this.
    ///
    /// # Safety
    /// As for [`launch`](Self::launch).
    unsafe fn capture(&self, operation: &Operation, stream: *mut c_void) -> Result<()> {
        let (start, mut is_stuck) = (Instant::now(), false);
        let in_time = || {
            is_stuck = start.elapsed() >= self.timeout;
            if is_stuck { Err(self.overdue()) } else { Ok(()) }
        };
        let captured = self.with_handle(|handle| {
            // SAFETY: by the caller's promise, and the call ends or NCCL is aborted.
            unsafe { handle.start(operation, stream) }.and_then(|()| handle.settle(in_time))
        });
        captured.map_err(|error| if is_stuck { self.await_abort(error) } else { self.break_with(error) })
    }

    fn with_handle<T>(&self, call: impl FnOnce(&mut Handle) -> Result<T>) -> Result<T> {
        let mut slot = self.handle.lock();
        self.health()?;
        call(
            slot.as_mut()
                .ok_or_else(|| Error::new(ErrorKind::Shutdown, "its communicator has been closed"))?,
        )
    }

    /// Until the abort returns, NCCL could still launch on the stream.
    fn await_abort(&self, error: Error) -> Error {
        let failure = self.break_with(error);
        exit::unguarded(|| self.aborted.wait());
        failure
    }
}
