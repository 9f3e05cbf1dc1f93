//! Seeing what happened: a timeline, the task graph, and NVTX ranges.

pub(crate) mod dot;
mod json;
mod timeline;
mod writer;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use parking_lot::Mutex;
pub(crate) use timeline::{Stamp, Timeline, Track, Work};

use self::dot::Dot;
use self::timeline::Entry;
use crate::error::{Error, ErrorKind, Label, Result};
use crate::order::Ticket;

/// The most tasks that the task graph keeps.
const MAX_TASKS: usize = 100_000;

/// What a runtime notes about its tasks. Without one, it notes nothing.
pub(crate) struct Tracer {
    next: AtomicUsize,
    graph: Option<Mutex<Dot>>,
    pub timeline: Option<Timeline>,
}

/// One task that is being traced.
pub(crate) struct Traced {
    pub id: usize,
    label: Label,
    /// The name of the submitter's span.
    span: Option<&'static str>,
    /// The tasks that it depends on, each with the name of the data between them.
    pub after: Vec<(usize, Option<String>)>,
    /// When it began to run on the host.
    pub began: Option<Instant>,
    tracer: Arc<Tracer>,
}

impl Tracer {
    /// Blocks.
    pub fn start(file: Option<&Path>, graph: bool) -> Result<Option<Arc<Self>>> {
        let (timeline, graph) = (file.map(Timeline::start).transpose()?, graph.then(Mutex::default));
        Ok((timeline.is_some() || graph.is_some())
            .then(|| Arc::new(Self { next: AtomicUsize::new(0), graph, timeline })))
    }

    pub fn task(self: &Arc<Self>, label: Label) -> Box<Traced> {
        let (id, span) = (
            self.next.fetch_add(1, Ordering::Relaxed),
            tracing::Span::current().metadata().map(|it| it.name()),
        );
        Box::new(Traced { id, label, span, after: Vec::new(), began: None, tracer: Arc::clone(self) })
    }

    pub fn task_graph(tracer: Option<&Self>) -> Result<String> {
        let missing = || {
            Error::new(
                ErrorKind::Unavailable,
                "the runtime keeps no task graph; turn `Builder::task_graph` on",
            )
        };
        let mut graph = tracer.and_then(|tracer| tracer.graph.as_ref()).ok_or_else(missing)?.lock().clone();
        if let Some(more) = tracer
            .and_then(|it| it.next.load(Ordering::Relaxed).checked_sub(MAX_TASKS))
            .filter(|&more| more > 0)
        {
            graph.note(&format!("and {more} later tasks"));
        }
        Ok(graph.finish("tasks"))
    }
}

impl Traced {
    /// It has its place in the order. It will run at `place`, or on the host if there is none.
    pub fn accepted(&mut self, place: Option<String>) {
        self.after.sort_unstable();
        self.after.dedup();
        if let Some(graph) = self.tracer.graph.as_ref().filter(|_| self.id < MAX_TASKS) {
            let mut graph = graph.lock();
            graph.task(self.id, self.label, place.as_deref(), self.span);
            self.after.iter().for_each(|(earlier, data)| graph.edge(*earlier, self.id, data.as_deref()));
        }
    }

    /// It has left the host, for a lane if it has a ticket. This comes before its dependents are let go.
    pub fn end(self: Box<Self>, ticket: Option<Ticket>) {
        if let Some(timeline) = &Arc::clone(&self.tracer).timeline {
            timeline.send(Entry::Task(self, ticket, Instant::now()));
        }
    }
}

/// An NVTX range on this thread, with the feature `nvtx`.
pub(crate) struct Range(());

impl Range {
    #[inline]
    pub fn new(_label: Label) -> Self {
        #[cfg(feature = "nvtx")]
        nvtx::range_push!("{}", _label.name.replace('\0', " "));
        Self(())
    }
}

#[cfg(feature = "nvtx")]
impl Drop for Range {
    fn drop(&mut self) {
        nvtx::range_pop!();
    }
}
