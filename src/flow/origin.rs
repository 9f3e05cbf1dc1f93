//! How any kind of task gets from a flow to the scheduler, or to its recording.

use std::sync::Arc;

use super::{Flow, Task};
use crate::device::Device;
use crate::error::{Error, ErrorKind, Label, Result};
use crate::graph::Recorder;
use crate::schedule::tape::Op;
use crate::schedule::{self, Cell, Core, FlowState, Job, Origin, Recorded, Spot, Start, Work};

impl Flow {
    #[inline]
    pub(crate) fn core(&self) -> &Arc<Core> {
        &self.state.core
    }

    pub(crate) fn state(&self) -> &Arc<FlowState> {
        &self.state
    }

    pub(crate) fn spot(&self) -> Option<Spot> {
        self.spot
    }

    pub(crate) fn at(&self, spot: Spot) -> Self {
        Self { spot: Some(spot), ..self.clone() }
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
        Self { state: FlowState::new(Arc::clone(self.core())), recorder: None, ..self.clone() }
    }

    /// The token that all later tasks of the flow read.
    pub(crate) fn gate(&self) -> &Arc<Cell> {
        self.state.gate.get_or_init(|| {
            let gate = Cell::new(0, Start::Nothing, false);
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
        let (label, core) = (Label::here(self.name.unwrap_or(kind)), self.core());
        let open = match self.recorder {
            // It would run once, now, which is hardly what a body means.
            None if Recorded::is_on(&self.state) => Err(Error::invalid(
                "its flow is being recorded; submit to the handle that the closure is given",
            )),
            None => Ok(()),
            Some(_) => core.check_open(),
        };
        let spot = open.and_then(|()| self.spot.map_or_else(|| self.place.spot(core), Ok));
        let spot = spot.and_then(|spot| check(core.device_at(spot)).map(|()| spot));
        let spot = spot.map_err(|error| error.in_task(label, "was refused"))?;
        Ok(Origin { flow: Some(&self.state), label, spot, priority: self.priority })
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
        if self.spot.is_none() && self.place.is_any() {
            origin.spot = origin.spot.choose(self.core(), &job.uses);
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
