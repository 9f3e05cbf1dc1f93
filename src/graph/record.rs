//! Calling a closure so that its tasks are recorded.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;

use crate::error::{Error, ErrorKind, Result};
use crate::flow::Flow;
use crate::order::Mode;
use crate::schedule::{ArrayView, Draft, Footprint, Item, Recorded, Recorder, Start, Tape};

/// How many loops, branches, cached scopes and grid tasks can be inside each other. Recording and replaying them
/// recurses.
const MAX_NESTING: usize = 128;

thread_local! {
    static NESTING: Cell<usize> = const { Cell::new(0) };
}

/// Counts as some levels of nesting until it is dropped.
pub(super) struct Nested(usize);

impl Nested {
    pub fn enter(levels: usize) -> Result<Self> {
        let outer = NESTING.get();
        if outer + levels > MAX_NESTING {
            return Err(Error::invalid(format!(
                "loops, branches, cached scopes and grid tasks nest at most {MAX_NESTING} deep; put some one after another"
            )));
        }
        NESTING.set(outer + levels);
        Ok(Self(outer))
    }
}

impl Drop for Nested {
    fn drop(&mut self) {
        NESTING.set(self.0);
    }
}

/// Whether temporaries have to be put back to how they started.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Runs {
    Once,
    Repeatedly,
}

impl Flow {
    /// One more level of nesting, for a task of this kind.
    #[track_caller]
    pub(super) fn nest(&self, kind: &'static str) -> Result<Nested> {
        let label = self.label(kind);
        Nested::enter(1).map_err(|error| error.in_task(label, "was refused"))
    }

    /// Records `body` by itself.
    pub(super) fn draft<R>(&self, runs: Runs, body: impl FnOnce(&Flow) -> Result<R>) -> Result<(R, Draft)> {
        /// A handle that escapes a panic must not go on recording.
        struct Close(Arc<Recorder>);
        impl Drop for Close {
            fn drop(&mut self) {
                self.0.end();
            }
        }
        let recorder = Close(Recorder::new());
        let (value, items) = self.recording_on(&recorder.0).record_body(&recorder.0, runs, body)?;
        let mut draft = recorder.0.take()?;
        draft.items = items;
        Ok((value, draft))
    }

    /// Records `body` apart from the open items of this flow's `recorder`, which are as they were afterwards, also
    /// after a panic.
    pub(super) fn record_body<R>(
        &self,
        recorder: &Recorder,
        runs: Runs,
        body: impl FnOnce(&Flow) -> Result<R>,
    ) -> Result<(R, Vec<Item>)> {
        struct Reopen<'a>(&'a Recorder, Vec<Item>);
        impl Drop for Reopen<'_> {
            fn drop(&mut self) {
                let _ = self.0.edit(|draft| std::mem::swap(&mut draft.items, &mut self.1));
            }
        }
        let take = || recorder.edit(|draft| std::mem::take(&mut draft.items));
        let _reopen = Reopen(recorder, take()?);
        let scope = Recorded::enter(self.state().address());
        let value = body(self)?;
        let (id, mut tape) = (scope.leave(), Tape::unchecked(take()?));
        if runs == Runs::Repeatedly {
            self.start_afresh(recorder, id, &tape)?;
            tape.items.splice(0..0, take()?);
        }
        Ok((value, tape.items))
    }

    /// Records what gives the temporaries of scope `id` their first contents again.
    fn start_afresh(&self, recorder: &Recorder, id: u64, tape: &Tape) -> Result<()> {
        let backwards =
            tape.items.iter().rev().flat_map(|item| item.uses.iter().map(|used| (used.view, item.target)));
        let first_users: foldhash::HashMap<_, _> = backwards.collect();
        let (footprint, mut temporaries) = (Footprint::of(tape, tape.all()), BTreeMap::new());
        recorder.edit(|draft| {
            for used in footprint.uses.iter().filter(|used| used.mode.writes()) {
                let whole = Arc::clone(draft.views[used.view as usize].whole());
                if whole.born == id && whole.is_unused() {
                    let mode = if draft.has_parts_of(&whole) { Mode::Amend } else { used.mode };
                    temporaries.insert(draft.number(&whole), (whole, mode, first_users[&used.view]));
                }
            }
            draft.temporaries.extend(temporaries.keys());
        })?;
        for (view, mode, target) in
            temporaries.into_values().filter(|(view, mode, _)| *mode != Mode::Overwrite && view.bytes > 0)
        {
            let flow = self.at(target).named("temporary");
            match (mode, view.first_contents()?) {
                (_, contents @ Start::Host(_)) => {
                    drop(flow.copy_view(&ArrayView::new(view.bytes, contents, false), &view)?)
                }
                // Zeros also clear what a failed replay left on a temporary that may not be written.
                (_, Start::Zeros) | (Mode::Amend, _) => drop(flow.zero_view(&view)?),
                (_, Start::Nothing) => {
                    let message = format!(
                        "the recording reads {} before writing it; start from `Data::zeros`",
                        view.describe()
                    );
                    return Err(Error::new(ErrorKind::NoContents, message));
                }
            }
        }
        Ok(())
    }
}
