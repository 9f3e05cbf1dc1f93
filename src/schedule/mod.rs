//! The life of a task, from submission to its ticket.
//!
//! [`submit`](submit::submit) gives a [`Job`] its place in the order of each [`ArrayView`] that it uses.
//! When it has its turn on all of them, [`issue`](issue::step) puts it on a lane, usually before
//! `submit` returns. A job that meets an obstacle is wrapped in a [`HeldTask`] and held on the host,
//! and whoever removes the obstacle runs it again.
//!
//! Locks are taken in this order, and none is held over user code: arrays by address, then any one
//! of a node, a scope, a latch, a dispatcher and a lane.

mod admission;
mod array;
mod cell;
mod core;
mod current;
mod dispatcher;
mod engine;
mod evict;
pub(crate) mod express;
mod fallback;
mod fault;
mod foreign;
mod frozen;
mod gather;
mod home;
mod issue;
mod job;
mod launch;
mod lease;
mod library;
mod lower;
mod node;
mod on_host;
mod reserve;
mod returns;
mod room;
mod running;
mod scope;
mod segment;
mod settle;
mod spot;
mod staged;
mod stream;
mod submit;
mod surrender;
pub(crate) mod tape;
mod turns;
mod verdict;
mod watchdog;
mod wave;

pub(crate) use admission::Credit;
pub(crate) use array::{Anchor, Start};
pub(crate) use cell::ArrayView;
pub(crate) use current::{Recorded, carry_current, refuse_inside, refuse_self_wait};
pub(crate) use foreign::{Captured, being_captured, capture, mark};
pub use job::Uses;
pub(crate) use job::{Job, Origin, Outcome, Use, Words, Work};
pub use lease::HostAccess;
pub(crate) use lease::{Holder, Request};
pub(crate) use lower::{edges, load as load_kernels};
pub(crate) use node::HeldTask;
pub(crate) use reserve::Keep;
pub(crate) use scope::{Barrier, FlowState};
pub(crate) use segment::Segment;
pub(crate) use stream::{StreamBody, StreamRun};
pub(crate) use submit::{Accepted, check_aliases, submit};
pub(crate) use verdict::{Explain, Judge};

pub(crate) use self::core::{Scheduler, Settings};
pub(crate) use engine::{Purpose, Tally};
pub(crate) use gather::no_contents;
pub(crate) use spot::{At, Target, check_place};
