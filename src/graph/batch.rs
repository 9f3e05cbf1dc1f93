//! Tasks that are recorded only to be checked together, and are then submitted one by one.

use std::sync::Arc;

use super::program::{Program, Snapshot, Streams};
use super::recorder::Runs;
use crate::error::Result;
use crate::flow::{Flow, Task};
use crate::kernel::call::Call;
use crate::order::Mode;
use crate::schedule::tape::{Item, Op, resolve};
use crate::schedule::{self, ArrayView, Job, Origin, Use, Work};

impl Flow {
    /// Submits the tasks of `body` as they are, unless one would be refused.
    #[track_caller]
    pub(crate) fn all_or_none(
        &self,
        kind: &'static str,
        body: impl FnOnce(&Flow) -> Result<()>,
    ) -> Result<Task> {
        let origin = self.origin(kind, |_| Ok(()))?;
        if let Some(recorder) = self.recorder() {
            return recorder.all_or_none(|| body(self)).map(|()| self.recorded(origin.label));
        }
        let ((), draft) = self.draft(Runs::Once, body)?;
        let (items, views) = (&draft.tape.0, &draft.views);
        if items.iter().any(|item| matches!(item.op, Op::Host(_) | Op::Control(_))) {
            let recording = draft.finish()?;
            let program = Program::new(self.scheduler(), &recording.tape, Streams::Driven);
            return Snapshot { program, tape: Arc::new(recording.tape), views: recording.views }
                .submit(self, kind);
        }
        for (at, item) in items.iter().enumerate() {
            self.foresee(item, &items[..at], views)
                .map_err(|error| error.in_task(item.label, "was refused"))?;
        }
        let whole = self.reserve_now(origin, items.len())?;
        let mut tasks = Vec::with_capacity(items.len());
        for item in items {
            tasks.push(whole.submit_item(origin, item, views)?);
        }
        Ok(Task::all(Arc::clone(self.state()), origin.label, tasks))
    }

    /// Fails for what recording has not checked.
    fn foresee(&self, item: &Item, earlier: &[Item], views: &[Arc<ArrayView>]) -> Result<()> {
        let view = |used: &Use<u32>| &views[used.view as usize];
        for used in
            item.uses.iter().filter(|used| matches!(used.mode, Mode::Read | Mode::Write | Mode::Accumulate))
        {
            let writes = earlier.iter().flat_map(|item| &item.uses).filter(|used| used.mode.writes());
            if !matches!(item.op, Op::Nothing) {
                view(used).check_promised(writes.map(|used| &**view(used)))?;
            }
        }
        schedule::check_place(self.scheduler(), item.target, item.uses.iter().map(|used| used.of(view(used))))
    }

    fn submit_item(&self, origin: Origin<'_>, item: &Item, views: &[Arc<ArrayView>]) -> Result<Task> {
        let origin = Origin { label: item.label, target: item.target, ..origin };
        let work = match &item.op {
            &Op::Kernel { kernel, ref words, grid, check, .. } => {
                let uses = item.uses.iter().filter(|used| !item.is_report(used));
                let arguments = uses.map(|used| used.of(&views[used.view as usize])).collect();
                let mut call = Call {
                    kernel,
                    words: words.clone(),
                    arguments,
                    extra: Vec::new(),
                    variables: Vec::new(),
                    check,
                };
                if let Some(ticket) = self.launch_express(&origin, &mut call, &grid) {
                    return Ok(Task::issued(Arc::clone(self.state()), item.label, ticket));
                }
                let (kernel, words, uses) = call.into_owned();
                return self.submit_at(origin, Job::new(uses, Work::Kernel { kernel, words, grid, check }));
            }
            Op::Stream(body) => Work::Stream { body: Arc::clone(body), inline: false, judge: None },
            _ => Work::Nothing,
        };
        self.submit_at(origin, Job::new(resolve(&item.uses, views), work))
    }
}
