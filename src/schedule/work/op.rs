//! The work that can be submitted or recorded alike.

use std::sync::Arc;

use futures::future::BoxFuture;
use smallvec::SmallVec;

use super::access::HostAccess;
use super::closure::StreamBody;
use super::peers::{Due, Peers};
use super::verdict::Explain;
use crate::backend::graph::Control;
use crate::code::scalar::Variable;
use crate::code::{Grid, KernelRef};
use crate::error::Result;

/// A kernel's arguments, each padded to whole words.
pub(crate) type Words = SmallVec<[u64; 12]>;

pub(crate) type HostBody = Arc<dyn Fn(&Arc<HostAccess>) -> BoxFuture<'static, Result<()>> + Send + Sync>;

#[derive(Clone)]
pub(crate) enum Op {
    Kernel(KernelOp),
    Stream(StreamOp),
    Host(HostBody),
    /// Runs nothing and moves no data, but keeps order.
    Nothing,
    /// Only in a recording, where its bodies follow it.
    Control(Control),
}

impl Op {
    pub fn peers(&self) -> Option<&Arc<dyn Peers>> {
        if let Self::Stream(op) = self { op.peers.as_ref() } else { None }
    }
}

#[derive(Clone)]
pub(crate) struct KernelOp {
    pub kernel: KernelRef,
    pub words: Words,
    pub grid: Grid,
    /// The scalars that a graph can change.
    pub variables: Vec<Variable>,
    /// The task is a checked one, and its first word becomes the address of its report.
    pub check: Option<Explain>,
}

#[derive(Clone)]
pub(crate) struct StreamOp {
    pub body: StreamBody,
    /// On a GPU, the thread that issues it calls the closure.
    pub inline: bool,
    /// It is a collective of these. Only without `inline`.
    pub peers: Option<Arc<dyn Peers>>,
    /// A recorded collective has none, as each replay has its own.
    pub due: Option<Arc<Due>>,
}
