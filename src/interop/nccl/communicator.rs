//! One rank's end of a communicator, and its operations.

use std::ffi::c_int;
use std::fmt;
use std::sync::Arc;

use super::meeting::Meeting;
use super::operation::{Combine, Kind};
use super::session::{Link, Session};
use super::watchdog::{self, Ended};
use super::{Builder, Id, Reducible, Reduction, launcher};
use crate::error::{Error, ErrorKind, Result};
use crate::order::Mode::{Overwrite, Write};
use crate::schedule::Scheduler;
use crate::{Data, Element, Flow, Place, Task, Token};

/// One rank of a group that exchanges data.
///
/// Its operations are tasks of the flow that they are given, and run one after another in the order of their
/// submission. They can be recorded. A refusal changes nothing, but an accepted operation that times out,
/// fails or is cancelled breaks the communicator, which then refuses all work.
///
/// Dropping it never blocks: it is [closed](Self::close) in the background.
pub struct Communicator {
    pub(super) rank: usize,
    pub(super) size: usize,
    pub(super) place: Place,
    pub(super) order: Token,
    /// What a barrier reduces.
    pub(super) arrivals: Data<u8>,
    pub(super) session: Arc<Session>,
    pub(super) link: Arc<Link>,
    pub(super) ended: Ended,
    pub(super) scheduler: Arc<Scheduler>,
}

impl Communicator {
    /// Options for `rank` of the `size` ranks that share `id`.
    pub fn builder(id: Id, rank: usize, size: usize) -> Builder {
        Builder::new(Meeting::Given(id), rank, size)
    }

    /// Options for this process as a rank that torchrun, mpirun or Slurm's srun has started.
    ///
    /// The ranks meet at a port of the first one's machine, which `CUTASK_RENDEZVOUS=host:port` can name. Across machines,
    /// mpirun needs that. It fails as [`Unavailable`](ErrorKind::Unavailable) if no launcher has started the process, and
    /// as invalid input if variables are missing or contradict each other.
    ///
    /// To have several communicators, connect them one after another, in the same order on every rank.
    pub fn from_env() -> Result<Builder> {
        launcher::read(&|name| std::env::var_os(name).map(|value| value.to_string_lossy().into_owned()))
    }

    /// Where its operations run.
    pub fn place(&self) -> &Place {
        &self.place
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
        let kind = check_output(out, 1, x).map(|()| Kind::AllReduce(self.combine(x, reduction)));
        // SAFETY: both hold the count of elements.
        unsafe { self.submit(flow, "all_reduce", kind, Some(x.view()), Some((out.view(), Overwrite))) }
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
            self.submit(
                flow,
                "all_reduce_in_place",
                Ok(Kind::AllReduce(self.combine(x, reduction))),
                None,
                Some((x.view(), Write)),
            )
        }
    }

    /// Like [`all_reduce`](Self::all_reduce), but only the `out` of `root` is overwritten. The other ranks' is not used.
    #[track_caller]
    pub fn reduce<T: Reducible>(
        &self,
        flow: &Flow,
        x: &Data<T>,
        out: &Data<T>,
        reduction: Reduction,
        root: usize,
    ) -> Result<Task> {
        let out = Some(out).filter(|_| root == self.rank);
        let checked = out.map_or(Ok(()), |out| check_output(out, 1, x)).and(self.member(root));
        let kind = checked.map(|root| Kind::Reduce(self.combine(x, reduction), root));
        // SAFETY: the input and the root's output hold the count of elements.
        unsafe { self.submit(flow, "reduce", kind, Some(x.view()), out.map(|out| (out.view(), Overwrite))) }
    }

    /// Combines the ranks' `x` element by element, and cuts the result into equal parts. Each rank's `out` is overwritten with
    /// the part of its number.
    #[track_caller]
    pub fn reduce_scatter<T: Reducible>(
        &self,
        flow: &Flow,
        x: &Data<T>,
        out: &Data<T>,
        reduction: Reduction,
    ) -> Result<Task> {
        let checked = self.check_parts(x).and_then(|len| check_len(out, len as u128));
        let kind = checked.map(|()| Kind::ReduceScatter(self.combine(out, reduction)));
        // SAFETY: the input holds an output for each rank.
        unsafe { self.submit(flow, "reduce_scatter", kind, Some(x.view()), Some((out.view(), Overwrite))) }
    }

    /// Cuts `x` into equal parts, and sends each to the rank of its number. `out` is overwritten with what arrives, by rank.
    #[track_caller]
    pub fn all_to_all<T: Element>(&self, flow: &Flow, x: &Data<T>, out: &Data<T>) -> Result<Task> {
        let checked = self.check_parts(x).and_then(|_| check_output(out, 1, x));
        let kind = checked.map(|()| Kind::AllToAll { ranks: self.size as c_int });
        // SAFETY: both hold a part for each rank.
        unsafe { self.submit(flow, "all_to_all", kind, Some(x.view()), Some((out.view(), Overwrite))) }
    }

    /// Completes when every rank has come this far in the communicator's operations. To cover other tasks, await those first.
    #[track_caller]
    pub fn barrier(&self, flow: &Flow) -> Result<Task> {
        let kind = Kind::AllReduce(self.combine(&self.arrivals, Reduction::Max));
        // SAFETY: it holds the count of elements.
        unsafe { self.submit(flow, "barrier", Ok(kind), None, Some((self.arrivals.view(), Write))) }
    }

    /// Overwrites every other rank's `x` with that of `root`, which only reads it.
    #[track_caller]
    pub fn broadcast<T: Element>(&self, flow: &Flow, x: &Data<T>, root: usize) -> Result<Task> {
        let kind = self.member(root).map(|root| Kind::Broadcast { root });
        let (input, output) =
            if root == self.rank { (Some(x.view()), None) } else { (None, Some((x.view(), Overwrite))) };
        // SAFETY: any length fits.
        unsafe { self.submit(flow, "broadcast", kind, input, output) }
    }

    /// Overwrites every rank's `out` with all the ranks' `x`, one after another by rank.
    #[track_caller]
    pub fn all_gather<T: Element>(&self, flow: &Flow, x: &Data<T>, out: &Data<T>) -> Result<Task> {
        let kind = check_output(out, self.size, x).map(|()| Kind::AllGather);
        // SAFETY: the output holds an input for each rank.
        unsafe { self.submit(flow, "all_gather", kind, Some(x.view()), Some((out.view(), Overwrite))) }
    }

    /// Sends `x` to another rank. It can last until that rank receives, so two ranks that both send first
    /// can wait for each other; [`exchange`](Self::exchange) does not.
    #[track_caller]
    pub fn send<T: Element>(&self, flow: &Flow, x: &Data<T>, to: usize) -> Result<Task> {
        let kind = self.peer(to).map(|to| Kind::Messages { to: Some(to), from: None });
        // SAFETY: any length fits.
        unsafe { self.submit(flow, "send", kind, Some(x.view()), None) }
    }

    /// Overwrites `out` with what another rank sends.
    #[track_caller]
    pub fn receive<T: Element>(&self, flow: &Flow, out: &Data<T>, from: usize) -> Result<Task> {
        let kind = self.peer(from).map(|from| Kind::Messages { to: None, from: Some(from) });
        // SAFETY: any length fits.
        unsafe { self.submit(flow, "receive", kind, None, Some((out.view(), Overwrite))) }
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
        unsafe { self.submit(flow, "exchange", kind, Some(x.view()), Some((out.view(), Overwrite))) }
    }

    /// Breaks the communicator without waiting for the timeout. Its unfinished operations fail, also one that
    /// is on the GPU, which [`Flow::cancel`] leaves running. It does not block.
    pub fn abort(&self) {
        self.session.break_with(Error::new(ErrorKind::Cancelled, "the communicator was aborted"));
    }

    /// Waits for the operations, lets what they sent reach the other ranks, and frees the communicator. If it
    /// is broken, this returns why. Dropping the future leaves that to the background.
    ///
    /// Await it before the process exits. Graphs that have its operations cannot be replayed afterwards.
    pub async fn close(self) -> Result<()> {
        self.scheduler.check_process()?;
        drop(self.link);
        self.ended.await.map_err(watchdog::panicked)?.map_err(Error::seen)
    }

    fn combine<T: Reducible>(&self, result: &Data<T>, reduction: Reduction) -> Combine {
        Combine { count: result.len(), element: T::__CUTASK_NCCL_TYPE, reduction: reduction.raw(self.size) }
    }

    /// Returns the length of each rank's part of `x`.
    fn check_parts<T>(&self, x: &Data<T>) -> Result<usize> {
        let (len, size) = (x.len(), self.size);
        let uneven = || {
            Error::invalid(format!("`x` has {len} elements for {size} ranks; give it a multiple of {size}"))
        };
        len.is_multiple_of(size).then(|| len / size).ok_or_else(uneven)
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
    check_len(out, copies as u128 * x.len() as u128)
}

fn check_len<T>(out: &Data<T>, wanted: u128) -> Result<()> {
    let len = out.len();
    if len as u128 == wanted {
        return Ok(());
    }
    Err(Error::invalid(format!("`out` has {len} elements, but the result has {wanted}; give it as many")))
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut out = f.debug_struct("Communicator");
        out.field("rank", &self.rank).field("size", &self.size).field("place", &self.place);
        out.field("failure", &self.session.in_step().err()).finish()
    }
}
