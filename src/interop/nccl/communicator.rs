//! One rank's end of a communicator, and its operations.

use std::ffi::c_int;
use std::fmt;
use std::sync::Arc;

use super::operation::Kind;
use super::watchdog::{self, Ended, Link};
use super::{Builder, Id, Reducible, Reduction};
use crate::error::{Error, ErrorKind, Result};
use crate::schedule::Scheduler;
use crate::{Data, Element, Flow, Place, Task, Token};

/// One rank of a group that exchanges data.
///
/// Its operations are tasks of the flow that they are given, and run one after another in the order of their
/// submission. They cannot be recorded. A refusal changes nothing, but an accepted operation that times out,
/// fails or is cancelled breaks the communicator, which then refuses all work.
///
/// Dropping it never blocks: it is [closed](Self::close) in the background.
pub struct Communicator {
    pub(super) rank: usize,
    pub(super) size: usize,
    pub(super) place: Place,
    pub(super) order: Token,
    pub(super) link: Link,
    pub(super) ended: Ended,
    /// After the link, whose pinned memory has to go first.
    pub(super) scheduler: Arc<Scheduler>,
}

impl Communicator {
    /// Options for `rank` of the `size` ranks that share `id`.
    pub fn builder(id: Id, rank: usize, size: usize) -> Builder {
        Builder::new(id, rank, size)
    }

    /// This rank's number, from zero.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Combines the ranks' `x` element by element, and overwrites every rank's `out` with the result.
    #[track_caller]
    pub fn all_reduce<T: Reducible>(
        &self,
        flow: &Flow,
        x: &Data<T>,
        out: &Data<T>,
        reduction: Reduction,
    ) -> Result<Task> {
        let kind = check_output(out, 1, x).map(|()| self.reducing(x, reduction));
        // SAFETY: both hold the count of elements.
        unsafe { self.submit(flow, "all_reduce", kind, Some(x.read()), Some(out.overwrite())) }
    }

    /// Like [`all_reduce`](Self::all_reduce), with the result in `x`.
    #[track_caller]
    pub fn all_reduce_in_place<T: Reducible>(
        &self,
        flow: &Flow,
        x: &Data<T>,
        reduction: Reduction,
    ) -> Result<Task> {
        // SAFETY: it holds the count of elements.
        unsafe {
            self.submit(flow, "all_reduce_in_place", Ok(self.reducing(x, reduction)), None, Some(x.write()))
        }
    }

    /// Overwrites every other rank's `x` with that of `root`, which only reads it.
    #[track_caller]
    pub fn broadcast<T: Element>(&self, flow: &Flow, x: &Data<T>, root: usize) -> Result<Task> {
        let kind = self.member(root).map(|root| Kind::Broadcast { root });
        let (input, output) =
            if root == self.rank { (Some(x.read()), None) } else { (None, Some(x.overwrite())) };
        // SAFETY: any length fits.
        unsafe { self.submit(flow, "broadcast", kind, input, output) }
    }

    /// Overwrites every rank's `out` with all the ranks' `x`, one after another by rank.
    #[track_caller]
    pub fn all_gather<T: Element>(&self, flow: &Flow, x: &Data<T>, out: &Data<T>) -> Result<Task> {
        let kind = check_output(out, self.size, x).map(|()| Kind::AllGather);
        // SAFETY: the output holds an input for each rank.
        unsafe { self.submit(flow, "all_gather", kind, Some(x.read()), Some(out.overwrite())) }
    }

    /// Sends `x` to another rank. It can last until that rank receives, so two ranks that both send first
    /// can wait for each other; [`exchange`](Self::exchange) does not.
    #[track_caller]
    pub fn send<T: Element>(&self, flow: &Flow, x: &Data<T>, to: usize) -> Result<Task> {
        let kind = self.peer(to).map(|to| Kind::Messages { to: Some(to), from: None });
        // SAFETY: any length fits.
        unsafe { self.submit(flow, "send", kind, Some(x.read()), None) }
    }

    /// Overwrites `out` with what another rank sends.
    #[track_caller]
    pub fn receive<T: Element>(&self, flow: &Flow, out: &Data<T>, from: usize) -> Result<Task> {
        let kind = self.peer(from).map(|from| Kind::Messages { to: None, from: Some(from) });
        // SAFETY: any length fits.
        unsafe { self.submit(flow, "receive", kind, None, Some(out.overwrite())) }
    }

    /// Sends `x` and receives `out` at the same time. `to` and `from` can be different ranks, as in a ring,
    /// or both this one.
    #[track_caller]
    pub fn exchange<T: Element>(
        &self,
        flow: &Flow,
        x: &Data<T>,
        to: usize,
        out: &Data<T>,
        from: usize,
    ) -> Result<Task> {
        let peers = match to == self.rank && from == self.rank {
            true => check_output(out, 1, x).and(self.member(to)).map(|own| (own, own)),
            false => self.peer(to).and_then(|to| Ok((to, self.peer(from)?))),
        };
        let kind = peers.map(|(to, from)| Kind::Messages { to: Some(to), from: Some(from) });
        // SAFETY: any lengths fit other ranks, and those of a message to this rank are equal.
        unsafe { self.submit(flow, "exchange", kind, Some(x.read()), Some(out.overwrite())) }
    }

    /// Breaks the communicator without waiting for the timeout. Its unfinished operations fail, also one that
    /// is on the GPU, which [`Flow::cancel`] leaves running. It does not block.
    pub fn abort(&self) {
        self.link.fail(Error::new(ErrorKind::Cancelled, "the communicator was aborted"));
    }

    /// Waits for the operations, lets what they sent reach the other ranks, and frees the communicator. If it
    /// is broken, this returns why. Dropping the future leaves that to the background.
    ///
    /// Await it before the process exits.
    pub async fn close(self) -> Result<()> {
        self.scheduler.check_process()?;
        drop(self.link);
        self.ended.await.map_err(watchdog::panicked)?.map_err(Error::seen)
    }

    fn reducing<T: Reducible>(&self, x: &Data<T>, reduction: Reduction) -> Kind {
        Kind::AllReduce {
            count: x.len(),
            element: T::__CUTASK_NCCL_TYPE,
            reduction: reduction.raw(self.size),
        }
    }

    fn member(&self, rank: usize) -> Result<c_int> {
        let member = c_int::try_from(rank).ok().filter(|_| rank < self.size);
        member.ok_or_else(|| Error::invalid(format!("there is no rank {rank}; use one below {}", self.size)))
    }

    fn peer(&self, rank: usize) -> Result<c_int> {
        if rank == self.rank {
            let advice = "name another rank, or this one on both sides of `exchange`";
            return Err(Error::invalid(format!("rank {rank} would wait for itself; {advice}")));
        }
        self.member(rank)
    }
}

/// Fails unless `out` has room for just `copies` of `x`.
fn check_output<T>(out: &Data<T>, copies: usize, x: &Data<T>) -> Result<()> {
    let (len, wanted) = (out.len(), copies as u128 * x.len() as u128);
    if len as u128 == wanted {
        return Ok(());
    }
    Err(Error::invalid(format!("`out` has {len} elements, but the result has {wanted}; give it as many")))
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut out = f.debug_struct("Communicator");
        out.field("rank", &self.rank).field("size", &self.size).field("place", &self.place);
        out.field("failure", &self.link.session.health().err()).finish()
    }
}
