//! The description of a task.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use futures::future::BoxFuture;

use crate::code::KernelRef;
use crate::error::Result;
use crate::order::Ticket;
use crate::reactor::Outside;
use crate::schedule::array::{ArrayView, Handle, Use, UseList};
use crate::schedule::engine::Scheduler;
use crate::schedule::replay::Replay;
use crate::schedule::wait::Barrier;
use crate::schedule::work::{HostAccess, Op, Peers, Verdict};
use crate::trace::Traced;

/// What a host task runs on its executor.
pub(crate) type HostOnce = Box<dyn FnOnce(&Arc<HostAccess>) -> BoxFuture<'static, Result<()>> + Send>;

pub(crate) enum Work {
    Op(Op),
    /// Hands the host's copies to a closure, or else to whoever polls for them.
    Host(Option<HostOnce>),
    /// Hands only the turns to a closure that drives a replay.
    Drive(Option<HostOnce>),
    /// Hands a stream to whoever polls for it.
    Open,
    Replay(Replay),
    /// Runs nothing, after a point in the caller's stream.
    Follow(Outside),
    /// Takes adopted memory out of its array.
    Surrender,
    /// Brings the contents of an array into its adopted memory, if it still has that.
    WriteBack,
    /// Runs nothing, and counts as having written its uses.
    Reset,
    /// Runs nothing, after a fence.
    After(Barrier),
    /// Brings its uses to the device.
    Prefetch,
    /// Overwrites its one use with the pinned memory at an address, which its submitter keeps until it has ended.
    #[cfg(feature = "safetensors")]
    Upload(crate::backend::Address),
    /// Compiles and loads a kernel.
    Prepare(KernelRef),
    /// Work that has been issued, and can still fail.
    Verdict(Verdict, Ticket),
}

impl Work {
    pub const NOTHING: Self = Self::Op(Op::Nothing);

    /// The quickest test, with which the others begin.
    #[inline(always)]
    pub(super) fn is_kernel(&self) -> bool {
        matches!(self, Self::Op(Op::Kernel(_)))
    }

    /// Whether it ends in a [`HostAccess`].
    #[inline(always)]
    pub fn is_access(&self) -> bool {
        !self.is_kernel() && matches!(self, Self::Op(Op::Host(_)) | Self::Host(_) | Self::Drive(_))
    }

    pub(super) fn has_closure(&self) -> bool {
        matches!(self, Self::Op(Op::Host(_)) | Self::Host(Some(_)) | Self::Drive(Some(_)))
    }

    pub(super) fn take_closure(&mut self) -> Option<HostOnce> {
        match self {
            Self::Op(Op::Host(body)) => {
                let body = Arc::clone(body);
                Some(Box::new(move |access| body(access)))
            }
            Self::Host(closure) | Self::Drive(closure) => closure.take(),
            _ => None,
        }
    }

    /// Whether it uses its data where its target says.
    #[inline(always)]
    pub(super) fn is_placed(&self) -> bool {
        self.is_kernel()
            || matches!(
                self,
                Self::Op(Op::Stream(_)) | Self::Open | Self::Replay(_) | Self::Prefetch | Self::Reset
            )
    }

    /// Whether it reads or writes contents, rather than only keeping order.
    #[inline(always)]
    pub(super) fn touches(&self) -> bool {
        !matches!(self, Self::Op(Op::Nothing) | Self::WriteBack)
    }

    pub(super) fn peers(&self) -> Option<&Arc<dyn Peers>> {
        if let Self::Op(op) = self { op.peers() } else { None }
    }

    pub(super) fn in_flight(&self) -> Option<Ticket> {
        if let Self::Verdict(_, ticket) = self { Some(*ticket) } else { None }
    }
}

pub(crate) struct Job<C = Arc<ArrayView>> {
    pub uses: UseList<C>,
    pub work: Work,
    pub(super) trace: Option<Box<Traced>>,
    /// It was meant for a device, and runs on the host.
    pub(super) fallen: bool,
    /// The turns of the replay that it is part of, while it is held.
    pub(super) outer: Option<Arc<HostAccess>>,
}

impl<C: Handle> Job<C> {
    #[inline(always)]
    pub fn new(uses: UseList<C>, work: Work) -> Self {
        Self { uses, work, trace: None, fallen: false, outer: None }
    }

    /// Moves the work, and the turns and holds of the uses, into a job that owns its data.
    pub(super) fn take_for_holding(&mut self, outer: Option<Arc<HostAccess>>) -> Job {
        let (uses, work) =
            (self.uses.iter().map(Use::to_held).collect(), std::mem::replace(&mut self.work, Work::NOTHING));
        Job { uses, work, trace: self.trace.take(), fallen: self.fallen, outer }
    }
}

impl Job {
    /// Its place is the host, whose copies user code is about to get.
    pub(super) fn begin_on_host(&mut self, scheduler: &Scheduler) {
        self.uses.iter_mut().for_each(Use::expose);
        self.trace.iter_mut().for_each(|trace| trace.began = Some(Instant::now()));
        scheduler.engines[0].counters.on_host.fetch_add(1, Ordering::Relaxed);
    }
}
