//! Communicators.

use std::ffi::{c_int, c_void};
use std::sync::Arc;
use std::time::Duration;

use cutask::Result;
use cutask::nccl::{Builder, Communicator, Id, Reduction};
use cutask_bindings::ranks::{Operation, Ranks};

use crate::arguments::Name;
use crate::data::{array, cutask_data};
use crate::flow::cutask_flow;
use crate::place::cutask_place;
use crate::runtime::cutask_runtime;
use crate::status::{call, cutask_status};
use crate::task::{block_on, cutask_task};

/// One rank of a group that exchanges data through NCCL. Its operations are tasks, which run in the order of their
/// submission. All ranks have to submit matching ones, of the same kind, type and length, which NCCL does not check.
pub struct cutask_communicator(Ranks);

/// The bytes of a communicator's id.
pub const CUTASK_ID_SIZE: usize = 128;

pub type cutask_rank_reduction = c_int;

pub const CUTASK_RANKS_SUM: cutask_rank_reduction = 1;
pub const CUTASK_RANKS_PRODUCT: cutask_rank_reduction = 2;
pub const CUTASK_RANKS_MIN: cutask_rank_reduction = 3;
pub const CUTASK_RANKS_MAX: cutask_rank_reduction = 4;
pub const CUTASK_RANKS_MEAN: cutask_rank_reduction = 5;

fn known(reduction: cutask_rank_reduction, name: Name) -> Result<Reduction> {
    Ok(match reduction {
        CUTASK_RANKS_SUM => Reduction::Sum,
        CUTASK_RANKS_PRODUCT => Reduction::Product,
        CUTASK_RANKS_MIN => Reduction::Min,
        CUTASK_RANKS_MAX => Reduction::Max,
        CUTASK_RANKS_MEAN => Reduction::Mean,
        _ => return Err(name.unknown(reduction, "CUTASK_RANKS_SUM")),
    })
}

fn connect(
    runtime: &cutask_runtime,
    builder: Builder,
    place: Option<&cutask_place>,
    milliseconds: u32,
) -> Result<cutask_communicator> {
    let (runtime, timeout) = (Arc::clone(&runtime.0), Some(milliseconds).filter(|&it| it > 0));
    let builder = place.into_iter().fold(builder, |builder, it| builder.place(it.0.clone()));
    let builder =
        timeout.into_iter().fold(builder, |builder, it| builder.timeout(Duration::from_millis(it.into())));
    // SAFETY: the type's comment passes the promise on.
    block_on(async move { unsafe { builder.connect(&runtime) }.await })
        .map(|it| cutask_communicator(it.into()))
}

/// Connects this process as the rank that torchrun, mpirun or srun has made it, and blocks. A null `place` is the rank's
/// own device. `milliseconds` bounds connecting, each operation and closing, and 0 is five minutes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_communicator_from_env(
    runtime: *const cutask_runtime,
    place: *const cutask_place,
    milliseconds: u32,
    communicator: *mut *mut cutask_communicator,
) -> cutask_status {
    out!(communicator).make(|| {
        let (runtime, place) = (handle!(runtime), optional!(handle, place));
        connect(runtime, Communicator::from_env()?, place, milliseconds)
    })
}

/// Writes `CUTASK_ID_SIZE` bytes for the ranks of one communicator to share, and blocks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_communicator_new_id(
    runtime: *const cutask_runtime,
    id: *mut c_void,
) -> cutask_status {
    let id = id.cast::<[u8; Id::LEN]>();
    out!(id).answer(|| {
        let runtime = Arc::clone(&handle!(runtime).0);
        block_on(async move { Id::new(&runtime).await }).map(Id::to_bytes)
    })
}

/// Like `cutask_communicator_from_env`, for `rank` of the `size` ranks that share `id`. A null `place` is the first device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_communicator_connect(
    runtime: *const cutask_runtime,
    id: *const c_void,
    rank: usize,
    size: usize,
    place: *const cutask_place,
    milliseconds: u32,
    communicator: *mut *mut cutask_communicator,
) -> cutask_status {
    out!(communicator).make(|| {
        let mut bytes = [0; Id::LEN];
        bytes.copy_from_slice(bytes!(id, CUTASK_ID_SIZE));
        let builder = Communicator::builder(Id::from_bytes(bytes), rank, size);
        connect(handle!(runtime), builder, optional!(handle, place), milliseconds)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_communicator_rank(
    communicator: *const cutask_communicator,
    rank: *mut usize,
) -> cutask_status {
    out!(rank).answer(|| Ok(handle!(communicator).0.rank))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_communicator_size(
    communicator: *const cutask_communicator,
    size: *mut usize,
) -> cutask_status {
    out!(size).answer(|| Ok(handle!(communicator).0.size))
}

/// Where its operations run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_communicator_place(
    communicator: *const cutask_communicator,
    place: *mut *mut cutask_place,
) -> cutask_status {
    out!(place).make(|| Ok(cutask_place(handle!(communicator).0.place.clone())))
}

/// Overwrites every rank's `out` with the ranks' `x`, combined element by element.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_communicator_all_reduce(
    communicator: *const cutask_communicator,
    flow: *const cutask_flow,
    x: *const cutask_data,
    out: *const cutask_data,
    reduction: cutask_rank_reduction,
    task: *mut *mut cutask_task,
) -> cutask_status {
    out!(task).submit(|| {
        let (ranks, flow, data) = (&handle!(communicator).0, &handle!(flow).flow, [array!(x), array!(out)]);
        ranks.submit(flow, Operation::AllReduce(known(reduction, name!(reduction))?), data)
    })
}

/// The same, with the result in `x`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_communicator_all_reduce_in_place(
    communicator: *const cutask_communicator,
    flow: *const cutask_flow,
    x: *const cutask_data,
    reduction: cutask_rank_reduction,
    task: *mut *mut cutask_task,
) -> cutask_status {
    out!(task).submit(|| {
        let (ranks, flow, data) = (&handle!(communicator).0, &handle!(flow).flow, [array!(x); 2]);
        ranks.submit(flow, Operation::AllReduceInPlace(known(reduction, name!(reduction))?), data)
    })
}

/// Like `cutask_communicator_all_reduce`, but only the `out` of `root` is overwritten.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_communicator_reduce(
    communicator: *const cutask_communicator,
    flow: *const cutask_flow,
    x: *const cutask_data,
    out: *const cutask_data,
    reduction: cutask_rank_reduction,
    root: usize,
    task: *mut *mut cutask_task,
) -> cutask_status {
    out!(task).submit(|| {
        let (ranks, flow, data) = (&handle!(communicator).0, &handle!(flow).flow, [array!(x), array!(out)]);
        ranks.submit(flow, Operation::Reduce(known(reduction, name!(reduction))?, root), data)
    })
}

/// Like `cutask_communicator_all_reduce`, but each rank's `out` gets only its part of the result.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_communicator_reduce_scatter(
    communicator: *const cutask_communicator,
    flow: *const cutask_flow,
    x: *const cutask_data,
    out: *const cutask_data,
    reduction: cutask_rank_reduction,
    task: *mut *mut cutask_task,
) -> cutask_status {
    out!(task).submit(|| {
        let (ranks, flow, data) = (&handle!(communicator).0, &handle!(flow).flow, [array!(x), array!(out)]);
        ranks.submit(flow, Operation::ReduceScatter(known(reduction, name!(reduction))?), data)
    })
}

/// Overwrites every other rank's `x` with that of `root`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_communicator_broadcast(
    communicator: *const cutask_communicator,
    flow: *const cutask_flow,
    x: *const cutask_data,
    root: usize,
    task: *mut *mut cutask_task,
) -> cutask_status {
    out!(task).submit(|| {
        let (ranks, flow, data) = (&handle!(communicator).0, &handle!(flow).flow, [array!(x); 2]);
        ranks.submit(flow, Operation::Broadcast(root), data)
    })
}

/// Overwrites `out` with all the ranks' `x`, by rank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_communicator_all_gather(
    communicator: *const cutask_communicator,
    flow: *const cutask_flow,
    x: *const cutask_data,
    out: *const cutask_data,
    task: *mut *mut cutask_task,
) -> cutask_status {
    out!(task).submit(|| {
        let (ranks, flow, data) = (&handle!(communicator).0, &handle!(flow).flow, [array!(x), array!(out)]);
        ranks.submit(flow, Operation::AllGather, data)
    })
}

/// Sends each rank its part of `x`, and overwrites `out` with what arrives, by rank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_communicator_all_to_all(
    communicator: *const cutask_communicator,
    flow: *const cutask_flow,
    x: *const cutask_data,
    out: *const cutask_data,
    task: *mut *mut cutask_task,
) -> cutask_status {
    out!(task).submit(|| {
        let (ranks, flow, data) = (&handle!(communicator).0, &handle!(flow).flow, [array!(x), array!(out)]);
        ranks.submit(flow, Operation::AllToAll, data)
    })
}

/// It can last until that rank receives.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_communicator_send(
    communicator: *const cutask_communicator,
    flow: *const cutask_flow,
    x: *const cutask_data,
    to: usize,
    task: *mut *mut cutask_task,
) -> cutask_status {
    out!(task).submit(|| {
        let (ranks, flow, data) = (&handle!(communicator).0, &handle!(flow).flow, [array!(x); 2]);
        ranks.submit(flow, Operation::Send(to), data)
    })
}

/// Overwrites `out` with what another rank sends.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_communicator_receive(
    communicator: *const cutask_communicator,
    flow: *const cutask_flow,
    out: *const cutask_data,
    source: usize,
    task: *mut *mut cutask_task,
) -> cutask_status {
    out!(task).submit(|| {
        let (ranks, flow, data) = (&handle!(communicator).0, &handle!(flow).flow, [array!(out); 2]);
        ranks.submit(flow, Operation::Receive(source), data)
    })
}

/// Sends and receives at the same time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_communicator_exchange(
    communicator: *const cutask_communicator,
    flow: *const cutask_flow,
    x: *const cutask_data,
    to: usize,
    out: *const cutask_data,
    source: usize,
    task: *mut *mut cutask_task,
) -> cutask_status {
    out!(task).submit(|| {
        let (ranks, flow, data) = (&handle!(communicator).0, &handle!(flow).flow, [array!(x), array!(out)]);
        ranks.submit(flow, Operation::Exchange(to, source), data)
    })
}

/// Ends when every rank has come this far in the communicator's operations.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_communicator_barrier(
    communicator: *const cutask_communicator,
    flow: *const cutask_flow,
    task: *mut *mut cutask_task,
) -> cutask_status {
    out!(task).submit(|| {
        let flow = &handle!(flow).flow;
        handle!(communicator).0.with(|ranks| ranks.barrier(flow))
    })
}

/// Breaks the communicator, and fails its unfinished operations.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_communicator_abort(
    communicator: *const cutask_communicator,
) -> cutask_status {
    call(|| {
        handle!(communicator).0.abort();
        Ok(())
    })
}

/// Ends the communicator after its operations. Wait for it before the process exits, and release the handle as ever.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_communicator_close(
    communicator: *const cutask_communicator,
    task: *mut *mut cutask_task,
) -> cutask_status {
    out!(task).drive(|| handle!(communicator).0.close())
}
