//! The future of one task.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;

use crate::error::{Error, ErrorKind, Result};
use crate::label::Label;
use crate::order::{Ticket, Tickets};
use crate::reactor::Wait;
use crate::schedule::{self, Accepted, FlowState, HeldTask, Outcome};

/// Where a host task leaves its value.
pub(super) type Slot<T> = Arc<Mutex<Option<T>>>;

/// Completes when a task has, with its value or its failure. Any executor can poll it.
///
/// The task runs whether or not it is awaited. Dropping the future detaches it: the runtime keeps its
/// data alive, and a failure shows in the data that it writes, in its flow's fence, and at shutdown.
pub struct Task<T = ()> {
    stage: Stage,
    value: Value<T>,
    label: Label,
    flow: Arc<FlowState>,
}

enum Stage {
    Held(Arc<HeldTask>),
    Issued(Ticket),
    Awaited(Wait),
    Failed(Error),
    /// Those that are left, the first last, and the first failure.
    All(Vec<Task>, Option<Error>),
    Recorded,
}

enum Value<T> {
    Ready(Option<T>),
    Later(Slot<T>),
}

impl From<Outcome> for Stage {
    #[inline]
    fn from(outcome: Outcome) -> Self {
        outcome.map_or_else(Self::Failed, |tickets| Self::Awaited(Wait::new(tickets)))
    }
}

impl Task {
    #[inline]
    pub(crate) fn new(flow: Arc<FlowState>, label: Label, accepted: Accepted) -> Self {
        let stage = match accepted {
            Accepted::Issued(ticket) => Stage::Issued(ticket),
            Accepted::Done(outcome) => Stage::from(*outcome),
            Accepted::Held(task) => Stage::Held(task),
        };
        Self { stage, value: Value::Ready(Some(())), label, flow }
    }

    /// Completes when all of `tasks` have.
    pub(crate) fn all(flow: Arc<FlowState>, label: Label, mut tasks: Vec<Task>) -> Self {
        tasks.reverse();
        Self { stage: Stage::All(tasks, None), value: Value::Ready(Some(())), label, flow }
    }

    pub(super) fn recorded(flow: Arc<FlowState>, label: Label) -> Self {
        Self { stage: Stage::Recorded, value: Value::Ready(None), label, flow }
    }

    /// The same task, which fills `slot` before it succeeds.
    pub(super) fn returning<T>(self, slot: Slot<T>) -> Task<T> {
        Task { stage: self.stage, value: Value::Later(slot), label: self.label, flow: self.flow }
    }
}

impl<T> Task<T> {
    fn poll_stage(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        self.flow.scheduler.check_process()?;
        loop {
            self.stage = match &mut self.stage {
                Stage::Failed(error) => return Poll::Ready(Err(error.clone())),
                Stage::All(tasks, failure) => {
                    while let Some(task) = tasks.last_mut() {
                        let ended = ready!(task.poll_stage(cx));
                        // One failure stands for all.
                        *failure = failure.take().or(ended.map_err(Error::seen).err());
                        tasks.pop();
                    }
                    return Poll::Ready(failure.clone().map_or(Ok(()), Err));
                }
                Stage::Recorded => Stage::Failed(recorded(&format!("task {}", self.label))),
                Stage::Issued(ticket) => Ok(Tickets::from_iter([*ticket])).into(),
                Stage::Awaited(wait) => {
                    let done = wait.poll(&self.flow.scheduler.timelines, cx);
                    return done.map_err(|fault| fault.in_task(self.label, "failed"));
                }
                Stage::Held(task) => match task.poll_outcome(cx) {
                    Poll::Ready(outcome) => outcome.into(),
                    Poll::Pending => {
                        schedule::refuse_self_wait(task)?;
                        return Poll::Pending;
                    }
                },
            };
        }
    }
}

/// The error of awaiting `what` from a recording.
pub(super) fn recorded(what: &str) -> Error {
    Error::new(ErrorKind::Unsupported, format!("{what} was recorded, not run; await a replay of its graph"))
}

impl<T> Unpin for Task<T> {}

impl<T> Future for Task<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        ready!(self.poll_stage(cx)).map_err(Error::seen)?;
        let value = match &mut self.value {
            Value::Ready(value) => value.take(),
            Value::Later(slot) => slot.lock().take(),
        };
        Poll::Ready(
            value.ok_or_else(|| Error::invalid(format!("task {} has been awaited already", self.label))),
        )
    }
}

impl<T> fmt::Debug for Task<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Task({})", self.label)
    }
}
