//! Running a held task, and leaving it with whoever will run it again.

use std::any::Any;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use super::current::Holder;
use super::held::HeldTask;
use super::issue::{self, Step};
use super::job::{Job, Work};
use super::open::{OpenTask, Opened};
use super::release::release_unconfirmed;
use crate::backend::Priority;
use crate::code::KernelRef;
use crate::error::{Error, ErrorKind};
use crate::label::Label;
use crate::order::Ticket;
use crate::reactor::{Full, Scarce};
use crate::schedule::array::Uses;
use crate::schedule::engine::Scheduler;
use crate::schedule::residency::{Addresses, Evictor, Gathering, Obstacle, Staged, Stop};
use crate::schedule::wait::{Activity, Failure, Line, ReadyList, WaitList, Waiter};
use crate::schedule::work::{Ending, HostAccess, OpenStream, run_on_host};
use crate::threads;

impl Waiter for HeldTask {
    fn label(&self) -> Label {
        self.label
    }

    fn priority(&self) -> Priority {
        self.priority
    }

    fn run(self: Arc<Self>, ready: &mut ReadyList) {
        self.work_on(ready, |job, ready| {
            let issued = issue::step(&self.origin(), job, &mut Gathering::default(), ready);
            issued.map_or_else(|step| step, |ticket| Step::Done(Ending::Ran(ticket)))
        });
    }

    fn retry(self: Arc<Self>, ready: &mut ReadyList) {
        if self.paced.swap(false, Ordering::SeqCst) {
            self.run(ready);
        }
    }

    fn dispatch(self: Arc<Self>) -> Option<Arc<dyn Waiter>> {
        let Some(flow) = &self.flow else { return Some(self) };
        // It gets this thread's handle, so that a reactor never drops the task and what the user put in it.
        Arc::clone(&flow.scheduler.engines[self.target.engine].dispatcher).push(self);
        None
    }

    fn resume(self: Arc<Self>, error: Option<Error>, ready: &mut ReadyList) {
        match error {
            Some(error) => self.work_on(ready, |job, _| self.after_error(job, error)),
            None => ready.push(self),
        }
    }

    fn unblock(&self) -> bool {
        self.blockers.fetch_sub(1, Ordering::AcqRel) == 1
    }

    fn doom(&self, input: &dyn Fn() -> String, cause: Error) -> bool {
        self.stop_reason().is_none()
            && self.stopped.set(Failure::inherited(self.label, &input(), cause)).is_ok()
    }

    fn stop(&self, why: &Error) {
        self.stopped.get_or_init(|| Failure::new(self.label, why.clone()));
    }

    fn lose_device(&self, fault: &Error) {
        let Some(flow) = self.flow.as_ref().filter(|_| !self.target.on_host) else { return };
        let needs_device =
            |job: &Job| !job.work.is_access() && !job.fallen && !job.can_fall_back(&flow.scheduler, fault);
        // Whoever has the job now finds the fault at its next step.
        if self.state.lock().job.as_ref().is_some_and(needs_device) {
            self.stop(fault);
        }
    }

    fn abandon(self: Arc<Self>, ready: &mut ReadyList) {
        self.end_if_stopped(ready);
    }
}

impl HeldTask {
    /// Lets `step` take the job further, unless the task has been stopped.
    fn work_on(self: &Arc<Self>, ready: &mut ReadyList, step: impl FnOnce(&mut Job, &mut ReadyList) -> Step) {
        if let Some(mut job) = self.take_job(ready) {
            let entered = self.enter_span();
            let step = step(&mut job, ready);
            drop(entered);
            self.proceed(job, step, ready);
        }
    }

    fn after_error(&self, job: &mut Job, error: Error) -> Step {
        match self.origin().scheduler.map_or(Err(error.clone()), |scheduler| job.fall_back(scheduler, error))
        {
            Ok(()) => Step::Blocked(Obstacle::None),
            Err(error) => Stop::failed(self.label, error).into(),
        }
    }

    /// Ends the task, or takes its job back and sees to it that it goes on.
    pub(super) fn proceed(self: &Arc<Self>, mut job: Job, step: Step, ready: &mut ReadyList) {
        issue::loosen_for(&step, &mut job.uses);
        if matches!(step, Step::Blocked(Obstacle::Lane(..))) && !job.work.is_access() {
            self.stop_counting();
        }
        match step {
            Step::Done(ending) => return self.conclude(job, ending, ready),
            Step::Unconfirmed(issued) => {
                let confirmation = Arc::clone(&issued.1.confirmation);
                release_unconfirmed(&self.origin(), &mut job, *issued, ready);
                return self.proceed(job, Step::Blocked(Obstacle::Confirmation(confirmation)), ready);
            }
            Step::Access(granted) => {
                let ((addresses, waits), activity) =
                    (*granted, Activity::new(self.label, self.flow.is_none()));
                let access = HostAccess::new(Uses(job.uses), addresses, activity, job.trace, job.outer);
                let mut state = self.state.lock();
                state.access = Some(Box::new((access, waits)));
                let holder = state.holder.take();
                drop(state);
                threads::wake(holder);
            }
            Step::Stream(stream) if matches!(job.work, Work::Open) => {
                self.offer(job, Opened::Stream(*stream))
            }
            Step::Stream(stream) if job.work.peers().is_some() => self.hand_to_peers(job, *stream),
            Step::Runner(slots) if matches!(job.work, Work::Open) => self.offer(job, Opened::Host(*slots)),
            Step::Blocked(Obstacle::Ticket(ticket)) => {
                self.wait_for_ticket(job, ticket, false, |task| drop(task.dispatch()))
            }
            Step::Blocked(Obstacle::Lane(engine, Full::Behind(ticket))) => {
                let dispatcher = Arc::clone(&engine.dispatcher);
                self.wait_for_ticket(job, ticket, true, move |task| dispatcher.retry(task));
            }
            step => {
                self.state.lock().job = Some(job);
                Arc::clone(self).wait(step, ready);
            }
        }
        if self.has_new_demands.load(Ordering::SeqCst) {
            self.pass_on_demands(ready);
        }
        if self.stop_reason().is_some() || self.terms.has_expired() {
            self.end_if_stopped(ready);
        }
    }

    /// Takes the job back, and leaves what has been opened for its holder.
    fn offer(&self, job: Job, opened: Opened) {
        let mut state = self.state.lock();
        (state.job, state.opened) = (Some(job), Some(Box::new(opened)));
        let holder = state.holder.take();
        drop(state);
        threads::wake(holder);
    }

    /// Takes the job back, and has a reactor call `then` when the ticket is complete.
    fn wait_for_ticket(
        self: &Arc<Self>,
        job: Job,
        ticket: Ticket,
        paced: bool,
        then: impl FnOnce(Arc<Self>) + Send + 'static,
    ) {
        let (task, mut state) = (Arc::downgrade(self), self.state.lock());
        let scheduler =
            self.origin().scheduler.or_else(|| job.uses.iter().find_map(|used| used.view.owner()));
        self.paced.store(paced, Ordering::SeqCst);
        // Under the lock, so that it does not take the place of a later one.
        state.watch = scheduler.map(|it| it.timelines.watch(ticket, move || _ = task.upgrade().map(then)));
        state.job = Some(job);
    }

    fn wait(self: Arc<Self>, step: Step, ready: &mut ReadyList) {
        let (weak, scheduler) = (|| Arc::<Self>::downgrade(&self), self.origin().scheduler);
        match (step, scheduler) {
            (Step::Turn, _) if !self.unblock() => {}
            (Step::Blocked(Obstacle::Settling(part)), _) => {
                let (view, region) = &*part;
                let state = &mut *view.state.lock();
                let unsettled =
                    state.rare().pinning || state.history.any(region, |activity| activity.filling > 0);
                if unsettled { state.rare().settling.push(weak()) } else { ready.push(self) }
            }
            (Step::Blocked(Obstacle::Staged(fill)), _) => {
                Staged::start(*fill, |error, ready| self.resume(error, ready))
            }
            (Step::Blocked(Obstacle::Worker(scheduler, call)), _) => {
                on_worker(&scheduler, |scheduler, ready| self.resume(call(scheduler).err(), ready));
            }
            (Step::Blocked(Obstacle::Quiet(engine)), _) => match &mut *engine.until_quiet.lock() {
                Some(waiting) => waiting.push(weak()),
                None => ready.push(self),
            },
            (Step::Blocked(Obstacle::Lane(engine, full)), _) => {
                let line = match full {
                    Full::Quiet(since) => Line::Quiet(since),
                    Full::Lent => Line::Loan,
                    Full::Busy(scarce) => Line::Device(scarce),
                    Full::Behind(_) => Line::Device(Scarce::Processors),
                };
                self.paced.store(true, Ordering::SeqCst);
                engine.dispatcher.park(line, (weak(), self.priority), ready.first_in_line);
            }
            (Step::Blocked(Obstacle::Confirmation(confirmation)), _) if confirmation.watch(weak()) => {}
            (Step::Blocked(Obstacle::Fence(latch)), _) => latch.hold(self, ready),
            (Step::Blocked(Obstacle::Dispatcher), Some(_)) => drop(self.dispatch()),
            (Step::Blocked(Obstacle::Room(device)), Some(scheduler)) => {
                wait_for_memory(scheduler, device, weak())
            }
            (Step::Blocked(Obstacle::Code(kernel)), Some(scheduler)) => {
                wait_for_code(scheduler, self.target.engine, kernel, weak())
            }
            (Step::Stream(stream), Some(scheduler)) => {
                on_worker(&Arc::clone(scheduler), |_, ready| self.call_closure(*stream, ready));
            }
            (Step::Runner(slots), Some(scheduler)) => {
                Arc::clone(scheduler).runners.run(move || self.run_on_host(*slots))
            }
            _ => ready.push(self),
        }
    }

    /// Lists it as running on the host until the result is dropped.
    pub(super) fn watched(&self, scheduler: &Scheduler) -> Arc<Activity> {
        let activity = Arc::new(Activity::new(self.label, false));
        scheduler.running.lock().push(Arc::<Activity>::downgrade(&activity));
        activity
    }

    /// A stream task's closure, between the opening and the closing of its stream. Blocks.
    fn call_closure(self: Arc<Self>, stream: OpenStream, ready: &mut ReadyList) {
        let _entered = self.enter_span();
        if let Some(job) = self.take_job(ready) {
            let mut open = OpenTask::new(&self, job, Opened::Stream(stream));
            let result = open.call();
            open.close(result, None, ready);
        }
    }

    /// Blocks.
    fn run_on_host(self: Arc<Self>, mut slots: Addresses) {
        let (Some(scheduler), mut ready) = (self.origin().scheduler, ReadyList::default()) else { return };
        self.work_on(&mut ready, |job, _| {
            self.origin().end_hold();
            job.begin_on_host(scheduler);
            let holder = Holder::of_task("task", &self, &job.uses);
            let (Work::Op(op), _watched) = (&job.work, self.watched(scheduler)) else {
                return Step::Blocked(Obstacle::None);
            };
            // SAFETY: the job has its turns, and was handed over with these slots once earlier work had ended.
            let ran = holder.enter(|| unsafe { run_on_host(scheduler, self.target, op, &mut slots) });
            ran.map_or_else(|error| Stop::failed(self.label, error).into(), |()| Step::Done(Ending::Finished))
        });
        ready.finish();
    }

    /// Gives it its memory on a device. `crowded` says that more tasks are in line. Blocks.
    fn secure_memory(
        self: &Arc<Self>,
        scheduler: &Scheduler,
        device: usize,
        crowded: bool,
        ready: &mut ReadyList,
    ) {
        let go_on = || {
            self.stop_if_late();
            self.stop_reason().map_or(Ok(()), |failure| Err(failure.error.clone()))
        };
        self.work_on(ready, |job, _| {
            let secured = Evictor::patient(scheduler, device, &go_on, crowded)
                .secure(self.target.site(), &mut job.uses);
            match secured.err().filter(|_| go_on().is_ok()).map(|error| self.after_error(job, error)) {
                Some(Step::Done(Ending::Failed(failure, _)))
                    if failure.error.kind() == ErrorKind::OutOfMemory =>
                {
                    Step::Done(Ending::Starved(failure))
                }
                step => step.unwrap_or(Step::Blocked(Obstacle::None)),
            }
        });
    }
}

fn on_worker(scheduler: &Arc<Scheduler>, work: impl FnOnce(&Scheduler, &mut ReadyList) + Send + 'static) {
    // The work outlasts a task that is cancelled, and can own the user's closures.
    let (owner, pending) = (Arc::clone(scheduler), scheduler.retiring.subscribe());
    scheduler.workers.run(move || {
        let mut ready = ReadyList::default();
        work(&owner, &mut ready);
        owner.workers.lastly(|| ready.finish());
        drop(pending);
    });
}

/// One worker loads the kernel for all tasks that wait for it.
fn wait_for_code(scheduler: &Arc<Scheduler>, engine: usize, kernel: KernelRef, task: Weak<HeldTask>) {
    let mut loading = scheduler.engines[engine].library.loading.lock();
    let first = !loading.contains_key(&kernel.address());
    loading.entry(kernel.address()).or_default().push(task);
    drop(loading);
    if first {
        on_worker(scheduler, move |scheduler, ready| {
            let failure = scheduler.load_kernel(engine, &kernel).err();
            let waiting = scheduler.engines[engine].library.loading.lock().remove(&kernel.address());
            waiting
                .unwrap_or_default()
                .members()
                .into_iter()
                .for_each(|task| task.resume(failure.clone(), ready));
        });
    }
}

/// One worker serves the line of a device, a task at a time.
fn wait_for_memory(scheduler: &Arc<Scheduler>, device: usize, task: Weak<HeldTask>) {
    let mut line = scheduler.engines[device].room.line.lock();
    let first = line.is_none();
    line.get_or_insert_default().push(task);
    drop(line);
    let next = move |scheduler: &Scheduler| {
        let mut line = scheduler.engines[device].room.line.lock();
        let next = line.as_mut().and_then(WaitList::pop);
        line.take_if(|_| next.is_none());
        Some((Arc::<dyn Any + Send + Sync>::downcast::<HeldTask>(next?).ok()?, !line.as_ref()?.is_empty()))
    };
    if first {
        on_worker(scheduler, move |scheduler, ready| {
            while let Some((task, crowded)) = next(scheduler) {
                task.secure_memory(scheduler, device, crowded, ready);
                drop(task);
                std::mem::take(ready).finish();
            }
        });
    }
}
