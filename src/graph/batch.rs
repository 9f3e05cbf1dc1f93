//! Tasks that are recorded only to be checked together, and are then submitted one by one.

use std::sync::Arc;

use super::program::{Snapshot, Streams};
use super::record::Runs;
use crate::error::Result;
use crate::flow::{Flow, Task};
use crate::schedule::{self, Draft, Job, Op, Origin, Promises, Work};

impl Flow {
    /// Submits the tasks of `body` as they are, unless one would be refused.
    #[track_caller]
    pub(super) fn all_or_none(
        &self,
        kind: &'static str,
        body: impl FnOnce(&Flow) -> Result<()>,
    ) -> Result<Task> {
        let (origin, _nested) = (self.origin(kind, || Ok(()))?, self.nest(kind)?);
        if let Some(recorder) = self.recorder() {
            let len = recorder.edit(|draft| draft.items.len())?;
            let take_back = |draft: &mut Draft| draft.items.split_off(len.min(draft.items.len()));
            return body(self)
                .map(|()| self.recorded(origin.label))
                .inspect_err(|_| drop(recorder.edit(take_back)));
        }
        let ((), mut draft) = self.draft(Runs::Once, body)?;
        if draft
            .items
            .iter()
            .any(|item| matches!(item.op, Op::Host(_) | Op::Control(_)) || item.op.peers().is_some())
        {
            return Snapshot::new(self.scheduler(), draft.finish(), Streams::Driven).submit(self, kind);
        }
        let (mut jobs, mut promises) = (Vec::with_capacity(draft.items.len()), Promises::default());
        for item in std::mem::take(&mut draft.items) {
            let origin = Origin { label: item.label, target: item.target, ..origin };
            let mut job = Job::new(item.resolve(&draft.views), Work::Op(item.op));
            schedule::preview(self.state(), &origin, &mut job, &mut promises)
                .map_err(|it| it.in_task(item.label, "was refused"))?;
            jobs.push((origin, job));
        }
        let whole = self.reserve_now(origin, jobs.len())?;
        let tasks = jobs.iter_mut().map(|(origin, job)| self.submit_with(whole.credit(), origin, job));
        Ok(Task::all(Arc::clone(self.state()), origin.label, tasks.collect::<Result<_>>()?))
    }
}
