//! One operation, with its data as addresses.

use std::ffi::{c_int, c_void};
use std::ptr;

use cudarc::nccl::sys::{ncclComm_t, ncclDataType_t, ncclRedOp_t};

use super::api::Api;
use crate::data::{Span, SpanMut};
use crate::error::Result;

#[derive(Clone, Copy)]
pub(super) enum Kind {
    AllReduce { count: usize, element: ncclDataType_t, reduction: ncclRedOp_t },
    Broadcast { root: c_int },
    AllGather,
    Messages { to: Option<c_int>, from: Option<c_int> },
}

/// Memory at the communicator's place.
#[derive(Clone, Copy)]
struct Bytes {
    start: *mut c_void,
    len: usize,
}

pub(super) struct Operation {
    kind: Kind,
    input: Bytes,
    output: Bytes,
}

impl Operation {
    /// With only one of the spans, the operation works in place.
    pub fn new<T>(kind: Kind, input: Option<&Span<T>>, output: Option<&SpanMut<T>>) -> Self {
        let bytes = |address: u64, len: usize| Bytes { start: address as _, len: len * size_of::<T>() };
        let input = input.map(|span| bytes(span.address(), span.len()));
        let output = output.map(|span| bytes(span.address(), span.len()));
        let only = input.or(output).unwrap_or(Bytes { start: ptr::null_mut(), len: 0 });
        Self { kind, input: only, output: output.unwrap_or(only) }
    }

    /// Does what every operation comes to with one rank.
    ///
    /// # Safety
    /// The spans are host memory of one length, which the caller may use as declared.
    pub unsafe fn copy(&self) {
        let Self { input, output, .. } = self;
        if input.start != output.start && output.len > 0 {
            // SAFETY: by the caller's promise, and a task's input and output never overlap.
            unsafe { output.start.cast::<u8>().copy_from_nonoverlapping(input.start.cast(), output.len) };
        }
    }

    /// Hands it to NCCL, which may put it on `stream` only later.
    ///
    /// # Safety
    /// `comm` is live and has no call in progress. The spans fit the operation, and they and the stream stay
    /// until it has ended. The other ranks' operations match it.
    pub unsafe fn start(&self, api: &Api, comm: ncclComm_t, stream: *mut c_void) -> Result<()> {
        const BYTE: ncclDataType_t = ncclDataType_t::ncclUint8;
        let Self { kind, input, output } = *self;
        // Empty data has no address, and its counterpart on the other ranks is empty too.
        if input.len == 0 && output.len == 0 {
            return Ok(());
        }
        // SAFETY: by the caller's promises.
        let status = unsafe {
            match kind {
                Kind::AllReduce { count, element, reduction } => {
                    (api.all_reduce)(input.start, output.start, count, element, reduction, comm, stream)
                }
                // The root's data is not written, as it is both input and output.
                Kind::Broadcast { root } => {
                    (api.broadcast)(input.start, output.start, input.len, BYTE, root, comm, stream)
                }
                Kind::AllGather => (api.all_gather)(input.start, output.start, input.len, BYTE, comm, stream),
                Kind::Messages { to, from } => {
                    api.check((api.group_start)())?;
                    let sent = (to.filter(|_| input.len > 0))
                        .map(|peer| (api.send)(input.start, input.len, BYTE, peer, comm, stream));
                    let received = (from.filter(|_| output.len > 0))
                        .map(|peer| (api.receive)(output.start, output.len, BYTE, peer, comm, stream));
                    // Also after an error, or the thread would stay in the group.
                    let ended = (api.group_end)();
                    sent.into_iter().chain(received).try_for_each(|status| api.check(status).map(drop))?;
                    ended
                }
            }
        };
        api.check(status).map(drop)
    }
}
