//! A task as the scheduler sees it.

use std::borrow::Borrow;
use std::sync::Arc;

use smallvec::SmallVec;

use super::segment::Replay;
use super::turns::Grip;
use super::verdict::{Judge, Verdict};
use super::{ArrayView, At, Barrier, Explain, FlowState, Scheduler, StreamBody, Target};
use crate::backend::{Address, Priority};
use crate::code::{Grid, Kernel};
use crate::error::{Error, ErrorKind, Label, Result};
use crate::order::{Mode, Site, Ticket, Tickets};
use crate::reactor::Outside;
use crate::trace::Traced;

/// How many outputs an error names.
const NAMED: usize = 4;

/// A kernel's arguments, each padded to whole words.
pub(crate) type Words = SmallVec<[u64; 12]>;

/// The address of each use, by slot.
pub(super) type Addresses = SmallVec<[Address; 4]>;

/// How a task ended on the host: with the tickets of its completion, or with an error.
pub(crate) type Outcome = Result<Tickets>;

/// One task's use of one piece of data.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Use<C = Arc<ArrayView>> {
    pub view: C,
    pub mode: Mode,
    /// Where the address goes: an argument word, or the position in the declared access.
    pub slot: u32,
    /// It is part of a replay that has the turn on the data.
    pub inner: bool,
    /// Bad input leaves the data as it was, so the mark is a soft one.
    pub spares: bool,
    /// It was submitted after the user had seen the cause of the data's soft mark.
    pub forgives: bool,
    /// Where the data is used, unless that is where the task runs.
    pub at: Option<At>,
    /// It reads frozen data, and has taken no turn.
    pub(super) untracked: bool,
    pub(super) grip: Grip,
}

impl<C> Use<C> {
    #[inline]
    pub fn new(view: C, mode: Mode, slot: u32) -> Self {
        Self {
            view,
            mode,
            slot,
            inner: false,
            spares: false,
            forgives: false,
            at: None,
            untracked: false,
            grip: Grip::default(),
        }
    }

    /// Where the data is used by a task at `site`.
    #[inline]
    pub fn site(&self, site: Site) -> Site {
        self.at.map_or(site, Site::from)
    }

    pub fn used_at(self, at: Option<At>) -> Self {
        Self { at, ..self }
    }

    /// The same use for another slot.
    pub fn for_slot(self, slot: u32) -> Self {
        Self { slot, ..self }
    }

    /// The same use of `cell`.
    #[inline]
    pub fn of<D>(&self, view: D) -> Use<D> {
        Use { spares: self.spares, at: self.at, ..Use::new(view, self.mode, self.slot) }
    }
}

impl<C: Borrow<Arc<ArrayView>>> Use<C> {
    /// Whether the two share a byte that one of them writes.
    pub fn clashes(&self, other: &Self) -> bool {
        let modes = [self.mode, other.mode];
        modes.into_iter().any(Mode::writes)
            && !modes.contains(&Mode::Locate)
            && self.view.borrow().overlaps(other.view.borrow())
    }
}

impl Use {
    /// The slot of a use that only gives order.
    pub const UNUSED: u32 = u32::MAX;
    /// Set in the slot of a use that is one piece of the data whose address goes there.
    pub const PIECE: u32 = 1 << 31;
}

/// What a task uses.
#[derive(Default)]
pub struct Uses(pub(crate) SmallVec<[Use; 4]>);

impl Uses {
    /// Adds a use whose slot is its position.
    pub(crate) fn push(&mut self, view: &Arc<ArrayView>, mode: Mode) {
        self.0.push(Use::new(Arc::clone(view), mode, self.0.len() as u32));
    }

    /// Whether a task with these uses and one with `others` cannot run side by side.
    pub(super) fn conflict(&self, others: &Self) -> bool {
        let clash = |a: &Use, b: &Use| a.inner == b.inner && a.clashes(b);
        self.0.iter().any(|ours| others.0.iter().any(|theirs| clash(ours, theirs)))
    }
}

impl std::fmt::Debug for Uses {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.0.iter().map(|used| used.mode)).finish()
    }
}

pub(crate) enum Work {
    Kernel {
        kernel: Kernel,
        words: Words,
        grid: Grid,
        check: Option<Explain>,
    },
    /// Checked work that has been issued.
    Verdict(Verdict, Ticket),
    Stream {
        body: StreamBody,
        inline: bool,
        /// Only without `inline`.
        judge: Option<Judge>,
    },
    /// Hands the host's copies to a guard or a host task.
    Host,
    /// Hands only the turns to a replay that the host drives.
    Hold,
    Replay(Replay),
    /// Runs nothing, after a point in the caller's stream.
    Follow(Outside),
    /// Takes adopted memory out of its array.
    Surrender,
    /// Runs nothing and moves no data, but keeps order.
    Nothing,
    /// Runs nothing, and counts as having written its uses.
    Reset,
    /// Runs nothing, after a fence.
    After(Barrier),
    /// Brings its uses to the device.
    Prefetch,
    /// Compiles and loads a kernel.
    Prepare(Kernel),
}

impl Work {
    pub(super) fn in_flight(&self) -> Option<Ticket> {
        if let Self::Verdict(_, ticket) = self { Some(*ticket) } else { None }
    }
}

pub(crate) struct Job {
    pub uses: Uses,
    pub work: Work,
    pub(super) trace: Option<Box<Traced>>,
    /// It was meant for a device, and runs on the host.
    pub(super) fallen: bool,
}

impl Job {
    #[inline]
    pub fn new(uses: Uses, work: Work) -> Self {
        Self { uses, work, trace: None, fallen: false }
    }
}

/// Who submitted a task, and for where.
#[derive(Clone, Copy)]
pub(crate) struct Origin<'a> {
    /// A bare guard has no flow.
    pub flow: Option<&'a Arc<FlowState>>,
    pub label: Label,
    pub target: Target,
    pub priority: Priority,
}

impl<'a> Origin<'a> {
    pub(super) fn scheduler(&self) -> Option<&'a Arc<Scheduler>> {
        self.flow.map(|flow| &flow.scheduler)
    }
}

/// Why a task did not succeed.
#[derive(Clone)]
pub(super) struct Failure {
    /// What its future returns.
    pub error: Error,
    /// What the data that it writes is marked with.
    pub cause: Error,
    /// It is not just passing on the failure of an input.
    pub first: bool,
}

impl Failure {
    #[cold]
    pub fn new(label: Label, cause: Error) -> Self {
        let cancelled = cause.kind() == ErrorKind::Cancelled;
        let error = cause.in_task(label, if cancelled { "was cancelled" } else { "failed" });
        Self { cause: error.clone(), error, first: !cancelled }
    }

    /// Has the task's own error say what becomes of the data that it would have written.
    #[cold]
    pub fn leaving(mut self, label: Label, uses: &Uses) -> Self {
        let written = uses.0.iter().filter(|used| used.mode.writes() && used.view.bytes > 0);
        let names: Vec<_> = written.take(NAMED).map(|used| used.view.describe()).collect();
        if !names.is_empty()
            && let Some(why) = self.error.inner_cause()
        {
            let what = if self.first { "was stopped" } else { "was cancelled" };
            self.error = why.in_task(label, &format!("{what}, which leaves {} unfinished", names.join(", ")));
        }
        self
    }

    #[cold]
    pub fn inherited(label: Label, input: &str, cause: Error) -> Self {
        let error = cause
            .clone()
            .context(format!("its input, {input}, was left unfinished"))
            .in_task(label, "did not run");
        Self { error, cause, first: false }
    }
}
