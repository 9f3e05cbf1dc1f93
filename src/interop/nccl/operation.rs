//! One operation, with its data as addresses.

use std::ffi::{c_int, c_void};

use cudarc::nccl::sys::{ncclComm_t, ncclDataType_t, ncclRedOp_t};

use super::api::{Api, Status};
use crate::backend::Address;
use crate::error::Result;

const BYTE: ncclDataType_t = ncclDataType_t::ncclUint8;

/// How so many elements of each result are computed.
#[derive(Clone, Copy)]
pub(super) struct Combine {
    pub count: usize,
    pub element: ncclDataType_t,
    pub reduction: ncclRedOp_t,
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    AllReduce(Combine),
    Reduce(Combine, c_int),
    ReduceScatter(Combine),
    Broadcast { root: c_int },
    AllGather,
    AllToAll { ranks: c_int },
    Messages { to: Option<c_int>, from: Option<c_int> },
}

/// Memory at the communicator's place, with its length in bytes.
type Bytes = (Address, usize);

pub(super) struct Operation {
    kind: Kind,
    input: Bytes,
    output: Bytes,
}

impl Operation {
    /// With only one of the spans, the operation works in place.
    pub fn new(kind: Kind, input: Option<Bytes>, output: Option<Bytes>) -> Self {
        let only = input.or(output).unwrap_or_default();
        Self { kind, input: only, output: output.unwrap_or(only) }
    }

    /// Does what every operation comes to with one rank.
    ///
    /// # Safety
    /// The spans are host memory of one length, which the caller may use as declared.
    pub unsafe fn copy(&self) {
        let ((from, _), (to, len)) = (self.input, self.output);
        if from != to && len > 0 {
            // SAFETY: by the caller's promise, and a task's input and output never overlap.
            unsafe { (to as *mut u8).copy_from_nonoverlapping(from as *const u8, len) };
        }
    }

    /// Hands it to NCCL, which may put it on `stream` only later.
    ///
    /// # Safety
    /// `comm` is live and has no call in progress. The spans fit the operation, and they and the stream stay
    /// until it has ended. The other ranks' operations match it.
    pub unsafe fn start(&self, api: &Api, comm: ncclComm_t, stream: *mut c_void) -> Result<()> {
        let ((input, sent), (output, received)) = (self.input, self.output);
        let (from, to) = (input as *const c_void, output as *mut c_void);
        // Empty data has no address, and its counterpart on the other ranks is empty too.
        if sent == 0 && received == 0 {
            return Ok(());
        }
        // SAFETY: by the caller's promises.
        let status = unsafe {
            match self.kind {
                Kind::AllReduce(it) => {
                    (api.all_reduce)(from, to, it.count, it.element, it.reduction, comm, stream)
                }
                // Only the root's output is written.
                Kind::Reduce(it, root) => {
                    (api.reduce)(from, to, it.count, it.element, it.reduction, root, comm, stream)
                }
                Kind::ReduceScatter(it) => {
                    (api.reduce_scatter)(from, to, it.count, it.element, it.reduction, comm, stream)
                }
                // The root's data is not written, as it is both input and output.
                Kind::Broadcast { root } => (api.broadcast)(from, to, sent, BYTE, root, comm, stream),
                Kind::AllGather => (api.all_gather)(from, to, sent, BYTE, comm, stream),
                Kind::AllToAll { ranks } => {
                    let len = sent / ranks as usize;
                    let pair = |peer: c_int| {
                        let (from, to) = (
                            from.wrapping_byte_add(peer as usize * len),
                            to.wrapping_byte_add(peer as usize * len),
                        );
                        [
                            (api.send)(from, len, BYTE, peer, comm, stream),
                            (api.receive)(to, len, BYTE, peer, comm, stream),
                        ]
                    };
                    group(api, || (0..ranks).flat_map(pair))?
                }
                Kind::Messages { to: receiver, from: sender } => group(api, || {
                    let send = |peer| (api.send)(from, sent, BYTE, peer, comm, stream);
                    let receive = |peer| (api.receive)(to, received, BYTE, peer, comm, stream);
                    let first = receiver.filter(|_| sent > 0).map(send);
                    first.into_iter().chain(sender.filter(|_| received > 0).map(receive))
                })?,
            }
        };
        api.check(status).map(drop)
    }
}

/// Makes the calls as one.
fn group<I: Iterator<Item = Status>>(api: &Api, calls: impl FnOnce() -> I) -> Result<Status> {
    // SAFETY: it takes no argument, and the group is ended below.
    api.check(unsafe { (api.group_start)() })?;
    let made = calls().try_for_each(|status| api.check(status).map(drop));
    // SAFETY: the group has been started. Also after an error, the thread must not stay in it.
    let ended = unsafe { (api.group_end)() };
    made.map(|()| ended)
}
