//! The life of a task, from submission to its ticket.
//!
//! Every task goes through the stages of [`task`]. Each folder uses only those before it:
//!
//! | Folder | Has |
//! |---|---|
//! | [`wait`] | lists of held tasks, which it knows only as waiters |
//! | [`engine`] | what a runtime owns: devices, loaded code, threads |
//! | [`array`] | an array's state, and a task's use of it |
//! | [`residency`] | getting data to where it is used |
//! | [`work`] | issuing each kind of work |
//! | [`replay`] | recordings and native graphs |
//! | [`task`] | the stages, and tasks that are held between them |
//!
//! Lower code returns what it would have to wait for, and only [`task`] holds and resumes tasks. The order of
//! locks is that of [`rank`](crate::threads::rank).

mod array;
mod engine;
mod replay;
mod residency;
mod task;
mod wait;
mod work;

pub use array::Uses;
pub(crate) use array::{Anchor, ArrayView, Recorded, Start, Use, UseList, check_aliases};
#[cfg(feature = "candle")]
pub(crate) use engine::OnDevice;
pub(crate) use engine::{Origin, Purpose, Scheduler, Settings, Tally, Target, Terms, Timing, start};
pub(crate) use replay::{
    Captured, Draft, Footprint, Item, Plan, Recorder, Recording, STATUS, Segment, Tape, VALUE, Values, Views,
    being_captured, capture, load_kernels, mark,
};
pub(crate) use residency::Keep;
pub use task::Holder;
#[cfg(feature = "nccl")]
pub(crate) use task::confirm;
pub(crate) use task::{
    Accepted, AccessRequest, Credit, FlowState, HeldTask, Job, OpenRequest, OpenTask, Promises, Work,
    carry_current, check_data, poll_barrier, preview, record, refuse_inside, refuse_self_wait, request,
    submit,
};
pub(crate) use wait::{Barrier, Outcome};
pub use work::HostAccess;
#[cfg(feature = "nccl")]
pub(crate) use work::{Discard, Peers};
pub(crate) use work::{Due, Explain, KernelOp, Op, StreamBody, StreamOp, StreamRun, Words};
