//! How any kind of task gets from a flow to the scheduler, or to its recording.

use std::sync::Arc;

use super::{Flow, Task};
use crate::device::Device;
use crate::error::{Error, ErrorKind, Label, Result};
use crate::graph::Recorder;
use crate::schedule::tape::Op;
use crate::schedule::{self, ArrayView, FlowState, Job, Origin, Recorded, Scheduler, Start, Target, Work};

impl Flow {
    #[inline]
    pub(crate) fn scheduler(&self) -> &Arc<Scheduler> {
        &self.state.scheduler
    }

    pub(crate) fn state(&self) -> &Arc<FlowState> {
        &self.state
    }

    pub(crate) fn target(&self) -> Option<Target> {
        self.target
    }

    pub(crate) fn at(&self, target: Target) -> Self {
        Self { target: Some(target), ..self.clone() }
    }

    pub(crate) fn recorder(&self) -> Option<&Recorder> {
        self.recorder.as_deref()
    }

    /// A handle whose tasks go to `recorder`.
    pub(crate) fn recording_on(&self, recorder: &Arc<Recorder>) -> Self {
        Self { recorder: Some(Arc::clone(recorder)), ..self.clone() }
    }

    /// A new flow with this one's settings.
    pub(crate) fn sibling(&self) -> Self {
        Self { state: FlowState::new(Arc::clone(self.scheduler())), recorder: None, ..self.clone() }
    }

    /// The token that all later tasks of the flow read.
    pub(crate) fn gate(&self) -> &Arc<ArrayView> {
        self.state.gate.get_or_init(|| {
            let gate = ArrayView::new(0, Start::Nothing, false);
            gate.rename("wait_for".into());
            gate
        })
    }

    /// Where a task comes from, unless its device is missing or fails `check`.
    #[inline]
    #[track_caller]
    pub(crate) fn origin(
        &self,
        kind: &'static str,
        check: impl FnOnce(&Device) -> Result<()>,
    ) -> Result<Origin<'_>> {
        let (label, scheduler) = (Label::here(self.name.unwrap_or(kind)), self.scheduler());
        let open = match self.recorder {
            // It would run once, now, which is hardly what a body means.
            None if Recorded::is_on(&self.state) => Err(Error::invalid(
                "its flow is being recorded; submit to the handle that the closure is given",
            )),
            None => Ok(()),
            Some(_) => scheduler.check_open(),
        };
        let target = open.and_then(|()| self.target.map_or_else(|| self.place.target(scheduler), Ok));
        let target = target.and_then(|target| check(scheduler.device_at(target)).map(|()| target));
        let target = target.map_err(|error| error.in_task(label, "was refused"))?;
        Ok(Origin { flow: Some(&self.state), label, target, priority: self.priority })
    }

    /// The origin of a task that cannot be recorded, for the reason `why`.
    #[track_caller]
    pub(crate) fn unrecorded(&self, kind: &'static str, why: &str) -> Result<Origin<'_>> {
        self.origin(kind, |_| match self.recorder {
            Some(_) => Err(Error::new(ErrorKind::Unsupported, format!("`{kind}` cannot be recorded: {why}"))),
            None => Ok(()),
        })
    }

    #[inline]
    pub(crate) fn submit(&self, mut origin: Origin<'_>, job: Job) -> Result<Task> {
        if let Some(recorder) = &self.recorder {
            // Whatever else gets here moves data or loads code, which a replay does by itself.
            if let Work::Stream { body, .. } = job.work {
                recorder.push(origin, &job.uses.0, Op::Stream(body))?;
            }
            return Ok(self.recorded(origin.label));
        }
        if self.target.is_none() && self.place.is_any() {
            origin.target = origin.target.choose(self.scheduler(), &job.uses);
        }
        self.submit_at(origin, job)
    }

    /// Submits a job whose place has been decided.
    #[inline]
    pub(crate) fn submit_at(&self, origin: Origin<'_>, job: Job) -> Result<Task> {
        let accepted = schedule::submit(origin, job, self.credit.as_deref())?;
        Ok(Task::new(Arc::clone(&self.state), origin.label, accepted))
    }

    /// What submitting returns in a recording.
    pub(crate) fn recorded(&self, label: Label) -> Task {
        Task::recorded(Arc::clone(&self.state), label)
    }
}
