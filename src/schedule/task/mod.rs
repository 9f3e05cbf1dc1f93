//! The stages that every task goes through, on whichever route.
//!
//! | Stage | Does | Where |
//! |---|---|---|
//! | describe | names the work and the data | [`Job`] |
//! | check | refuses, and changes nothing. A recording ends here. | [`check`] |
//! | order | binds the data to the runtime, and takes a turn on each | [`order`] |
//! | prepare | finds each use ready, or gets what it lacks | [`residency`](super::residency) |
//! | issue | puts the work on a lane, or hands it to a thread | [`issue`] |
//! | release | leaves the ticket, and ends the turns | [`release`] |
//!
//! When nothing has to wait, [`submit`] goes through all of them on the caller's thread, with borrowed data and no
//! allocation. Otherwise the job moves into a [`HeldTask`], which goes on from *prepare* when it is run again.

mod check;
mod collective;
mod credit;
mod current;
mod demands;
mod fallback;
mod flow;
mod held;
mod host;
mod issue;
mod job;
mod open;
mod order;
mod release;
mod request;
mod run;
mod submit;

pub(crate) use check::{Promises, check_data, preview};
#[cfg(feature = "nccl")]
pub(crate) use collective::confirm;
pub(crate) use credit::Credit;
pub use current::Holder;
pub(crate) use current::{carry_current, poll_barrier, refuse_inside, refuse_self_wait};
pub(crate) use flow::FlowState;
pub(crate) use held::HeldTask;
pub(crate) use job::{Job, Work};
pub(crate) use open::{OpenRequest, OpenTask};
pub(crate) use request::AccessRequest;
pub(crate) use submit::{Accepted, record, request, submit};
