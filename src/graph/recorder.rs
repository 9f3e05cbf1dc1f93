//! Collecting a flow's tasks on a tape.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashMapExt};
use parking_lot::Mutex;

use super::overlap;
use crate::backend::graph::Control;
use crate::error::{Error, Result};
use crate::flow::Flow;
use crate::order::{Mode, Region, Site};
use crate::schedule::tape::{Item, Op, Tape, Views};
use crate::schedule::{ArrayView, Origin, Recorded, Start, Target, Use, check_aliases};

/// A grid task records this much data without growing its tables.
const FEW: usize = 14;

/// `None` once the recording has ended.
pub(crate) struct Recorder(Mutex<Option<Draft>>);

#[derive(Default)]
pub(super) struct Draft {
    pub views: Vec<Arc<ArrayView>>,
    /// By array and region.
    numbers: HashMap<(usize, Region), u32>,
    /// The innermost open body.
    pub tape: Tape,
    temporaries: Vec<u32>,
}

pub(super) struct Recording {
    pub tape: Tape,
    pub views: Views,
    pub temporaries: Vec<u32>,
}

/// Whether temporaries have to be put back to how they started.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Runs {
    Once,
    Repeatedly,
}

impl Flow {
    /// Records `body` on a tape of its own.
    pub(super) fn tape<R>(
        &self,
        runs: Runs,
        body: impl FnOnce(&Flow) -> Result<R>,
    ) -> Result<(R, Recording)> {
        self.draft(runs, body).and_then(|(value, draft)| Ok((value, draft.finish()?)))
    }

    /// The same, with parts that overlap left as they are.
    pub(super) fn draft<R>(&self, runs: Runs, body: impl FnOnce(&Flow) -> Result<R>) -> Result<(R, Draft)> {
        /// A handle that escapes a panic must not go on recording.
        struct Close(Arc<Recorder>);
        impl Drop for Close {
            fn drop(&mut self) {
                let _draft = self.0.0.lock().take();
            }
        }
        let recorder = Close(Recorder::new());
        let flow = self.recording_on(&recorder.0);
        let (value, tape) = recorder.0.body(&flow, runs, body)?;
        let draft = recorder.0.0.lock().take().ok_or_else(ended)?;
        Ok((value, Draft { tape, ..draft }))
    }
}

impl Recorder {
    pub(super) fn new() -> Arc<Self> {
        let draft = Draft {
            views: Vec::with_capacity(FEW),
            numbers: HashMap::with_capacity(FEW),
            ..Draft::default()
        };
        Arc::new(Self(Mutex::new(Some(draft))))
    }

    pub(super) fn finish(&self) -> Result<Recording> {
        self.0.lock().take().ok_or_else(ended)?.finish()
    }

    fn edit<T>(&self, change: impl FnOnce(&mut Draft) -> Result<T>) -> Result<T> {
        self.0.lock().as_mut().map_or_else(|| Err(ended()), change)
    }

    /// Adds a task, unless submitting it would be refused.
    pub fn push<C: Borrow<Arc<ArrayView>>>(&self, origin: Origin<'_>, uses: &[Use<C>], op: Op) -> Result<()> {
        // It can own a user's closure, which a refusal must not drop under the lock.
        let mut op = Some(op);
        let pushed = check_aliases(uses).and_then(|()| self.edit(|draft| draft.push(origin, uses, &mut op)));
        pushed.map_err(|error| error.in_task(origin.label, "was refused"))
    }

    /// Takes back what `body` has added if it fails.
    pub(super) fn all_or_none(&self, body: impl FnOnce() -> Result<()>) -> Result<()> {
        let len = self.edit(|draft| Ok(draft.tape.0.len()))?;
        body().inspect_err(|_| {
            // The items hold the user's closures, which are dropped outside the lock.
            let _taken = self.edit(|draft| Ok(draft.tape.0.split_off(len.min(draft.tape.0.len()))));
        })
    }

    /// Adds a control item and its bodies.
    pub(super) fn push_control(
        &self,
        origin: Origin<'_>,
        uses: &[Use],
        control: Control,
        bodies: [Tape; 2],
    ) -> Result<()> {
        let control = Control { bodies: [bodies[0].0.len(), bodies[1].0.len()], ..control };
        self.edit(|draft| {
            draft.push(origin, uses, &mut Some(Op::Control(control)))?;
            draft.tape.0.extend(bodies.into_iter().flat_map(|body| body.0));
            Ok(())
        })
    }

    /// Adds the tasks of another graph. Its temporaries, which are among its cells, become this one's.
    pub(super) fn append(
        &self,
        origin: Origin<'_>,
        tape: &Tape,
        views: &[Arc<ArrayView>],
        temporaries: &[u32],
    ) -> Result<()> {
        check_aliases(&crate::schedule::tape::resolve(&tape.uses(0..tape.0.len()), views).0)?;
        self.edit(|draft| {
            let numbers = views.iter().map(|view| draft.number(origin, view)).collect::<Result<Vec<_>>>()?;
            draft.temporaries.extend(temporaries.iter().map(|&number| numbers[number as usize]));
            draft.tape.0.extend(tape.0.iter().cloned().map(|mut item| {
                item.uses.iter_mut().for_each(|used| used.view = numbers[used.view as usize]);
                item
            }));
            Ok(())
        })
    }

    /// Records `body` apart from the open tape, which is as it was afterwards, also after a panic.
    pub(super) fn body<R>(
        &self,
        flow: &Flow,
        runs: Runs,
        body: impl FnOnce(&Flow) -> Result<R>,
    ) -> Result<(R, Tape)> {
        struct Reopen<'a>(&'a Recorder, Tape);
        impl Drop for Reopen<'_> {
            fn drop(&mut self) {
                if let Some(draft) = &mut *self.0.0.lock() {
                    std::mem::swap(&mut draft.tape, &mut self.1);
                }
            }
        }
        let take = || self.edit(|draft| Ok(std::mem::take(&mut draft.tape)));
        let _reopen = Reopen(self, take()?);
        let scope = Recorded::enter(flow.state());
        let value = body(flow)?;
        let (id, mut tape) = (scope.leave(), take()?);
        if runs == Runs::Repeatedly {
            self.start_afresh(flow, id, &tape)?;
            tape.0.splice(0..0, take()?.0);
        }
        Ok((value, tape))
    }

    /// Records what gives the temporaries of scope `id` their first contents again.
    fn start_afresh(&self, flow: &Flow, id: u64, tape: &Tape) -> Result<()> {
        // By the number of the whole: how the tape uses it, and the number of a part that it writes.
        let mut temporaries = BTreeMap::new();
        self.edit(|draft| {
            let summary = tape.summary(0..tape.0.len());
            for (&number, &mode) in summary.iter().filter(|(_, mode)| mode.writes()) {
                let whole = Arc::clone(draft.views[number as usize].whole());
                if whole.born == id && whole.is_unused() {
                    let is_part =
                        |view: &Arc<ArrayView>| view.bytes < view.size && view.array_id() == whole.array_id();
                    let mode = if draft.views.iter().any(is_part) { Mode::Amend } else { mode };
                    temporaries.insert(draft.add(&whole), (whole, mode, number));
                }
            }
            draft.temporaries.extend(temporaries.keys());
            Ok(())
        })?;
        for (view, mode, number) in temporaries.into_values() {
            let user = tape.0.iter().find(|item| item.uses.iter().any(|used| used.view == number));
            let flow = flow.at(user.map(|item| item.target).unwrap_or_default()).named("temporary");
            match (mode, view.first_contents()?) {
                (Mode::Overwrite, _) => {}
                _ if view.bytes == 0 => {}
                (_, Start::Host(contents)) => {
                    drop(flow.copy_view(&ArrayView::new(view.bytes, Start::Host(contents), false), &view)?)
                }
                // Zeros also clear what a failed replay left on a temporary that may not be written.
                (_, Start::Zeros) | (Mode::Amend, _) => drop(flow.zero_view(&view)?),
                (_, Start::Nothing) => {
                    let message = format!(
                        "the recording reads {} before writing it; start from `Data::zeros`",
                        view.describe()
                    );
                    return Err(Error::new(crate::ErrorKind::NoContents, message));
                }
            }
        }
        Ok(())
    }
}

impl Draft {
    fn number(&mut self, origin: Origin<'_>, view: &Arc<ArrayView>) -> Result<u32> {
        origin.flow.map_or(Ok(()), |flow| view.check_owner(&flow.scheduler)).map(|()| self.add(view))
    }

    fn add(&mut self, view: &Arc<ArrayView>) -> u32 {
        *self.numbers.entry((view.array_id(), view.region)).or_insert_with(|| {
            self.views.push(view.used_at(None));
            self.views.len() as u32 - 1
        })
    }

    pub fn finish(mut self) -> Result<Recording> {
        let mut numbers = BTreeMap::new();
        for (number, regions) in overlap::pieces(&self.views) {
            let whole = Arc::clone(self.views[number as usize].whole());
            let pieces = regions.into_iter().map(|region| Ok(self.add(&whole.part(region)?)));
            numbers.insert(number, pieces.collect::<Result<_>>()?);
        }
        overlap::substitute(&mut self.tape, &numbers);
        Ok(Recording { tape: self.tape, views: self.views.into(), temporaries: self.temporaries })
    }

    fn push<C: Borrow<Arc<ArrayView>>>(
        &mut self,
        origin: Origin<'_>,
        uses: &[Use<C>],
        op: &mut Option<Op>,
    ) -> Result<()> {
        let uses = uses
            .iter()
            .map(|used| {
                let at = origin
                    .target
                    .wanted(used.view.borrow())
                    .filter(|&at| Site::from(at) != origin.target.site());
                Ok(used.of(self.number(origin, used.view.borrow())?).used_at(at))
            })
            .collect::<Result<_>>()?;
        let target = Target { data: None, ..origin.target };
        self.tape.0.extend(op.take().map(|op| Item { label: origin.label, target, uses, op }));
        Ok(())
    }
}

fn ended() -> Error {
    Error::invalid("its flow was for a recording that has ended; use the flow that recorded")
}
