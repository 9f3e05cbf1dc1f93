//! How any kind of task gets from a flow to the scheduler, or to its recording.

use std::sync::Arc;

use super::{Flow, Task};
use crate::error::{Error, ErrorKind, Result};
use crate::label::Label;
use crate::schedule::{
    self, ArrayView, Credit, FlowState, Job, Origin, Recorded, Recorder, Scheduler, Start, Target, Use, Uses,
    Work,
};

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
        Self { state: FlowState::new(Arc::clone(self.scheduler()), None), recorder: None, ..self.clone() }
    }

    /// The token that all later tasks of the flow read.
    pub(crate) fn gate(&self) -> &Arc<ArrayView> {
        self.state.gate.get_or_init(|| {
            let gate = ArrayView::new(0, Start::Nothing, false);
            gate.rename("wait_for".into());
            gate
        })
    }

    pub(crate) fn credit(&self) -> Option<&Credit> {
        self.credit.as_deref()
    }

    #[inline]
    #[track_caller]
    pub(crate) fn label(&self, kind: &'static str) -> Label {
        Label::here(self.name.unwrap_or(kind))
    }

    /// Where a task comes from, unless its place is missing or it fails `check`.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn origin(
        &self,
        kind: &'static str,
        check: impl FnOnce() -> Result<()>,
    ) -> Result<Origin<'_>> {
        let label = self.label(kind);
        let mut origin = Origin {
            scheduler: Some(self.scheduler()),
            label,
            target: Target::default(),
            priority: self.priority,
            terms: &self.terms,
            batches: self.batches.then_some(self.state.number),
        };
        let placed = match &self.target {
            Some(target) if self.recorder.is_none() && !Recorded::is_on(self.state.address()) => {
                origin.target = *target;
                Ok(())
            }
            _ => self.unusual_target().map(|target| origin.target = target),
        };
        placed.and_then(|()| check()).map_err(|error| error.in_task(label, "was refused"))?;
        Ok(origin)
    }

    #[inline(never)]
    fn unusual_target(&self) -> Result<Target> {
        if self.recorder.is_some() {
            self.scheduler().check_open()?;
        } else if Recorded::is_on(self.state.address()) {
            // It would run once, now, which is hardly what a body means.
            return Err(Error::invalid(
                "its flow is being recorded; submit to the handle that the closure is given",
            ));
        }
        self.target.map_or_else(|| self.place.target(self.scheduler()), Ok)
    }

    /// The origin of a task that cannot be recorded, for the reason `why`.
    #[track_caller]
    pub(crate) fn unrecorded(&self, kind: &'static str, why: &str) -> Result<Origin<'_>> {
        self.origin(kind, || match self.recorder {
            Some(_) => Err(Error::new(ErrorKind::Unsupported, format!("`{kind}` cannot be recorded: {why}"))),
            None => Ok(()),
        })
    }

    /// Fails if a task of this flow would be refused for its data. An operation of several tasks asks first.
    pub(crate) fn check_data(&self, uses: &[Use<&Arc<ArrayView>>]) -> Result<()> {
        schedule::check_data(self.scheduler(), uses, self.recorder.is_none())
    }

    pub(crate) fn submit(&self, origin: Origin<'_>, uses: &Uses, work: Work) -> Result<Task> {
        self.submit_job(origin, &mut Job::new(uses.borrowed(), work))
    }

    /// Records the job, or else submits it. It chooses the device for [`Place::any`](crate::Place::any).
    #[inline(always)]
    pub(crate) fn submit_job<'a>(
        &'a self,
        mut origin: Origin<'_>,
        job: &mut Job<&'a Arc<ArrayView>>,
    ) -> Result<Task> {
        if let Some(recorder) = &self.recorder {
            return schedule::record(self.scheduler(), recorder, &origin, job)
                .map(|()| self.recorded(origin.label));
        }
        self.choose_device(&mut origin, job);
        self.submit_with(self.credit(), &origin, job)
    }

    #[inline(always)]
    pub(crate) fn choose_device(&self, origin: &mut Origin<'_>, job: &Job<&Arc<ArrayView>>) {
        if self.target.is_none() && self.place.is_any() && !job.work.is_access() {
            origin.target = origin.target.choose(self.scheduler(), &job.uses);
        }
    }

    /// Submits a job whose place has been decided, with room from `credit`.
    #[inline(always)]
    pub(crate) fn submit_with<'a>(
        &'a self,
        credit: Option<&Credit>,
        origin: &Origin<'_>,
        job: &mut Job<&'a Arc<ArrayView>>,
    ) -> Result<Task> {
        let accepted = schedule::submit(Some(&self.state), credit, origin, job)?;
        Ok(Task::new(Arc::clone(&self.state), origin.label, accepted))
    }

    /// What submitting returns in a recording.
    pub(crate) fn recorded(&self, label: Label) -> Task {
        Task::recorded(Arc::clone(&self.state), label)
    }
}
